// Graphs, plans and sweeps as text and as pictures.

#include <array>
#include <string>

#include "absl/status/status.h"
#include "base/status_macros.h"
#include "c/analysis.h"
#include "c/handles.h"
#include "c/spillway.h"
#include "c/sweep.h"
#include "proto/file.h"
#include "report/graph_table.h"
#include "report/page.h"
#include "report/plan_table.h"
#include "report/printout.h"
#include "report/trace.h"

namespace spillway::c {
namespace {

absl::Status Print(const Printout& printout, spillway_format format, char** text) {
  SPILLWAY_RETURN_IF_ERROR(CheckEnum("format", format, SPILLWAY_FORMAT_CSV));
  constexpr std::array kFormats = {&Printout::Table, &Printout::Json, &Printout::Csv};
  const std::string printed = (printout.*kFormats[format])();
  if (printed.empty()) return absl::InvalidArgumentError("there are no rows to print as CSV");
  *text = new char[printed.size() + 1]{};
  printed.copy(*text, printed.size());
  return absl::OkStatus();
}

absl::Status CheckHasOps(const Graph& graph) {
  return graph.ops.empty() ? absl::InvalidArgumentError("the graph has no ops") : absl::OkStatus();
}

}  // namespace

extern "C" {

spillway_error* spillway_graph_print(const spillway_graph* graph, spillway_format format,
                                     char** text) {
  return Guard([&] {
    SPILLWAY_REQUIRE(graph, text);
    SPILLWAY_RETURN_IF_ERROR(CheckHasOps(*graph->graph));
    return Print(TabulateGraph(*graph->graph), format, text);
  });
}

spillway_error* spillway_plan_print(const spillway_plan* plan, spillway_format format,
                                    char** text) {
  return Guard([&] {
    SPILLWAY_REQUIRE(plan, text);
    return Print(TabulatePlan(plan->result), format, text);
  });
}

spillway_error* spillway_sweep_print(const spillway_sweep* sweep, spillway_format format,
                                     char** text) {
  return Guard([&] {
    SPILLWAY_REQUIRE(sweep, text);
    return Print(sweep->printout, format, text);
  });
}

// NOLINTNEXTLINE(readability-non-const-parameter): like free, it takes what was given out.
void spillway_text_destroy(char* text) { delete[] text; }

spillway_error* spillway_plan_save_trace(const spillway_plan* plan, const char* path) {
  return Guard([&] {
    SPILLWAY_REQUIRE(plan, path);
    const PlanResult& result = plan->result;
    return WriteFile(path,
                     RenderPredictedTrace(*result.graph, result.plan, result.options.hardware));
  });
}

spillway_error* spillway_plan_save_report(const spillway_plan* plan, const char* path,
                                          spillway_progress progress, void* context) {
  return Guard([&] {
    SPILLWAY_REQUIRE(plan, path);
    SPILLWAY_RETURN_IF_ERROR(CheckWritable(path));
    SPILLWAY_ASSIGN_OR_RETURN(const std::string page,
                              RenderPlanPage(plan->result, WatchedBy(progress, context)));
    return WriteFile(path, page);
  });
}

spillway_error* spillway_sweep_save_report(const spillway_sweep* sweep, const char* path) {
  return Guard([&] {
    SPILLWAY_REQUIRE(sweep, path);
    if (sweep->of_largest) {
      return absl::InvalidArgumentError(
          "a search for the largest value has no report, but each of its plans has");
    }
    SPILLWAY_ASSIGN_OR_RETURN(const std::string page,
                              RenderSweepPage(sweep->curves, sweep->max_slowdown));
    return WriteFile(path, page);
  });
}

}  // extern "C"
}  // namespace spillway::c
