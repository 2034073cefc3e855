#include "planner/search/order/order_search.h"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "planner/check/footprint.h"
#include "planner/search/order/moved_order.h"
#include "planner/search/problem.h"
#include "planner/search/residency/eviction_search.h"
#include "planner/search/residency/sequence_liveness.h"

namespace spillway::search {
namespace {

struct Estimate {
  double cost = 0;
  bool stalls = false;
};

// Of swapping alone. None if pins leave some op no room in this order.
std::optional<Estimate> EstimateOf(const Graph& graph, const OpOrder& order,
                                   const PlanOptions& options, const SearchParameters& parameters) {
  const Graph reordered = WithPins(Reordered(graph, order), options.never_offload);
  if (!CheckBudget(reordered, options.budget_bytes).ok()) return std::nullopt;
  const Problem problem(reordered, options, parameters);
  const SequenceLiveness liveness(problem, problem.GraphOrder());
  EvictionSearch search(liveness, problem.budget(), {},
                        static_cast<uint64_t>(parameters.rounds.seed));
  search.TryPreferences(std::min(options.effort, 1.0) * parameters.order.preference_runs);
  const auto step = static_cast<double>(search.timing().step);
  const auto compute = static_cast<double>(liveness.start.back());
  return Estimate{
      search.timing().cost,
      search.timing().host_excess > 0 || step > (1 + parameters.recompute.least_stall) * compute};
}

}  // namespace

OpOrder ChooseOrder(const Graph& graph, const PlanOptions& options,
                    const SearchParameters& parameters) {
  OpOrder given = GraphOrder(graph);
  if (options.strategy != Strategy::kSearch || std::ranges::none_of(graph.ops, &Op::movable)) {
    return given;
  }
  const std::optional<Estimate> in_place = EstimateOf(graph, given, options, parameters);
  if (in_place && !in_place->stalls) return given;
  OpOrder order = MovedOrder(graph);
  const std::optional<Estimate> moved = EstimateOf(graph, order, options, parameters);
  if (!moved ||
      (in_place && (1 + parameters.order.least_gain_in_place) * in_place->cost < moved->cost)) {
    return given;
  }
  return order;
}

}  // namespace spillway::search
