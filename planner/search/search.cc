#include "planner/search/search.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "planner/search/late_copies.h"
#include "planner/search/placement/attempt.h"
#include "planner/search/problem.h"
#include "planner/search/recompute_planner.h"
#include "planner/search/residency/sequence_liveness.h"
#include "planner/search/rounds.h"
#include "planner/search/swap_planner.h"

namespace spillway::search {

absl::StatusOr<Plan> FindPlan(const Graph& graph, const PlanOptions& options,
                              const SearchParameters& parameters, SearchStatistics* statistics) {
  const Problem problem(graph, options, parameters);
  const bool may_repeat = options.recompute && options.strategy == Strategy::kSearch &&
                          std::ranges::any_of(graph.ops, &Op::recomputable);
  const WorkParameters& work = parameters.work;
  const double scale =
      options.effort * std::clamp(static_cast<double>(graph.ops.size()) / work.large_graph_ops, 1.0,
                                  work.largest_scale);
  const double total_work = scale * (work.swapping + (may_repeat ? RecomputeWork(parameters) : 0));
  Rounds rounds(parameters.rounds, options.progress, total_work);
  SearchStatistics stages;

  // This is the same search as without recomputation, so allowing that never gives a slower plan.
  absl::StatusOr<Candidate> swap_only = PlanSwaps(SequenceLiveness(problem, problem.GraphOrder()),
                                                  {}, scale * work.swapping, rounds, stages);
  absl::Status failure = swap_only.status();
  std::optional<Candidate> best;
  if (swap_only.ok()) best = *std::move(swap_only);
  // Repeats can save host memory, but cannot make room around pins.
  if (!best && !options.host_budget_bytes) return failure;

  const bool stalls = !best || best->prediction.step_us > (1 + parameters.recompute.least_stall) *
                                                              best->prediction.compute_us;
  if (may_repeat && stalls && !rounds.cancelled()) {
    ImproveByRecomputing(problem, scale, rounds, stages, best);
  }
  rounds.Advance(total_work);
  if (statistics != nullptr) *statistics = std::move(stages);
  if (rounds.cancelled()) return absl::CancelledError("planning was cancelled");
  if (!best) return failure;
  if (!options.drains_between_steps) return std::move(best->plan);
  return DeferLateCopies(graph, std::move(best->plan), options.hardware);
}

}  // namespace spillway::search
