#include "offload/managed/exposed_tensors.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/memory/memory.h"
#include "base/status_macros.h"
#include "offload/engine/host_copies.h"
#include "offload/exposure.h"
#include "offload/managed/handle.h"
#include "offload/table/copies.h"
#include "offload/table/grants.h"

namespace spillway {
namespace offload {

absl::StatusOr<std::unique_ptr<ExposedTensors>> ExposedTensors::Create(
    const std::shared_ptr<Engine>& engine, std::span<const ManagedTensor> tensors, Stream* stream) {
  SPILLWAY_RETURN_IF_ERROR(CheckOwned(*engine, tensors));
  auto exposed = absl::WrapUnique(new ExposedTensors(engine));
  SPILLWAY_LOCK_OR_RETURN(*engine);
  if (engine->in_step()) return absl::FailedPreconditionError("a step is running");
  // Leaving a plan can move values, so that comes before any address is taken.
  for (const ManagedTensor& tensor : tensors) {
    EntryOf(tensor)->Close();
    SPILLWAY_RETURN_IF_ERROR(EnsureValue(*engine, *EntryOf(tensor)));
  }
  Fences waits;
  if (engine->follower() != nullptr) {
    SPILLWAY_RETURN_IF_ERROR(engine->follower()->queues().ComputeFrontier(waits));
  }
  for (const ManagedTensor& tensor : tensors) SPILLWAY_RETURN_IF_ERROR(exposed->Add(tensor, waits));
  SPILLWAY_RETURN_IF_ERROR(WaitUntilEnded(waits, stream));
  if (stream != nullptr) exposed->stream_.emplace(*stream);
  return exposed;
}

absl::Status ExposedTensors::Add(const ManagedTensor& tensor, Fences& waits) {
  Entry& entry = *EntryOf(tensor);
  SPILLWAY_RETURN_IF_ERROR(CheckNoConflict(entry, Access::kWrite));
  const auto* const tier = std::ranges::find_if(kTiers, [&](Tier t) { return entry.current(t); });
  if (tier == kTiers.end()) return NoValueError(entry);
  ExposedCopy copy = {.tensor = tensor, .tier = *tier};
  const Table& table = engine_->table();
  void* address = nullptr;
  if (*tier != Tier::kDisk) {
    address = table.Address(entry, *tier);
  } else if (table.device().host_addressable() && entry.tensor.bytes > 0) {
    SPILLWAY_ASSIGN_OR_RETURN(copy.mapping, table.store(*tier).Map(*entry.copies[*tier].slot));
    address = copy.mapping->data();
  }
  entry.copies[*tier].hazards.Collect(Access::kWrite, waits);
  ++entry.pins[*tier];
  ++entry.writers;
  ++engine_->exposed_tensors();
  copies_.push_back(std::move(copy));
  addresses_.push_back(address);
  return absl::OkStatus();
}

absl::Status ExposedTensors::TakeBack(ExposedCopy& copy, const std::optional<Fence>& work) {
  Entry& entry = *EntryOf(copy.tensor);
  --entry.pins[copy.tier];
  --entry.writers;
  --engine_->exposed_tensors();
  if (work) {
    entry.copies[copy.tier].hazards.NoteWrite(*work);
    entry.host_slot_lent |= copy.tier == Tier::kHost;
  }
  if (!copy.written) return absl::OkStatus();
  entry.latest = entry.copies[copy.tier].version = engine_->table().Tick();
  return copy.mapping != nullptr ? copy.mapping->Commit() : absl::OkStatus();
}

absl::Status ExposedTensors::End() {
  std::vector<ExposedCopy> copies = std::exchange(copies_, {});
  addresses_.clear();
  if (copies.empty()) return absl::OkStatus();
  const Engine::Lock lock(*engine_);
  std::optional<Fence> work;
  if (stream_) work = stream_->Mark().value_or(Fence());
  absl::Status status;
  // A mapping must outlast the work that uses it.
  const auto mapped = [](const ExposedCopy& copy) { return copy.mapping != nullptr; };
  if (work && std::ranges::any_of(copies, mapped)) status.Update(work->Wait());
  for (ExposedCopy& copy : copies) status.Update(TakeBack(copy, work));
  if (work && engine_->follower() != nullptr) {
    status.Update(engine_->follower()->queues().OrderAllAfter(*work));
  }
  return status;
}

}  // namespace offload

Exposure::Exposure(std::unique_ptr<offload::ExposedTensors> tensors)
    : tensors_(std::move(tensors)) {}
Exposure::Exposure(Exposure&& other) noexcept = default;
Exposure& Exposure::operator=(Exposure&& other) noexcept = default;
Exposure::~Exposure() = default;

std::span<void* const> Exposure::addresses() const {
  return tensors_ ? tensors_->addresses() : std::span<void* const>();
}

void Exposure::NoteWritten(size_t position) {
  CHECK_LT(position, addresses().size());
  tensors_->NoteWritten(position);
}

absl::Status Exposure::End() { return tensors_ ? tensors_->End() : absl::OkStatus(); }

}  // namespace spillway
