#include "cli/sweep/sweep.h"

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/status_macros.h"
#include "cli/commands/commands.h"
#include "cli/commands/outputs.h"
#include "cli/progress.h"
#include "cli/report.h"
#include "cli/report/page.h"
#include "cli/sweep/axes.h"
#include "cli/sweep/graph_family.h"
#include "cli/sweep/largest.h"
#include "cli/sweep/request.h"
#include "cli/sweep/sweep_tables.h"
#include "proto/file.h"
#include "proto/io.h"

namespace spillway::cli {
namespace {

absl::Status CheckPaths(const SweepArguments& arguments) {
  SPILLWAY_ASSIGN_OR_RETURN(std::vector<std::string> inputs,
                            SplitList("--hardware", arguments.planning.hardware));
  inputs.push_back(arguments.graph_path);
  SPILLWAY_RETURN_IF_ERROR(
      CheckOutputs({{"plan", arguments.output_path}, {"report", arguments.report_path}}, inputs));
  return arguments.output_path ? CheckOutputPath(*arguments.output_path) : absl::OkStatus();
}

absl::StatusOr<Report> ReportBudgets(const SweepArguments& arguments, GraphFamily& family,
                                     const std::vector<Machine>& machines,
                                     const SweepOptions& options) {
  if (arguments.output_path &&
      (!options.max_slowdown || family.values().size() * machines.size() > 1)) {
    return absl::InvalidArgumentError(
        "-o writes one plan, so it needs --max-slowdown and a single machine and graph");
  }
  SPILLWAY_ASSIGN_OR_RETURN(const std::vector<SweepCurve> curves,
                            SweepBudgets(arguments, family, machines, options));

  Report report = TabulateSweep(curves, options.max_slowdown);
  if (arguments.output_path) {
    const SweepRow& least = *curves.front().LeastMeeting(*options.max_slowdown);
    SPILLWAY_RETURN_IF_ERROR(WritePlan(least.plan, *arguments.output_path));
    report.AddText("output", "written to", *arguments.output_path);
  }
  if (arguments.report_path) {
    SPILLWAY_ASSIGN_OR_RETURN(const std::string page,
                              RenderSweepPage(curves, options.max_slowdown));
    SPILLWAY_RETURN_IF_ERROR(WriteFile(*arguments.report_path, page));
    report.AddText("report", "report", *arguments.report_path);
  }
  return report;
}

absl::StatusOr<Report> ReportLargest(const SweepArguments& arguments, GraphFamily& family,
                                     const std::vector<Machine>& machines,
                                     const SweepOptions& options) {
  if (arguments.output_path || arguments.report_path) {
    return absl::InvalidArgumentError(
        "--largest writes no plan or report; ask again with the value that it finds as --dim");
  }
  SPILLWAY_ASSIGN_OR_RETURN(const std::vector<LargestOnMachine> answers,
                            SweepForLargest(arguments, family, machines, options));
  return TabulateLargest(answers, options.max_slowdown);
}

}  // namespace

absl::StatusOr<Report> Execute(const SweepArguments& arguments) {
  ProgressLine progress;
  SPILLWAY_ASSIGN_OR_RETURN(SweepOptions options, ToSweepOptions(arguments));
  options.progress = progress.BarCallback();
  SPILLWAY_ASSIGN_OR_RETURN(const std::vector<Machine> machines, ListMachines(arguments));
  SPILLWAY_RETURN_IF_ERROR(CheckPaths(arguments));
  SPILLWAY_ASSIGN_OR_RETURN(
      GraphFamily family,
      GraphFamily::Read(arguments.graph_path, arguments.onnx, arguments.largest));
  return arguments.largest ? ReportLargest(arguments, family, machines, options)
                           : ReportBudgets(arguments, family, machines, options);
}

absl::StatusOr<Report> Execute(const PresetsArguments& /*arguments*/) { return TabulatePresets(); }

}  // namespace spillway::cli
