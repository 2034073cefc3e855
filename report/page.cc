#include "report/page.h"

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_replace.h"
#include "base/status_macros.h"
#include "report/page_data.h"
#include "report/page_template.h"

namespace spillway {
namespace {

constexpr int kQuickPoints = 7;
constexpr double kQuickEffort = 0.05;

std::string Render(const PageContents& contents) {
  // The data lies in a script element, which only text that starts with '<' can end or disturb.
  const std::string data = absl::StrReplaceAll(PageData(contents), {{"<", "\\u003c"}});
  return absl::StrReplaceAll(PageTemplate(), {{R"("@DATA@")", data}});
}

const SweepRow* NearestToHalfThePeak(const SweepCurve& curve) {
  const auto distance = [&](const SweepRow& row) {
    return std::pair(!row.status.ok(), std::abs(row.budget_bytes - (curve.peak_bytes / 2)));
  };
  const auto nearest = std::ranges::min_element(curve.rows, {}, distance);
  return nearest != curve.rows.end() && nearest->status.ok() ? &*nearest : nullptr;
}

}  // namespace

absl::StatusOr<std::string> RenderPlanPage(const PlanResult& result, const SweepOptions& sweep) {
  SweepRow own{.budget_bytes = result.options.budget_bytes,
               .plan = result.plan,
               .prediction = result.prediction,
               .certificate = result.certificate};
  SweepCase source{.graph = result.graph, .options = result.options};
  source.budgets = SpreadBudgets(*source.graph, kQuickPoints);
  source.budgets.push_back(own.budget_bytes);
  source.options.strategy = Strategy::kSearch;
  source.options.effort = std::min(source.options.effort, kQuickEffort);
  SPILLWAY_ASSIGN_OR_RETURN(const std::vector<SweepCurve> curves,
                            Sweep({std::move(source)}, sweep));
  for (const SweepRow& row : curves.front().rows) {
    if (row.budget_bytes == own.budget_bytes) own.span_step_us = row.span_step_us;
  }
  return Render({curves, curves.front(), own,
                 "The curve is from a quick search. A full one, like this plan's, may do better."});
}

absl::StatusOr<std::string> RenderSweepPage(std::span<const SweepCurve> curves,
                                            std::optional<double> max_slowdown) {
  for (const SweepCurve& curve : curves) {
    if (const SweepRow* const row = max_slowdown ? curve.LeastMeeting(*max_slowdown) : nullptr) {
      return Render({curves, curve, *row,
                     "The rest of the page shows the ringed plan: the least budget that meets the "
                     "slowdown."});
    }
  }
  for (const SweepCurve& curve : curves) {
    if (const SweepRow* const row = NearestToHalfThePeak(curve)) {
      return Render({curves, curve, *row,
                     "The rest of the page shows the ringed plan: the nearest to half the peak."});
    }
  }
  return absl::ResourceExhaustedError("no budget has a plan, so there is nothing to draw");
}

}  // namespace spillway
