#include "planner/search/recompute/versions.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>
#include <vector>

#include "proto/liveness.h"

namespace spillway::search {
namespace {

// The tensors that the executor may look at without waiting for a recomputation.
IndexedVector<TensorId, uint8_t> FindVisible(const Problem& problem) {
  IndexedVector<TensorId, uint8_t> visible;
  for (const Tensor& tensor : problem.graph().tensors) {
    const bool firmly_held = tensor.held_until && !tensor.restorable_hold;
    visible.push_back(OutlivesStep(tensor.kind) || firmly_held ? 1 : 0);
  }
  for (const Pin& pin : problem.graph().pins) visible[pin.tensor] = 1;
  for (const TensorId tensor : problem.options().always_offload) visible[tensor] = 1;
  return visible;
}

std::vector<std::pair<OpIndex, TensorId>> SortedEndsOfRestorableHolds(const Graph& graph) {
  std::vector<std::pair<OpIndex, TensorId>> ends;
  for (const TensorId id : graph.tensors.ids()) {
    const Tensor& tensor = graph.tensors[id];
    if (tensor.held_until && tensor.restorable_hold) ends.emplace_back(*tensor.held_until, id);
  }
  std::ranges::sort(ends);
  return ends;
}

}  // namespace

Versions::Versions(const Problem& problem) : problem_(problem) {
  const Graph& graph = problem.graph();
  const IndexedVector<TensorId, uint8_t> visible = FindVisible(problem);
  const std::vector<std::pair<OpIndex, TensorId>> hold_ends = SortedEndsOfRestorableHolds(graph);
  IndexedVector<TensorId, OpIndex> writers(graph.tensors.size(), kUnwritten);
  auto ending = hold_ends.begin();
  for (const OpIndex op : graph.ops.ids()) {
    for (; ending != hold_ends.end() && ending->first == op; ++ending) {
      due_.emplace_back(op, Version{ending->second, writers[ending->second]});
    }
    std::vector<Version> reads;
    bool repeatable = graph.ops[op].recomputable;
    for (const TensorUse& operand : problem.operands(op)) {
      if (operand.reads) reads.push_back({operand.tensor, writers[operand.tensor]});
      if (!operand.writes) continue;
      const Tensor& tensor = graph.tensors[operand.tensor];
      if (tensor.restorable_hold && op < tensor.held_until && !operand.reads &&
          writers[operand.tensor] != kUnwritten) {
        due_.emplace_back(op, Version{operand.tensor, writers[operand.tensor]});
      }
      writers[operand.tensor] = op;
      repeatable = repeatable && visible[operand.tensor] == 0;
    }
    reads_.Add(std::move(reads));
    repeatable_.Add(repeatable ? 1 : 0);
  }
}

std::optional<Sequence> Versions::Prune(const Sequence& sequence) const {
  const size_t tensor_count = problem_.graph().tensors.size();
  IndexedVector<TensorId, OpIndex> writers(tensor_count, kUnwritten);
  // Forward: a run is right if each tensor that it reads was last written by the same op as in the
  // graph. By induction, it then writes the same bytes too.
  std::vector<std::pair<OpIndex, bool>> runs;  // With whether each is a repeat.
  runs.reserve(sequence.size());
  OpIndex next_new(0);
  for (const OpIndex op : sequence) {
    const bool repeats = op != next_new;
    if (!repeats) ++next_new;
    if (std::ranges::any_of(reads_[op], [&](Version v) { return writers[v.tensor] != v.writer; })) {
      if (!repeats) return std::nullopt;
      continue;
    }
    for (const TensorUse& operand : problem_.operands(op)) {
      if (operand.writes) writers[operand.tensor] = op;
    }
    runs.emplace_back(op, repeats);
  }

  // Backward, as in dead code elimination: a repeat stays if a later op reads something that it
  // wrote.
  IndexedVector<TensorId, uint8_t> wanted(tensor_count);
  Sequence pruned;
  pruned.reserve(runs.size());
  for (const auto& [op, repeats] : std::views::reverse(runs)) {
    const std::span<const TensorUse> operands = problem_.operands(op);
    const auto is_useful = [&](const TensorUse& one) {
      return one.writes && wanted[one.tensor] != 0;
    };
    if (repeats && std::ranges::none_of(operands, is_useful)) continue;
    for (const TensorUse& operand : operands) wanted[operand.tensor] = operand.reads ? 1 : 0;
    pruned.push_back(op);
  }
  std::ranges::reverse(pruned);
  if (!RestoresHolds(pruned)) return std::nullopt;
  return pruned;
}

bool Versions::RestoresHolds(const Sequence& sequence) const {
  if (due_.empty()) return true;
  IndexedVector<TensorId, OpIndex> writers(problem_.graph().tensors.size(), kUnwritten);
  auto due = due_.begin();
  for (const OpIndex op : sequence) {
    for (; due != due_.end() && due->first == op; ++due) {
      if (writers[due->second.tensor] != due->second.writer) return false;
    }
    for (const TensorUse& operand : problem_.operands(op)) {
      if (operand.writes) writers[operand.tensor] = op;
    }
  }
  return true;
}

std::vector<Position> Repeats(const Sequence& sequence) {
  std::vector<Position> repeats;
  OpIndex next_new(0);
  for (Position position = 0; position < std::ssize(sequence); ++position) {
    if (sequence[position] == next_new) {
      ++next_new;
    } else {
      repeats.push_back(position);
    }
  }
  return repeats;
}

}  // namespace spillway::search
