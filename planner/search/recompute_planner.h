// Finds sequences with repeats, and makes a whole plan of each one that promises to be faster.

#ifndef SPILLWAY_PLANNER_SEARCH_RECOMPUTE_PLANNER_H_
#define SPILLWAY_PLANNER_SEARCH_RECOMPUTE_PLANNER_H_

#include <optional>

#include "planner/search/parameters.h"
#include "planner/search/placement/attempt.h"
#include "planner/search/problem.h"
#include "planner/search/rounds.h"
#include "planner/search/statistics.h"

namespace spillway::search {

// The most work that ImproveByRecomputing reports at a scale of one.
double RecomputeWork(const SearchParameters& parameters);

// Replaces `best` only by a better plan. `scale` multiplies every amount of work.
void ImproveByRecomputing(const Problem& problem, double scale, Rounds& rounds,
                          SearchStatistics& statistics, std::optional<Candidate>& best);

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_RECOMPUTE_PLANNER_H_
