#include "planner/graph_mem_statistic.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/bytes.h"
#include "base/index.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "proto/graph.h"
#include "proto/liveness.h"
#include "proto/validate.h"

namespace spillway {
namespace {

template <typename... Parts>
absl::Status Misuse(const Parts&... parts) {
  return absl::FailedPreconditionError(absl::StrCat(parts...));
}

absl::Status UnknownKey(MemKey key) { return Misuse("key ", key.value(), " names no tensor"); }

void HoldUntil(Tensor& tensor, OpIndex op, bool restorable) {
  tensor.held_until = op;
  tensor.restorable_hold = restorable;
}

absl::Status CheckCost(const char* field, double value) {
  if (std::isfinite(value) && value >= 0) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("an op's ", field, " is ", value, ", but must be finite and not negative"));
}

}  // namespace

absl::StatusOr<GraphMemStatistic> GraphMemStatistic::FromGraph(Graph graph) {
  SPILLWAY_RETURN_IF_ERROR(ValidateGraph(graph));
  GraphMemStatistic statistic;
  statistic.graph_ = std::move(graph);
  return statistic;
}

absl::StatusOr<TensorId> GraphMemStatistic::Init(MemKey key, Tensor tensor) {
  if (!ComesFromOutside(tensor.kind)) {
    return Misuse("Init is for persistent tensors and inputs; use Malloc for \"",
                  Printable(tensor.name), "\"");
  }
  return Add(key, std::move(tensor));
}

absl::StatusOr<TensorId> GraphMemStatistic::Malloc(MemKey key, Tensor tensor) {
  if (ComesFromOutside(tensor.kind)) {
    return Misuse("Malloc is for tensors that the step makes; use Init for \"",
                  Printable(tensor.name), "\"");
  }
  return Add(key, std::move(tensor));
}

absl::StatusOr<TensorId> GraphMemStatistic::Add(MemKey key, Tensor tensor) {
  if (tensor.bytes < 0 || tensor.bytes > kMaxBytes) {
    return absl::InvalidArgumentError(absl::StrCat("\"", Printable(tensor.name), "\" has ",
                                                   tensor.bytes, " bytes, but must have from 0 to ",
                                                   kMaxBytes));
  }
  SPILLWAY_RETURN_IF_ERROR(
      ValidateGraphSize(graph_.tensors.next_id().value() + 1, compute_count()));
  const auto [entry, is_new] = bindings_.try_emplace(key.value());
  if (!is_new) {
    return Misuse("key ", key.value(), " still names ", Describe(graph_, entry->second.tensor));
  }
  entry->second.has_value = ComesFromOutside(tensor.kind);
  entry->second.tensor = graph_.tensors.Add(std::move(tensor));
  return entry->second.tensor;
}

absl::StatusOr<GraphMemStatistic::Binding*> GraphMemStatistic::BindingOf(MemKey key) {
  const auto entry = bindings_.find(key.value());
  if (entry == bindings_.end()) return UnknownKey(key);
  return &entry->second;
}

absl::StatusOr<TensorId> GraphMemStatistic::Find(MemKey key) const {
  const auto entry = bindings_.find(key.value());
  if (entry == bindings_.end()) return UnknownKey(key);
  return entry->second.tensor;
}

bool GraphMemStatistic::IsPendingOperand(const Binding& binding) const {
  return std::max(binding.read_at, binding.written_at) == compute_count();
}

absl::Status GraphMemStatistic::Get(MemKey key, Access access) {
  SPILLWAY_ASSIGN_OR_RETURN(Binding* const binding, BindingOf(key));
  const int32_t now = compute_count();
  // The next op's own write does not give it a value to read.
  if (binding->written_at >= 0 && binding->written_at < now) binding->has_value = true;
  if (access != Access::kWrite) {
    if (!binding->has_value) {
      return Misuse(Describe(graph_, binding->tensor), " is read before any op writes it");
    }
    binding->read_at = now;
    next_op_.reads.push_back(binding->tensor);
  }
  if (access != Access::kRead) {
    if (holds_overwritten_values_ && binding->has_value) rewritten_.push_back(key);
    binding->written_at = now;
    binding->written_whole = true;
    Tensor& tensor = graph_.tensors[binding->tensor];
    if (tensor.changed_bytes) tensor.changed_bytes = tensor.bytes;
    next_op_.writes.push_back(binding->tensor);
  }
  return absl::OkStatus();
}

absl::Status GraphMemStatistic::WritePart(MemKey key, Bytes bytes) {
  SPILLWAY_ASSIGN_OR_RETURN(Binding* const binding, BindingOf(key));
  Tensor& tensor = graph_.tensors[binding->tensor];
  if (bytes < 0 || bytes > tensor.bytes) {
    return absl::InvalidArgumentError(absl::StrCat(Describe(graph_, binding->tensor), " has ",
                                                   tensor.bytes, " bytes, and so no part of ",
                                                   bytes));
  }
  const int32_t now = compute_count();
  if (binding->written_at >= 0 && binding->written_at < now) binding->has_value = true;
  if (binding->has_value) {
    binding->read_at = now;
    written_in_part_.push_back(binding->tensor);
  }
  binding->written_at = now;
  next_op_.writes.push_back(binding->tensor);
  if (IsPersistent(tensor.kind)) {
    const Bytes before = binding->written_whole ? tensor.bytes : tensor.changed_bytes.value_or(0);
    tensor.changed_bytes = std::min(before + bytes, tensor.bytes);
  }
  return absl::OkStatus();
}

absl::Status GraphMemStatistic::LookUp(MemKey table, MemKey into) {
  SPILLWAY_ASSIGN_OR_RETURN(const TensorId from, Find(table));
  SPILLWAY_ASSIGN_OR_RETURN(const TensorId to, Find(into));
  if (priority(from) != MemPriority::kHigh || priority(to) != MemPriority::kLow) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a lookup goes from a persistent tensor into one that is not, and so not from ",
        Describe(graph_, from), " into ", Describe(graph_, to)));
  }
  SPILLWAY_RETURN_IF_ERROR(Get(into, Access::kWrite));
  next_op_.lookups.push_back({from, to});
  return absl::OkStatus();
}

absl::Status GraphMemStatistic::Contiguous(std::span<const MemKey> keys,
                                           std::span<const Bytes> padded_bytes) {
  if (!padded_bytes.empty() && padded_bytes.size() != keys.size()) {
    return absl::InvalidArgumentError(absl::StrCat("a group of ", keys.size(), " tensors has ",
                                                   padded_bytes.size(), " padded sizes"));
  }
  ContiguousGroup group{.padded_bytes = {padded_bytes.begin(), padded_bytes.end()}};
  for (size_t member = 0; member < keys.size(); ++member) {
    SPILLWAY_ASSIGN_OR_RETURN(const Binding* const binding, BindingOf(keys[member]));
    const TensorId id = binding->tensor;
    if (!IsPendingOperand(*binding)) {
      return Misuse(Describe(graph_, id), " is not an operand of the next op; Get it first");
    }
    if (!padded_bytes.empty() &&
        (padded_bytes[member] < graph_.tensors[id].bytes || padded_bytes[member] > kMaxBytes)) {
      return absl::InvalidArgumentError(absl::StrCat(Describe(graph_, id), " of ",
                                                     graph_.tensors[id].bytes,
                                                     " bytes is padded to ", padded_bytes[member]));
    }
    group.tensors.push_back(id);
  }
  std::vector<TensorId> grouped = group.tensors;
  for (const ContiguousGroup& other : next_op_.contiguous) {
    grouped.insert(grouped.end(), other.tensors.begin(), other.tensors.end());
  }
  std::ranges::sort(grouped);
  if (const auto twice = std::ranges::adjacent_find(grouped); twice != grouped.end()) {
    return absl::InvalidArgumentError(
        absl::StrCat(Describe(graph_, *twice), " is listed twice in one op's groups"));
  }
  next_op_.contiguous.push_back(std::move(group));
  return absl::OkStatus();
}

absl::Status GraphMemStatistic::Pin(MemKey key) {
  SPILLWAY_ASSIGN_OR_RETURN(Binding* const binding, BindingOf(key));
  if (binding->pinned_from) return Misuse(Describe(graph_, binding->tensor), " is already pinned");
  binding->pinned_from = graph_.ops.next_id();
  return absl::OkStatus();
}

void GraphMemStatistic::AddPinSoFar(const Binding& binding,
                                    std::vector<spillway::Pin>& pins) const {
  const OpIndex last_op(compute_count() - 1);
  if (binding.pinned_from && *binding.pinned_from <= last_op) {
    pins.push_back({binding.tensor, *binding.pinned_from, last_op});
  }
}

absl::Status GraphMemStatistic::Unpin(MemKey key) {
  SPILLWAY_ASSIGN_OR_RETURN(Binding* const binding, BindingOf(key));
  if (!binding->pinned_from) return Misuse(Describe(graph_, binding->tensor), " is not pinned");
  AddPinSoFar(*binding, graph_.pins);
  binding->pinned_from.reset();
  return absl::OkStatus();
}

absl::Status GraphMemStatistic::AddPin(const spillway::Pin& pin) {
  if (!graph_.tensors.contains(pin.tensor)) {
    return Misuse("tensor ", pin.tensor, " has not been recorded");
  }
  for (const OpIndex op : {pin.first_op, pin.last_op}) {
    if (!graph_.ops.contains(op)) return Misuse("op ", op, " has not been recorded");
  }
  if (pin.last_op < pin.first_op) {
    return absl::InvalidArgumentError(
        absl::StrCat("a pin ends at op ", pin.last_op, ", before it starts at op ", pin.first_op));
  }
  graph_.pins.push_back(pin);
  return absl::OkStatus();
}

absl::StatusOr<OpIndex> GraphMemStatistic::Compute(Op op) {
  if (!op.reads.empty() || !op.writes.empty() || !op.contiguous.empty() || !op.lookups.empty()) {
    return Misuse("Compute takes an op without operands; record them with Get and Contiguous");
  }
  SPILLWAY_RETURN_IF_ERROR(CheckCost("time_us", op.time_us));
  SPILLWAY_RETURN_IF_ERROR(CheckCost("flops", op.flops));
  SPILLWAY_RETURN_IF_ERROR(
      ValidateGraphSize(graph_.tensors.next_id().value(), compute_count() + 1));
  // Only now is it known which of the op's writes come with no read.
  for (const MemKey key : rewritten_) {
    Binding& binding = bindings_.at(key.value());
    binding.held_for_overwrite |= binding.read_at < compute_count();
  }
  rewritten_.clear();
  for (const TensorId id : std::exchange(written_in_part_, {})) next_op_.reads.push_back(id);
  op.lookups.swap(next_op_.lookups);
  op.recomputable &= op.lookups.empty();
  // Copying takes one allocation for each list, where growing a new list would take several.
  op.reads = next_op_.reads;
  op.writes = next_op_.writes;
  next_op_.reads.clear();
  next_op_.writes.clear();
  op.contiguous.swap(next_op_.contiguous);
  return graph_.ops.Add(std::move(op));
}

absl::Status GraphMemStatistic::SetMovable(OpIndex op) {
  if (!graph_.ops.contains(op)) return Misuse("op ", op, " has not been recorded");
  graph_.ops[op].movable = true;
  return absl::OkStatus();
}

absl::Status GraphMemStatistic::SetRows(OpIndex op, int64_t rows,
                                        std::vector<TensorId> whole_reads) {
  if (!graph_.ops.contains(op)) return Misuse("op ", op, " has not been recorded");
  graph_.ops[op].rows = rows;
  graph_.ops[op].whole_reads = std::move(whole_reads);
  return absl::OkStatus();
}

absl::Status GraphMemStatistic::SetComputeTime(OpIndex op, double time_us) {
  if (!graph_.ops.contains(op)) return Misuse("op ", op, " has not been recorded");
  SPILLWAY_RETURN_IF_ERROR(CheckCost("time_us", time_us));
  graph_.ops[op].time_us = time_us;
  return absl::OkStatus();
}

absl::Status GraphMemStatistic::Free(MemKey key, LateFree late_free) {
  SPILLWAY_ASSIGN_OR_RETURN(const Binding* const binding, BindingOf(key));
  const TensorId id = binding->tensor;
  if (IsPendingOperand(*binding)) {
    return Misuse(Describe(graph_, id), " is freed before its op has ended");
  }
  if (binding->pinned_from) return Misuse(Describe(graph_, id), " is freed while it is pinned");
  const OpIndex last_use(std::max(binding->read_at, binding->written_at));
  const OpIndex last_op(compute_count() - 1);
  if (late_free != LateFree::kIgnore && last_use < last_op) {
    HoldUntil(graph_.tensors[id], last_op, late_free == LateFree::kRestorableHold);
  } else if (binding->held_for_overwrite) {
    HoldUntil(graph_.tensors[id], last_op, /*restorable=*/true);
  }
  bindings_.erase(key.value());
  return absl::OkStatus();
}

MemPriority GraphMemStatistic::priority(TensorId tensor) const {
  return IsPersistent(graph_.tensors[tensor].kind) ? MemPriority::kHigh : MemPriority::kLow;
}

IndexedVector<OpIndex, std::vector<MemEvent>> GraphMemStatistic::Events() const {
  IndexedVector<OpIndex, std::vector<MemEvent>> events(graph_.ops.size());
  const Liveness liveness(graph_);
  for (const TensorId id : graph_.tensors.ids()) {
    if (const std::optional<LiveRange> extent = liveness.ExtentOf(id)) {
      const bool init = ComesFromOutside(graph_.tensors[id].kind);
      events[extent->first].push_back({init ? MemEventType::kInit : MemEventType::kMalloc, id});
    }
  }
  IndexedVector<TensorId, OpIndex> got_at(graph_.tensors.size(), OpIndex(-1));
  for (const OpIndex op : graph_.ops.ids()) {
    for (const std::vector<TensorId>* operands : {&graph_.ops[op].reads, &graph_.ops[op].writes}) {
      for (const TensorId id : *operands) {
        if (std::exchange(got_at[id], op) != op) events[op].push_back({MemEventType::kGet, id});
      }
    }
  }
  for (const TensorId id : graph_.tensors.ids()) {
    const std::optional<LiveRange> extent = liveness.ExtentOf(id);
    if (extent && priority(id) == MemPriority::kLow) {
      events[extent->last].push_back({MemEventType::kFree, id});
    }
  }
  return events;
}

absl::StatusOr<Graph> GraphMemStatistic::ToGraph() const& {
  Graph graph = graph_;
  SPILLWAY_RETURN_IF_ERROR(Complete(graph));
  return graph;
}

absl::StatusOr<Graph> GraphMemStatistic::ToGraph() && {
  SPILLWAY_RETURN_IF_ERROR(Complete(graph_));
  return std::move(graph_);
}

absl::Status GraphMemStatistic::Complete(Graph& graph) const {
  if (!next_op_.reads.empty() || !next_op_.writes.empty()) {
    return Misuse("op ", compute_count(), " has operands, but no Compute has ended it");
  }
  std::vector<spillway::Pin> open_pins;
  for (const auto& [key, binding] : bindings_) {
    AddPinSoFar(binding, open_pins);
    if (binding.held_for_overwrite) {
      HoldUntil(graph.tensors[binding.tensor], OpIndex(compute_count() - 1), /*restorable=*/true);
    }
  }
  // The map's order differs from run to run.
  std::ranges::sort(open_pins, {}, &spillway::Pin::tensor);
  graph.pins.insert(graph.pins.end(), open_pins.begin(), open_pins.end());
  return ValidateGraph(graph);
}

}  // namespace spillway
