// A plan's predicted times and traffic as a table.

#ifndef SPILLWAY_REPORT_PLAN_TABLE_H_
#define SPILLWAY_REPORT_PLAN_TABLE_H_

#include "analysis/planning.h"
#include "report/printout.h"

namespace spillway {

Printout TabulatePlan(const PlanResult& result);

}  // namespace spillway

#endif  // SPILLWAY_REPORT_PLAN_TABLE_H_
