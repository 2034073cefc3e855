#include "absl/status/statusor.h"
#include "base/status_macros.h"
#include "cli/commands/commands.h"
#include "cli/commands/graph_summary.h"
#include "cli/graph_input.h"
#include "cli/planning_flags.h"
#include "cli/report.h"
#include "proto/graph.h"
#include "proto/hardware.h"

namespace spillway::cli {

absl::StatusOr<Report> Execute(const InspectArguments& arguments) {
  SPILLWAY_ASSIGN_OR_RETURN(const Hardware hardware, FindHardware(arguments.hardware));
  SPILLWAY_ASSIGN_OR_RETURN(const Graph graph,
                            LoadGraph(arguments.graph_path, arguments.onnx, hardware));
  return SummarizeGraph(graph);
}

}  // namespace spillway::cli
