#include "offload/eager/recording.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "planner/graph_mem_statistic.h"

namespace spillway::offload {
namespace {

IndexedVector<TensorId, bool> FindWritten(const Trace& trace) {
  IndexedVector<TensorId, bool> written(trace.entries().size());
  for (const TracedOp& op : trace.ops()) {
    for (const TensorId id : op.writes) written[id] = true;
  }
  return written;
}

TensorKind KindOf(Origin origin, bool written, bool outlives_step) {
  if (origin == Origin::kMade) return outlives_step ? TensorKind::kOutput : TensorKind::kActivation;
  // An input that no op changes stays in the store that it came in.
  if (origin == Origin::kInput && !(outlives_step && written)) return TensorKind::kInput;
  return written ? TensorKind::kBuffer : TensorKind::kParameter;
}

// A tensor's key in the statistic is its number in the trace.
absl::Status RecordOp(const TracedOp& op, double time_us, GraphMemStatistic& statistic) {
  for (const TensorId id : op.pins) SPILLWAY_RETURN_IF_ERROR(statistic.Pin(id.value()));
  for (const TensorId id : op.reads) {
    SPILLWAY_RETURN_IF_ERROR(statistic.Get(id.value(), GraphMemStatistic::Access::kRead));
  }
  bool recomputable = op.recomputable;
  for (const TensorId id : op.writes) {
    SPILLWAY_RETURN_IF_ERROR(statistic.Get(id.value(), GraphMemStatistic::Access::kWrite));
    recomputable &= statistic.priority(id) == MemPriority::kLow;
  }
  for (const ContiguousGroup& group : op.contiguous) {
    std::vector<MemKey> keys;
    keys.reserve(group.tensors.size());
    for (const TensorId id : group.tensors) keys.emplace_back(id.value());
    SPILLWAY_RETURN_IF_ERROR(statistic.Contiguous(keys, group.padded_bytes));
  }
  SPILLWAY_RETURN_IF_ERROR(
      statistic
          .Compute(
              {.name = std::string(op.name()), .time_us = time_us, .recomputable = recomputable})
          .status());
  for (const TensorId id : op.unpins) SPILLWAY_RETURN_IF_ERROR(statistic.Unpin(id.value()));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Recording> Recording::Of(const Trace& trace,
                                        const IndexedVector<OpIndex, double>& times_us) {
  GraphMemStatistic statistic;
  statistic.SetName("recorded step");
  // The executor can read a tensor whenever it has a handle. If the plan has dropped the value by
  // then, the step leaves the plan to restore it.
  statistic.HoldOverwrittenValues();

  const IndexedVector<TensorId, bool> written = FindWritten(trace);
  IndexedVector<OpIndex, TensorIds> released_before(trace.ops().size() + 1);
  for (const TensorId id : trace.entries().ids()) {
    const Entry& entry = *trace.entries()[id];
    Tensor tensor = entry.tensor;
    tensor.kind = KindOf(trace.origins()[id], written[id], !entry.released());
    SPILLWAY_RETURN_IF_ERROR(statistic.Add(id.value(), std::move(tensor)).status());
    // A tensor that no op writes keeps its stored copy, so its release does not matter.
    if (entry.released() && written[id]) {
      released_before[trace.released_before(id).value_or(trace.ops().next_id())].push_back(id);
    }
  }
  for (const OpIndex op : trace.ops().ids()) {
    SPILLWAY_RETURN_IF_ERROR(RecordOp(trace.ops()[op], times_us[op], statistic));
    for (const TensorId id : released_before[OpIndex(op.value() + 1)]) {
      SPILLWAY_RETURN_IF_ERROR(
          statistic.Free(id.value(), GraphMemStatistic::LateFree::kRestorableHold));
    }
  }
  SPILLWAY_ASSIGN_OR_RETURN(Graph graph, std::move(statistic).ToGraph());
  return Recording(trace, std::move(graph), std::move(released_before));
}

Recording::Recording(const Trace& trace, Graph graph,
                     IndexedVector<OpIndex, TensorIds> released_before)
    : graph_(std::make_shared<const Graph>(std::move(graph))),
      origins_(trace.origins()),
      ops_(trace.ops()),
      exact_size_(trace.entries().size()),
      released_before_(std::move(released_before)) {
  for (const TracedOp& op : ops_) {
    for (const ContiguousGroup& group : op.contiguous) {
      for (const TensorId id : group.tensors) {
        if (group.padded_bytes.empty()) exact_size_[id] = true;
      }
    }
  }
  for (const TensorId id : origins_.ids()) {
    const std::shared_ptr<Entry>& entry = trace.entries()[id];
    if (origins_[id] == Origin::kInput) {
      ++inputs_;
      input_bytes_ += entry->tensor.bytes;
    }
    if (origins_[id] == Origin::kLasting) expected_.emplace_back(*entry, ClaimKind::kExpected);
    lasting_.Add(origins_[id] == Origin::kLasting ? entry : nullptr);
  }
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
