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
#include "proto/memory_space.h"

namespace spillway {
namespace offload {

absl::StatusOr<std::unique_ptr<ExposedTensors>> ExposedTensors::Create(
    const std::shared_ptr<Engine>& engine, std::span<const ManagedTensor> tensors, Stream* stream) {
  SPILLWAY_RETURN_IF_ERROR(CheckOwned(*engine, tensors));
  auto exposed = absl::WrapUnique(new ExposedTensors(engine));
  SPILLWAY_LOCK_OR_RETURN(*engine);
  if (engine->in_op()) return absl::FailedPreconditionError("an op is open");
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
  const auto* const space =
      std::ranges::find_if(kMemorySpaces, [&](MemorySpace each) { return entry.current(each); });
  if (space == kMemorySpaces.end()) return NoValueError(entry);
  const Table& table = engine_->table();
  std::unique_ptr<SlotMapping> mapping;
  void* address = nullptr;
  if (*space != MemorySpace::kDisk) {
    address = table.Address(entry, *space);
  } else if (table.device().host_addressable() && entry.tensor.bytes > 0) {
    SPILLWAY_ASSIGN_OR_RETURN(
        mapping, table.store(*space).Map(entry.slot(*space)->Part(0, entry.tensor.bytes)));
    address = mapping->data();
  }
  entry.hazards(*space).Collect(Access::kWrite, waits);
  const bool delays_steps = !engine_->IsAtRest(entry);
  if (delays_steps) ++engine_->exposed_tensors();
  copies_.push_back({tensor, Grant::Exclusive(entry, *space), std::move(mapping), delays_steps});
  addresses_.push_back(address);
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Fence>> ExposedTensors::FinishWork() {
  if (!stream_) return std::nullopt;
  Fence work = stream_->Mark().value_or(Fence());
  const auto mapped = [](const ExposedCopy& copy) { return copy.mapping != nullptr; };
  if (std::ranges::any_of(copies_, mapped)) SPILLWAY_RETURN_IF_ERROR(work.Wait());
  return work;
}

absl::Status ExposedTensors::SaveWrites() {
  absl::Status status;
  for (ExposedCopy& copy : copies_) {
    if (!std::exchange(copy.written, false)) continue;
    copy.grant.entry()->NoteWritten(copy.grant.space(), engine_->table().Tick());
    if (copy.mapping != nullptr) status.Update(copy.mapping->Commit());
  }
  return status;
}

absl::Status ExposedTensors::Save() {
  if (std::ranges::none_of(copies_, &ExposedCopy::written)) return absl::OkStatus();
  SPILLWAY_LOCK_OR_RETURN(*engine_);
  SPILLWAY_RETURN_IF_ERROR(FinishWork().status());
  return SaveWrites();
}

absl::Status ExposedTensors::End() {
  addresses_.clear();
  if (copies_.empty()) return absl::OkStatus();
  const Engine::Lock lock(*engine_);
  const absl::StatusOr<std::optional<Fence>> finished = FinishWork();
  const std::optional<Fence> work = finished.value_or(std::nullopt);
  absl::Status status = finished.status();
  status.Update(SaveWrites());
  for (ExposedCopy& copy : copies_) {
    if (copy.delays_steps) --engine_->exposed_tensors();
    // Without a stream, the host waited for all earlier work when it took the addresses.
    if (work) {
      copy.grant.End(work);
    } else {
      copy.grant.End();
    }
  }
  copies_.clear();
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

absl::Status Exposure::Save() { return tensors_ ? tensors_->Save() : absl::OkStatus(); }
absl::Status Exposure::End() { return tensors_ ? tensors_->End() : absl::OkStatus(); }

}  // namespace spillway
