// Brings a plan of format version 1 up to version 2, which states its repeats and its slots, and in
// which an abort loses no persistent value. That takes the plan's graph, so reading the file cannot
// do it.

#ifndef SPILLWAY_PLANNER_CHECK_UPGRADE_H_
#define SPILLWAY_PLANNER_CHECK_UPGRADE_H_

#include "absl/status/statusor.h"
#include "proto/graph.h"
#include "proto/plan.h"

namespace spillway {

// Returns a verified plan. Each persistent value that the old one dropped is stored first, and its
// host budget grows by the slots that this takes. A plan of version 2 is only verified.
absl::StatusOr<Plan> UpgradePlan(const Graph& graph, Plan plan);

}  // namespace spillway

#endif  // SPILLWAY_PLANNER_CHECK_UPGRADE_H_
