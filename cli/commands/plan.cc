#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "cli/commands/commands.h"
#include "cli/commands/outputs.h"
#include "cli/commands/plan_summary.h"
#include "cli/graph_input.h"
#include "cli/planning_flags.h"
#include "cli/progress.h"
#include "cli/report.h"
#include "cli/report/page.h"
#include "cli/report/trace.h"
#include "planner/check/footprint.h"
#include "planner/mem_offload_strategy.h"
#include "planner/plan_options.h"
#include "proto/file.h"
#include "proto/graph.h"
#include "proto/hardware.h"
#include "proto/io.h"

namespace spillway::cli {
namespace {

absl::Status CheckPaths(const PlanArguments& arguments) {
  SPILLWAY_RETURN_IF_ERROR(CheckOutputs({{"plan", arguments.output_path},
                                         {"report", arguments.report_path},
                                         {"trace", arguments.trace_path}},
                                        {arguments.graph_path, arguments.planning.hardware}));
  return arguments.output_path ? CheckOutputPath(*arguments.output_path) : absl::OkStatus();
}

}  // namespace

absl::StatusOr<Report> Execute(const PlanArguments& arguments) {
  SPILLWAY_RETURN_IF_ERROR(CheckPaths(arguments));
  SPILLWAY_ASSIGN_OR_RETURN(const Hardware hardware, FindHardware(arguments.planning.hardware));
  SPILLWAY_ASSIGN_OR_RETURN(const Graph graph,
                            LoadGraph(arguments.graph_path, arguments.onnx, hardware));
  const Bytes peak_bytes = FindPeak(graph).bytes;
  SPILLWAY_ASSIGN_OR_RETURN(PlanOptions options,
                            ToPlanOptions(arguments.planning, graph, peak_bytes));
  ProgressLine progress;
  options.progress = progress.Callback();
  SPILLWAY_ASSIGN_OR_RETURN(const auto strategy, MemOffloadStrategy::Create(graph, options));

  Report report = SummarizePlan(graph, peak_bytes, options.hardware, strategy.plan(),
                                strategy.prediction(), strategy.certificate());
  report.AddFlag("need_swap", "needs swapping", strategy.need_swap());
  if (arguments.output_path) {
    SPILLWAY_RETURN_IF_ERROR(WritePlan(strategy.plan(), *arguments.output_path));
    report.AddText("output", "written to", *arguments.output_path);
  }
  if (arguments.trace_path) {
    SPILLWAY_RETURN_IF_ERROR(WriteFile(
        *arguments.trace_path, RenderPredictedTrace(graph, strategy.plan(), options.hardware)));
    report.AddText("trace", "predicted trace", *arguments.trace_path);
  }
  if (arguments.report_path) {
    SPILLWAY_ASSIGN_OR_RETURN(const std::string page, RenderPlanPage(graph, options, strategy));
    SPILLWAY_RETURN_IF_ERROR(WriteFile(*arguments.report_path, page));
    report.AddText("report", "report", *arguments.report_path);
  }
  return report;
}

}  // namespace spillway::cli
