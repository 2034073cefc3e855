#include "offload/eager/recording.h"

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/text.h"

namespace spillway::offload {
namespace {

// What a step did with one tensor.
struct Usage {
  std::optional<OpIndex> last_use;
  bool written = false;
  // An op overwrote a value whole, which the executor could have read until then.
  bool overwritten = false;
};

IndexedVector<TensorId, Usage> FindUsage(const Trace& trace) {
  IndexedVector<TensorId, Usage> usage(trace.entries().size());
  for (const OpIndex index : trace.ops().ids()) {
    const TracedOp& op = trace.ops()[index];
    for (const TensorId id : op.reads) usage[id].last_use = index;
    for (const TensorId id : op.writes) {
      Usage& use = usage[id];
      const bool had_value = use.written || trace.origins()[id] != Origin::kMade;
      use.overwritten |= had_value && use.last_use != index;
      use.written = true;
      use.last_use = index;
    }
  }
  return usage;
}

TensorKind KindOf(Origin origin, const Usage& usage, bool outlives_step) {
  if (origin == Origin::kMade) return outlives_step ? TensorKind::kOutput : TensorKind::kActivation;
  // An input that no op changes stays in the store that it came in.
  if (origin == Origin::kInput && !(outlives_step && usage.written)) return TensorKind::kInput;
  return usage.written ? TensorKind::kBuffer : TensorKind::kParameter;
}

// Every pin of a step that has ended was undone.
std::vector<Pin> FindPins(const Trace& trace) {
  std::vector<Pin> pins;
  std::map<TensorId, OpIndex> pinned_at;
  for (const OpIndex op : trace.ops().ids()) {
    for (const TensorId id : trace.ops()[op].pins) pinned_at[id] = op;
    for (const TensorId id : trace.ops()[op].unpins) pins.push_back({id, pinned_at[id], op});
  }
  return pins;
}

}  // namespace

Recording::Recording(const Trace& trace, const IndexedVector<OpIndex, double>& times_us)
    : origins_(trace.origins()),
      ops_(trace.ops()),
      exact_size_(trace.entries().size()),
      released_before_(trace.ops().size() + 1) {
  Graph graph = {.name = "recorded step", .pins = FindPins(trace)};
  for (const OpIndex index : ops_.ids()) {
    const TracedOp& op = ops_[index];
    graph.ops.Add({.name = std::string(op.name()),
                   .reads = {op.reads.begin(), op.reads.end()},
                   .writes = {op.writes.begin(), op.writes.end()},
                   .time_us = times_us[index],
                   .recomputable = op.recomputable,
                   .contiguous = op.contiguous});
    for (const ContiguousGroup& group : op.contiguous) {
      for (const TensorId id : group.tensors) {
        if (group.padded_bytes.empty()) exact_size_[id] = true;
      }
    }
  }
  const IndexedVector<TensorId, Usage> usage = FindUsage(trace);
  for (const TensorId id : origins_.ids()) {
    const std::shared_ptr<Entry>& entry = trace.entries()[id];
    Tensor tensor = entry->tensor;
    tensor.kind = KindOf(origins_[id], usage[id], !entry->released());
    const OpIndex end = trace.released_before(id).value_or(graph.ops.next_id());
    // A tensor that no op writes keeps its stored copy, however long it is held.
    const bool may_be_lost = entry->released() && usage[id].written;
    if (may_be_lost) released_before_[end].push_back(id);
    // A value that a later op or the end of the step needs is safe without a hold.
    const OpIndex last(end.value() - 1);
    if (usage[id].overwritten || (may_be_lost && usage[id].last_use < last)) {
      tensor.held_until = last;
      // A step leaves its plan to restore a dropped value that is asked for.
      tensor.restorable_hold = true;
    }
    if (origins_[id] == Origin::kInput) {
      ++inputs_;
      input_bytes_ = std::min(input_bytes_ + tensor.bytes, kMaxBytes);
    }
    if (origins_[id] == Origin::kLasting) expected_.emplace_back(*entry, ClaimKind::kExpected);
    lasting_.Add(origins_[id] == Origin::kLasting ? entry : nullptr);
    graph.tensors.Add(std::move(tensor));
  }
  const auto persistent = [&](TensorId id) { return IsPersistent(graph.tensors[id].kind); };
  for (Op& op : graph.ops) op.recomputable &= std::ranges::none_of(op.writes, persistent);
  graph_ = std::make_shared<const Graph>(std::move(graph));
}

void Recording::SetTimes(const IndexedVector<OpIndex, double>& times_us) {
  Graph graph = *graph_;
  for (const OpIndex index : graph.ops.ids()) graph.ops[index].time_us = times_us[index];
  graph_ = std::make_shared<const Graph>(std::move(graph));
}

bool Recording::expired() const {
  return std::ranges::any_of(lasting_,
                             [](const auto& entry) { return entry && entry->released(); });
}

std::optional<Entries> Recording::Bind(const Entries& inputs) const {
  if (inputs.size() != inputs_) return std::nullopt;
  Entries entries = lasting_;
  for (const TensorId id : inputs.ids()) {
    if (!Fits(*inputs[id], id) || std::ranges::count(lasting_, inputs[id]) > 0) return std::nullopt;
    entries[id] = inputs[id];
  }
  return entries;
}

bool Recording::Fits(const Entry& entry, TensorId id) const {
  const Bytes recorded = graph_->tensors[id].bytes;
  return entry.tensor.bytes <= recorded &&
         (!exact_size_[id] || AlignUp(entry.tensor.bytes) == AlignUp(recorded));
}

std::optional<std::string> Recording::DifferenceIn(const Trace& trace, TensorId id) const {
  const std::shared_ptr<Entry>& entry = trace.entries()[id];
  const Origin origin = trace.origins()[id];
  if (origin != origins_[id] || (origin == Origin::kLasting && entry != lasting_[id])) {
    return absl::StrCat(Describe(*entry), " is not the tensor that was recorded in its place");
  }
  if (Fits(*entry, id)) return std::nullopt;
  return absl::StrCat(Describe(*entry), " has ", entry->tensor.bytes, " bytes, but ",
                      graph_->tensors[id].bytes, " were recorded");
}

std::optional<std::string> Recording::StillHeld(const Trace& trace, OpIndex before) const {
  for (const TensorId id : released_before_[before]) {
    const Entry& entry = *trace.entries()[id];
    if (const std::optional<OpIndex> op = trace.released_before(id); op && *op <= before) continue;
    return absl::StrCat(Describe(entry), " is held for longer than was recorded");
  }
  return std::nullopt;
}

std::optional<std::string> Recording::DepartureAt(const Trace& trace, OpIndex op) const {
  if (!ops_.contains(op)) return "the step has more ops than were recorded";
  const TracedOp& actual = trace.ops()[op];
  const TracedOp& recorded = ops_[op];
  if (actual.name() != recorded.name()) {
    return absl::StrCat("op ", op, " is ", Printable(actual.name()), ", but ",
                        Printable(recorded.name()), " was recorded");
  }
  if (actual.reads != recorded.reads ||
      !std::ranges::equal(actual.declared_writes(), recorded.declared_writes()) ||
      actual.contiguous != recorded.contiguous || actual.recomputable != recorded.recomputable ||
      actual.allocates != recorded.allocates || actual.pins != recorded.pins ||
      actual.unpins != recorded.unpins) {
    return absl::StrCat(Describe(*graph_, op), " is not used as it was recorded");
  }
  for (auto [id, end] = trace.NewIn(op); id < end; ++id) {
    if (std::optional<std::string> difference = DifferenceIn(trace, id)) return difference;
  }
  return StillHeld(trace, op);
}

std::optional<std::string> Recording::DepartureAtEnd(const Trace& trace) const {
  if (trace.ops().size() < graph_->ops.size()) return "the step has fewer ops than were recorded";
  return StillHeld(trace, graph_->ops.next_id());
}

bool Recording::Covers(const Trace& trace) const {
  const auto inputs = std::ranges::count(trace.origins(), Origin::kInput);
  if (!std::cmp_equal(inputs, inputs_)) return false;
  for (const TensorId id : IndexRange(TensorId(static_cast<int32_t>(inputs)))) {
    if (DifferenceIn(trace, id)) return false;
  }
  if (trace.ops().size() != graph_->ops.size()) return false;
  for (const OpIndex op : trace.ops().ids()) {
    if (!ops_[op].pattern.HasPartsOf(trace.ops()[op].pattern) || DepartureAt(trace, op)) {
      return false;
    }
  }
  return !DepartureAtEnd(trace);
}

}  // namespace spillway::offload
