#include "analysis/graph_summary.h"

#include "planner/check/footprint.h"
#include "proto/fingerprint.h"
#include "proto/graph.h"

namespace spillway {

GraphSummary Summarize(const Graph& graph) {
  GraphSummary summary{.fingerprint = Fingerprint(graph),
                       .peak = FindPeak(graph),
                       .least_budget = FindLeastBudget(graph)};
  for (const Op& op : graph.ops) summary.compute_us += op.time_us;
  for (const TensorId id : summary.peak.tensors) {
    const Tensor& tensor = graph.tensors[id];
    if (tensor.bytes > 0) summary.peak_by_kind[tensor.kind] += tensor.bytes;
  }
  return summary;
}

}  // namespace spillway
