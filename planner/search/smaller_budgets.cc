#include "planner/search/smaller_budgets.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>

#include "absl/status/status.h"
#include "base/bytes.h"
#include "planner/bound/lower_bound.h"
#include "planner/check/footprint.h"
#include "planner/check/simulator.h"
#include "planner/search/disk_wear.h"
#include "planner/search/problem.h"

namespace spillway::search {

absl::StatusOr<Plan> TrySmallerBudgets(
    const Graph& graph, const PlanOptions& options, const SearchParameters& all, Plan plan,
    absl::FunctionRef<absl::StatusOr<Plan>(const PlanOptions&)> search) {
  const SmallerBudgetParameters& parameters = all.smaller_budgets;
  const auto size = static_cast<double>(graph.ops.size() + graph.tensors.size() + 1);
  auto tries =
      static_cast<int64_t>(std::min(options.effort, 1.0) * parameters.work / (size * size));
  if (tries == 0 || options.strategy != Strategy::kSearch) return plan;

  // Budgets between two multiples of this are all alike.
  Bytes unit = 0;
  for (const Tensor& tensor : graph.tensors) unit = std::gcd(unit, AlignUp(tensor.bytes));
  if (unit == 0) return plan;
  const Bytes least = FindLeastBudget(graph).bytes;
  const Bytes span = (2 * FindPeak(graph).bytes) - least;
  const Bytes step = unit * std::max<Bytes>(1, span / parameters.steps / unit);

  const auto cost_us = [&](const Plan& timed) {
    const double step_us = options.drains_between_steps
                               ? SimulateAlone(graph, timed, options.hardware)
                               : Simulate(graph, timed, options.hardware).step_us;
    DiskWear wear(options.hardware, all.stores);
    wear.AddWrites(graph, timed);
    return step_us + wear.CostUs(step_us);
  };
  double wanted_us = cost_us(plan) / (1 + parameters.least_gain);
  PlanOptions smaller = options;
  if (options.progress) smaller.progress = [&options](double) { return options.progress(1); };
  for (int64_t rung = std::min(options.budget_bytes - least - 1, span) / step;
       rung >= 0 && tries > 0; --rung, --tries) {
    smaller.budget_bytes = least + (rung * step);
    const LowerBounds bounds = BoundsOf(graph, smaller, options.recompute);
    if (smaller.budget_bytes >= options.budget_bytes || bounds.with_options_us >= wanted_us) break;
    absl::StatusOr<Plan> found = search(smaller);
    if (absl::IsCancelled(found.status())) return found;
    if (!found.ok() || cost_us(*found) >= wanted_us) continue;
    plan = *std::move(found);
    plan.budget_bytes = options.budget_bytes;
    wanted_us = cost_us(plan) / (1 + parameters.least_gain);
  }
  return plan;
}

}  // namespace spillway::search
