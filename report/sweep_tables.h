// A sweep as a table: one row for each point, and the answers to the questions asked.

#ifndef SPILLWAY_REPORT_SWEEP_TABLES_H_
#define SPILLWAY_REPORT_SWEEP_TABLES_H_

#include <optional>
#include <vector>

#include "analysis/sweep/largest.h"
#include "analysis/sweep/sweep.h"
#include "report/printout.h"

namespace spillway {

// There is at least one curve.
Printout TabulateSweep(const std::vector<SweepCurve>& curves, std::optional<double> max_slowdown);

// There is at least one machine.
Printout TabulateLargest(const std::vector<LargestOnMachine>& machines,
                         std::optional<double> max_slowdown);

}  // namespace spillway

#endif  // SPILLWAY_REPORT_SWEEP_TABLES_H_
