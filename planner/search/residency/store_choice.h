// Which store each swapped tensor uses, under a host budget. A tensor keeps its host slot for the
// whole step, so that no copy waits for another tensor's.

#ifndef SPILLWAY_PLANNER_SEARCH_RESIDENCY_STORE_CHOICE_H_
#define SPILLWAY_PLANNER_SEARCH_RESIDENCY_STORE_CHOICE_H_

#include <optional>
#include <vector>

#include "base/bytes.h"
#include "base/index.h"
#include "planner/search/residency/evictions.h"
#include "planner/search/residency/sequence_liveness.h"
#include "proto/plan.h"

namespace spillway::search {

// Hands out host slots for as long as the host budget lasts, and then the disk if there is one.
class StoreChoice {
 public:
  explicit StoreChoice(const Problem& problem);

  // Gives slots to the tensors with an evicted gap: first to those whose copies have least slack.
  void AssignAll(const SequenceLiveness& liveness, const Evicted& evicted);

  // The tensor's store, which it is given now if it has none.
  Store Assign(TensorId tensor);

  // Only for a tensor that has one, unless there is no host budget.
  Store store(TensorId tensor) const { return stores_[tensor].value_or(Store::kHost); }

  // Under a host budget, a tensor that is never swapped takes no host slot either.
  bool StartsOnDisk(TensorId tensor) const;

  // By how much the host slots exceed their budget. Zero if there is a disk.
  Bytes host_excess() const;

 private:
  const Problem* problem_;
  IndexedVector<TensorId, std::optional<Store>> stores_;
  Bytes host_bytes_ = 0;
};

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_RESIDENCY_STORE_CHOICE_H_
