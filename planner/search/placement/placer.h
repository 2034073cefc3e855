// Turns an unplaced plan into a plan with real addresses, one event at a time. The plan is valid
// however poor the hints are, since each of these is a way out if the one before fails:
//
//   1. An allocation takes its hint, if that is vacant.
//   2. Room is made for it (room_maker.h), now or after a tensor in the way has left.
//   3. What an op still lacks when its turn comes is brought in on demand.
//   4. All its operands are laid out from scratch (op_layout.h).
//
// In the example (hints.h), every allocation takes its hint.

#ifndef SPILLWAY_PLANNER_SEARCH_PLACEMENT_PLACER_H_
#define SPILLWAY_PLANNER_SEARCH_PLACEMENT_PLACER_H_

#include <cstdint>
#include <optional>
#include <span>

#include "planner/search/placement/unplaced_plan.h"
#include "planner/search/residency/sequence_liveness.h"
#include "planner/search/residency/store_choice.h"
#include "proto/plan.h"

namespace spillway::search {

// Gives nothing if the host budget is exceeded, or if pins leave an op no room. The latter cannot
// happen, short of recomputation, when `pin_locations` come from LayOutPins; if they are empty,
// each tensor is pinned wherever it happens to lie. Adds the blocks and events that it visits to
// `work`.
std::optional<Plan> PlaceTensors(const SequenceLiveness& liveness, const UnplacedPlan& unplaced,
                                 const StoreChoice& stores, std::span<const Location> pin_locations,
                                 int64_t& work);

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_PLACEMENT_PLACER_H_
