#include "planner/cut/step_cut.h"

#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "planner/cut/flow_network.h"
#include "proto/liveness.h"

namespace spillway {
namespace {

constexpr double kUnlimited = std::numeric_limits<double>::infinity();
constexpr int64_t kVisitsPerFlow = 8'000'000;

}  // namespace

StepCut::StepCut(const Graph& graph) : graph_(&graph) {
  const Liveness liveness(graph);
  IndexedVector<TensorId, int32_t> latest(graph.tensors.size());
  const auto add = [&](TensorId id, std::optional<OpIndex> writer) {
    latest[id] = static_cast<int32_t>(values_.size());
    values_.push_back({SwapInBytes(graph.tensors[id]), writer});
  };
  for (const TensorId id : graph.tensors.ids()) {
    if (ComesFromOutside(graph.tensors[id].kind)) add(id, std::nullopt);
  }
  for (const OpIndex op : graph.ops.ids()) {
    for (const TensorUse& use : liveness.OperandsOf(op)) {
      if (use.reads) {
        values_[latest[use.tensor]].last_reader = op;
        reads_.emplace_back(op, latest[use.tensor]);
      }
      if (use.writes) add(use.tensor, op);
    }
  }
}

std::optional<StepCut> StepCut::AtHardestOp(const Graph& graph, Bytes budget_bytes,
                                            double load_us_per_byte) {
  StepCut cut(graph);
  IndexedVector<OpIndex, Bytes> change(graph.ops.size());
  for (const Value& value : cut.values_) {
    if (!value.last_reader) continue;
    change[value.writer.value_or(OpIndex(0))] += value.bytes;
    change[*value.last_reader] -= value.bytes;
  }
  double after_us = 0;
  for (const Op& op : graph.ops) after_us += op.time_us;
  double longest_us = 0;
  Bytes carried = 0;
  for (const OpIndex op : graph.ops.ids()) {
    carried += change[op];
    after_us -= graph.ops[op].time_us;
    const double beyond_us =
        (load_us_per_byte * static_cast<double>(carried - budget_bytes)) - after_us;
    if (carried <= budget_bytes || beyond_us <= longest_us) continue;
    longest_us = beyond_us;
    cut.last_op_ = op;
    cut.time_after_us_ = after_us;
  }
  return longest_us > 0 ? std::optional(std::move(cut)) : std::nullopt;
}

StepCut::Choice StepCut::Choose(const IndexedVector<OpIndex, bool>& repeatable, double per_byte,
                                double per_us) const {
  FlowNetwork network;
  IndexedVector<OpIndex, int32_t> op_nodes;
  for (OpIndex op(0); op <= last_op_; ++op) {
    op_nodes.Add(repeatable[op] ? network.AddNode() : FlowNetwork::kSink);
    if (repeatable[op])
      network.AddEdge(op_nodes[op], FlowNetwork::kSink, per_us * graph_->ops[op].time_us);
  }
  std::vector<int32_t> value_nodes;
  for (const Value& value : values_) {
    if (value.writer > last_op_) break;
    const int32_t node = value_nodes.emplace_back(network.AddNode());
    if (value.last_reader > last_op_) network.AddEdge(FlowNetwork::kSource, node, kUnlimited);
    network.AddEdge(node, value.writer ? op_nodes[*value.writer] : FlowNetwork::kSink,
                    per_byte * static_cast<double>(value.bytes));
  }
  for (const auto& [op, value] : reads_) {
    if (op <= last_op_ && repeatable[op])
      network.AddEdge(op_nodes[op], value_nodes[value], kUnlimited);
  }
  Choice choice = {.cost = network.Push(kVisitsPerFlow)};
  for (const OpIndex op : op_nodes.ids()) {
    if (repeatable[op] && network.IsReached(op_nodes[op])) choice.repeats.push_back(op);
  }
  return choice;
}

}  // namespace spillway
