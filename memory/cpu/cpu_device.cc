#include "memory/cpu/cpu_device.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <memory>
#include <mutex>
#include <ratio>
#include <string_view>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "memory/cpu/cpu_engine.h"
#include "memory/cpu/cpu_queue.h"
#include "memory/cpu/race_detector.h"
#include "memory/device.h"
#include "memory/fault_injector.h"

namespace spillway {
namespace {

class CpuEvent final : public Event {
 public:
  CpuEvent(Device& device, CpuEngine& engine, EventKind kind)
      : Event(device), engine_(engine), kind_(kind) {}

  const CpuEngine& engine() const { return engine_; }
  const CpuPosition& position() const { return position_; }
  const VectorClock& clock() const { return clock_; }

  void RecordOn(const std::shared_ptr<CpuQueue>& queue) {
    if (kind_ == EventKind::kTimed) {
      stamp_ = std::make_shared<CpuTime>();
      engine_.Enqueue(*queue, {.stamp = stamp_});
    }
    if (RaceDetector* const detector = engine_.detector()) {
      clock_ = detector->Snapshot(queue->number());
    }
    if (position_.queue != queue) position_.queue = queue;
    position_.count = queue->enqueued();
  }

  absl::StatusOr<bool> Done() const override {
    if (!engine_.Reached(position_)) return false;
    TellHost();
    return true;
  }

  absl::StatusOr<double> MicrosecondsSince(const Event& start) const override {
    const auto* first = dynamic_cast<const CpuEvent*>(&start);
    if (first == nullptr) return absl::InvalidArgumentError("the event is of another back end");
    if (!has_time() || !first->has_time()) {
      return absl::FailedPreconditionError("both events must be timed, recorded and complete");
    }
    return std::chrono::duration<double, std::micro>(*stamp_ - *first->stamp_).count();
  }

 private:
  absl::Status DoWait() const override {
    engine_.Await(position_);
    TellHost();
    return absl::OkStatus();
  }
  void TellHost() const {
    if (RaceDetector* const detector = engine_.detector()) detector->OnHostWait(clock_);
  }
  bool has_time() const { return stamp_ != nullptr && position_.reached(); }

  CpuEngine& engine_;
  const EventKind kind_;
  CpuPosition position_;
  VectorClock clock_;
  std::shared_ptr<CpuTime> stamp_;
};

absl::Status InjectedCreationFault() {
  return absl::ResourceExhaustedError("could not create a stream or an event: injected fault");
}

}  // namespace

class CpuStream final : public Stream {
 public:
  CpuStream(CpuDevice& device, std::shared_ptr<CpuQueue> queue, bool owned)
      : Stream(device),
        cpu_(device),
        engine_(*device.engine_),
        queue_(std::move(queue)),
        owned_(owned) {}
  ~CpuStream() override {
    Retire();
    if (owned_) queue_->Close();
  }

  void* native() const override { return queue_.get(); }

  void Launch(CpuKernel kernel) {
    if (RaceDetector* const detector = engine_.detector()) {
      detector->OnTask(queue_->number(), kernel.name, kernel.reads, kernel.writes);
    }
    if (!kernel.run && kernel.duration_us <= 0) return;
    engine_.Enqueue(*queue_, {.run = std::move(kernel.run), .duration_us = kernel.duration_us});
  }

  absl::Status Record(Event& event) override {
    if (&event.device() != &cpu_) {
      return absl::InvalidArgumentError("cannot record another device's event");
    }
    static_cast<CpuEvent&>(event).RecordOn(queue_);
    return absl::OkStatus();
  }

  absl::Status WaitFor(const Event& event) override {
    const auto* other = dynamic_cast<const CpuEvent*>(&event);
    if (other == nullptr) return absl::InvalidArgumentError("the event is of another back end");
    const CpuPosition& position = other->position();
    const bool same_engine = &other->engine() == &engine_;
    if (same_engine && engine_.detector() != nullptr) {
      engine_.detector()->OnStreamWait(queue_->number(), other->clock());
    }
    if (position.queue == queue_ || position.reached()) return absl::OkStatus();
    if (same_engine) {
      engine_.Enqueue(*queue_, {.wait = position});
      return absl::OkStatus();
    }
    // The other engine may run only when asked to. If it is gone, it has finished.
    return AddCallback([position] {
      if (const auto engine = position.queue->engine().lock()) engine->Await(position);
    });
  }

  absl::Status AddCallback(absl::AnyInvocable<void()> callback) override {
    engine_.Enqueue(*queue_, {.run = std::move(callback)});
    return absl::OkStatus();
  }

 private:
  absl::Status DoCopy(CopyKind kind, void* to, const void* from, Bytes bytes) override {
    if (kind == CopyKind::kDeviceToDevice) return DoCopyFromPeer(to, cpu_, from, bytes);
    const bool inward = kind == CopyKind::kHostToDevice;
    SPILLWAY_RETURN_IF_ERROR(cpu_.CheckIsDeviceMemory(inward ? to : from, bytes));
    return inward ? EnqueueCopy("copy to device", cpu_.options_.host_to_device, to, from, bytes)
                  : EnqueueCopy("copy to host", cpu_.options_.device_to_host, to, from, bytes);
  }

  absl::Status DoCopyFromPeer(void* to, Device& peer, const void* from, Bytes bytes) override {
    const auto* source = dynamic_cast<const CpuDevice*>(&peer);
    if (source == nullptr) return absl::InvalidArgumentError("the peer is of another back end");
    SPILLWAY_RETURN_IF_ERROR(cpu_.CheckIsDeviceMemory(to, bytes));
    SPILLWAY_RETURN_IF_ERROR(source->CheckIsDeviceMemory(from, bytes));
    return EnqueueCopy("device copy", cpu_.options_.device_to_device, to, from, bytes);
  }

  absl::Status EnqueueCopy(std::string_view name, const LinkSpeed& link, void* to, const void* from,
                           Bytes bytes) {
    if (ShouldFail(cpu_.options_.faults, Fault::kCopy)) {
      return absl::InternalError(absl::StrCat("could not enqueue a ", name, ": injected fault"));
    }
    if (RaceDetector* const detector = engine_.detector()) {
      detector->OnTask(queue_->number(), name, {{from, bytes}}, {{to, bytes}});
    }
    engine_.Enqueue(
        *queue_,
        {.copy_to = to, .copy_from = from, .copy_bytes = bytes, .duration_us = link.TimeUs(bytes)});
    return absl::OkStatus();
  }

  absl::Status DoSynchronize() override {
    RaceDetector* const detector = engine_.detector();
    const VectorClock clock =
        detector != nullptr ? detector->Snapshot(queue_->number()) : VectorClock();
    engine_.Await({queue_, queue_->enqueued()});
    if (detector != nullptr) detector->OnHostWait(clock);
    return absl::OkStatus();
  }

  CpuDevice& cpu_;
  CpuEngine& engine_;
  const std::shared_ptr<CpuQueue> queue_;
  const bool owned_;
};

absl::Status LaunchOnCpu(Stream& stream, CpuKernel kernel) {
  auto* const cpu_stream = dynamic_cast<CpuStream*>(&stream);
  if (cpu_stream == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat("cannot launch a CPU kernel on ", stream.device().name()));
  }
  cpu_stream->Launch(std::move(kernel));
  return absl::OkStatus();
}

// Of device memory; pinned memory is ordinary host memory here.
struct CpuDevice::Allocations {
  std::mutex mutex;
  std::map<intptr_t, Bytes> sizes;
  Bytes total = 0;
};

CpuDevice::CpuDevice(const CpuDeviceOptions& options)
    : CpuDevice(options, std::make_shared<CpuEngine>(options)) {}

CpuDevice::CpuDevice(const CpuDeviceOptions& options, std::shared_ptr<CpuEngine> engine)
    : options_(options),
      engine_(std::move(engine)),
      default_queue_(engine_->AddQueue()),
      allocations_(std::make_unique<Allocations>()) {}

CpuDevice::~CpuDevice() {
  default_queue_->Close();
  engine_->AwaitAll();
}

std::unique_ptr<CpuDevice> CpuDevice::CreatePeer() {
  return std::unique_ptr<CpuDevice>(new CpuDevice(options_, engine_));
}

absl::Status CpuDevice::CheckRaces() const {
  if (engine_->detector() == nullptr) {
    return absl::FailedPreconditionError("the device was opened without detect_races");
  }
  return engine_->detector()->Check();
}

absl::StatusOr<MemoryInfo> CpuDevice::GetMemoryInfo() const {
  const Bytes total = std::min(options_.capacity, sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  return MemoryInfo{.free = std::max<Bytes>(0, total - counters().device_bytes), .total = total};
}

absl::StatusOr<std::unique_ptr<Stream>> CpuDevice::CreateStream() {
  if (ShouldFail(options_.faults, Fault::kCreate)) return InjectedCreationFault();
  return std::make_unique<CpuStream>(*this, engine_->AddQueue(), /*owned=*/true);
}

absl::StatusOr<std::unique_ptr<Stream>> CpuDevice::WrapStream(void* native) {
  std::shared_ptr<CpuQueue> queue = native == nullptr ? default_queue_ : engine_->FindQueue(native);
  if (queue == nullptr) return absl::InvalidArgumentError("not a stream of this CPU device");
  return std::make_unique<CpuStream>(*this, std::move(queue), /*owned=*/false);
}

void CpuDevice::NoteHostAccess(Access access, const void* data, Bytes bytes) {
  if (RaceDetector* const detector = engine_->detector()) {
    detector->OnHostAccess("the host", access, {data, bytes});
  }
}

// Mapped, not taken from malloc, so that freeing returns the pages and a late access faults.
absl::StatusOr<void*> CpuDevice::DoAllocate(MemoryKind kind, Bytes bytes) {
  const auto refuse = [&](std::string_view reason) {
    return absl::ResourceExhaustedError(absl::StrCat("could not allocate ", FormatBytes(bytes),
                                                     " of ", MemoryKindName(kind),
                                                     " memory: ", reason));
  };
  if (ShouldFail(options_.faults, Fault::kAllocate)) return refuse("injected fault");
  const std::lock_guard lock(allocations_->mutex);
  if (kind == MemoryKind::kDevice && allocations_->total + bytes > options_.capacity) {
    return refuse(absl::StrCat(FormatBytes(allocations_->total), " of the device's ",
                               FormatBytes(options_.capacity), " are taken"));
  }
  const auto size = static_cast<size_t>(bytes);
  void* const data =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return refuse("the operating system refused");
  // Large pages make first touches and direct I/O much cheaper. It is only advice.
  madvise(data, size, MADV_HUGEPAGE);
  if (kind == MemoryKind::kDevice) {
    allocations_->sizes.emplace(reinterpret_cast<intptr_t>(data), bytes);
    allocations_->total += bytes;
  }
  return data;
}

void CpuDevice::Discard(void* data, Bytes bytes) {
  const Bytes page = sysconf(_SC_PAGESIZE);
  const auto address = reinterpret_cast<intptr_t>(data);
  const Bytes lead = AlignUp(address, page) - address;
  if (bytes - lead < page) return;
  madvise(static_cast<std::byte*>(data) + lead, static_cast<size_t>(AlignDown(bytes - lead, page)),
          MADV_DONTNEED);
}

void CpuDevice::DoFree(MemoryKind kind, void* data, Bytes bytes) {
  if (RaceDetector* const detector = engine_->detector()) {
    detector->OnHostAccess("freeing a buffer", Access::kWrite, {data, bytes});
  }
  if (kind == MemoryKind::kDevice) {
    const std::lock_guard lock(allocations_->mutex);
    allocations_->sizes.erase(reinterpret_cast<intptr_t>(data));
    allocations_->total -= bytes;
  }
  munmap(data, static_cast<size_t>(bytes));
}

absl::StatusOr<std::unique_ptr<Event>> CpuDevice::DoCreateEvent(EventKind kind) {
  if (ShouldFail(options_.faults, Fault::kCreate)) return InjectedCreationFault();
  return std::make_unique<CpuEvent>(*this, *engine_, kind);
}

absl::Status CpuDevice::CheckIsDeviceMemory(const void* data, Bytes bytes) const {
  if (!options_.detect_races) return absl::OkStatus();
  const auto address = reinterpret_cast<intptr_t>(data);
  const std::lock_guard lock(allocations_->mutex);
  const auto next = allocations_->sizes.upper_bound(address);
  if (next != allocations_->sizes.begin()) {
    const auto& [start, size] = *std::prev(next);
    if (address + bytes <= start + size) return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat("the ", bytes, " bytes at 0x", absl::Hex(address),
                                                 " are not within a device allocation"));
}

}  // namespace spillway
