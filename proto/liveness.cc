#include "proto/liveness.h"

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/index.h"
#include "proto/graph.h"

namespace spillway {

std::vector<Pin> MergedPins(const Graph& graph) {
  std::vector<Pin> pins = graph.pins;
  std::ranges::sort(pins, {}, [](const Pin& pin) { return std::pair(pin.tensor, pin.first_op); });
  std::vector<Pin> merged;
  for (const Pin& pin : pins) {
    if (!merged.empty() && merged.back().tensor == pin.tensor &&
        pin.first_op <= merged.back().last_op) {
      merged.back().last_op = std::max(merged.back().last_op, pin.last_op);
    } else {
      merged.push_back(pin);
    }
  }
  std::ranges::stable_sort(merged, {}, &Pin::first_op);
  return merged;
}

Liveness::Liveness(const Graph& graph) {
  ListUsesByOp(graph);
  ListUsesByTensor(graph.tensors.size());
  const OpIndex last_op(graph.ops.next_id().value() - 1);
  for (const TensorId id : graph.tensors.ids()) {
    AddRanges(graph.tensors[id], UsesOf(id), last_op);
    ranges_.EndList();
  }
}

void Liveness::ListUsesByOp(const Graph& graph) {
  const std::vector<Pin> by_start = MergedPins(graph);
  std::vector<Pin> by_end = by_start;
  std::ranges::stable_sort(by_end, {}, &Pin::last_op);
  auto starting = by_start.begin();
  auto ending = by_end.begin();
  std::vector<TensorUse>& uses = by_op_.items;
  size_t most_uses = 2 * by_start.size();
  for (const Op& op : graph.ops) most_uses += op.reads.size() + op.writes.size();
  uses.reserve(most_uses);
  // Each tensor's latest entry in `uses`, counted from 1 so that 0 is none.
  IndexedVector<TensorId, size_t> latest(graph.tensors.size());
  IndexedVector<TensorId, bool> pinned(graph.tensors.size());
  for (const OpIndex op : graph.ops.ids()) {
    const size_t start = uses.size();
    const auto use_of = [&](TensorId id) -> TensorUse& {
      if (latest[id] <= start) {
        uses.push_back({.tensor = id, .op = op, .pinned_since_last_use = pinned[id]});
        latest[id] = uses.size();
      }
      return uses[latest[id] - 1];
    };
    for (const TensorId id : graph.ops[op].reads) use_of(id).reads = true;
    for (const TensorId id : graph.ops[op].writes) use_of(id).writes = true;
    const size_t operand_count = uses.size() - start;
    for (; starting != by_start.end() && starting->first_op == op; ++starting) {
      use_of(starting->tensor).starts_pin = true;
      pinned[starting->tensor] = true;
    }
    for (; ending != by_end.end() && ending->last_op == op; ++ending) {
      use_of(ending->tensor).ends_pin = true;
      pinned[ending->tensor] = false;
    }
    std::ranges::sort(std::span(uses).subspan(start, operand_count), {}, &TensorUse::tensor);
    operand_counts_.Add(operand_count);
    by_op_.EndList();
  }
}

// This is a counting sort, which keeps each tensor's uses in order of op.
void Liveness::ListUsesByTensor(size_t tensor_count) {
  const auto row = [](const TensorUse& use) { return static_cast<size_t>(use.tensor.value()); };
  std::vector<size_t>& starts = by_tensor_.starts;
  starts.resize(tensor_count + 1);
  for (const TensorUse& use : by_op_.items) ++starts[row(use) + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<size_t> next = starts;
  by_tensor_.items.resize(by_op_.items.size());
  for (const TensorUse& use : by_op_.items) by_tensor_.items[next[row(use)]++] = use;
}

void Liveness::AddRanges(const Tensor& tensor, std::span<const TensorUse> uses, OpIndex last_op) {
  if (uses.empty()) return;
  std::vector<LiveRange>& ranges = ranges_.items;
  if (IsPersistent(tensor.kind)) {
    ranges.push_back({OpIndex(0), last_op});
    return;
  }
  ranges.push_back({uses[0].op, std::max(uses[0].op, tensor.held_until.value_or(OpIndex(0)))});
  for (const TensorUse& use : uses) {
    if (ranges.back().contains(use.op)) continue;
    if (use.overwrites() && !use.pinned_since_last_use) {
      ranges.push_back({use.op, use.op});
    } else {
      ranges.back().last = use.op;
    }
  }
  if (OutlivesStep(tensor.kind)) ranges.back().last = last_op;
}

std::optional<LiveRange> Liveness::ExtentOf(TensorId tensor) const {
  const std::span<const LiveRange> ranges = RangesOf(tensor);
  if (ranges.empty()) return std::nullopt;
  return LiveRange{ranges.front().first, ranges.back().last};
}

IndexedVector<OpIndex, Bytes> LiveBytes(const Graph& graph) {
  const Liveness liveness(graph);
  IndexedVector<OpIndex, Bytes> live(graph.ops.size() + 1);
  for (const TensorId id : graph.tensors.ids()) {
    if (const std::optional<LiveRange> extent = liveness.ExtentOf(id)) {
      const Bytes room = AlignUp(graph.tensors[id].bytes);
      live[extent->first] += room;
      live[OpIndex(extent->last.value() + 1)] -= room;
    }
  }
  live.pop_back();
  std::partial_sum(live.begin(), live.end(), live.begin());
  return live;
}

}  // namespace spillway
