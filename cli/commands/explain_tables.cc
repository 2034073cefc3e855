#include "cli/commands/explain_tables.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "analysis/explain/explanation.h"
#include "analysis/explain/stalls.h"
#include "analysis/explain/tensor_history.h"
#include "base/index.h"
#include "base/option_error.h"
#include "cli/spelling.h"
#include "planner/check/copied_bytes.h"
#include "planner/check/dependencies.h"
#include "proto/graph.h"
#include "proto/plan.h"
#include "report/kind_names.h"
#include "report/op_times.h"
#include "report/printout.h"

namespace spillway::cli {
namespace {

template <typename Tag>
std::optional<int64_t> NumberOf(std::optional<Index<Tag>> index) {
  return index ? std::optional<int64_t>(index->value()) : std::nullopt;
}

std::string Why(const Episode& episode) {
  if (!episode.rule) return episode.reason;
  return FlagOf(*episode.rule) + (episode.rule == Option::kNeverOffload
                                      ? " keeps it on the device"
                                      : " sends it away; " + episode.reason);
}

Printout TensorRow(const Graph& graph, TensorId id, const std::vector<Episode>& history) {
  std::vector<Printout> rows;
  for (const Episode& episode : history) {
    const double duration_us = episode.time.end_us - episode.time.start_us;
    Printout& row = rows.emplace_back();
    row.AddTime("start_us", "at", episode.time.start_us);
    row.AddTime("end_us", "", episode.time.end_us);
    row.AddTime("", "for", duration_us > 0 ? std::optional(duration_us) : std::nullopt);
    row.AddCount("at_op", "op", NumberOf(episode.at_op));
    row.AddText("what", "what", HappeningName(episode.happening));
    row.AddText("place", "where", SpaceName(episode.space));
    row.AddCount("offset", "offset", episode.offset);
    row.AddCount("for_op", "", NumberOf(episode.for_op));
    row.AddCount("displaced_by", "", NumberOf(episode.displaced_by));
    row.AddText("why", "why", Why(episode));
  }
  const auto count = [&](Happening happening) {
    return std::ranges::count(history, happening, &Episode::happening);
  };
  const Tensor& tensor = graph.tensors[id];
  Printout row;
  row.AddCount("tensor", "tensor", id.value());
  row.AddBytes("bytes", "size", tensor.bytes);
  row.AddText("kind", "kind", KindName(tensor.kind));
  row.AddCount("loads", "loads", count(Happening::kLoaded));
  row.AddCount("stores", "stores", count(Happening::kStored));
  row.AddCount("recomputations", "recomputations", count(Happening::kRecomputed));
  row.AddCount("moves", "moves", count(Happening::kMoved));
  row.AddText("name", "name", tensor.name);
  row.AddList("history", Describe(graph, id) + " over the step", rows, rows.size());
  return row;
}

Printout StallRow(const Graph& graph, const Plan& plan, const Stall& stall, int64_t rank) {
  std::vector<Printout> chain;
  for (const AwaitedCopy& copy : stall.chain) {
    const PlanEvent& event = plan.events[copy.event];
    Printout& row = chain.emplace_back();
    row.AddText("reason", "waits for", WaitReasonName(copy.reason));
    row.AddCount("event", "event", copy.event.value());
    row.AddText("queue", "", QueueName(*QueueOf(event)));
    row.AddCount("tensor", "", event.tensor.value());
    row.AddTime("start_us", "from", copy.time.start_us);
    row.AddTime("end_us", "to", copy.time.end_us);
    row.AddBytes("bytes", "size", CopiedBytes(graph, event));
    row.AddFlag("previous_step", "", copy.previous_step);
    row.AddText("copy", "copy",
                DescribeEvent(graph, event) + (copy.previous_step ? " in the step before" : ""));
  }
  const PlanEvent& event = plan.events[stall.event];
  Printout row;
  row.AddCount("", "stall", rank);
  row.AddTime("start_us", "at", stall.start_us);
  row.AddTime("duration_us", "for", stall.duration_us());
  row.AddCount("event", "", stall.event.value());
  row.AddCount(
      "op", "",
      NumberOf(event.type == EventType::kCompute ? std::optional(event.op) : std::nullopt));
  row.AddText("why", "why", DescribeStall(graph, plan, stall));
  // The sentence tells a short chain in full.
  row.AddList(
      "chain",
      chain.size() > 2 ? absl::StrCat("stall ", rank, ": each copy waits for the next") : "",
      chain);
  return row;
}

void AddTotals(std::map<WaitReason, double> total_us, Printout& printout) {
  printout.AddTime("value_stall_us", "  for values", total_us[WaitReason::kValue],
                   "an operand is still on its way");
  printout.AddTime("room_stall_us", "  for room", total_us[WaitReason::kRoom],
                   "a copy still uses the range");
  printout.AddTime("overwrite_stall_us", "  to overwrite", total_us[WaitReason::kOverwrite],
                   "the old value is still being stored");
}

}  // namespace

Printout TabulateExplanation(const PlanResult& result, const Explanation& explanation) {
  const Graph& graph = *result.graph;
  const Plan& plan = result.plan;
  const Prediction& prediction = result.prediction;
  const size_t stalls = explanation.stall_count;

  Printout printout;
  printout.AddText("graph", "graph", graph.name);
  printout.AddText("hardware", "hardware", result.options.hardware.name);
  printout.AddBytes("budget_bytes", "budget", plan.budget_bytes);
  printout.AddTime("step_us", "predicted step", prediction.step_us);
  printout.AddTime("stall_us", "stall", prediction.stall_us,
                   absl::StrCat(FormatPercent(Ratio(prediction.stall_us, prediction.step_us)),
                                " of the step, in ", stalls, stalls == 1 ? " wait" : " waits"));
  AddOpTimes(graph, result.options.hardware, printout);
  printout.AddCount("stall_count", "", static_cast<int64_t>(stalls));
  AddTotals(explanation.stall_us_by_reason, printout);

  std::vector<Printout> tensor_rows;
  tensor_rows.reserve(explanation.histories.size());
  for (const auto& [tensor, episodes] : explanation.histories) {
    tensor_rows.push_back(TensorRow(graph, tensor, episodes));
  }
  printout.AddList("tensors", "tensors", tensor_rows, tensor_rows.size());

  std::vector<Printout> stall_rows;
  stall_rows.reserve(explanation.longest_stalls.size());
  for (const Stall& stall : explanation.longest_stalls) {
    stall_rows.push_back(StallRow(graph, plan, stall, std::ssize(stall_rows) + 1));
  }
  printout.AddList(
      "stalls",
      tensor_rows.empty() ? "longest stalls" : "longest stalls that wait for these tensors",
      stall_rows, stall_rows.size());
  return printout;
}

}  // namespace spillway::cli
