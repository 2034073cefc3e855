// The block of host memory in which a program's tensors take turns. A tensor has its part of the
// block from a swap-out until another's swap-out overlaps it.

#ifndef SPILLWAY_OFFLOAD_PLAN_SHARED_SLOTS_H_
#define SPILLWAY_OFFLOAD_PLAN_SHARED_SLOTS_H_

#include <memory>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/status/status.h"
#include "base/bytes.h"
#include "offload/plan/program.h"
#include "offload/table/claim.h"
#include "offload/table/entry.h"
#include "offload/table/table.h"

namespace spillway::offload {

class SharedSlots {
 public:
  // `entries` are the step's, and must outlive this.
  SharedSlots(Table& table, const Program& program, const Entries& entries)
      : table_(table), program_(program), entries_(entries) {}

  absl::Status Reserve();
  // Around a swap-out of the tensor to the host. The copies that it overwrites are given up only
  // once it has been enqueued.
  absl::Status BeginSwapOut(TensorId id);
  void EndSwapOut(TensorId id, bool enqueued);
  // Takes every part back, for the next step. False if one still has a value that is needed.
  bool Clear();
  // Leaves each tensor its part as an ordinary slot, and frees the rest of the block.
  void Dissolve();

 private:
  using Holders = absl::btree_map<Bytes, TensorId>;  // By the end of the part.

  bool Overlaps(Holders::const_iterator holder, TensorId id) const;

  Table& table_;
  const Program& program_;
  const Entries& entries_;
  std::shared_ptr<Entry> block_;
  Claim claim_;
  Holders holders_;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_PLAN_SHARED_SLOTS_H_
