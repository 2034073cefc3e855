#include "planner/search/search.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "planner/search/late_copies.h"
#include "planner/search/problem.h"
#include "planner/search/recompute/recompute_search.h"
#include "planner/search/recompute/versions.h"
#include "planner/search/residency/eviction_search.h"
#include "planner/search/rounds.h"
#include "planner/search/swap_planner.h"

namespace spillway::search {
namespace {

// Work per thread at an effort of one. Ten million take about a quarter of a second.
constexpr double kSwapWork = 5e7;
constexpr double kDescentWork = 3e7;
constexpr double kExchangeWork = 3e7;

// Shares of the budget that recomputation leaves free, each tried only if placing the one before
// lost more than the margin costs: room is cheaper to win by dropping values than by swapping them.
constexpr std::array kMargins = {0.0, 0.01, 0.04, 0.12};
constexpr double kRecomputeSwapWork = kSwapWork / 2;
constexpr double kRecomputeWork =
    kDescentWork + kExchangeWork + (kMargins.size() * kRecomputeSwapWork);

class RecomputePlanner {
 public:
  RecomputePlanner(const Problem& problem, const Versions& versions, double scale,
                   Progress& progress)
      : problem_(problem),
        scale_(scale),
        progress_(progress),
        searches_{RecomputeSearch(problem, versions, 0), RecomputeSearch(problem, versions, 1)} {}

  void Improve(std::optional<Candidate>& best) {
    Descend(problem_.budget());
    progress_.Advance(scale_ * kDescentWork);
    progress_.Spend(scale_ * kExchangeWork, [&](double share) {
      const double before = Cost(searches_[0].timing());
      OnBothThreads([&](size_t side) { searches_[side].Exchange(share); });
      ShareBest();
      return Cost(searches_[0].timing()) * 1.0001 < before;
    });
    for (const double margin : kMargins) {
      const auto budget = static_cast<double>(problem_.budget());
      if (margin > 0) Descend(static_cast<Bytes>((1 - margin) * budget));
      const RecomputeSearch& search = searches_[0];
      const double hope = problem_.ToMicroseconds(search.timing().step);
      if (progress_.cancelled() || search.timing().host_excess > 0 ||
          (best && best->prediction.step_us <= (margin > 0 ? 1.001 : 1) * hope)) {
        return;
      }
      absl::StatusOr<Candidate> found = PlanSwaps(search.lifetimes(), search.preference(),
                                                  scale_ * kRecomputeSwapWork, progress_);
      if (!found.ok()) continue;
      std::optional<Candidate> candidate = *std::move(found);
      if (IsBetter(candidate, best)) best = std::move(candidate);
      if (best && best->prediction.step_us <= 1.002 * hope) return;
    }
  }

 private:
  void Descend(Bytes budget) {
    OnBothThreads([&](size_t side) { searches_[side].Descend(budget, scale_ * kDescentWork); });
    ShareBest();
  }

  void ShareBest() {
    const size_t winner = Cost(searches_[1].timing()) < Cost(searches_[0].timing()) ? 1 : 0;
    searches_[1 - winner].Adopt(searches_[winner]);
  }

  const Problem& problem_;
  double scale_;
  Progress& progress_;
  std::array<RecomputeSearch, 2> searches_;
};

}  // namespace

absl::StatusOr<Plan> FindPlan(const Graph& graph, const PlanOptions& options) {
  const Problem problem(graph, options);
  std::optional<Versions> versions;
  if (options.recompute && options.strategy == Strategy::kSearch &&
      std::ranges::any_of(graph.ops, &Op::recomputable)) {
    versions.emplace(problem);
  }
  // Large graphs get more work, but less for each op.
  const double scale =
      options.effort * std::clamp(static_cast<double>(graph.ops.size()) / 50'000, 1.0, 3.0);
  const double total_work = scale * (kSwapWork + (versions ? kRecomputeWork : 0));
  Progress progress(options.progress, total_work);

  // The same search as without recomputation, so allowing that can never give a slower plan.
  absl::StatusOr<Candidate> swap_only =
      PlanSwaps(Lifetimes(problem, problem.GraphOrder()), {}, scale * kSwapWork, progress);
  absl::Status failure = swap_only.status();
  std::optional<Candidate> best;
  if (swap_only.ok()) best = *std::move(swap_only);
  // Repeats can save host memory, but cannot make room around pins.
  if (!best && !options.host_budget_bytes) return failure;

  const bool stalls = !best || best->prediction.step_us > 1.0002 * best->prediction.compute_us;
  if (versions && stalls && !progress.cancelled()) {
    RecomputePlanner(problem, *versions, scale, progress).Improve(best);
  }
  progress.Advance(total_work);
  if (progress.cancelled()) return absl::CancelledError("planning was cancelled");
  if (!best) return failure;
  if (!options.drains_between_steps) return std::move(best->plan);
  return DeferLateCopies(graph, std::move(best->plan), options.hardware);
}

}  // namespace spillway::search
