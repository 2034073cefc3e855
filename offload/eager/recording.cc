#include "offload/eager/recording.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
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
  if (!outlives_step || (origin == Origin::kInput && !written)) return TensorKind::kInput;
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

[[gnu::cold, gnu::noinline]] std::string OfAnotherSize(const Entry& entry, Bytes recorded) {
  return absl::StrCat(Describe(entry), " has ", entry.tensor.bytes, " bytes, but ", recorded,
                      " were recorded");
}

[[gnu::cold, gnu::noinline]] std::string HeldForLonger(const Entry& entry) {
  return absl::StrCat(Describe(entry), " is held for longer than was recorded");
}

}  // namespace

[[gnu::cold, gnu::noinline]] std::string NotAsRecorded(const Entry& entry) {
  return absl::StrCat(Describe(entry), " is not the tensor that was recorded in its place");
}

absl::StatusOr<Recording> Recording::Of(const Trace& trace, const OpTimes& times_us) {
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
    : origins_(trace.origins()),
      ops_(trace.ops()),
      inputs_(static_cast<size_t>(std::ranges::count(origins_, Origin::kInput))),
      grouped_(trace.entries().size()),
      exact_size_(trace.entries().size()),
      released_before_(std::move(released_before)) {
  for (const TracedOp& op : ops_) {
    for (const ContiguousGroup& group : op.contiguous) {
      for (const TensorId id : group.tensors) {
        grouped_[id] = true;
        if (group.padded_bytes.empty()) exact_size_[id] = true;
      }
    }
  }
  SetGraph(std::move(graph));
}

void Recording::SetGraph(Graph graph) {
  graph_ = std::make_shared<const Graph>(std::move(graph));
  sizes_.clear();
  for (const Tensor& tensor : graph_->tensors) sizes_.Add(tensor.bytes);
  for (const OpIndex index : ops_.ids()) ops_[index].time_us = graph_->ops[index].time_us;
  for (TracedOp& op : ops_) {
    const std::span<const TensorId> parts = op.parts();
    for (size_t part = 0; part < parts.size(); ++part) {
      auto& results = op.pattern.results;
      (part < results.size() ? results[part].bytes : op.pattern.scratch_bytes) =
          sizes_[parts[part]];
    }
  }
}

Recording Recording::WithSizes(const Sizes& sizes) const {
  Graph graph = *graph_;
  for (const TensorId id : sizes.ids()) graph.tensors[id].bytes = sizes[id];
  Recording resized = *this;
  resized.SetGraph(std::move(graph));
  return resized;
}

Recording Recording::WithTimes(const OpTimes& times_us) const {
  Graph graph = *graph_;
  for (const OpIndex index : graph.ops.ids()) graph.ops[index].time_us = times_us[index];
  Recording retimed = *this;
  retimed.SetGraph(std::move(graph));
  return retimed;
}

bool Recording::Fits(const Entry& entry, TensorId id) const {
  return entry.tensor.bytes <= sizes_[id] &&
         (AlignUp(entry.tensor.bytes) == AlignUp(sizes_[id]) || !exact_size_[id]);
}

std::optional<TensorId> Recording::StillHeld(const Trace& trace, OpIndex before) const {
  for (const TensorId id : released_before_[before]) {
    const std::optional<OpIndex> op = trace.released_before(id);
    if (!op || *op > before) return id;
  }
  return std::nullopt;
}

bool Recording::HasSameOperands(const Trace& trace, OpIndex op) const {
  const TracedOp& actual = trace.ops()[op];
  const TracedOp& recorded = ops_[op];
  return actual.reads == recorded.reads &&
         std::ranges::equal(actual.declared_writes(), recorded.declared_writes()) &&
         actual.contiguous == recorded.contiguous && actual.recomputable == recorded.recomputable &&
         actual.allocates == recorded.allocates && actual.pins == recorded.pins &&
         actual.unpins == recorded.unpins;
}

[[gnu::noinline]] std::optional<std::string> Recording::DifferenceAt(const Trace& trace,
                                                                     OpIndex op) const {
  if (!ops_.contains(op)) return "the step has more ops than were recorded";
  if (trace.ops()[op].name() != ops_[op].name()) {
    return absl::StrCat("op ", op, " is ", Printable(trace.ops()[op].name()), ", but ",
                        Printable(ops_[op].name()), " was recorded");
  }
  if (!HasSameOperands(trace, op)) {
    return absl::StrCat(Describe(*graph_, op), " is not used as it was recorded");
  }
  return std::nullopt;
}

[[gnu::hot, gnu::flatten]] std::optional<std::string> Recording::DepartureAt(const Trace& trace,
                                                                             OpIndex op) const {
  if (!trace.repeats_model()) [[unlikely]] {
    if (std::optional<std::string> difference = DifferenceAt(trace, op)) return difference;
  }
  for (auto [id, end] = trace.NewIn(op); id < end; ++id) {
    const std::shared_ptr<Entry>& entry = trace.entries()[id];
    if (trace.origins()[id] != origins_[id]) return NotAsRecorded(*entry);
    if (!Fits(*entry, id)) return OfAnotherSize(*entry, sizes_[id]);
  }
  if (const std::optional<TensorId> id = StillHeld(trace, op)) {
    return HeldForLonger(*trace.entries()[*id]);
  }
  return std::nullopt;
}

std::optional<std::string> Recording::DepartureAtEnd(const Trace& trace) const {
  if (ops_.contains(trace.next_op())) return "the step has fewer ops than were recorded";
  const std::optional<TensorId> id = StillHeld(trace, ops_.next_id());
  return id ? std::optional(HeldForLonger(*trace.entries()[*id])) : std::nullopt;
}

bool Recording::HasShapeOf(const Trace& trace) const {
  if (trace.ops().size() != ops_.size() || trace.origins() != origins_) return false;
  for (const OpIndex op : ops_.ids()) {
    const TracedOp& actual = trace.ops()[op];
    if (actual.name() != ops_[op].name() || !ops_[op].pattern.HasPartsOf(actual.pattern) ||
        !HasSameOperands(trace, op) || StillHeld(trace, op)) {
      return false;
    }
  }
  for (const TensorId id : origins_.ids()) {
    if (!MayGrow(id) && !Fits(*trace.entries()[id], id)) return false;
  }
  return !StillHeld(trace, ops_.next_id());
}

}  // namespace spillway::offload
