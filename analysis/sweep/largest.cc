#include "analysis/sweep/largest.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <iterator>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "analysis/sweep/sweep.h"
#include "base/status_macros.h"
#include "planner/check/footprint.h"
#include "proto/graph.h"

namespace spillway {
namespace {

using Test = std::function<bool(int64_t value)>;

// Zero stands for no value, and passes every test.
int64_t Bisect(int64_t passes, int64_t fails, const Test& test) {
  while (fails - passes > 1) {
    const int64_t middle = passes + ((fails - passes) / 2);
    (test(middle) ? passes : fails) = middle;
  }
  return passes;
}

int64_t SearchUp(const Test& test) {
  int64_t value = 1;
  while (value <= kMaxDimensionValue && test(value)) value *= 2;
  return value > kMaxDimensionValue ? kMaxDimensionValue : Bisect(value / 2, value, test);
}

// From `most` in growing strides, none past half the value or past `landmark`.
int64_t SearchDown(int64_t most, int64_t stride, int64_t landmark, const Test& test) {
  int64_t fails = most + 1;
  int64_t value = most;
  for (; value > 0 && !test(value); stride = std::min(4 * stride, kMaxDimensionValue)) {
    fails = value;
    value -= std::min(stride, (value + 1) / 2);
    if (fails > landmark) value = std::max(value, landmark);
  }
  return Bisect(value, fails, test);
}

class LargestFinder {
 public:
  LargestFinder(const CaseForValue& case_for, const SweepOptions& options)
      : case_for_(case_for), options_(options) {}

  // Sizes alone rule out most values, so that only the few that remain are planned.
  absl::StatusOr<std::vector<Largest>> Find() {
    SPILLWAY_RETURN_IF_ERROR(CaseAt(1).status());
    const int64_t most_resident = SearchUp(FitsBy(&FindPeak));
    const int64_t most = SearchUp(FitsBy(&FindLeastBudget));
    const int64_t at_all = SearchDown(most, 1, 0, Planned([](const SweepRow&) { return true; }));
    const int64_t resident = SearchDown(std::min(most_resident, at_all), 1, 0,
                                        Planned([](const SweepRow& row) { return !row.offloads; }));

    std::vector<Largest> found = {{Fit::kWithoutOffloading, PointAt(resident)}};
    if (options_.max_slowdown) {
      const Test meets =
          Planned([&](const SweepRow& row) { return row.Meets(*options_.max_slowdown); });
      found.push_back({Fit::kWithinSlowdown, PointAt(SearchDown(at_all, at_all, resident, meets))});
    }
    found.push_back({Fit::kAtAll, PointAt(at_all)});
    SPILLWAY_RETURN_IF_ERROR(failure_);
    return found;
  }

 private:
  const absl::StatusOr<SweepCase>& CaseAt(int64_t value) {
    if (!cases_.contains(value)) {
      cases_.emplace(value, case_for_(value));
      ReportProgress();
    }
    return cases_.at(value);
  }

  Test FitsBy(Footprint (*footprint)(const Graph&)) {
    return [this, footprint](int64_t value) {
      if (options_.cancelled()) failure_.Update(absl::CancelledError("the search was cancelled"));
      if (!failure_.ok()) return false;
      const absl::StatusOr<SweepCase>& source = CaseAt(value);
      return source.ok() && footprint(*source->graph).bytes <= source->budgets.front();
    };
  }

  Test Planned(std::function<bool(const SweepRow&)> accepts) {
    return [this, accepts = std::move(accepts)](int64_t value) {
      if (!failure_.ok() || !CaseAt(value).ok()) return false;
      if (!points_.contains(value)) {
        absl::StatusOr<std::vector<SweepCurve>> curves =
            Sweep({*CaseAt(value)}, {.cancelled = options_.cancelled});
        failure_ = curves.status();
        if (!curves.ok()) return false;
        points_.emplace(value, std::move(curves->front()));
        ReportProgress();
      }
      const SweepRow& row = points_.at(value).rows.front();
      return row.status.ok() && accepts(row);
    };
  }

  std::optional<SweepCurve> PointAt(int64_t value) const {
    return value > 0 ? std::optional(points_.at(value)) : std::nullopt;
  }

  // How much is left is not known.
  void ReportProgress() const {
    const auto done = static_cast<int>(cases_.size() + points_.size());
    if (options_.progress) options_.progress(done, 0);
  }

  const CaseForValue& case_for_;
  const SweepOptions& options_;
  std::map<int64_t, absl::StatusOr<SweepCase>> cases_;
  std::map<int64_t, SweepCurve> points_;
  absl::Status failure_;  // After one, no further value passes.
};

}  // namespace

absl::StatusOr<std::vector<Largest>> FindLargest(const CaseForValue& case_for,
                                                 const SweepOptions& options) {
  return LargestFinder(case_for, options).Find();
}

}  // namespace spillway
