// When each tensor would be on the device if memory were unlimited.

#ifndef SPILLWAY_PLANNER_CHECK_LIFETIMES_H_
#define SPILLWAY_PLANNER_CHECK_LIFETIMES_H_

#include <optional>

#include "base/index.h"
#include "proto/graph.h"
#include "proto/liveness.h"

namespace spillway {

// Liveness::ExtentOf for each tensor.
IndexedVector<TensorId, std::optional<LiveRange>> FindLifetimes(const Graph& graph);

}  // namespace spillway

#endif  // SPILLWAY_PLANNER_CHECK_LIFETIMES_H_
