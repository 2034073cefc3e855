// A schedule as a list of events in time order: a plan in all but its addresses. The allocations
// are what has to be given addresses.
//
// In the example (timeline.h), `a` has two allocations, and `w` one that the next step resumes:
//
//   us    0    10        30        50        70        90        110       130
//   w     |================================================================|
//   a     |==============|                   |===================|
//   b          |=============================|
//   c                    |===================|
//   d                              |=============================|
//   e                                                  |===================|

#ifndef SPILLWAY_PLANNER_SEARCH_PLACEMENT_UNPLACED_PLAN_H_
#define SPILLWAY_PLANNER_SEARCH_PLACEMENT_UNPLACED_PLAN_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "base/bytes.h"
#include "base/index.h"
#include "planner/search/placement/schedule.h"
#include "planner/search/residency/evictions.h"
#include "planner/search/residency/sequence_liveness.h"

namespace spillway::search {

using TimedEventIndex = Index<struct TimedEventTag>;
using AllocationId = Index<struct AllocationTag>;

// Where in the arena a tensor lies. `packed_bytes` is as in PlanEvent.
struct Location {
  Bytes offset = 0;
  Bytes packed_bytes = 0;

  friend bool operator==(const Location&, const Location&) = default;
};

// One unbroken stretch of a tensor on the device.
struct Allocation {
  TensorId tensor;
  Ticks from = 0;
  Ticks to = 0;              // Past the period if its swap-out runs on into the next step.
  TimedEventIndex idle;      // From here on it is not used, and waits at most for its swap-out.
  TimedEventIndex end;       // Its kRelease, or one past the last event.
  bool ends_stored = false;  // It ends by an eviction, and not with its live range.
  std::optional<AllocationId> resumes;  // The resident tensor's allocation in the next step.
  Location hint;                        // Where it would best lie. May be past the budget.
};

struct TimedEvent {
  // At equal times, events come in this order, so room is released before it is taken. kSwapIn
  // begins an allocation with a value, and kReserve one without.
  enum class Type : uint8_t { kCompute, kRelease, kSwapOut, kSwapIn, kReserve };

  Type type = Type::kCompute;
  // An op is listed at its end: a copy that starts while it runs must precede it in the plan.
  Ticks time = 0;
  Ticks latest = 0;       // kSwapIn and kReserve: as in Schedule.
  Position position = 0;  // The op that runs, that needs the tensor, or that last needed it.
  TensorId tensor;
  bool ends_stored = false;  // kRelease.
  AllocationId allocation;   // kRelease, kSwapIn and kReserve.
};

struct UnplacedPlan {
  IndexedVector<TimedEventIndex, TimedEvent> events;
  IndexedVector<AllocationId, Allocation> allocations;  // Those of the resident tensors come first.
  int32_t resident_count = 0;
  std::vector<TimedEventIndex> computes;  // By position. The boundary's is one past the last event.
  Ticks period = 0;
};

UnplacedPlan OrderEvents(const SequenceLiveness& liveness, const Evicted& evicted,
                         const Schedule& schedule);

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_PLACEMENT_UNPLACED_PLAN_H_
