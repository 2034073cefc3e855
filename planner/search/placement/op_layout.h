// Locations for everything that one op needs at once, as if nothing else were on the device.

#ifndef SPILLWAY_PLANNER_SEARCH_PLACEMENT_OP_LAYOUT_H_
#define SPILLWAY_PLANNER_SEARCH_PLACEMENT_OP_LAYOUT_H_

#include <optional>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "planner/search/placement/unplaced_plan.h"
#include "planner/search/problem.h"
#include "proto/graph.h"

namespace spillway::search {

struct Placement {
  TensorId tensor;
  Location location;
};

struct GroupLayout {
  std::vector<Placement> members;  // From offset zero.
  Bytes size = 0;                  // Aligned.

  std::vector<Placement> At(Bytes offset) const;
};

GroupLayout LayOutGroup(const Graph& graph, const ContiguousGroup& group);

// Locations for the op's operands and for `others`, around the `pinned` tensors, which stay where
// they are and are not listed again. Nothing if they do not fit in the budget.
std::optional<std::vector<Placement>> LayOutOp(const Problem& problem, OpIndex op,
                                               std::span<const Placement> pinned,
                                               std::span<const TensorId> others = {});

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_PLACEMENT_OP_LAYOUT_H_
