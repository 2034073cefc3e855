// Which ops are worth slicing: the row-wise ones whose operands are among the largest.

#ifndef SPILLWAY_PLANNER_CHECK_LARGE_OPS_H_
#define SPILLWAY_PLANNER_CHECK_LARGE_OPS_H_

#include <cstdint>
#include <optional>

#include "proto/graph.h"
#include "proto/plan.h"

namespace spillway {

// The planner cuts an op into at most this many slices, since each costs a launch.
inline constexpr int64_t kMostPlannedSlices = 32;

// Cuts those ops of a valid graph into this many slices, or into fewer if their sizes ask for that.
// None if no such op can be sliced.
std::optional<Slicing> SliceLargeOps(const Graph& graph, int64_t slices);

}  // namespace spillway

#endif  // SPILLWAY_PLANNER_CHECK_LARGE_OPS_H_
