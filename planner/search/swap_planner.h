// The best plan that can be found for one sequence of ops: first its evictions, by the timeline,
// and then its addresses, by the simulator.
//
// The timeline assumes that any free bytes can serve any tensor, so placement can lose time to it.
// While it does, variants are placed: with other options, or with evictions that leave a margin.

#ifndef SPILLWAY_PLANNER_SEARCH_SWAP_PLANNER_H_
#define SPILLWAY_PLANNER_SEARCH_SWAP_PLANNER_H_

#include "absl/status/statusor.h"
#include "planner/search/placement/attempt.h"
#include "planner/search/residency/evictions.h"
#include "planner/search/residency/sequence_liveness.h"
#include "planner/search/rounds.h"
#include "planner/search/statistics.h"

namespace spillway::search {

// The search starts from `preference`, and appends its two stages to `statistics`. With no work at
// all, it still places Belady's choice. Fails with ResourceExhausted if the pins or the host budget
// allow no plan that it can find.
absl::StatusOr<Candidate> PlanSwaps(const SequenceLiveness& liveness, const Preference& preference,
                                    double work, Rounds& rounds, SearchStatistics& statistics);

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_SWAP_PLANNER_H_
