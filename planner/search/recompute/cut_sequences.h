// Whole sets of repeats at once, from the cheapest ways across the step's hardest cut. They find
// what no chain of a few ops can, such as making a layer's gradients again while the optimizer
// waits for the link.

#ifndef SPILLWAY_PLANNER_SEARCH_RECOMPUTE_CUT_SEQUENCES_H_
#define SPILLWAY_PLANNER_SEARCH_RECOMPUTE_CUT_SEQUENCES_H_

#include <vector>

#include "planner/search/problem.h"
#include "planner/search/recompute/versions.h"

namespace spillway::search {

// Valid sequences, at most one for each of the cut weights, in their order. Each repeat runs as
// late as it can.
std::vector<Sequence> CutSequences(const Problem& problem, const Versions& versions);

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_RECOMPUTE_CUT_SEQUENCES_H_
