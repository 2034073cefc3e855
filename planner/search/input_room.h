// Keeps inputs off the disk. The runtime puts an input whose slot is on the disk straight into the
// top of the arena, smallest first, as far as the plan leaves that unused. So the plan is made for
// a budget that is smaller by those inputs, where that costs little.

#ifndef SPILLWAY_PLANNER_SEARCH_INPUT_ROOM_H_
#define SPILLWAY_PLANNER_SEARCH_INPUT_ROOM_H_

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "planner/plan_options.h"
#include "proto/graph.h"
#include "proto/plan.h"

namespace spillway::search {

// Returns a plan that `search` has found, with the budget of `options`. It is refused only if
// `search` refuses those very options.
absl::StatusOr<Plan> LeaveRoomForInputs(
    const Graph& graph, const PlanOptions& options,
    absl::FunctionRef<absl::StatusOr<Plan>(const PlanOptions&)> search);

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_INPUT_ROOM_H_
