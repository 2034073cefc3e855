#include "cli/sweep/request.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "cli/planning_flags.h"
#include "cli/sweep/axes.h"
#include "cli/sweep/graph_family.h"
#include "cli/sweep/largest.h"
#include "cli/sweep/sweep.h"
#include "planner/check/footprint.h"

namespace spillway::cli {
namespace {

using Words = std::vector<std::string>;

absl::StatusOr<Words> ListHardware(const SweepRequest& request) {
  SPILLWAY_ASSIGN_OR_RETURN(Words cards, SplitList("--hardware", request.planning.hardware));
  if (!request.links) return cards;
  SPILLWAY_ASSIGN_OR_RETURN(const Words links, SplitList("--link", *request.links));
  Words names;
  for (const std::string& card : cards) {
    for (const std::string& link : links) names.push_back(absl::StrCat(card, "@", link));
  }
  return names;
}

// Without its budgets.
absl::StatusOr<SweepCase> MakeCase(GraphFamily& family, const Machine& machine,
                                   const std::optional<DimensionValue>& dimension) {
  SweepCase source{.dimension = dimension};
  SPILLWAY_ASSIGN_OR_RETURN(source.graph, family.Get(machine.hardware, dimension));
  SPILLWAY_ASSIGN_OR_RETURN(
      source.options, ToPlanOptions(machine.flags, *source.graph, FindPeak(*source.graph).bytes));
  return source;
}

int PointsPerRange(const SweepRequest& request, size_t curves) {
  if (request.points > 0) return request.points;
  if (request.max_slowdown) return 5;
  return curves > 1 ? 10 : 20;
}

absl::StatusOr<std::vector<SweepCase>> ListCases(const SweepRequest& request, GraphFamily& family,
                                                 const std::vector<Machine>& machines) {
  const size_t curves = family.values().size() * machines.size();
  const int points = PointsPerRange(request, curves);
  std::vector<SweepCase> cases;
  for (const std::optional<DimensionValue>& dimension : family.values()) {
    for (const Machine& machine : machines) {
      SPILLWAY_ASSIGN_OR_RETURN(SweepCase source, MakeCase(family, machine, dimension));
      if (request.planning.budget.empty()) {
        source.budgets = SpreadBudgets(*source.graph, points);
      } else {
        SPILLWAY_ASSIGN_OR_RETURN(source.budgets,
                                  ParseBudgets(request.planning.budget, points, machine.hardware,
                                               FindPeak(*source.graph).bytes));
      }
      SPILLWAY_RETURN_IF_ERROR(CheckPointCount(curves * source.budgets.size()));
      cases.push_back(std::move(source));
    }
  }
  return cases;
}

absl::Status CheckAnyMeets(const std::vector<SweepCurve>& curves, double max_slowdown) {
  const SweepRow* best = &curves.front().rows.back();
  for (const SweepCurve& curve : curves) {
    const SweepRow& row = curve.rows.back();
    if (row.Meets(max_slowdown)) return absl::OkStatus();
    if (row.status.ok() && (!best->status.ok() || row.slowdown() < best->slowdown())) best = &row;
  }
  SPILLWAY_RETURN_IF_ERROR(best->status);
  return absl::ResourceExhaustedError(absl::StrFormat(
      "no budget is within a slowdown of %g%%: even with %s the step is %.3g%% longer than its "
      "compute time%s",
      100 * max_slowdown, FormatBytes(best->budget_bytes), 100 * best->slowdown(),
      best->offloads ? "" : ", because it waits for its inputs to be loaded"));
}

}  // namespace

absl::StatusOr<SweepOptions> ToSweepOptions(const SweepRequest& request) {
  SweepOptions options{.threads = request.jobs};
  if (request.max_slowdown) {
    SPILLWAY_ASSIGN_OR_RETURN(options.max_slowdown, ParseSlowdown(*request.max_slowdown));
  }
  return options;
}

absl::StatusOr<std::vector<Machine>> ListMachines(const SweepRequest& request) {
  SPILLWAY_ASSIGN_OR_RETURN(const Words names, ListHardware(request));
  SPILLWAY_ASSIGN_OR_RETURN(
      const Words host_budgets,
      SplitSizes("--host-budget", request.planning.host_budget.value_or("unlimited")));
  SPILLWAY_RETURN_IF_ERROR(CheckPointCount(names.size() * host_budgets.size()));
  std::vector<Machine> machines;
  for (const std::string& name : names) {
    Machine machine{.flags = request.planning};
    SPILLWAY_ASSIGN_OR_RETURN(machine.hardware, FindHardware(name));
    machine.flags.hardware = name;
    machine.flags.budget = absl::StrCat(0);  // Each point has its own.
    for (const std::string& host_budget : host_budgets) {
      machine.flags.host_budget = host_budget;
      if (absl::EqualsIgnoreCase(host_budget, "unlimited")) machine.flags.host_budget.reset();
      machines.push_back(machine);
    }
  }
  return machines;
}

absl::StatusOr<std::vector<SweepCurve>> SweepBudgets(const SweepRequest& request,
                                                     GraphFamily& family,
                                                     const std::vector<Machine>& machines,
                                                     const SweepOptions& options) {
  SPILLWAY_ASSIGN_OR_RETURN(std::vector<SweepCase> cases, ListCases(request, family, machines));
  SPILLWAY_ASSIGN_OR_RETURN(std::vector<SweepCurve> curves, Sweep(std::move(cases), options));
  if (options.max_slowdown) SPILLWAY_RETURN_IF_ERROR(CheckAnyMeets(curves, *options.max_slowdown));
  return curves;
}

absl::StatusOr<std::vector<LargestOnMachine>> SweepForLargest(const SweepRequest& request,
                                                              GraphFamily& family,
                                                              const std::vector<Machine>& machines,
                                                              const SweepOptions& options) {
  if (request.planning.budget.empty() || absl::StrContains(request.planning.budget, '%')) {
    return absl::InvalidArgumentError(
        "--largest needs a --budget that is a size or 'card', since the peak grows with the value");
  }
  std::vector<LargestOnMachine> answers;
  for (const Machine& machine : machines) {
    SPILLWAY_ASSIGN_OR_RETURN(const std::vector<Bytes> budgets,
                              ParseBudgets(request.planning.budget, PointsPerRange(request, 2),
                                           machine.hardware, std::nullopt));
    SPILLWAY_RETURN_IF_ERROR(CheckPointCount(machines.size() * budgets.size()));
    for (const Bytes budget : budgets) {
      const auto case_for = [&](int64_t value) {
        absl::StatusOr<SweepCase> source = MakeCase(family, machine, {{*request.largest, value}});
        if (source.ok()) source->budgets = {budget};
        return source;
      };
      LargestOnMachine& answer = answers.emplace_back();
      SPILLWAY_ASSIGN_OR_RETURN(answer.smallest, case_for(1));
      SPILLWAY_ASSIGN_OR_RETURN(answer.found, FindLargest(case_for, options));
    }
  }
  return answers;
}

}  // namespace spillway::cli
