// The report: one HTML page that needs no other file and no network. docs/reports.md describes it.

#ifndef SPILLWAY_CLI_REPORT_PAGE_H_
#define SPILLWAY_CLI_REPORT_PAGE_H_

#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "cli/sweep/sweep.h"
#include "planner/mem_offload_strategy.h"
#include "planner/plan_options.h"
#include "proto/graph.h"

namespace spillway::cli {

// Shows the strategy's plan, which was made with these options, and plans a few other budgets at a
// low effort for the slowdown curve. Those plans report to `options.progress`.
absl::StatusOr<std::string> RenderPlanPage(const Graph& graph, const PlanOptions& options,
                                           const MemOffloadStrategy& strategy);

// Likewise for a plan that has passed VerifyPlan and was timed on the options' hardware. The other
// budgets are planned under `sweep`.
absl::StatusOr<std::string> RenderPlanPage(SweepCase source, SweepRow own,
                                           const SweepOptions& sweep);

// Shows every curve, and one plan of the first curve that has any: the least budget that meets
// `max_slowdown`, or else the budget nearest to half the peak. Fails with ResourceExhausted if no
// row has a plan.
absl::StatusOr<std::string> RenderSweepPage(std::span<const SweepCurve> curves,
                                            std::optional<double> max_slowdown);

}  // namespace spillway::cli

#endif  // SPILLWAY_CLI_REPORT_PAGE_H_
