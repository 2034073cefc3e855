// Chooses the order of a graph's ops, before anything else is planned.

#ifndef SPILLWAY_PLANNER_SEARCH_ORDER_ORDER_SEARCH_H_
#define SPILLWAY_PLANNER_SEARCH_ORDER_ORDER_SEARCH_H_

#include "planner/plan_options.h"
#include "planner/search/parameters.h"
#include "proto/graph.h"
#include "proto/op_order.h"

namespace spillway::search {

// The moved order (moved_order.h), unless the graph's own does not stall or is clearly faster. The
// graph and the options are valid.
OpOrder ChooseOrder(const Graph& graph, const PlanOptions& options,
                    const SearchParameters& parameters = {});

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_ORDER_ORDER_SEARCH_H_
