#include "planner/search/problem.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "proto/hardware.h"
#include "proto/liveness.h"

namespace spillway::search {
namespace {

// Nanoseconds, unless a step that copies every operand both ways would then come near overflow.
double TicksPerMicrosecond(const Graph& graph, const Hardware& hardware) {
  const double slowest =
      std::min({hardware.h2d_bytes_per_s, hardware.d2h_bytes_per_s, hardware.move_bytes_per_s,
                hardware.disk_read_bytes_per_s, hardware.disk_write_bytes_per_s});
  const double latency = std::max(hardware.copy_latency_us, hardware.disk_latency_us);
  double longest_step_us = 1;
  for (const Op& op : graph.ops) {
    longest_step_us += op.time_us;
    for (const auto* operands : {&op.reads, &op.writes}) {
      for (const TensorId tensor : *operands) {
        longest_step_us += 2 * CopyTimeUs(graph.tensors[tensor].bytes, slowest, latency);
      }
    }
  }
  return std::min(1e3, 1e15 / longest_step_us);
}

}  // namespace

Graph WithPins(Graph graph, const std::vector<TensorId>& tensors) {
  if (graph.ops.empty() || tensors.empty()) return graph;
  const Liveness liveness(graph);
  for (const TensorId id : tensors) {
    if (const std::optional<LiveRange> extent = liveness.ExtentOf(id)) {
      graph.pins.push_back({id, extent->first, extent->last});
    } else if (IsPersistent(graph.tensors[id].kind)) {
      graph.pins.push_back({id, OpIndex(0), OpIndex(graph.ops.next_id().value() - 1)});
    }
  }
  return graph;
}

LowerBounds BoundsOf(const Graph& graph, const PlanOptions& options, bool recompute) {
  return FindLowerBounds(graph, options.hardware,
                         {.budget_bytes = options.budget_bytes,
                          .recompute = recompute,
                          .use_disk = options.use_disk,
                          .host_budget_bytes = options.host_budget_bytes,
                          .in_files = options.in_files});
}

Problem::Problem(const Graph& graph, const PlanOptions& options, const SearchParameters& parameters)
    : graph_(graph),
      options_(options),
      parameters_(parameters),
      ticks_per_us_(TicksPerMicrosecond(graph, options.hardware)),
      liveness_(graph),
      pins_(MergedPins(graph)) {
  for (const Tensor& tensor : graph.tensors) {
    tensors_.Add({.bytes = tensor.bytes,
                  .swap_in_bytes = SwapInBytes(tensor),
                  .swap_out_bytes = SwapOutBytes(tensor),
                  .room = AlignUp(tensor.bytes),
                  .kind = tensor.kind});
  }
  for (const TensorId tensor : options.always_offload) tensors_[tensor].always_offloaded = true;
  for (const TensorId tensor : options.in_files) tensors_[tensor].in_file = true;
  for (const Pin& pin : pins_) {
    tensors_[pin.tensor].pinned_throughout |=
        pin.first_op == OpIndex(0) && pin.last_op.value() + 1 == graph.ops.next_id().value();
  }
  for (const Op& op : graph.ops) op_times_.Add(ToTicks(op.time_us));
}

Sequence Problem::GraphOrder() const {
  Sequence sequence;
  sequence.reserve(graph_.ops.size());
  for (const OpIndex op : graph_.ops.ids()) sequence.push_back(op);
  return sequence;
}

Ticks Problem::ToTicks(double microseconds) const {
  // In this order, the comparisons also turn the product of zero and infinity into a number.
  return static_cast<Ticks>(std::max(1.0, std::min(1e15, microseconds * ticks_per_us_)));
}

Ticks Problem::SwapInTime(TensorId tensor, Store store) const {
  const Hardware& link = options_.hardware;
  const Bytes bytes = tensors_[tensor].swap_in_bytes;
  return ToTicks(store == Store::kHost
                     ? CopyTimeUs(bytes, link.h2d_bytes_per_s, link.copy_latency_us)
                     : CopyTimeUs(bytes, link.disk_read_bytes_per_s, link.disk_latency_us));
}

Ticks Problem::SwapOutTime(TensorId tensor, Store store) const {
  const Hardware& link = options_.hardware;
  const Bytes bytes = tensors_[tensor].swap_out_bytes;
  return ToTicks(store == Store::kHost
                     ? CopyTimeUs(bytes, link.d2h_bytes_per_s, link.copy_latency_us)
                     : CopyTimeUs(bytes, link.disk_write_bytes_per_s, link.disk_latency_us));
}

Ticks Problem::MoveTime(TensorId tensor) const {
  const Hardware& link = options_.hardware;
  return ToTicks(CopyTimeUs(tensors_[tensor].bytes, link.move_bytes_per_s, link.copy_latency_us));
}

Store Problem::DefaultStore() const {
  return options_.use_disk && options_.host_budget_bytes == 0 ? Store::kDisk : Store::kHost;
}

bool Problem::MayUseDisk() const {
  return (options_.use_disk && options_.host_budget_bytes) || !options_.in_files.empty();
}

}  // namespace spillway::search
