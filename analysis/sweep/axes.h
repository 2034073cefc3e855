// The lists and ranges of a sweep, as people type them.

#ifndef SPILLWAY_ANALYSIS_SWEEP_AXES_H_
#define SPILLWAY_ANALYSIS_SWEEP_AXES_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "analysis/size.h"
#include "analysis/sweep/request.h"
#include "base/option_error.h"
#include "proto/hardware.h"

namespace spillway {

// Splits at commas and line breaks, and drops spaces, empty items and repeats. Fails if none is
// left.
absl::StatusOr<std::vector<std::string>> SplitList(Option option, std::string_view list);

// Each item is a budget, or a range "LOW..HIGH". These two refuse "8,16,24GiB" and "1,5GB", whose
// first items would be a few bytes.
absl::StatusOr<std::vector<BudgetRange>> ParseBudgets(std::string_view list);
// Each item is a host budget, or "unlimited".
absl::StatusOr<std::vector<std::optional<Budget>>> ParseHostBudgets(std::string_view list);

// Each machine behind each link of the list.
absl::StatusOr<std::vector<Hardware>> OverLinks(const std::vector<Hardware>& machines,
                                                std::string_view list);

// "10%" and "1.1x" both give 0.1.
absl::StatusOr<double> ParseSlowdown(std::string_view text);

}  // namespace spillway

#endif  // SPILLWAY_ANALYSIS_SWEEP_AXES_H_
