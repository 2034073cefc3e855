// Locations for the pins that leave every op room for its operands. Given these, a plan always
// exists: at worst, everything else leaves the device between any two ops.

#ifndef SPILLWAY_PLANNER_SEARCH_PLACEMENT_PIN_LAYOUT_H_
#define SPILLWAY_PLANNER_SEARCH_PLACEMENT_PIN_LAYOUT_H_

#include <vector>

#include "absl/status/statusor.h"
#include "planner/search/placement/unplaced_plan.h"
#include "planner/search/problem.h"

namespace spillway::search {

// One location for each of Problem::pins(). Overlapping pins make this as hard as packing in
// general, so the search is bounded; ResourceExhausted then names an op that it could not make room
// for.
absl::StatusOr<std::vector<Location>> LayOutPins(const Problem& problem);

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_PLACEMENT_PIN_LAYOUT_H_
