// The events of a step. Entering and leaving a plan are in plan_boundary.cc.

#include "offload/plan/plan_follower.h"

#include <memory>
#include <optional>
#include <utility>

#include "base/status_macros.h"
#include "offload/table/warm.h"
#include "proto/memory_space.h"

namespace spillway::offload {

void PlanFollower::BeginStep(Stream* stream) {
  queues_.BeginStep(stream);
  next_event_ = EventIndex(0);
  step_.ops_run = OpIndex(0);
  step_.first_version = table_.Tick(std::ssize(program_->graph->ops));
  for (const TensorId id : step_.entries.ids()) {
    step_.at_start[id] = step_.entries[id]->latest();
    loaded_[id] = step_.entries[id]->range().has_value();
  }
}

void PlanFollower::Adopt(TensorId id, std::shared_ptr<Entry> entry) {
  Entry& stand_in = *step_.entries[id];
  for (const MemorySpace space : kStoreSpaces) table_.FreeSlot(*entry, space);
  for (const MemorySpace space : kMemorySpaces) table_.HandOver(stand_in, *entry, space);
  Bind(id, std::move(entry));
}

void PlanFollower::Bind(TensorId id, std::shared_ptr<Entry> entry) {
  claims_[id] = Claim(*entry, ClaimKind::kPlanned);
  step_.entries[id] = std::move(entry);
  demand_.Sweep();
}

[[gnu::hot, gnu::flatten]] std::shared_ptr<Entry> PlanFollower::Revive(TensorId id, Bytes bytes) {
  const std::shared_ptr<Entry>& entry = step_.entries[id];
  // Anything but this follower and the table could take it for the old tensor.
  const bool forgotten = entry->released() && entry.use_count() == 2;
  if (!forgotten || entry->id() == kNoTensor || entry->tensor.bytes != bytes) return nullptr;
  table_.Renew(*entry);
  return entry;
}

[[gnu::hot, gnu::flatten]] absl::StatusOr<Version> PlanFollower::BeginOp(const Kernel& recompute) {
  SPILLWAY_RETURN_IF_ERROR(RunToNextOp(recompute));
  SPILLWAY_RETURN_IF_ERROR(queues_.BeforeCompute(next_event_));
  // An op comes with about one allocation and one free.
  WarmAfter<4 * sizeof(Instruction)>(program_->instructions, next_event_);
  const Version version = step_.WrittenBy(step_.ops_run);
  ++step_.ops_run;
  return version;
}

[[gnu::hot, gnu::flatten]] absl::Status PlanFollower::EndOp() {
  SPILLWAY_RETURN_IF_ERROR(queues_.AfterCompute(next_event_));
  ++next_event_;
  return absl::OkStatus();
}

absl::Status PlanFollower::EndStep(const Kernel& recompute) {
  SPILLWAY_RETURN_IF_ERROR(RunToNextOp(recompute));
  SPILLWAY_RETURN_IF_ERROR(queues_.EndStep());
  // Nothing can be run again once the step is over.
  step_.ops_run = OpIndex(0);
  return absl::OkStatus();
}

absl::Status PlanFollower::RunToNextOp(const Kernel& recompute) {
  for (; program_->instructions.contains(next_event_); ++next_event_) {
    const Instruction& instruction = program_->instructions[next_event_];
    if (IsFirstRun(instruction.event)) break;
    SPILLWAY_RETURN_IF_ERROR(Run(instruction, recompute));
  }
  return absl::OkStatus();
}

absl::Status PlanFollower::Run(const Instruction& instruction, const Kernel& recompute) {
  const PlanEvent& event = instruction.event;
  if (event.type == EventType::kCompute) return Recompute(event.op, recompute);
  if (IsSwap(event)) return Swap(event);
  Entry& entry = *step_.entries[event.tensor];
  if (event.type == EventType::kFree) loaded_[event.tensor] = false;
  if (event.type == EventType::kMove) [[unlikely]]
    SPILLWAY_RETURN_IF_ERROR(queues_.Move(next_event_, entry));
  table_.SetRange(entry,
                  event.type == EventType::kFree ? std::nullopt : std::optional(instruction.range));
  return absl::OkStatus();
}

[[gnu::noinline]] absl::Status PlanFollower::Swap(const PlanEvent& event) {
  Entry& entry = *step_.entries[event.tensor];
  if (event.type == EventType::kSwapIn) loaded_[event.tensor] = true;
  if (QueueOf(event) != Queue::kDeviceToHost) return queues_.Swap(next_event_, entry);
  SPILLWAY_RETURN_IF_ERROR(shared_slots_.BeginSwapOut(event.tensor));
  absl::Status status = queues_.Swap(next_event_, entry);
  shared_slots_.EndSwapOut(event.tensor, status.ok());
  return status;
}

[[gnu::noinline]] absl::Status PlanFollower::Recompute(OpIndex index, const Kernel& recompute) {
  const Op& op = program_->graph->ops[index];
  SPILLWAY_RETURN_IF_ERROR(queues_.BeforeCompute(next_event_));
  const auto entry_of = [this](TensorId id) { return step_.entries[id].get(); };
  SPILLWAY_RETURN_IF_ERROR(recompute(operands_.Fill(
      table_, op, entry_of, {.op = index, .repeat = true, .stream = queues_.stream()})));
  for (const TensorId id : op.writes) {
    step_.entries[id]->NoteCopy(MemorySpace::kDevice, step_.WrittenBy(index));
  }
  table_.NoteRecomputed(op);
  return queues_.AfterCompute(next_event_);
}

}  // namespace spillway::offload
