// What `sweep` and `presets` say: one row for each point, and the answers to the questions asked.

#ifndef SPILLWAY_CLI_SWEEP_SWEEP_TABLES_H_
#define SPILLWAY_CLI_SWEEP_SWEEP_TABLES_H_

#include <optional>
#include <vector>

#include "cli/report.h"
#include "cli/sweep/largest.h"
#include "cli/sweep/sweep.h"

namespace spillway::cli {

// There is at least one curve.
Report TabulateSweep(const std::vector<SweepCurve>& curves, std::optional<double> max_slowdown);

// There is at least one machine.
Report TabulateLargest(const std::vector<LargestOnMachine>& machines,
                       std::optional<double> max_slowdown);

Report TabulatePresets();

}  // namespace spillway::cli

#endif  // SPILLWAY_CLI_SWEEP_SWEEP_TABLES_H_
