
#include "absl/status/statusor.h"
#include "analysis/planning.h"
#include "base/status_macros.h"
#include "cli/commands/commands.h"
#include "cli/planning_flags.h"
#include "report/plan_table.h"
#include "report/printout.h"

namespace spillway::cli {

absl::StatusOr<Printout> Execute(const VerifyArguments& arguments) {
  SPILLWAY_ASSIGN_OR_RETURN(const Subject subject,
                            LoadSubject(arguments.graph, arguments.hardware));
  SPILLWAY_ASSIGN_OR_RETURN(const PlanResult result,
                            LoadPlan(subject.graph, arguments.plan_path, subject.hardware));
  Printout printout = TabulatePlan(result);
  printout.AddFlag("valid", "valid", true);
  return printout;
}

}  // namespace spillway::cli
