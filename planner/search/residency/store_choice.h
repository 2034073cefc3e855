// Which store each swapped tensor uses, under a host budget. Activations and gradients take room on
// the host from their write to the op for which they return, and other tensors throughout. Where
// that is too much, tensors go to the disk: first those for which its queues are free.
// Tensors in files are on the disk from the start.

#ifndef SPILLWAY_PLANNER_SEARCH_RESIDENCY_STORE_CHOICE_H_
#define SPILLWAY_PLANNER_SEARCH_RESIDENCY_STORE_CHOICE_H_

#include <optional>
#include <vector>

#include "base/bytes.h"
#include "base/index.h"
#include "planner/search/residency/evictions.h"
#include "planner/search/residency/memory_profile.h"
#include "planner/search/residency/sequence_liveness.h"
#include "proto/plan.h"

namespace spillway::search {

class StoreChoice {
 public:
  explicit StoreChoice(const Problem& problem);

  // Chooses for the tensors with an evicted gap.
  void AssignAll(const SequenceLiveness& liveness, const Evicted& evicted);

  // The tensor's store, which it is given now if it has none.
  Store Assign(TensorId tensor);

  // Only for a tensor that has one, unless there is no host budget.
  Store store(TensorId tensor) const { return stores_[tensor].value_or(Store::kHost); }

  // By how much the host copies exceed their budget, if they pack perfectly. Zero with a disk.
  Bytes host_excess() const;

 private:
  // A tensor's time in a store, and the gap in which its copies have least time to spare.
  struct Stay {
    TensorId tensor;
    Position after = 0;  // It takes room strictly between these two.
    Position before = 0;
    Ticks length = 0;
    Ticks ready = 0;
    Ticks needed = 0;
    Ticks write = 0;  // On the disk. Zero if there is no such copy.
    Ticks read = 0;

    Ticks slack() const { return length - write - read; }
  };

  void ListStays(const SequenceLiveness& liveness, const Evicted& evicted);
  Stay StayOf(const SequenceLiveness& liveness, const Evicted& evicted, GapId id) const;
  void SendToDisk(const SequenceLiveness& liveness, MemoryProfile& on_host);
  void TakeBackWhatFits(MemoryProfile& on_host);
  void ForgetChoices();

  const Problem* problem_;
  IndexedVector<TensorId, std::optional<Store>> stores_;
  std::vector<Stay> stays_;
  Bytes host_bytes_ = 0;
};

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_RESIDENCY_STORE_CHOICE_H_
