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

namespace spillway::search {

absl::StatusOr<Plan> TrySmallerBudgets(
    const Graph& graph, const PlanOptions& options, const SmallerBudgetParameters& parameters,
    Plan plan, absl::FunctionRef<absl::StatusOr<Plan>(const PlanOptions&)> search) {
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

  const auto step_us = [&](const Plan& timed) {
    return options.drains_between_steps ? SimulateAlone(graph, timed, options.hardware)
                                        : Simulate(graph, timed, options.hardware).step_us;
  };
  double wanted_us = step_us(plan) / (1 + parameters.least_gain);
  PlanOptions smaller = options;
  if (options.progress) smaller.progress = [&options](double) { return options.progress(1); };
  for (int64_t rung = std::min(options.budget_bytes - least - 1, span) / step;
       rung >= 0 && tries > 0; --rung, --tries) {
    smaller.budget_bytes = least + (rung * step);
    const LowerBounds bounds = FindLowerBounds(
        graph, options.hardware,
        {smaller.budget_bytes, options.recompute, options.use_disk, options.host_budget_bytes});
    if (smaller.budget_bytes >= options.budget_bytes || bounds.with_options_us >= wanted_us) break;
    absl::StatusOr<Plan> found = search(smaller);
    if (absl::IsCancelled(found.status())) return found;
    if (!found.ok() || step_us(*found) >= wanted_us) continue;
    plan = *std::move(found);
    plan.budget_bytes = options.budget_bytes;
    wanted_us = step_us(plan) / (1 + parameters.least_gain);
  }
  return plan;
}

}  // namespace spillway::search
