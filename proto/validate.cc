#include "proto/validate.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "base/bytes.h"
#include "base/index.h"
#include "base/invalid.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "proto/graph.h"
#include "proto/hardware.h"
#include "proto/work.h"

namespace spillway {
namespace {

absl::Status CheckCount(std::string_view what, int64_t count, int64_t limit) {
  if (count <= limit) return absl::OkStatus();
  return Invalid("the graph has more ", what, " than the limit of ", limit);
}

bool IsFiniteAndAtLeast(double value, double least) {
  return std::isfinite(value) && value >= least;
}

// Far beyond any real kernel, and small enough that no modelled time overflows.
constexpr double kMaxWork = 1e30;

absl::Status CheckRate(std::string_view field, double rate) {
  if (IsFiniteAndAtLeast(rate, 1)) return absl::OkStatus();
  return Invalid(field, " is ", rate, ", but must be finite and at least 1");
}

// Walks the ops in order, tracking which tensors have a value.
class GraphValidator {
 public:
  explicit GraphValidator(const Graph& graph) : graph_(graph), state_(graph.tensors.size()) {}

  absl::Status Run() {
    for (const TensorId id : graph_.tensors.ids()) SPILLWAY_RETURN_IF_ERROR(CheckTensor(id));
    for (const OpIndex op : graph_.ops.ids()) {
      SPILLWAY_RETURN_IF_ERROR(CheckCosts(op));
      SPILLWAY_RETURN_IF_ERROR(CheckOperands(op));
      SPILLWAY_RETURN_IF_ERROR(CheckRows(op));
      for (const ContiguousGroup& group : graph_.ops[op].contiguous) {
        SPILLWAY_RETURN_IF_ERROR(CheckMembers(op, group));
        SPILLWAY_RETURN_IF_ERROR(CheckPadding(op, group));
      }
    }
    for (const OpIndex op : graph_.ops.ids()) {
      for (const Lookup& lookup : graph_.ops[op].lookups) {
        SPILLWAY_RETURN_IF_ERROR(CheckLookup(op, lookup));
      }
    }
    for (const TensorId id : graph_.tensors.ids()) {
      if (graph_.tensors[id].kind == TensorKind::kOutput && !state_[id].has_value) {
        return Invalid(Describe(graph_, id), " is an OUTPUT, but no op writes it");
      }
    }
    for (size_t pin = 0; pin < graph_.pins.size(); ++pin) SPILLWAY_RETURN_IF_ERROR(CheckPin(pin));
    return absl::OkStatus();
  }

 private:
  struct TensorState {
    bool has_value = false;
    bool written = false;
    bool written_by_movable_op = false;
    OpIndex last_operand_of{-1};
    OpIndex last_grouped_at{-1};
    Bytes room = 0;  // The most that it takes anywhere, padding included.
  };

  // Counts a tensor toward the graph's total with at least this much room.
  absl::Status CountRoom(TensorId id, Bytes bytes) {
    if (bytes <= state_[id].room) return absl::OkStatus();
    if (bytes <= kMaxBytes) {
      total_bytes_ += AlignUp(bytes) - std::exchange(state_[id].room, AlignUp(bytes));
      if (total_bytes_ <= kMaxBytes) return absl::OkStatus();
    }
    return Invalid(Describe(graph_, id), " takes ", bytes,
                   " bytes, which brings the graph past the limit of ", FormatBytes(kMaxBytes));
  }

  absl::Status CheckTensor(TensorId id) {
    const Tensor& tensor = graph_.tensors[id];
    if (tensor.bytes < 0) {
      return Invalid(Describe(graph_, id), " has a negative size, ", tensor.bytes);
    }
    if (tensor.kind > TensorKind::kBuffer) {
      return Invalid(Describe(graph_, id), " has an unknown kind");
    }
    if (tensor.held_until && !graph_.ops.contains(*tensor.held_until)) {
      return Invalid(Describe(graph_, id), " is held until op ", *tensor.held_until,
                     ", but the graph has ", graph_.ops.size(), " ops");
    }
    if (tensor.restorable_hold && !tensor.held_until) {
      return Invalid(Describe(graph_, id), " has a restorable_hold, but no held_until");
    }
    SPILLWAY_RETURN_IF_ERROR(CheckParts(id));
    state_[id].has_value = IsPersistent(tensor.kind) || tensor.kind == TensorKind::kInput;
    return CountRoom(id, tensor.bytes);
  }

  absl::Status CheckParts(TensorId id) const {
    const Tensor& tensor = graph_.tensors[id];
    if (tensor.filled_bytes && !tensor.changed_bytes) {
      return Invalid(Describe(graph_, id), " has filled_bytes, but no changed_bytes");
    }
    if (!tensor.changed_bytes) return absl::OkStatus();
    if (!IsPersistent(tensor.kind)) {
      return Invalid(Describe(graph_, id), " has changed_bytes, but is not persistent");
    }
    for (const auto& [field, bytes] : {std::pair{"changed_bytes", *tensor.changed_bytes},
                                       {"filled_bytes", SwapInBytes(tensor)}}) {
      if (bytes >= 0 && bytes <= tensor.bytes) continue;
      return Invalid(Describe(graph_, id), ": ", field, " is ", bytes, ", but must be from 0 to ",
                     tensor.bytes);
    }
    return absl::OkStatus();
  }

  absl::Status CheckCosts(OpIndex index) {
    const Op& op = graph_.ops[index];
    for (const auto& [field, value] : {std::pair{"time_us", op.time_us}, {"flops", op.flops}}) {
      if (!IsFiniteAndAtLeast(value, 0)) {
        return Invalid(Describe(graph_, index), ": ", field, " is ", value,
                       ", but must be finite and not negative");
      }
    }
    for (const Work& work : op.work) {
      for (const auto& [field, value] : {std::pair<std::string_view, double>{"flops", work.flops},
                                         {"bytes", work.bytes},
                                         {"m", work.m},
                                         {"n", work.n},
                                         {"k", work.k},
                                         {"window", work.window},
                                         {"runs", work.runs}}) {
        if (value >= 0 && value <= kMaxWork) continue;
        return Invalid(Describe(graph_, index), ": the ", field, " of its work is ", value,
                       ", but must be from 0 to ", kMaxWork);
      }
    }
    total_us_ += op.time_us;
    if (total_us_ <= kMaxTimeUs) return absl::OkStatus();
    return Invalid(Describe(graph_, index), " takes ", op.time_us,
                   " us, which brings the step past the limit of ", kMaxTimeUs, " us");
  }

  absl::Status NoteOperand(OpIndex op, std::string_view verb, TensorId id) {
    if (!graph_.tensors.contains(id)) {
      return Invalid(Describe(graph_, op), " ", verb, " tensor ", id, ", but the graph has ",
                     graph_.tensors.size(), " tensors");
    }
    state_[id].last_operand_of = op;
    return absl::OkStatus();
  }

  absl::Status CheckOperands(OpIndex index) {
    const Op& op = graph_.ops[index];
    operands_ += std::ssize(op.reads) + std::ssize(op.writes);
    SPILLWAY_RETURN_IF_ERROR(CheckCount("operands", operands_, kMaxOperands));
    for (const TensorId id : op.reads) {
      SPILLWAY_RETURN_IF_ERROR(NoteOperand(index, "reads", id));
      if (!state_[id].has_value) {
        return Invalid(Describe(graph_, index), " reads ", Describe(graph_, id),
                       " before any op writes it, and it is neither an INPUT nor persistent");
      }
    }
    for (const TensorId id : op.writes) {
      SPILLWAY_RETURN_IF_ERROR(NoteOperand(index, "writes", id));
      state_[id].has_value = state_[id].written = true;
      state_[id].written_by_movable_op |= op.movable;
    }
    return absl::OkStatus();
  }

  absl::Status CheckRows(OpIndex index) const {
    const Op& op = graph_.ops[index];
    if (op.rows == 0 && op.whole_reads.empty()) return absl::OkStatus();
    if (op.rows <= 0)
      return Invalid(Describe(graph_, index), " needs a positive number of rows, not ", op.rows);
    const absl::flat_hash_set<TensorId> whole(op.whole_reads.begin(), op.whole_reads.end());
    for (const TensorId id : op.whole_reads) {
      if (graph_.tensors.contains(id) && state_[id].last_operand_of == index) continue;
      return Invalid(Describe(graph_, index), " has tensor ", id,
                     " in whole_reads, but does not read it");
    }
    for (const auto* operands : {&op.reads, &op.writes}) {
      for (const TensorId id : *operands) {
        if (whole.contains(id) && operands == &op.writes) {
          return Invalid(Describe(graph_, index), " writes ", Describe(graph_, id),
                         ", which is in its whole_reads");
        }
        if (whole.contains(id) || graph_.tensors[id].bytes % op.rows == 0) continue;
        return Invalid(Describe(graph_, index), " has ", op.rows, " rows, which do not divide the ",
                       graph_.tensors[id].bytes, " bytes of ", Describe(graph_, id));
      }
    }
    return absl::OkStatus();
  }

  // A plan does not know that the op needs the table, so nothing may change their order.
  absl::Status CheckLookup(OpIndex index, const Lookup& lookup) const {
    const Op& op = graph_.ops[index];
    const auto refuse = [&](const auto&... why) {
      return Invalid(Describe(graph_, index), " looks up ", why...);
    };
    if (!graph_.tensors.contains(lookup.table)) {
      return refuse("tensor ", lookup.table, ", but the graph has ", graph_.tensors.size());
    }
    const std::string table = Describe(graph_, lookup.table);
    if (!IsPersistent(graph_.tensors[lookup.table].kind)) {
      return refuse(table, ", which is not persistent");
    }
    if (std::ranges::count(op.writes, lookup.into) == 0 ||
        std::ranges::count(op.reads, lookup.into) > 0 ||
        IsPersistent(graph_.tensors[lookup.into].kind)) {
      return refuse(table, " into tensor ", lookup.into,
                    ", which it must overwrite, and which cannot be persistent");
    }
    if (std::ranges::count(op.lookups, lookup.table, &Lookup::table) > 1 ||
        std::ranges::count(op.lookups, lookup.into, &Lookup::into) > 1) {
      return refuse(table, ", but another of its lookups has the same table or result");
    }
    if (std::ranges::count(op.writes, lookup.table) > 0) return refuse(table, ", which it writes");
    if (op.recomputable || op.rows != 0) {
      return refuse(table, ", and so can be neither recomputable nor row-wise");
    }
    const TensorState& state = state_[lookup.table];
    if (state.written_by_movable_op || (state.written && op.movable)) {
      return refuse(table, ", which the step writes, so neither that op nor this can be movable");
    }
    return absl::OkStatus();
  }

  absl::Status CheckMembers(OpIndex op, const ContiguousGroup& group) {
    for (const TensorId id : group.tensors) {
      if (!graph_.tensors.contains(id) || state_[id].last_operand_of != op) {
        return Invalid(Describe(graph_, op), " has tensor ", id,
                       " in a contiguous group, but neither reads nor writes it");
      }
      if (std::exchange(state_[id].last_grouped_at, op) == op) {
        return Invalid(Describe(graph_, op), " lists ", Describe(graph_, id),
                       " twice in its contiguous groups");
      }
    }
    return absl::OkStatus();
  }

  absl::Status CheckPadding(OpIndex op, const ContiguousGroup& group) {
    if (group.padded_bytes.empty()) return absl::OkStatus();
    if (group.padded_bytes.size() != group.tensors.size()) {
      return Invalid(Describe(graph_, op), " has a contiguous group of ", group.tensors.size(),
                     " tensors with ", group.padded_bytes.size(), " padded sizes");
    }
    for (size_t member = 0; member < group.tensors.size(); ++member) {
      const TensorId id = group.tensors[member];
      const Bytes padded = group.padded_bytes[member];
      if (padded < graph_.tensors[id].bytes) {
        return Invalid(Describe(graph_, op), " pads ", Describe(graph_, id), " to ", padded,
                       " bytes, less than its size of ", graph_.tensors[id].bytes);
      }
      SPILLWAY_RETURN_IF_ERROR(CountRoom(id, padded));
    }
    return absl::OkStatus();
  }

  absl::Status CheckPin(size_t index) const {
    const Pin& pin = graph_.pins[index];
    if (!graph_.tensors.contains(pin.tensor)) {
      return Invalid("pin ", index, " is of tensor ", pin.tensor, ", but the graph has ",
                     graph_.tensors.size(), " tensors");
    }
    for (const OpIndex op : {pin.first_op, pin.last_op}) {
      if (!graph_.ops.contains(op)) {
        return Invalid("pin ", index, " names op ", op, ", but the graph has ", graph_.ops.size(),
                       " ops");
      }
    }
    if (pin.first_op <= pin.last_op) return absl::OkStatus();
    return Invalid("pin ", index, " ends at op ", pin.last_op, ", before it starts at op ",
                   pin.first_op);
  }

  const Graph& graph_;
  IndexedVector<TensorId, TensorState> state_;
  Bytes total_bytes_ = 0;
  double total_us_ = 0;
  int64_t operands_ = 0;
};

}  // namespace

absl::Status ValidateGraphSize(int64_t tensors, int64_t ops) {
  SPILLWAY_RETURN_IF_ERROR(CheckCount("tensors", tensors, kMaxTensors));
  return CheckCount("ops", ops, kMaxOps);
}

absl::Status ValidateGraph(const Graph& graph) {
  SPILLWAY_RETURN_IF_ERROR(ValidateGraphSize(std::ssize(graph.tensors), std::ssize(graph.ops)));
  if (graph.modelled_for) {
    if (!graph.measured_on.empty())
      return Invalid("the graph has both modelled_for and measured_on");
    SPILLWAY_RETURN_IF_ERROR(ValidateHardware(*graph.modelled_for));
  }
  return GraphValidator(graph).Run();
}

absl::Status ValidateHardware(const Hardware& hardware) {
  for (const auto& [field, rate] : {std::pair{"h2d_bytes_per_s", hardware.h2d_bytes_per_s},
                                    {"d2h_bytes_per_s", hardware.d2h_bytes_per_s},
                                    {"move_bytes_per_s", hardware.move_bytes_per_s},
                                    {"disk_read_bytes_per_s", hardware.disk_read_bytes_per_s},
                                    {"disk_write_bytes_per_s", hardware.disk_write_bytes_per_s},
                                    {"flops_per_s", hardware.flops_per_s},
                                    {"memory_bytes_per_s", hardware.memory_bytes_per_s}}) {
    SPILLWAY_RETURN_IF_ERROR(CheckRate(field, rate));
  }
  for (const TypeRate& rate : kTypeRates) {
    SPILLWAY_RETURN_IF_ERROR(CheckRate(rate.name, hardware.*rate.member));
  }
  for (const auto& [field, latency] : {std::pair{"copy_latency_us", hardware.copy_latency_us},
                                       {"disk_latency_us", hardware.disk_latency_us}}) {
    if (!IsFiniteAndAtLeast(latency, 0) || latency > kMaxTimeUs) {
      return Invalid(field, " is ", latency, ", but must be from 0 to ", kMaxTimeUs);
    }
  }
  return absl::OkStatus();
}

}  // namespace spillway
