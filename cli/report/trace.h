// One step as a Chrome trace, which Perfetto opens: a track for each queue, counters of the device
// memory, and an arrow for each wait.

#ifndef SPILLWAY_CLI_REPORT_TRACE_H_
#define SPILLWAY_CLI_REPORT_TRACE_H_

#include <string>
#include <string_view>

#include "cli/report/timeline.h"
#include "proto/graph.h"
#include "proto/hardware.h"
#include "proto/plan.h"

namespace spillway::cli {

// The plan has passed VerifyPlan. `source` says where the times come from, as in "predicted for
// h100-pcie5", and becomes part of the trace's title.
std::string RenderTrace(const Graph& graph, const Plan& plan, const Timeline& times,
                        std::string_view source);

// With the times that the simulator gives.
std::string RenderPredictedTrace(const Graph& graph, const Plan& plan, const Hardware& hardware);

}  // namespace spillway::cli

#endif  // SPILLWAY_CLI_REPORT_TRACE_H_
