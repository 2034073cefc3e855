#include "memory/cuda/cuda_device.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "memory/cuda/driver.h"
#include "memory/device.h"

namespace spillway {
namespace {

using cuda::Result;

cuda::Address ToAddress(const void* data) { return reinterpret_cast<cuda::Address>(data); }

std::string Describe(const cuda::Driver& driver, Result result) {
  const char* text = nullptr;
  if (driver.get_error_string(result, &text) != Result::kSuccess) text = "unknown error";
  return absl::StrCat(text, " (", static_cast<int>(result), ")");
}

// One GPU's primary context. It is never released: a CUDA runtime keeps it to the end of the
// process too, and a device's spare events are destroyed after the back end's part of it.
struct Context {
  // Makes one call with this context current, and leaves the thread as it found it.
  template <typename Call>
  Result Run(Call call) const {
    cuda::ContextHandle current = nullptr;
    if (const Result asked = driver->context_get_current(&current); asked != Result::kSuccess) {
      return asked;
    }
    if (current == handle) return call();
    if (const Result pushed = driver->context_push(handle); pushed != Result::kSuccess) {
      return pushed;
    }
    const Result result = call();
    driver->context_pop(&current);
    return result;
  }

  // The relaxed mode keeps a query, a host wait or an allocation from invalidating a graph that
  // another stream is capturing.
  template <typename Call>
  Result Relaxed(Call call) const {
    cuda::CaptureMode mode = cuda::CaptureMode::kRelaxed;
    const bool exchanged = driver->exchange_capture_mode(&mode) == Result::kSuccess;
    const Result result = call();
    if (exchanged) driver->exchange_capture_mode(&mode);
    return result;
  }

  template <typename Call>
  Result RunRelaxed(Call call) const {
    return Run([&] { return Relaxed(call); });
  }

  absl::Status ToStatus(Result result, std::string_view action) const {
    return result == Result::kSuccess ? absl::OkStatus() : ToError(result, action);
  }

  absl::Status ToError(Result result, std::string_view action) const {
    const std::string message =
        absl::StrCat("CUDA could not ", action, ": ", Describe(*driver, result));
    switch (result) {
      case Result::kOutOfMemory:
        return absl::ResourceExhaustedError(message);
      case Result::kInvalidValue:
        return absl::InvalidArgumentError(message);
      case Result::kInvalidHandle:
      case Result::kNotReady:
        return absl::FailedPreconditionError(message);
      case Result::kIllegalAddress:
      case Result::kLaunchFailed:
        return absl::DataLossError(
            absl::StrCat(message, "; the device is lost until the process ends"));
      default:
        return absl::InternalError(message);
    }
  }

  const cuda::Driver* driver = nullptr;
  cuda::DeviceHandle device = 0;
  cuda::ContextHandle handle = nullptr;
};

class CudaDevice final : public Device {
 public:
  CudaDevice(int ordinal, const Context& context) : ordinal_(ordinal), context_(context) {}

  const Context& context() const { return context_; }
  std::string name() const override { return absl::StrCat("cuda:", ordinal_); }
  bool host_addressable() const override { return false; }
  absl::StatusOr<MemoryInfo> GetMemoryInfo() const override;
  absl::StatusOr<std::unique_ptr<Stream>> CreateStream() override;
  absl::StatusOr<std::unique_ptr<Stream>> WrapStream(void* native) override;

  // Best effort: without peer access the driver copies through the host.
  void EnablePeerAccess(const Context& peer);

 private:
  absl::StatusOr<void*> DoAllocate(MemoryKind kind, Bytes bytes) override;
  void DoFree(MemoryKind kind, void* data, Bytes bytes) override;
  absl::StatusOr<std::unique_ptr<Event>> DoCreateEvent(EventKind kind) override;

  const cuda::Driver& driver() const { return *context_.driver; }

  const int ordinal_;
  const Context context_;
  std::mutex peers_mutex_;
  std::set<cuda::DeviceHandle> peers_tried_;
};

class CudaEvent final : public Event {
 public:
  CudaEvent(CudaDevice& device, cuda::EventHandle event)
      : Event(device), context_(device.context()), event_(event) {}
  // Here as in every destructor an error is dropped, since the driver may be shutting down.
  ~CudaEvent() override {
    context_.Run([&] { return driver().event_destroy(event_); });
  }

  cuda::EventHandle native() const { return event_; }
  const Context& context() const { return context_; }

  absl::StatusOr<bool> Done() const override {
    const Result result = context_.RunRelaxed([&] { return driver().event_query(event_); });
    if (result == Result::kSuccess) return true;
    if (result == Result::kNotReady) return false;
    return context_.ToError(result, "query an event");
  }

  absl::StatusOr<double> MicrosecondsSince(const Event& start) const override {
    const auto* first = dynamic_cast<const CudaEvent*>(&start);
    if (first == nullptr) return absl::InvalidArgumentError("the event is of another back end");
    float milliseconds = 0;
    const Result result = context_.RunRelaxed(
        [&] { return driver().event_elapsed_time(&milliseconds, first->event_, event_); });
    SPILLWAY_RETURN_IF_ERROR(
        context_.ToStatus(result, "time two events, which must be timed, recorded and complete"));
    return 1e3 * milliseconds;
  }

 private:
  absl::Status DoWait() const override {
    return context_.ToStatus(
        context_.RunRelaxed([&] { return driver().event_synchronize(event_); }),
        "wait for an event");
  }

  const cuda::Driver& driver() const { return *context_.driver; }

  // A copy, since a spare event outlives the back end's part of its device.
  const Context context_;
  cuda::EventHandle event_;
};

class CudaStream final : public Stream {
 public:
  CudaStream(CudaDevice& device, cuda::StreamHandle stream, bool owned)
      : Stream(device), cuda_(device), context_(device.context()), stream_(stream), owned_(owned) {}
  ~CudaStream() override {
    Retire();
    if (owned_) context_.RunRelaxed([&] { return driver().stream_destroy(stream_); });
  }

  void* native() const override { return stream_; }

  absl::Status Record(Event& event) override {
    const auto* own = dynamic_cast<const CudaEvent*>(&event);
    if (own == nullptr || own->context().handle != context_.handle) {
      return absl::InvalidArgumentError("cannot record another device's event");
    }
    return Enqueue("record an event",
                   [&] { return driver().event_record(own->native(), stream_); });
  }

  absl::Status WaitFor(const Event& event) override {
    const auto* other = dynamic_cast<const CudaEvent*>(&event);
    if (other == nullptr) return absl::InvalidArgumentError("the event is of another back end");
    return Enqueue("make a stream wait",
                   [&] { return driver().stream_wait_event(stream_, other->native(), 0); });
  }

  absl::Status AddCallback(absl::AnyInvocable<void()> callback) override {
    using Callback = absl::AnyInvocable<void()>;
    auto owned = std::make_unique<Callback>(std::move(callback));
    const auto run = [](void* argument) {
      const std::unique_ptr<Callback> taken(static_cast<Callback*>(argument));
      if (*taken) (*taken)();
    };
    SPILLWAY_RETURN_IF_ERROR(EnqueueRelaxed("add a host callback", [&] {
      return driver().launch_host_function(stream_, run, owned.get());
    }));
    [[maybe_unused]] const Callback* const now_the_streams = owned.release();
    return absl::OkStatus();
  }

 private:
  const cuda::Driver& driver() const { return *context_.driver; }

  // A captured event could never be queried, and a stream that waited for one would be drawn into
  // the graph and have to rejoin it. So a capturing stream is refused.
  template <typename Call>
  absl::Status Enqueue(std::string_view action, Call call) {
    cuda::CaptureStatus capture = cuda::CaptureStatus::kNone;
    const Result result = context_.Run([&] {
      const Result asked = driver().stream_is_capturing(stream_, &capture);
      return asked == Result::kSuccess && capture == cuda::CaptureStatus::kNone ? call() : asked;
    });
    SPILLWAY_RETURN_IF_ERROR(context_.ToStatus(result, action));
    if (capture == cuda::CaptureStatus::kNone) return absl::OkStatus();
    return absl::FailedPreconditionError(
        absl::StrCat("cannot ", action, " while the stream captures a CUDA graph"));
  }

  // For calls that may block or allocate. Recording and waiting, the frequent ones, do neither.
  template <typename Call>
  absl::Status EnqueueRelaxed(std::string_view action, Call call) {
    return Enqueue(action, [&] { return context_.Relaxed(call); });
  }

  absl::Status DoCopy(CopyKind kind, void* to, const void* from, Bytes bytes) override {
    const auto size = static_cast<size_t>(bytes);
    return EnqueueRelaxed("enqueue a copy", [&] {
      if (kind == CopyKind::kHostToDevice) {
        return driver().copy_to_device(ToAddress(to), from, size, stream_);
      }
      if (kind == CopyKind::kDeviceToHost) {
        return driver().copy_to_host(to, ToAddress(from), size, stream_);
      }
      return driver().copy_on_device(ToAddress(to), ToAddress(from), size, stream_);
    });
  }

  absl::Status DoCopyFromPeer(void* to, Device& peer, const void* from, Bytes bytes) override {
    const auto* source = dynamic_cast<const CudaDevice*>(&peer);
    if (source == nullptr) return absl::InvalidArgumentError("the peer is of another back end");
    cuda_.EnablePeerAccess(source->context());
    return EnqueueRelaxed("enqueue a copy between devices", [&] {
      return driver().copy_from_peer(ToAddress(to), context_.handle, ToAddress(from),
                                     source->context().handle, static_cast<size_t>(bytes), stream_);
    });
  }

  // cuStreamSynchronize spins, so it serves only when there is no event to be had.
  absl::Status DoSynchronize() override {
    return EnqueueRelaxed("wait for a stream", [&] {
      cuda::EventHandle end = nullptr;
      if (driver().event_create(&end, cuda::kEventBlockingSync | cuda::kEventDisableTiming) !=
          Result::kSuccess) {
        return driver().stream_synchronize(stream_);
      }
      Result result = driver().event_record(end, stream_);
      if (result == Result::kSuccess) result = driver().event_synchronize(end);
      driver().event_destroy(end);
      return result;
    });
  }

  CudaDevice& cuda_;
  const Context& context_;
  cuda::StreamHandle stream_;
  const bool owned_;
};

absl::StatusOr<MemoryInfo> CudaDevice::GetMemoryInfo() const {
  size_t free = 0;
  size_t total = 0;
  SPILLWAY_RETURN_IF_ERROR(context_.ToStatus(
      context_.RunRelaxed([&] { return driver().memory_get_info(&free, &total); }),
      "read the memory size"));
  return MemoryInfo{.free = static_cast<Bytes>(free), .total = static_cast<Bytes>(total)};
}

absl::StatusOr<std::unique_ptr<Stream>> CudaDevice::CreateStream() {
  cuda::StreamHandle stream = nullptr;
  SPILLWAY_RETURN_IF_ERROR(context_.ToStatus(context_.RunRelaxed([&] {
    return driver().stream_create(&stream, cuda::kStreamNonBlocking);
  }),
                                             "create a stream"));
  return std::make_unique<CudaStream>(*this, stream, /*owned=*/true);
}

absl::StatusOr<std::unique_ptr<Stream>> CudaDevice::WrapStream(void* native) {
  if (reinterpret_cast<uintptr_t>(native) == cuda::kPerThreadStream) {
    return absl::InvalidArgumentError(
        "cannot wrap cudaStreamPerThread, which is another stream on every thread");
  }
  // The explicit handle means the legacy stream even to code built with per-thread defaults.
  if (native == nullptr) native = reinterpret_cast<void*>(cuda::kLegacyStream);
  return std::make_unique<CudaStream>(*this, static_cast<cuda::StreamHandle>(native),
                                      /*owned=*/false);
}

void CudaDevice::EnablePeerAccess(const Context& peer) {
  const std::lock_guard lock(peers_mutex_);
  if (peer.device == context_.device || !peers_tried_.insert(peer.device).second) return;
  int possible = 0;
  if (driver().device_can_access_peer(&possible, context_.device, peer.device) ==
          Result::kSuccess &&
      possible != 0) {
    context_.RunRelaxed([&] { return driver().context_enable_peer_access(peer.handle, 0); });
  }
}

absl::StatusOr<void*> CudaDevice::DoAllocate(MemoryKind kind, Bytes bytes) {
  void* data = nullptr;
  const auto size = static_cast<size_t>(bytes);
  const Result result = context_.RunRelaxed([&] {
    if (kind == MemoryKind::kPinned) {
      return driver().host_allocate(&data, size,
                                    cuda::kHostAllocPortable | cuda::kHostAllocDeviceMap);
    }
    cuda::Address address = 0;
    const Result allocated = driver().memory_allocate(&address, size);
    data = reinterpret_cast<void*>(address);
    return allocated;
  });
  if (result == Result::kSuccess) return data;
  return context_.ToError(result, absl::StrCat("allocate ", FormatBytes(bytes), " of ",
                                               MemoryKindName(kind), " memory on ", name()));
}

void CudaDevice::DoFree(MemoryKind kind, void* data, Bytes /*bytes*/) {
  context_.RunRelaxed([&] {
    return kind == MemoryKind::kDevice ? driver().memory_free(ToAddress(data))
                                       : driver().host_free(data);
  });
}

absl::StatusOr<std::unique_ptr<Event>> CudaDevice::DoCreateEvent(EventKind kind) {
  const unsigned flags =
      cuda::kEventBlockingSync | (kind == EventKind::kTimed ? 0 : cuda::kEventDisableTiming);
  cuda::EventHandle event = nullptr;
  SPILLWAY_RETURN_IF_ERROR(
      context_.ToStatus(context_.RunRelaxed([&] { return driver().event_create(&event, flags); }),
                        "create an event"));
  return std::make_unique<CudaEvent>(*this, event);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int ordinal) {
  const absl::StatusOr<cuda::Driver>& driver = cuda::SystemDriver();
  if (!driver.ok()) return driver.status();
  return OpenCudaDevice(ordinal, *driver);
}

absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int ordinal, const cuda::Driver& driver) {
  int count = 0;
  Result result = driver.init(0);
  if (result == Result::kSuccess) result = driver.device_get_count(&count);
  if (result == Result::kSuccess && ordinal >= count) {
    return absl::UnavailableError(
        absl::StrCat("cuda:", ordinal, " is unavailable: the number of GPUs here is ", count));
  }
  Context context = {.driver = &driver};
  if (result == Result::kSuccess) result = driver.device_get(&context.device, ordinal);
  // This creates the context if nobody has, so that a GPU that is busy or broken shows now.
  if (result == Result::kSuccess) {
    result = driver.primary_context_retain(&context.handle, context.device);
  }
  if (result == Result::kSuccess) return std::make_unique<CudaDevice>(ordinal, context);
  return absl::UnavailableError(absl::StrCat("CUDA is unavailable: ", Describe(driver, result)));
}

absl::Status RunInCudaContext(Device& device, absl::FunctionRef<void()> work) {
  const auto* gpu = dynamic_cast<const CudaDevice*>(&device);
  if (gpu == nullptr) return absl::InvalidArgumentError("the device is of another back end");
  const Result result = gpu->context().Run([&] {
    work();
    return Result::kSuccess;
  });
  return gpu->context().ToStatus(result, "make its context current");
}

}  // namespace spillway
