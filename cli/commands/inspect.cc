
#include "absl/status/statusor.h"
#include "base/status_macros.h"
#include "cli/commands/commands.h"
#include "cli/planning_flags.h"
#include "report/graph_table.h"
#include "report/printout.h"

namespace spillway::cli {

absl::StatusOr<Printout> Execute(const InspectArguments& arguments) {
  SPILLWAY_ASSIGN_OR_RETURN(const Subject subject,
                            LoadSubject(arguments.graph, arguments.hardware));
  return TabulateGraph(*subject.graph);
}

}  // namespace spillway::cli
