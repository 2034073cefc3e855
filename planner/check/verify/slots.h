// The verifier's record of the slots in one store, and of whose copies they contain.

#ifndef SPILLWAY_PLANNER_CHECK_VERIFY_SLOTS_H_
#define SPILLWAY_PLANNER_CHECK_VERIFY_SLOTS_H_

#include <optional>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/status/status.h"
#include "base/byte_range.h"
#include "base/bytes.h"
#include "base/index.h"
#include "proto/graph.h"
#include "proto/plan.h"

namespace spillway::verify {

class Slots {
 public:
  Slots(const Graph& graph, Store store)
      : graph_(graph), store_(store), ranges_(graph.tensors.size()) {}

  // Takes the plan's slots in this store, and checks where they lie.
  absl::Status Add(const Plan& plan);
  absl::Status CheckHasSlot(TensorId id) const;
  // Notes a write to the tensor's slot, and returns the other tensors whose copies it ends.
  std::vector<TensorId> Fill(TensorId id);

 private:
  absl::Status Add(const PlannedSlot& slot, Bytes limit);
  absl::Status CheckSharing() const;

  const Graph& graph_;
  Store store_;
  IndexedVector<TensorId, std::optional<ByteRange>> ranges_;
  absl::btree_map<Bytes, TensorId> filled_;  // By end.
};

}  // namespace spillway::verify

#endif  // SPILLWAY_PLANNER_CHECK_VERIFY_SLOTS_H_
