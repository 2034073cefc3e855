// The two choices that are made before anything else is planned: how to slice the largest ops,
// and whether to move the movable ones. Each compares two graphs by a quick run of the timeline.
// The graph and the options are valid.

#ifndef SPILLWAY_PLANNER_SEARCH_ORDER_PASSES_H_
#define SPILLWAY_PLANNER_SEARCH_ORDER_PASSES_H_

#include <optional>

#include "planner/plan_options.h"
#include "planner/search/parameters.h"
#include "proto/graph.h"
#include "proto/op_order.h"
#include "proto/plan.h"
#include "proto/slices.h"

namespace spillway::search {

// The slicing that is most worth planning. None if whole ops do not stall.
std::optional<Slicing> ChooseSlicing(const Graph& graph, const PlanOptions& options,
                                     const SearchParameters& parameters = {});

// The options with each offload rule extended to every piece of its tensor.
PlanOptions ForPieces(PlanOptions options, const SlicedGraph& sliced);

// The moved order (moved_order.h), unless the graph's own does not stall or is clearly faster.
OpOrder ChooseOrder(const Graph& graph, const PlanOptions& options,
                    const SearchParameters& parameters = {});

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_ORDER_PASSES_H_
