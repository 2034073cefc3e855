// How much device memory a graph wants, and how little it can do with. Graphs have passed
// ValidateGraph.
//
//   const Bytes budget = std::max(FindPeak(graph).bytes / 2, FindLeastBudget(graph).bytes);

#ifndef SPILLWAY_PLANNER_CHECK_FOOTPRINT_H_
#define SPILLWAY_PLANNER_CHECK_FOOTPRINT_H_

#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "base/bytes.h"
#include "proto/graph.h"

namespace spillway {

// The room that some tensors take together while one op runs.
struct Footprint {
  Bytes bytes = 0;
  std::optional<OpIndex> op;      // The first op that takes this much. None if there are no ops.
  std::vector<TensorId> tensors;  // Largest first.
};

// The most that is live at once if nothing is offloaded. It is never below the least budget.
Footprint FindPeak(const Graph& graph);

// The largest op's operands, laid out as its groups ask, with whatever is pinned then. An op that
// the planner would slice counts as its largest slice.
Footprint FindLeastBudget(const Graph& graph);

// Fails with ResourceExhausted below the least budget, and names that budget, the op and its
// tensors.
absl::Status CheckBudget(const Graph& graph, Bytes budget_bytes);

}  // namespace spillway

#endif  // SPILLWAY_PLANNER_CHECK_FOOTPRINT_H_
