#include "cli/commands/graph_summary.h"

#include <array>
#include <cstddef>
#include <iterator>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/bytes.h"
#include "cli/kind_names.h"
#include "cli/report.h"
#include "planner/check/footprint.h"
#include "proto/fingerprint.h"
#include "proto/graph.h"

namespace spillway::cli {
namespace {

std::vector<Report> RowsByKind(const Graph& graph, const Footprint& peak) {
  std::array<Bytes, kKindNames.size()> bytes{};
  for (const TensorId id : peak.tensors) {
    bytes[static_cast<size_t>(graph.tensors[id].kind)] += graph.tensors[id].bytes;
  }
  std::vector<Report> rows;
  for (size_t kind = 0; kind < bytes.size(); ++kind) {
    if (bytes[kind] == 0) continue;
    Report& row = rows.emplace_back();
    row.AddText("kind", "kind", kKindNames[kind]);
    row.AddBytes("bytes", "size", bytes[kind]);
    row.AddFraction("share", "share", Ratio(bytes[kind], peak.bytes));
  }
  return rows;
}

std::vector<Report> RowsByTensor(const Graph& graph, const Footprint& peak) {
  std::vector<Report> rows;
  for (const TensorId id : peak.tensors) {
    const Tensor& tensor = graph.tensors[id];
    Report& row = rows.emplace_back();
    row.AddCount("tensor", "tensor", id.value());
    row.AddBytes("bytes", "size", tensor.bytes);
    row.AddText("kind", "kind", KindName(tensor.kind));
    row.AddText("name", "name", tensor.name);
  }
  return rows;
}

}  // namespace

Report SummarizeGraph(const Graph& graph) {
  const Footprint peak = FindPeak(graph);
  const Footprint least = FindLeastBudget(graph);
  double compute_us = 0;
  for (const Op& op : graph.ops) compute_us += op.time_us;

  Report report;
  report.AddText("graph", "graph", graph.name);
  report.AddText("description", graph.description.empty() ? "" : "about", graph.description);
  report.AddText("fingerprint", "", Fingerprint(graph));
  report.AddCount("ops", "ops", std::ssize(graph.ops));
  report.AddCount("tensors", "tensors", std::ssize(graph.tensors));
  report.AddTime("compute_us", "compute", compute_us, "the step with unlimited memory");
  report.AddBytes("peak_bytes", "peak", peak.bytes, "at " + Describe(graph, *peak.op));
  report.AddCount("peak_op", "", peak.op->value());
  report.AddBytes("least_budget_bytes", "least budget", least.bytes,
                  absl::StrCat(FormatPercent(Ratio(least.bytes, peak.bytes)), " of the peak, for ",
                               Describe(graph, *least.op)));
  report.AddCount("least_budget_op", "", least.op->value());
  report.AddList("peak_by_kind", "live at the peak, by kind", RowsByKind(graph, peak));
  report.AddList("peak_tensors", "live at the peak, largest first", RowsByTensor(graph, peak));
  return report;
}

}  // namespace spillway::cli
