// Collects a plan's events, and moves each swap as far forward as its data and its range allow.
// A swap waits for all earlier ops of the plan, so the earlier it stands the sooner it can start.
//
// In the example (hints.h), `w` is resident, and the written plan is:
//
//   malloc a at 2                                              op 0
//   swap out a, malloc b at 1                                  op 1
//   free a, malloc c at 2                                      op 2
//   malloc d at 4                                              op 3
//   free b, free c, malloc a at 1, swap in a, malloc e at 3    op 4
//   free a, free d                                             op 5
//   free e

#ifndef SPILLWAY_PLANNER_SEARCH_PLACEMENT_PLAN_WRITER_H_
#define SPILLWAY_PLANNER_SEARCH_PLACEMENT_PLAN_WRITER_H_

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/btree_map.h"
#include "base/bytes.h"
#include "base/index.h"
#include "planner/search/placement/unplaced_plan.h"
#include "planner/search/problem.h"
#include "planner/search/residency/sequence_liveness.h"
#include "proto/plan.h"

namespace spillway::search {

class PlanWriter {
 public:
  explicit PlanWriter(const Problem& problem);

  void Reserve(TensorId tensor, Location location);
  void SwapIn(TensorId tensor, Location location, Store store);
  void SwapOut(TensorId tensor, Store store);
  void Free(TensorId tensor, Location location);
  void Move(TensorId tensor, Location from, Location to);
  void Compute(OpIndex op, std::span<const Use> uses);
  // The tensor must not be freed any earlier than now.
  void KeepUntilNow(TensorId tensor) { tensors_[tensor].used = computed_; }

  IndexedVector<EventIndex, PlanEvent> Finish();

 private:
  // How many events of the compute queue must come first. Finish sorts the events by it.
  using Anchor = int32_t;

  struct Anchored {
    Anchor anchor = 0;
    bool computes = false;
    PlanEvent event;
  };
  struct TensorAnchors {
    Anchor written = 0;
    Anchor used = 0;
  };

  Bytes EndOf(TensorId tensor, Location location) const;
  void MarkVacated(Bytes begin, Bytes end, Anchor anchor);
  void Add(Anchor anchor, const PlanEvent& event);

  const Problem& problem_;
  bool synchronous_;  // Every event stays where it is added.
  std::vector<Anchored> events_;
  IndexedVector<TensorId, TensorAnchors> tensors_;
  // When the bytes from each offset up to the next were last given up.
  absl::btree_map<Bytes, Anchor> vacated_ = {{0, 0}};
  // A queue runs its copies in the order of the plan, so none may overtake the one before.
  std::array<Anchor, 2> last_swap_in_ = {};  // By store.
  std::array<Anchor, 2> last_swap_out_ = {};
  Anchor computed_ = 0;
};

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_PLACEMENT_PLAN_WRITER_H_
