// What `explain` prints about a plan's stalls and about tensors.

#ifndef SPILLWAY_CLI_COMMANDS_EXPLAIN_TABLES_H_
#define SPILLWAY_CLI_COMMANDS_EXPLAIN_TABLES_H_

#include "analysis/explain/explanation.h"
#include "analysis/planning.h"
#include "report/printout.h"

namespace spillway::cli {

Printout TabulateExplanation(const PlanResult& result, const Explanation& explanation);

}  // namespace spillway::cli

#endif  // SPILLWAY_CLI_COMMANDS_EXPLAIN_TABLES_H_
