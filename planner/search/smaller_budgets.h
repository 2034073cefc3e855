// Keeps a larger budget from giving a slower plan on a small graph, by also planning for smaller
// budgets. SmallerBudgetParameters says which.

#ifndef SPILLWAY_PLANNER_SEARCH_SMALLER_BUDGETS_H_
#define SPILLWAY_PLANNER_SEARCH_SMALLER_BUDGETS_H_

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "planner/plan_options.h"
#include "planner/search/parameters.h"
#include "proto/graph.h"
#include "proto/plan.h"

namespace spillway::search {

// Returns `plan`, which meets the options, or a better one that `search` has found. Fails only if
// the search is cancelled.
absl::StatusOr<Plan> TrySmallerBudgets(
    const Graph& graph, const PlanOptions& options, const SearchParameters& all, Plan plan,
    absl::FunctionRef<absl::StatusOr<Plan>(const PlanOptions&)> search);

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_SMALLER_BUDGETS_H_
