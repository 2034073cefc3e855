// Finds the largest value of a model's dimension, such as its batch size, that fits a budget.
//
//   const auto case_for = [&](int64_t batch) { return CaseWithOneBudget(model, batch); };
//   SPILLWAY_ASSIGN_OR_RETURN(const std::vector<Largest> found,
//                             FindLargest(case_for, {.max_slowdown = 0.1}));

#ifndef SPILLWAY_ANALYSIS_SWEEP_LARGEST_H_
#define SPILLWAY_ANALYSIS_SWEEP_LARGEST_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "analysis/sweep/sweep.h"

namespace spillway {

inline constexpr int64_t kMaxDimensionValue = int64_t{1} << 24;

// What it means to fit.
enum class Fit : uint8_t {
  kWithoutOffloading,  // Only the inputs are copied, and nothing is recomputed.
  kWithinSlowdown,     // SweepOptions::max_slowdown.
  kAtAll,              // There is a plan, however slow.
};

struct Largest {
  Fit fit = Fit::kAtAll;
  // The point with the largest value that fits, as a curve of one row. None if no value does.
  std::optional<SweepCurve> point;
};

// What FindLargest found on one machine.
struct LargestOnMachine {
  // The row that stands for a sense in which no value fits.
  SweepRow NoneFits() const {
    return {.budget_bytes = smallest.budgets.front(),
            .status = absl::ResourceExhaustedError("no value fits in this sense")};
  }

  SweepCase smallest;  // The case at the value 1.
  std::vector<Largest> found;
};

// The case at a value from 1 to kMaxDimensionValue. It has exactly one budget, and its `dimension`.
using CaseForValue = std::function<absl::StatusOr<SweepCase>(int64_t value)>;

// One entry for each Fit, in order; kWithinSlowdown only if the options give a slowdown. A value
// that is returned fits, and the next does not. Memory is taken to grow with the value, but the
// slowdown is not: more work per weight may hide the weights' loads.
//
// If `case_for` fails at 1, so does this. If it fails at a larger value, that value does not fit.
absl::StatusOr<std::vector<Largest>> FindLargest(const CaseForValue& case_for,
                                                 const SweepOptions& options);

}  // namespace spillway

#endif  // SPILLWAY_ANALYSIS_SWEEP_LARGEST_H_
