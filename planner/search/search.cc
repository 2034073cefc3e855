#include "planner/search/search.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/status_macros.h"
#include "planner/bound/lower_bound.h"
#include "planner/check/dependencies.h"
#include "planner/check/simulator.h"
#include "planner/host_budget_error.h"
#include "planner/search/late_copies.h"
#include "planner/search/placement/attempt.h"
#include "planner/search/placement/slot_layout.h"
#include "planner/search/problem.h"
#include "planner/search/recompute_planner.h"
#include "planner/search/residency/sequence_liveness.h"
#include "planner/search/residency/streaming.h"
#include "planner/search/rounds.h"
#include "planner/search/smaller_budgets.h"
#include "planner/search/swap_planner.h"

namespace spillway::search {

namespace {

// The least that swapping alone can take, if that is clearly more than the ops do.
std::optional<double> SurelyStallingBoundUs(const Problem& problem) {
  const double bound_us =
      BoundsOf(problem.graph(), problem.options(), /*recompute=*/false).swap_only_us;
  double compute_us = 0;
  for (const Op& op : problem.graph().ops) compute_us += op.time_us;
  const bool stalls = bound_us > (1 + problem.parameters().recompute.sure_stall) * compute_us;
  return stalls ? std::optional(bound_us) : std::nullopt;
}

std::optional<Candidate> PlanStreaming(const Problem& problem, double work, Rounds& rounds,
                                       SearchStatistics& stages) {
  if (!problem.MayUseDisk() || problem.options().strategy != Strategy::kSearch) return std::nullopt;
  const SequenceLiveness liveness(problem, problem.GraphOrder());
  const std::optional<Preference> preference = ChooseStreaming(liveness, work);
  if (!preference) return std::nullopt;
  absl::StatusOr<Candidate> found = PlanSwaps(liveness, *preference, work, rounds, stages);
  rounds.RestartSeeds();
  return found.ok() ? std::optional(*std::move(found)) : std::nullopt;
}

bool IsNearBound(const Candidate& streaming, double bound_us,
                 const StreamingParameters& parameters) {
  const Prediction& prediction = streaming.prediction;
  const bool busy = prediction.busy_us[Queue::kDiskRead] >= parameters.busy * prediction.step_us;
  return streaming.cost_us <=
         (1 + (busy ? parameters.near_bound_if_busy : parameters.near_bound)) * bound_us;
}

// Replaces `best` by any better plan that it finds. The status says why swapping alone found none.
absl::Status PlanAnyStep(const Problem& problem, bool may_repeat, double scale, Rounds& rounds,
                         SearchStatistics& stages, std::optional<Candidate>& best) {
  const SearchParameters& parameters = problem.parameters();
  const std::optional<double> swap_bound_us =
      may_repeat ? SurelyStallingBoundUs(problem) : std::nullopt;
  if (swap_bound_us) ImproveByRecomputing(problem, scale, rounds, stages, best);

  absl::Status failure;
  if (!best || !swap_bound_us || best->cost_us > *swap_bound_us) {
    // This is the same search as without recomputation, so allowing that never gives a worse plan.
    rounds.RestartSeeds();
    absl::StatusOr<Candidate> found = PlanSwaps(SequenceLiveness(problem, problem.GraphOrder()), {},
                                                scale * parameters.work.swapping, rounds, stages);
    failure = found.status();
    std::optional<Candidate> swap_only;
    if (found.ok()) swap_only = *std::move(found);
    if (!IsBetter(best, swap_only)) best = std::move(swap_only);
  }
  // Repeats can save host memory, but cannot make room around pins.
  const bool could_gain =
      best ? best->cost_us > (1 + parameters.recompute.least_stall) * best->prediction.compute_us
           : problem.options().host_budget_bytes.has_value();
  if (may_repeat && !swap_bound_us && could_gain && !rounds.cancelled()) {
    ImproveByRecomputing(problem, scale, rounds, stages, best);
  }
  return failure;
}

absl::StatusOr<Plan> Search(const Graph& graph, const PlanOptions& options,
                            const SearchParameters& parameters, SearchStatistics& stages) {
  const Problem problem(graph, options, parameters);
  const bool may_repeat = options.recompute && options.strategy == Strategy::kSearch &&
                          std::ranges::any_of(graph.ops, &Op::recomputable);
  const WorkParameters& work = parameters.work;
  const double scale =
      options.effort * std::clamp(static_cast<double>(graph.ops.size()) / work.large_graph_ops, 1.0,
                                  work.largest_scale);
  const double total_work = scale * (work.swapping + (may_repeat ? RecomputeWork(parameters) : 0));
  Rounds rounds(parameters.rounds, options.progress, total_work);

  std::optional<Candidate> best = PlanStreaming(
      problem, scale * parameters.streaming.work_share * work.swapping, rounds, stages);
  absl::Status failure;
  if (!best || !IsNearBound(*best, BoundsOf(graph, options, may_repeat).with_options_us,
                            parameters.streaming)) {
    failure = PlanAnyStep(problem, may_repeat, scale, rounds, stages, best);
  }
  rounds.Advance(total_work);
  if (rounds.cancelled()) return absl::CancelledError("planning was cancelled");
  if (!best) return failure;
  if (!options.drains_between_steps) return std::move(best->plan);
  return DeferLateCopies(graph, std::move(best->plan), options.hardware);
}

// The search under the host budget has failed. It may have missed a plan that it finds without one.
// A refusal names only a budget for which FindPlan is known to succeed.
absl::StatusOr<Plan> MeetOrRefuseHostBudget(const Graph& graph, PlanOptions options,
                                            const SearchParameters& parameters,
                                            const SearchStatistics& failed) {
  const Bytes asked = *std::exchange(options.host_budget_bytes, std::nullopt);
  if (options.progress)
    options.progress = [report = options.progress](double) { return report(1); };
  SearchStatistics unused;
  SPILLWAY_ASSIGN_OR_RETURN(Plan plan, Search(graph, options, parameters, unused));
  // The lowest layout does not depend on the budget, so whatever it needs is met the next time.
  plan.host_budget_bytes = 0;
  plan =
      LayOutSlots(graph, std::move(plan), /*use_disk=*/false, parameters.stores, options.in_files);
  Bytes least = StoreBytes(graph, plan, Store::kHost);
  plan.host_budget_bytes = asked;
  if (least <= asked) return plan;

  Bytes promising = least;
  for (const StageStatistics& stage : failed) {
    if (stage.host_excess > 0) promising = std::min(promising, AlignUp(asked + stage.host_excess));
  }
  if (promising < least) {
    options.host_budget_bytes = promising;
    absl::Status status = Search(graph, options, parameters, unused).status();
    if (absl::IsCancelled(status)) return status;
    if (status.ok()) least = promising;
  }
  return HostBudgetError(asked, least);
}

}  // namespace

absl::StatusOr<Plan> FindPlan(const Graph& graph, const PlanOptions& options,
                              const SearchParameters& parameters, SearchStatistics* statistics) {
  SearchStatistics stages;
  absl::StatusOr<Plan> plan = Search(graph, options, parameters, stages);
  if (absl::IsResourceExhausted(plan.status()) && options.host_budget_bytes && !options.use_disk) {
    plan = MeetOrRefuseHostBudget(graph, options, parameters, stages);
  }
  if (plan.ok()) {
    plan = TrySmallerBudgets(graph, options, parameters, *std::move(plan),
                             [&](const PlanOptions& smaller) {
                               SearchStatistics unused;
                               return Search(graph, smaller, parameters, unused);
                             });
  }
  if (statistics != nullptr) *statistics = std::move(stages);
  return plan;
}

}  // namespace spillway::search
