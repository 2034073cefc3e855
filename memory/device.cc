#include "memory/device.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/bytes.h"
#include "base/status_macros.h"

namespace spillway {
namespace {

absl::Status CheckCopy(const void* to, const void* from, Bytes bytes) {
  if (bytes < 0 || bytes > kMaxBytes) {
    return absl::InvalidArgumentError(absl::StrCat("cannot copy ", bytes, " bytes"));
  }
  if (bytes == 0) return absl::OkStatus();
  if (to == nullptr || from == nullptr) {
    return absl::InvalidArgumentError("cannot copy to or from a null pointer");
  }
  const auto target = reinterpret_cast<intptr_t>(to);
  const auto source = reinterpret_cast<intptr_t>(from);
  if (target < source + bytes && source < target + bytes) {
    return absl::InvalidArgumentError("cannot copy between overlapping ranges");
  }
  return absl::OkStatus();
}

}  // namespace

std::string_view MemoryKindName(MemoryKind kind) {
  return kind == MemoryKind::kDevice ? "device" : "pinned host";
}

void DriverBuffer::Deleter::operator()(std::byte* data) const {
  device->DoFree(kind, data, size);
  device->allocated(kind) -= size;
}

absl::Status Event::Wait() const {
  ++device_.host_waits_;
  return DoWait();
}

Fence::State::~State() {
  Device& device = event->device();
  device.ReturnEvent(std::move(event));
}

absl::StatusOr<bool> Fence::Done() const {
  if (state_ == nullptr) return true;
  SPILLWAY_ASSIGN_OR_RETURN(const bool done, state_->event->Done());
  if (done && can_fail()) SPILLWAY_RETURN_IF_ERROR(*state_->outcome);
  return done;
}

absl::Status Fence::Wait() const {
  if (state_ == nullptr) return absl::OkStatus();
  SPILLWAY_RETURN_IF_ERROR(state_->event->Wait());
  return can_fail() ? *state_->outcome : absl::OkStatus();
}

absl::Status Fence::OrderBefore(Stream& stream) const {
  if (state_ == nullptr) return absl::OkStatus();
  return can_fail() ? Wait() : stream.WaitFor(*state_->event);
}

Stream::Stream(Device& device) : device_(device), identity_(std::make_shared<Identity>()) {
  identity_->stream = this;
}

void Stream::Retire() {
  const std::lock_guard lock(identity_->mutex);
  if (identity_.use_count() > 1) identity_->last = Mark();
  identity_->stream = nullptr;
}

absl::Status Stream::Copy(CopyKind kind, void* to, const void* from, Bytes bytes) {
  SPILLWAY_RETURN_IF_ERROR(CheckCopy(to, from, bytes));
  return bytes == 0 ? absl::OkStatus() : DoCopy(kind, to, from, bytes);
}

absl::Status Stream::CopyFromPeer(void* to, Device& peer, const void* from, Bytes bytes) {
  SPILLWAY_RETURN_IF_ERROR(CheckCopy(to, from, bytes));
  return bytes == 0 ? absl::OkStatus() : DoCopyFromPeer(to, peer, from, bytes);
}

absl::StatusOr<Fence> Stream::Mark() {
  Fence fence;
  absl::StatusOr<std::unique_ptr<Event>> event = device_.TakeEvent();
  if (!event.ok()) {
    SPILLWAY_RETURN_IF_ERROR(Synchronize());
    return fence;
  }
  fence.state_ = std::make_shared<Fence::State>();
  fence.state_->event = *std::move(event);
  SPILLWAY_RETURN_IF_ERROR(Record(*fence.state_->event));
  return fence;
}

absl::Status Stream::Synchronize() {
  ++device_.host_waits_;
  return DoSynchronize();
}

absl::StatusOr<Fence> StreamRef::Mark() const {
  const std::lock_guard lock(identity_->mutex);
  return identity_->stream != nullptr ? identity_->stream->Mark() : identity_->last;
}

absl::StatusOr<DriverBuffer> Device::Allocate(MemoryKind kind, Bytes bytes) {
  if (bytes < 0 || bytes > kMaxBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot allocate ", bytes, " bytes of ", MemoryKindName(kind), " memory"));
  }
  DriverBuffer buffer;
  if (bytes == 0) return buffer;
  SPILLWAY_ASSIGN_OR_RETURN(void* const data, DoAllocate(kind, bytes));
  ++driver_allocations_;
  allocated(kind) += bytes;
  buffer.data_ = {static_cast<std::byte*>(data), {.device = this, .kind = kind, .size = bytes}};
  return buffer;
}

absl::StatusOr<std::unique_ptr<Event>> Device::CreateEvent(EventKind kind) {
  absl::StatusOr<std::unique_ptr<Event>> event = DoCreateEvent(kind);
  if (event.ok()) ++events_created_;
  return event;
}

DeviceCounters Device::counters() const {
  return {.driver_allocations = driver_allocations_,
          .events_created = events_created_,
          .host_waits = host_waits_,
          .device_bytes = device_bytes_,
          .pinned_bytes = pinned_bytes_};
}

absl::StatusOr<std::unique_ptr<Event>> Device::TakeEvent() {
  {
    const std::lock_guard lock(spare_events_mutex_);
    if (!spare_events_.empty()) {
      std::unique_ptr<Event> event = std::move(spare_events_.back());
      spare_events_.pop_back();
      return event;
    }
  }
  return CreateEvent();
}

// A pending event can be recorded again at once, since waits bind to its record at their call.
void Device::ReturnEvent(std::unique_ptr<Event> event) {
  const std::lock_guard lock(spare_events_mutex_);
  spare_events_.push_back(std::move(event));
}

}  // namespace spillway
