// One step as a Chrome trace, which Perfetto opens: a track for each queue, counters of the device
// memory, and an arrow for each wait.

#ifndef SPILLWAY_REPORT_TRACE_H_
#define SPILLWAY_REPORT_TRACE_H_

#include <string>
#include <string_view>

#include "proto/graph.h"
#include "proto/hardware.h"
#include "proto/plan.h"
#include "report/timeline.h"

namespace spillway {

// The plan has passed VerifyPlan. `source` says where the times come from, as in "predicted for
// h100-pcie5", and becomes part of the trace's title.
std::string RenderTrace(const Graph& graph, const Plan& plan, const Timeline& times,
                        std::string_view source);

// With the times that the simulator gives.
std::string RenderPredictedTrace(const Graph& graph, const Plan& plan, const Hardware& hardware);

}  // namespace spillway

#endif  // SPILLWAY_REPORT_TRACE_H_
