#include "proto/wire/convert.h"

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/repeated_field.h"
#include "proto/graph.h"
#include "proto/hardware.h"
#include "proto/plan.h"
#include "proto/presets.h"
#include "proto/spillway.pb.h"
#include "proto/validate.h"
#include "proto/work.h"

namespace spillway::wire {
namespace {

using Indexes = google::protobuf::RepeatedField<int32_t>;

// The enumerations list their values in the same order on both sides. Zero is no event type.
constexpr int kFirstEventType = format::Event::MALLOC;
static_assert(static_cast<int>(TensorKind::kBuffer) == format::Tensor::Kind_MAX);
static_assert(static_cast<int>(EventType::kCompute) + kFirstEventType == format::Event::Type_MAX);
static_assert(static_cast<int>(Store::kDisk) == format::Event::Store_MAX);
static_assert(static_cast<int>(WorkKind::kToHost) == format::Work::Kind_MAX);
static_assert(static_cast<int>(NumberType::kFloat8) == format::Work::Type_MAX);
static_assert(static_cast<int>(Launch::kShared) == format::Work::Launch_MAX);

std::vector<TensorId> ToIds(const Indexes& indexes) {
  return std::vector<TensorId>(indexes.begin(), indexes.end());
}

void CopyIds(const std::vector<TensorId>& ids, Indexes& indexes) {
  indexes.Reserve(static_cast<int>(ids.size()));
  for (const TensorId id : ids) indexes.Add(id.value());
}

template <typename Id>
absl::Status Flawed(std::string_view what, Id index, std::string_view flaw) {
  return absl::InvalidArgumentError(absl::StrCat(what, " ", index, " ", flaw));
}

// A file without ops is far more likely cut short, or of another kind, than meant.
absl::Status ValidateGraphFile(const Graph& graph) {
  if (graph.ops.empty()) return absl::InvalidArgumentError("the graph has no ops");
  if (!graph.modelled_for &&
      std::ranges::any_of(graph.ops, [](const Op& op) { return !op.work.empty(); })) {
    return absl::InvalidArgumentError("the graph's ops have work, but modelled_for is missing");
  }
  return ValidateGraph(graph);
}

bool HasKnownEnumerators(const format::Work& message) {
  return format::Work::Kind_IsValid(message.kind()) && format::Work::Type_IsValid(message.type()) &&
         format::Work::Launch_IsValid(message.launch());
}

Work WorkFromMessage(const format::Work& message) {
  return {.kind = static_cast<WorkKind>(message.kind()),
          .type = static_cast<NumberType>(message.type()),
          .launch = static_cast<Launch>(message.launch()),
          .backward = message.backward(),
          .strided = message.strided(),
          .flops = message.flops(),
          .bytes = message.bytes(),
          .m = message.m(),
          .n = message.n(),
          .k = message.k(),
          .window = message.window(),
          .runs = message.has_runs() ? message.runs() : 1};
}

void WorkToMessage(const Work& work, format::Work& message) {
  message.set_kind(static_cast<format::Work::Kind>(work.kind));
  message.set_type(static_cast<format::Work::Type>(work.type));
  message.set_launch(static_cast<format::Work::Launch>(work.launch));
  message.set_backward(work.backward);
  message.set_strided(work.strided);
  message.set_flops(work.flops);
  message.set_bytes(work.bytes);
  message.set_m(work.m);
  message.set_n(work.n);
  message.set_k(work.k);
  message.set_window(work.window);
  if (work.runs != 1) message.set_runs(work.runs);
}

const google::protobuf::FieldDescriptor* FieldOf(const TypeRate& rate) {
  return format::Hardware::descriptor()->FindFieldByName(rate.name);
}

// What stands for the rates that a file leaves out: those of its preset, or else the default's.
Hardware BaseOf(const Hardware& hardware) {
  const CardPreset* card = CardOf(hardware);
  return card != nullptr ? HardwareOf(*card) : Hardware();
}

// A type whose rate is left out keeps its proportion to float16.
double ImpliedRate(const Hardware& hardware, const TypeRate& rate) {
  const Hardware base = BaseOf(hardware);
  return std::max(1.0, base.*rate.member * (hardware.flops_per_s / base.flops_per_s));
}

bool HasDefaultPeaks(const Hardware& hardware) {
  const Hardware defaults;
  return hardware.flops_per_s == defaults.flops_per_s &&
         hardware.memory_bytes_per_s == defaults.memory_bytes_per_s;
}

Op OpFromMessage(const format::Op& message) {
  Op op{.name = message.name(),
        .reads = ToIds(message.reads()),
        .writes = ToIds(message.writes()),
        .time_us = message.time_us(),
        .flops = message.flops(),
        .recomputable = message.recomputable(),
        .movable = message.movable(),
        .rows = message.rows(),
        .whole_reads = ToIds(message.whole_reads())};
  for (const format::ContiguousGroup& group : message.contiguous()) {
    op.contiguous.push_back(
        {ToIds(group.tensors()), {group.padded_bytes().begin(), group.padded_bytes().end()}});
  }
  for (const format::Work& work : message.work()) op.work.push_back(WorkFromMessage(work));
  for (const format::Lookup& lookup : message.lookups()) {
    op.lookups.push_back({TensorId(lookup.table()), TensorId(lookup.into())});
  }
  return op;
}

void OpToMessage(const Op& op, format::Op& message) {
  message.set_name(op.name);
  CopyIds(op.reads, *message.mutable_reads());
  CopyIds(op.writes, *message.mutable_writes());
  message.set_time_us(op.time_us);
  message.set_flops(op.flops);
  message.set_recomputable(op.recomputable);
  message.set_movable(op.movable);
  message.set_rows(op.rows);
  CopyIds(op.whole_reads, *message.mutable_whole_reads());
  for (const Work& work : op.work) WorkToMessage(work, *message.add_work());
  for (const Lookup& lookup : op.lookups) {
    format::Lookup& entry = *message.add_lookups();
    entry.set_table(lookup.table.value());
    entry.set_into(lookup.into.value());
  }
  for (const ContiguousGroup& group : op.contiguous) {
    format::ContiguousGroup& entry = *message.add_contiguous();
    CopyIds(group.tensors, *entry.mutable_tensors());
    entry.mutable_padded_bytes()->Add(group.padded_bytes.begin(), group.padded_bytes.end());
  }
}

void EventToMessage(const PlanEvent& event, format::Event& message) {
  message.set_type(
      static_cast<format::Event::Type>(static_cast<int>(event.type) + kFirstEventType));
  if (event.type == EventType::kCompute) {
    message.set_op(event.op.value());
    message.set_repeat(event.repeat);
    return;
  }
  message.set_tensor(event.tensor.value());
  if (event.type == EventType::kMalloc || event.type == EventType::kMove) {
    message.set_offset(event.offset);
    message.set_packed_bytes(event.packed_bytes);
  } else if (event.type != EventType::kFree) {
    message.set_store(static_cast<format::Event::Store>(event.store));
  }
}

}  // namespace

absl::StatusOr<Graph> FromMessage(const format::Graph& message) {
  Graph graph{.name = message.name(),
              .description = message.description(),
              .measured_on = message.measured_on()};
  if (message.has_modelled_for()) {
    const absl::StatusOr<Hardware> hardware = FromMessage(message.modelled_for());
    if (!hardware.ok()) return Flawed("in", "modelled_for,", hardware.status().message());
    graph.modelled_for = *hardware;
  }
  graph.tensors.reserve(message.tensors_size());
  for (const format::Tensor& entry : message.tensors()) {
    if (!format::Tensor::Kind_IsValid(entry.kind())) {
      return Flawed("tensor", graph.tensors.next_id(), "has an unknown kind");
    }
    Tensor tensor{entry.name(), entry.bytes(), static_cast<TensorKind>(entry.kind())};
    if (entry.has_held_until()) tensor.held_until = OpIndex(entry.held_until());
    tensor.restorable_hold = entry.restorable_hold();
    if (entry.has_changed_bytes()) tensor.changed_bytes = entry.changed_bytes();
    if (entry.has_filled_bytes()) tensor.filled_bytes = entry.filled_bytes();
    graph.tensors.Add(std::move(tensor));
  }
  graph.ops.reserve(message.ops_size());
  for (const format::Op& entry : message.ops()) {
    if (!std::ranges::all_of(entry.work(), HasKnownEnumerators)) {
      return Flawed("op", graph.ops.next_id(), "has work of an unknown kind, type or launch");
    }
    graph.ops.Add(OpFromMessage(entry));
  }
  for (const format::Pin& pin : message.pins()) {
    graph.pins.push_back({TensorId(pin.tensor()), OpIndex(pin.first_op()), OpIndex(pin.last_op())});
  }
  SPILLWAY_RETURN_IF_ERROR(ValidateGraphFile(graph));
  return graph;
}

absl::Status ToMessage(const Graph& graph, format::Graph& message) {
  SPILLWAY_RETURN_IF_ERROR(ValidateGraphFile(graph));
  message.set_name(graph.name);
  message.set_description(graph.description);
  message.set_measured_on(graph.measured_on);
  if (graph.modelled_for) {
    SPILLWAY_RETURN_IF_ERROR(ToMessage(*graph.modelled_for, *message.mutable_modelled_for()));
  }
  for (const Tensor& tensor : graph.tensors) {
    format::Tensor& entry = *message.add_tensors();
    entry.set_name(tensor.name);
    entry.set_bytes(tensor.bytes);
    entry.set_kind(static_cast<format::Tensor::Kind>(tensor.kind));
    if (tensor.held_until) entry.set_held_until(tensor.held_until->value());
    entry.set_restorable_hold(tensor.restorable_hold);
    if (tensor.changed_bytes) entry.set_changed_bytes(*tensor.changed_bytes);
    if (tensor.filled_bytes) entry.set_filled_bytes(*tensor.filled_bytes);
  }
  for (const Op& op : graph.ops) OpToMessage(op, *message.add_ops());
  for (const Pin& pin : graph.pins) {
    format::Pin& entry = *message.add_pins();
    entry.set_tensor(pin.tensor.value());
    entry.set_first_op(pin.first_op.value());
    entry.set_last_op(pin.last_op.value());
  }
  return absl::OkStatus();
}

absl::StatusOr<Plan> FromMessage(const format::Plan& message) {
  Plan plan{.graph_fingerprint = message.graph_fingerprint(),
            .budget_bytes = message.budget_bytes(),
            .starts_on_disk = ToIds(message.starts_on_disk()),
            .version = std::max(message.format_version(), 1U)};
  if (message.has_host_budget_bytes()) plan.host_budget_bytes = message.host_budget_bytes();
  for (const format::Resident& entry : message.resident()) {
    plan.resident.push_back({TensorId(entry.tensor()), entry.offset(), entry.packed_bytes()});
  }
  plan.events.reserve(message.events_size());
  for (const format::Event& entry : message.events()) {
    if (entry.type() < kFirstEventType || !format::Event::Type_IsValid(entry.type())) {
      return Flawed("event", plan.events.next_id(), "has no type, or an unknown one");
    }
    if (!format::Event::Store_IsValid(entry.store())) {
      return Flawed("event", plan.events.next_id(), "has an unknown store");
    }
    plan.events.Add({.type = static_cast<EventType>(entry.type() - kFirstEventType),
                     .tensor = TensorId(entry.tensor()),
                     .op = OpIndex(entry.op()),
                     .offset = entry.offset(),
                     .packed_bytes = entry.packed_bytes(),
                     .store = static_cast<Store>(entry.store()),
                     .repeat = entry.repeat()});
  }
  for (const format::Slot& entry : message.slots()) {
    if (!format::Event::Store_IsValid(entry.store())) {
      return Flawed("slot", plan.slots.size(), "has an unknown store");
    }
    plan.slots.push_back(
        {TensorId(entry.tensor()), static_cast<Store>(entry.store()), entry.offset()});
  }
  if (message.has_slicing()) {
    plan.slicing = {.rows = message.slicing().rows(), .slice_rows = message.slicing().slice_rows()};
    for (const format::Chain& chain : message.slicing().chains()) {
      plan.slicing->chains.push_back({OpIndex(chain.first_op()), OpIndex(chain.last_op())});
    }
  }
  if (plan.version == 1 && (plan.slicing || !plan.slots.empty() ||
                            std::ranges::any_of(plan.events, &PlanEvent::repeat))) {
    return absl::InvalidArgumentError(
        "a plan with slots, repeats or slices needs a format_version of 2");
  }
  return plan;
}

absl::Status ToMessage(const Plan& plan, format::Plan& message) {
  message.set_graph_fingerprint(plan.graph_fingerprint);
  message.set_budget_bytes(plan.budget_bytes);
  if (plan.host_budget_bytes) message.set_host_budget_bytes(*plan.host_budget_bytes);
  for (const Resident& resident : plan.resident) {
    format::Resident& entry = *message.add_resident();
    entry.set_tensor(resident.tensor.value());
    entry.set_offset(resident.offset);
    entry.set_packed_bytes(resident.packed_bytes);
  }
  CopyIds(plan.starts_on_disk, *message.mutable_starts_on_disk());
  for (const PlannedSlot& slot : plan.slots) {
    format::Slot& entry = *message.add_slots();
    entry.set_tensor(slot.tensor.value());
    entry.set_store(static_cast<format::Event::Store>(slot.store));
    entry.set_offset(slot.offset);
  }
  if (plan.slicing) {
    format::Slicing& slicing = *message.mutable_slicing();
    slicing.set_rows(plan.slicing->rows);
    slicing.set_slice_rows(plan.slicing->slice_rows);
    for (const SlicedChain& chain : plan.slicing->chains) {
      format::Chain& entry = *slicing.add_chains();
      entry.set_first_op(chain.first_op.value());
      entry.set_last_op(chain.last_op.value());
    }
  }
  for (const PlanEvent& event : plan.events) EventToMessage(event, *message.add_events());
  return absl::OkStatus();
}

absl::StatusOr<Hardware> FromMessage(const format::Hardware& message) {
  for (const auto& [field, present] : {std::pair{"h2d_bytes_per_s", message.has_h2d_bytes_per_s()},
                                       {"d2h_bytes_per_s", message.has_d2h_bytes_per_s()},
                                       {"move_bytes_per_s", message.has_move_bytes_per_s()}}) {
    if (!present) return absl::InvalidArgumentError(absl::StrCat(field, " is missing"));
  }
  Hardware hardware{.name = message.name(),
                    .h2d_bytes_per_s = message.h2d_bytes_per_s(),
                    .d2h_bytes_per_s = message.d2h_bytes_per_s(),
                    .move_bytes_per_s = message.move_bytes_per_s(),
                    .copy_latency_us = message.copy_latency_us(),
                    .card = message.card()};
  if (!hardware.card.empty() && CardOf(hardware) == nullptr) {
    return absl::InvalidArgumentError(absl::StrCat("the card '", Printable(hardware.card),
                                                   "' is no preset; see 'spillway presets'"));
  }
  if (message.has_disk_read_bytes_per_s()) {
    hardware.disk_read_bytes_per_s = message.disk_read_bytes_per_s();
  }
  if (message.has_disk_write_bytes_per_s()) {
    hardware.disk_write_bytes_per_s = message.disk_write_bytes_per_s();
  }
  if (message.has_disk_latency_us()) hardware.disk_latency_us = message.disk_latency_us();
  const Hardware base = BaseOf(hardware);
  hardware.flops_per_s = message.has_flops_per_s() ? message.flops_per_s() : base.flops_per_s;
  hardware.memory_bytes_per_s =
      message.has_memory_bytes_per_s() ? message.memory_bytes_per_s() : base.memory_bytes_per_s;
  const auto& fields = *format::Hardware::GetReflection();
  // Older releases wrote the default peaks into every file. They must not outrank a card that is
  // added to it.
  const auto is_stated = [&](const TypeRate& rate) {
    return fields.HasField(message, FieldOf(rate));
  };
  if (!hardware.card.empty() && HasDefaultPeaks(hardware) &&
      std::ranges::none_of(kTypeRates, is_stated)) {
    hardware.flops_per_s = base.flops_per_s;
    hardware.memory_bytes_per_s = base.memory_bytes_per_s;
  }
  for (const TypeRate& rate : kTypeRates) {
    hardware.*rate.member =
        is_stated(rate) ? fields.GetDouble(message, FieldOf(rate)) : ImpliedRate(hardware, rate);
  }
  SPILLWAY_RETURN_IF_ERROR(ValidateHardware(hardware));
  return hardware;
}

absl::Status ToMessage(const Hardware& hardware, format::Hardware& message) {
  SPILLWAY_RETURN_IF_ERROR(ValidateHardware(hardware));
  message.set_name(hardware.name);
  message.set_h2d_bytes_per_s(hardware.h2d_bytes_per_s);
  message.set_d2h_bytes_per_s(hardware.d2h_bytes_per_s);
  message.set_move_bytes_per_s(hardware.move_bytes_per_s);
  message.set_copy_latency_us(hardware.copy_latency_us);
  message.set_disk_read_bytes_per_s(hardware.disk_read_bytes_per_s);
  message.set_disk_write_bytes_per_s(hardware.disk_write_bytes_per_s);
  message.set_disk_latency_us(hardware.disk_latency_us);
  // A file of links alone states no peaks, so that they follow a card that is named later.
  if (CardOf(hardware) != nullptr || !HasDefaultPeaks(hardware)) {
    message.set_flops_per_s(hardware.flops_per_s);
    message.set_memory_bytes_per_s(hardware.memory_bytes_per_s);
  }
  if (!NeedsVersionTwo(hardware)) return absl::OkStatus();
  message.set_card(hardware.card);
  for (const TypeRate& rate : kTypeRates) {
    format::Hardware::GetReflection()->SetDouble(&message, FieldOf(rate), hardware.*rate.member);
  }
  return absl::OkStatus();
}

bool NeedsVersionTwo(const Hardware& hardware) {
  return !hardware.card.empty() || std::ranges::any_of(kTypeRates, [&](const TypeRate& rate) {
    return hardware.*rate.member != ImpliedRate(hardware, rate);
  });
}

}  // namespace spillway::wire
