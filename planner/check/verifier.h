// Decides whether a plan can repeat for ever and give the bytes that unlimited memory would. It
// replays the plan naively and shares no logic with the planner.
//
//   SPILLWAY_RETURN_IF_ERROR(ValidateGraph(graph));
//   SPILLWAY_RETURN_IF_ERROR(VerifyPlan(graph, plan));

#ifndef SPILLWAY_PLANNER_CHECK_VERIFIER_H_
#define SPILLWAY_PLANNER_CHECK_VERIFIER_H_

#include "absl/status/status.h"
#include "proto/graph.h"
#include "proto/plan.h"

namespace spillway {

// The graph has passed ValidateGraph; the plan may contain anything. Fails with InvalidArgument,
// and names the event and the tensor at fault.
absl::Status VerifyPlan(const Graph& graph, const Plan& plan);

}  // namespace spillway

#endif  // SPILLWAY_PLANNER_CHECK_VERIFIER_H_
