#include "offload/managed_tensor.h"

#include <memory>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "offload/engine/host_copies.h"
#include "offload/managed/handle.h"
#include "offload/managed/leases.h"
#include "proto/memory_space.h"

namespace spillway {
namespace {

using offload::CopyMode;
using offload::Engine;
using offload::Entry;
using offload::LeaseState;

absl::Status EmptyHandleError() { return absl::InvalidArgumentError("a tensor handle is empty"); }

}  // namespace

int64_t ManagedTensor::id() const {
  CHECK(handle_ != nullptr);
  return handle_->entry->id();
}

Bytes ManagedTensor::bytes() const {
  CHECK(handle_ != nullptr);
  return handle_->entry->tensor.bytes;
}

absl::StatusOr<CurrentCopies> ManagedTensor::current() const {
  SPILLWAY_ASSIGN_OR_RETURN(const TensorState known, state());
  return known.current;
}

absl::StatusOr<TensorState> ManagedTensor::state() const {
  if (!handle_) return EmptyHandleError();
  SPILLWAY_LOCK_OR_RETURN(*handle_->engine);
  Entry& entry = *handle_->entry;
  const std::unique_lock lock = entry.Lock();
  return TensorState{
      .has_value = entry.has_value(),
      .current = {entry.current(MemorySpace::kDevice), entry.current(MemorySpace::kHost),
                  entry.current(MemorySpace::kDisk)},
      .at_rest = handle_->engine->IsAtRest(entry)};
}

absl::Status ManagedTensor::Read(std::span<std::byte> to, Bytes offset) const {
  if (!handle_) return EmptyHandleError();
  return ReadTensor(*handle_->engine, *handle_->entry, to, offset, CopyMode::kBlocking).status();
}

absl::Status ManagedTensor::Write(std::span<const std::byte> from, Bytes offset) const {
  if (!handle_) return EmptyHandleError();
  return WriteTensor(*handle_->engine, *handle_->entry, from, offset, CopyMode::kBlocking).status();
}

absl::StatusOr<Fence> ManagedTensor::ReadAsync(std::span<std::byte> to, Bytes offset) const {
  if (!handle_) return EmptyHandleError();
  return ReadTensor(*handle_->engine, *handle_->entry, to, offset, CopyMode::kAsync);
}

absl::StatusOr<Fence> ManagedTensor::WriteAsync(std::span<const std::byte> from,
                                                Bytes offset) const {
  if (!handle_) return EmptyHandleError();
  return WriteTensor(*handle_->engine, *handle_->entry, from, offset, CopyMode::kAsync);
}

absl::Status ManagedTensor::UseFile(const FilePart& part) const {
  if (!handle_) return EmptyHandleError();
  // What an exposure writes to such a tensor can go nowhere else.
  if (!handle_->engine->table().has_swap_file()) {
    return absl::FailedPreconditionError("a tensor can lie in a file only if there is a swap file");
  }
  return offload::Borrow(*handle_->engine, *handle_->entry, part);
}

absl::Status ManagedTensor::CopyFrom(const ManagedTensor& source) const {
  if (!handle_ || !source) return EmptyHandleError();
  if (source.bytes() != bytes()) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot copy ", source.bytes(), " bytes to a tensor of ", bytes()));
  }
  if (source == *this) return absl::OkStatus();
  Engine& from_engine = *source.handle_->engine;
  Device& from_device = from_engine.table().device();
  Stream& stream = handle_->engine->table().direct_stream();
  // A group keeps the source from being read in place on the host.
  SPILLWAY_ASSIGN_OR_RETURN(
      const std::unique_ptr<LeaseState> from,
      TakeLease(from_engine, {.reads = {source}, .stream = &stream, .contiguous = {{{source}}}},
                MemorySpace::kDevice));
  SPILLWAY_ASSIGN_OR_RETURN(
      const std::unique_ptr<LeaseState> to,
      TakeLease(*handle_->engine, {.writes = {*this}, .stream = &stream}, MemorySpace::kDevice));
  absl::Status status =
      &from_device == &stream.device()
          ? stream.Copy(CopyKind::kDeviceToDevice, to->addresses[0], from->addresses[0], bytes())
          : stream.CopyFromPeer(to->addresses[0], from_device, from->addresses[0], bytes());
  to->cancelled = !status.ok();
  return status;
}

absl::Status ManagedTensor::Prefetch() const {
  if (!handle_) return EmptyHandleError();
  Engine& engine = *handle_->engine;
  SPILLWAY_LOCK_OR_RETURN(engine);
  if (engine.follower() != nullptr) return absl::OkStatus();
  SPILLWAY_RETURN_IF_ERROR(engine.Settle());
  Entry& entry = *handle_->entry;
  entry.Close();
  if (entry.being_written()) return absl::OkStatus();
  entry.Touch(engine.table().now());
  return engine.demand().Bring({.uses = {{.entry = &entry, .reads = entry.has_value()}}});
}

absl::Status ManagedTensor::Evict() const {
  if (!handle_) return EmptyHandleError();
  Engine& engine = *handle_->engine;
  SPILLWAY_LOCK_OR_RETURN(engine);
  if (engine.follower() != nullptr) return absl::OkStatus();
  return engine.demand().EvictUnlessClaimed(*handle_->entry);
}

Lease::Lease(std::unique_ptr<LeaseState> state) : state_(std::move(state)) {}
Lease::Lease(Lease&& other) noexcept = default;
Lease& Lease::operator=(Lease&& other) noexcept = default;
Lease::~Lease() = default;

std::span<void* const> Lease::reads() const {
  return state_ ? std::span(state_->addresses).first(state_->reads) : std::span<void*>();
}

std::span<void* const> Lease::writes() const {
  return state_ ? std::span(state_->addresses).subspan(state_->reads) : std::span<void*>();
}

void Lease::End() { state_.reset(); }

}  // namespace spillway
