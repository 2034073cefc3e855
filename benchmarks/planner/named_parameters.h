// The search's parameters and moves by name, for a command line.

#ifndef SPILLWAY_BENCHMARKS_PLANNER_NAMED_PARAMETERS_H_
#define SPILLWAY_BENCHMARKS_PLANNER_NAMED_PARAMETERS_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "planner/search/parameters.h"

namespace spillway::search {

// `setting` is like "eviction.refill_chance=0.5". Both fail with InvalidArgument.
absl::Status SetParameter(std::string_view setting, SearchParameters& parameters);
absl::Status SwitchOffMove(std::string_view name, SearchParameters& parameters);

// One setting to a line.
std::string ListParameters(SearchParameters parameters);

}  // namespace spillway::search

#endif  // SPILLWAY_BENCHMARKS_PLANNER_NAMED_PARAMETERS_H_
