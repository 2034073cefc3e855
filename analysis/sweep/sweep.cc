#include "analysis/sweep/sweep.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <iterator>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/bytes.h"
#include "base/option_error.h"
#include "base/parallel.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "planner/bound/certificate.h"
#include "planner/check/footprint.h"
#include "planner/check/simulator.h"
#include "planner/mem_offload_strategy.h"
#include "planner/plan_options.h"
#include "proto/fingerprint.h"
#include "proto/graph.h"

namespace spillway {
namespace {

// The search for a least budget ends once it is known to this share of itself.
constexpr Bytes kBudgetResolution = 200;
// Beyond the peak, room only helps to place tensors and to load inputs early.
constexpr Bytes kMostPeaks = 2;
constexpr double kRounding = 1e-9;

// A plan uses up to four threads, but only one or two for much of its time.
int DefaultThreads() { return std::min(AvailableCores() / 2 + 1, 32); }

absl::Status Cancelled() { return absl::CancelledError("the sweep was cancelled"); }

SweepRow PlanRow(const SweepCase& source, Bytes budget_bytes,
                 const std::function<bool()>& cancelled) {
  if (cancelled()) return {.status = Cancelled()};
  PlanOptions options = source.options;
  options.budget_bytes = budget_bytes;
  options.progress = [&](double /*done*/) { return !cancelled(); };
  const auto strategy = MemOffloadStrategy::Create(*source.graph, options);
  if (!strategy.ok()) return {.budget_bytes = budget_bytes, .status = strategy.status()};
  SweepRow row{.budget_bytes = budget_bytes,
               .plan = strategy->plan(),
               .prediction = strategy->prediction(),
               .certificate = strategy->certificate(),
               .offloads = strategy->need_swap() || strategy->prediction().recomputed_ops > 0};
  if (std::exchange(options.strategy, Strategy::kSpan) == Strategy::kSpan) {
    row.span_step_us = row.prediction.step_us;
  } else if (const auto span = MemOffloadStrategy::Create(*source.graph, options); span.ok()) {
    row.span_step_us = span->prediction().step_us;
  }
  return row;
}

class Sweeper {
 public:
  Sweeper(std::vector<SweepCase> cases, const SweepOptions& options)
      : options_(options),
        threads_(options.threads > 0 ? static_cast<int>(options.threads) : DefaultThreads()) {
    for (SweepCase& source : cases) {
      fingerprints_.push_back(Fingerprint(*source.graph));
      const Bytes peak_bytes = FindPeak(*source.graph).bytes;
      curves_.push_back({.source = std::move(source), .peak_bytes = peak_bytes});
    }
  }

  absl::StatusOr<std::vector<SweepCurve>> Run() && {
    for (size_t curve = 0; curve < curves_.size(); ++curve) {
      std::vector<Bytes> budgets = curves_[curve].source.budgets;
      std::ranges::sort(budgets);
      budgets.erase(std::ranges::unique(budgets).begin(), budgets.end());
      for (const Bytes budget : budgets) AddPoint(curve, budget);
    }
    do {
      SPILLWAY_RETURN_IF_ERROR(PlanNewPoints());
      for (size_t curve = 0; options_.max_slowdown && curve < curves_.size(); ++curve) {
        if (const std::optional<Bytes> budget = NextBudget(curve)) AddPoint(curve, *budget);
      }
    } while (planned_ < points_.size());

    std::vector<SweepRow> rows(points_.size());
    ParallelFor(rows.size(), threads_, [&](size_t at) {
      if (!options_.cancelled()) rows[at] = BestRow(points_[at]);
    });
    if (options_.cancelled()) return Cancelled();
    for (size_t at = 0; at < rows.size(); ++at) {
      curves_[points_[at].curve].rows.push_back(std::move(rows[at]));
    }
    for (SweepCurve& curve : curves_) std::ranges::sort(curve.rows, {}, &SweepRow::budget_bytes);
    return std::move(curves_);
  }

 private:
  struct Point {
    size_t curve = 0;
    SweepRow own;  // What the planner made of this point alone.
    // For each curve that may use the plan, its timing there.
    std::vector<std::optional<Prediction>> on_curve;
  };

  void AddPoint(size_t curve, Bytes budget) { points_.push_back({curve, {budget}}); }

  absl::Status PlanNewPoints() {
    const std::span<Point> fresh = std::span(points_).subspan(planned_);
    std::mutex mutex;
    const auto count = [&](size_t more) {
      const std::lock_guard lock(mutex);
      planned_ += more;
      if (options_.progress) {
        options_.progress(static_cast<int>(planned_), static_cast<int>(points_.size()));
      }
    };
    count(0);
    ParallelFor(fresh.size(), threads_, [&](size_t at) {
      Point& point = fresh[at];
      point.own = PlanRow(curves_[point.curve].source, point.own.budget_bytes, options_.cancelled);
      TimeOnEveryCurve(point);
      count(1);
    });
    for (const Point& point : fresh) {
      if (!absl::IsResourceExhausted(point.own.status)) SPILLWAY_RETURN_IF_ERROR(point.own.status);
    }
    return absl::OkStatus();
  }

  // Whether a plan is valid depends on neither the op times nor the hardware.
  void TimeOnEveryCurve(Point& point) const {
    point.on_curve.resize(curves_.size());
    if (!point.own.status.ok()) return;
    const SweepCase& home = curves_[point.curve].source;
    for (size_t curve = 0; curve < curves_.size(); ++curve) {
      const SweepCase& source = curves_[curve].source;
      if (fingerprints_[curve] != fingerprints_[point.curve] ||
          point.own.prediction.host_bytes > source.options.host_budget_bytes.value_or(kMaxBytes)) {
        continue;
      }
      const bool same_timing =
          source.graph == home.graph && source.options.hardware == home.options.hardware;
      point.on_curve[curve] =
          same_timing ? point.own.prediction
                      : Simulate(*source.graph, point.own.plan, source.options.hardware);
    }
  }

  // The point whose plan is the fastest that fits this one: itself in a tie, null if none fits.
  const Point* BestDonor(const Point& point) const {
    const Point* best = point.own.status.ok() ? &point : nullptr;
    for (const Point& other : std::span(points_).first(planned_)) {
      const std::optional<Prediction>& timing = other.on_curve[point.curve];
      if (!timing || timing->arena_bytes > point.own.budget_bytes) continue;
      if (best == nullptr || timing->step_us < best->on_curve[point.curve]->step_us) best = &other;
    }
    return best;
  }

  SweepRow BestRow(const Point& point) const {
    const Point* donor = BestDonor(point);
    if (donor == nullptr) return point.own;
    // A plan that swaps more must not win by the simulator's rounding alone.
    const double best_us = donor->on_curve[point.curve]->step_us;
    if (point.own.status.ok() && point.own.prediction.step_us <= best_us * (1 + kRounding)) {
      SweepRow row = point.own;
      row.prediction.step_us = best_us;
      return row;
    }
    const SweepCase& source = curves_[point.curve].source;
    SweepRow row{.budget_bytes = point.own.budget_bytes,
                 .plan = donor->own.plan,
                 .prediction = *donor->on_curve[point.curve],
                 .offloads = donor->own.offloads,
                 .carried_from_bytes = donor->own.budget_bytes,
                 .span_step_us = point.own.span_step_us};
    row.plan.budget_bytes = row.budget_bytes;
    row.plan.host_budget_bytes = source.options.host_budget_bytes;
    row.certificate =
        Certify(*source.graph, row.plan, source.options.hardware, row.prediction,
                source.options.recompute && source.options.strategy == Strategy::kSearch,
                source.options.in_files);
    return row;
  }

  bool MeetsTarget(const Point& point) const {
    const Point* donor = BestDonor(point);
    return donor != nullptr &&
           SweepRow{.prediction = *donor->on_curve[point.curve]}.Meets(*options_.max_slowdown);
  }

  // Bisects, which is sound because sharing plans makes the step fall as the budget rises.
  std::optional<Bytes> NextBudget(size_t curve) const {
    std::optional<Bytes> too_slow;
    std::optional<Bytes> enough;
    for (const Point& point : std::span(points_).first(planned_)) {
      if (point.curve != curve) continue;
      const Bytes budget = point.own.budget_bytes;
      if (MeetsTarget(point)) {
        enough = std::min(enough.value_or(budget), budget);
      } else {
        too_slow = std::max(too_slow.value_or(budget), budget);
      }
    }
    if (!enough) {
      const Bytes peak = AlignUp(curves_[curve].peak_bytes);
      for (const Bytes budget : {peak, std::min(kMostPeaks * peak, kMaxBytes)}) {
        if (budget > too_slow.value_or(-1)) return budget;
      }
      return std::nullopt;
    }
    const Bytes least = AlignUp(FindLeastBudget(*curves_[curve].source.graph).bytes);
    if (too_slow.value_or(-1) < least) return least < *enough ? std::optional(least) : std::nullopt;
    const Bytes middle = AlignDown((*too_slow + *enough) / 2);
    const bool known = middle <= *too_slow || *enough - *too_slow <= *enough / kBudgetResolution;
    return known ? std::nullopt : std::optional(middle);
  }

  const SweepOptions& options_;
  int threads_;
  std::vector<SweepCurve> curves_;
  std::vector<std::string> fingerprints_;  // By curve.
  std::vector<Point> points_;
  size_t planned_ = 0;  // Between rounds, the first so many points.
};

}  // namespace

bool SweepRow::Meets(double max_slowdown) const {
  // A graph without op times has no slowdown to show, but any stall is infinitely slower.
  if (prediction.compute_us == 0 && prediction.step_us > 0) return false;
  // Sums of the same op times in another order may differ by rounding.
  return status.ok() && slowdown() <= max_slowdown + 1e-9;
}

std::string SweepCurve::Label() const {
  std::string label = source.options.hardware.name;
  if (source.dimension) {
    absl::StrAppend(&label, ", ", source.dimension->name, "=", source.dimension->value);
  }
  if (source.options.host_budget_bytes) {
    absl::StrAppend(&label, ", host ", FormatBytes(*source.options.host_budget_bytes));
  }
  return label;
}

const SweepRow* SweepCurve::LeastMeeting(double max_slowdown) const {
  const auto found =
      std::ranges::find_if(rows, [&](const SweepRow& row) { return row.Meets(max_slowdown); });
  return found == rows.end() ? nullptr : &*found;
}

absl::StatusOr<PlanResult> SweepCurve::PlanAt(const SweepRow& row) const {
  SPILLWAY_RETURN_IF_ERROR(row.status);
  PlanResult result{source.graph, source.options, row.plan, row.prediction, row.certificate};
  result.options.budget_bytes = row.budget_bytes;
  return result;
}

absl::StatusOr<std::vector<SweepCurve>> Sweep(std::vector<SweepCase> cases,
                                              const SweepOptions& options) {
  if (options.threads < 0 || options.threads > kMaxSweepThreads) {
    return InvalidOption(Option::kJobs, options.threads, " is not from 0 to ", kMaxSweepThreads);
  }
  size_t points = 0;
  for (const SweepCase& source : cases) points += std::max<size_t>(source.budgets.size(), 1);
  SPILLWAY_RETURN_IF_ERROR(CheckPointCount(points));
  return Sweeper(std::move(cases), options).Run();
}

absl::Status CheckPointCount(size_t points) {
  if (points <= kMaxSweepPoints) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("this sweep has ", points, " points, and the limit is ", kMaxSweepPoints));
}

std::vector<Bytes> SpreadBudgets(Bytes low, Bytes high, int points) {
  std::vector<Bytes> budgets;
  for (int point = 0; point + 1 < points; ++point) {
    budgets.push_back(low + AlignDown((high - low) / (points - 1) * point));
  }
  budgets.push_back(high);
  budgets.erase(std::ranges::unique(budgets).begin(), budgets.end());
  return budgets;
}

std::vector<Bytes> SpreadBudgets(const Graph& graph, int points) {
  return SpreadBudgets(AlignUp(FindLeastBudget(graph).bytes), AlignUp(FindPeak(graph).bytes),
                       points);
}

}  // namespace spillway
