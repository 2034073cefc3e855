// The report: one HTML page that needs no other file and no network. docs/reports.md describes it.
//
// A build rule joins the HTML, CSS and JavaScript of page/ into the binary. The pictures are drawn
// on canvas, since a plotting library would add megabytes to every page and the two hard pictures
// would still be drawn by hand. Names reach the page only as JSON and are shown only as text, and
// the page's security policy allows one script, by its hash, and no request.

#ifndef SPILLWAY_REPORT_PAGE_H_
#define SPILLWAY_REPORT_PAGE_H_

#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "analysis/planning.h"
#include "analysis/sweep/sweep.h"

namespace spillway {

// Shows the plan, and plans a few other budgets at a low effort, under `sweep`, for the slowdown
// curve.
absl::StatusOr<std::string> RenderPlanPage(const PlanResult& result, const SweepOptions& sweep);

// Shows every curve, and one plan of the first curve that has any: the least budget that meets
// `max_slowdown`, or else the budget nearest to half the peak. Fails with ResourceExhausted if no
// row has a plan.
absl::StatusOr<std::string> RenderSweepPage(std::span<const SweepCurve> curves,
                                            std::optional<double> max_slowdown);

}  // namespace spillway

#endif  // SPILLWAY_REPORT_PAGE_H_
