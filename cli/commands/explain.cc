#include <cstddef>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "analysis/explain/explanation.h"
#include "analysis/planning.h"
#include "base/status_macros.h"
#include "cli/commands/commands.h"
#include "cli/commands/explain_tables.h"
#include "cli/planning_flags.h"
#include "proto/slices.h"
#include "report/printout.h"

namespace spillway::cli {

absl::StatusOr<Printout> Execute(const ExplainArguments& arguments) {
  if (!arguments.plan_path && arguments.planning.budget.empty()) {
    return absl::InvalidArgumentError("explain needs a plan file, or a --budget to plan for");
  }
  SPILLWAY_ASSIGN_OR_RETURN(const Subject subject,
                            LoadSubject(arguments.graph, arguments.planning.hardware));
  ExplainRequest request{.most_stalls = static_cast<size_t>(arguments.stalls)};
  SPILLWAY_ASSIGN_OR_RETURN(request.tensors,
                            FindTensorsToExplain(arguments.tensors, *subject.graph));
  SPILLWAY_ASSIGN_OR_RETURN(PlanResult result,
                            arguments.plan_path
                                ? LoadPlan(subject.graph, *arguments.plan_path, subject.hardware)
                                : MakePlan(arguments.planning, subject));
  result.graph = std::make_shared<const Graph>(*PlannedGraph(*subject.graph, result.plan));
  return TabulateExplanation(result, Explain(*result.graph, result.plan, result.options, request));
}

}  // namespace spillway::cli
