// The device interface: memory, streams, events, copies and host callbacks, with CUDA's semantics.
//
//   std::unique_ptr<Device> device = *OpenDevice("cuda:0");
//   DriverBuffer weights = *device->Allocate(MemoryKind::kDevice, bytes);
//   std::unique_ptr<Stream> upload = *device->CreateStream();
//   upload->Copy(CopyKind::kHostToDevice, weights.data(), pinned.data(), bytes);
//   upload->Mark()->OrderBefore(compute);
//
// Every call is safe from any thread, except that an Event must not be recorded while another
// thread uses it. A device must outlive everything that it made. A call that returns an error has
// enqueued nothing.

#ifndef SPILLWAY_MEMORY_DEVICE_H_
#define SPILLWAY_MEMORY_DEVICE_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/bytes.h"

namespace spillway {

class Device;
class Stream;

enum class MemoryKind : uint8_t { kDevice, kPinned };
enum class CopyKind : uint8_t { kHostToDevice, kDeviceToHost, kDeviceToDevice };
enum class EventKind : uint8_t { kOrdering, kTimed };
enum class Access : uint8_t { kRead, kWrite };

// "device" or "pinned host", as errors name it.
std::string_view MemoryKindName(MemoryKind kind);

// One allocation from the driver, aligned to at least kAlignment. Destroying it does not wait for
// the work that uses it.
class DriverBuffer {
 public:
  DriverBuffer() = default;

  std::byte* data() const { return data_.get(); }
  Bytes size() const { return data_ ? data_.get_deleter().size : 0; }

 private:
  friend class Device;
  struct Deleter {
    Device* device;
    MemoryKind kind;
    Bytes size;
    void operator()(std::byte* data) const;
  };
  std::unique_ptr<std::byte, Deleter> data_;
};

// A point in a stream, which each Stream::Record moves. One that was never recorded is complete.
// Destroying a pending event neither waits nor disturbs the streams that wait for it.
class Event {
 public:
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  virtual ~Event() = default;

  Device& device() const { return device_; }

  virtual absl::StatusOr<bool> Done() const = 0;
  // Blocks the calling thread, without spinning.
  absl::Status Wait() const;
  // Both events must be timed, recorded and complete.
  virtual absl::StatusOr<double> MicrosecondsSince(const Event& start) const = 0;

 protected:
  explicit Event(Device& device) : device_(device) {}

 private:
  virtual absl::Status DoWait() const = 0;

  Device& device_;
};

// The end of some asynchronous work, as a cheap value that can be copied and never moves on: from
// Stream::Mark, or from a BackingStore's copy. A default fence is complete. The events behind
// fences are pooled, and a fence stays usable after its stream is destroyed.
//
// Work on a stream cannot fail once enqueued, short of losing the device, but file I/O can. That is
// why a stream is never made to wait for a file: OrderBefore blocks the host until such work has
// ended, and returns its error, so that the caller never enqueues what would have destroyed the
// only good copy.
class Fence {
 public:
  Fence() = default;

  // Whether the work has ended; its error if it failed.
  absl::StatusOr<bool> Done() const;
  // Blocks until the work has ended, and returns its error if it failed.
  absl::Status Wait() const;
  // After success, whatever is enqueued on `stream` starts after the work has succeeded.
  absl::Status OrderBefore(Stream& stream) const;
  // Whether the work is file I/O, for which OrderBefore blocks.
  bool can_fail() const { return state_ != nullptr && state_->outcome != nullptr; }

 private:
  friend class Stream;
  friend class FileQueue;
  struct State {
    ~State();
    std::unique_ptr<Event> event;
    // Written by the work, before the event completes.
    std::shared_ptr<const absl::Status> outcome;
  };
  std::shared_ptr<State> state_;
};

// A queue of work that runs in order, and has no order with other streams but through events.
// Destroying a stream does not wait: its work still runs.
class Stream {
 public:
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  virtual ~Stream() = default;

  Device& device() const { return device_; }
  // The cudaStream_t on CUDA; on the CPU a handle that only WrapStream understands.
  virtual void* native() const = 0;

  // The ranges must not overlap, and must stay valid until the copy has ended. If the host side is
  // not pinned the call may block, and still return before the data has arrived.
  absl::Status Copy(CopyKind kind, void* to, const void* from, Bytes bytes);
  // From another device of the same back end to this one; peer to peer where the hardware can.
  absl::Status CopyFromPeer(void* to, Device& peer, const void* from, Bytes bytes);

  // The event must be of this device.
  virtual absl::Status Record(Event& event) = 0;
  // Later work waits for what is recorded in the event now. It may be of any device of the same
  // back end.
  virtual absl::Status WaitFor(const Event& event) = 0;
  // A fence after everything enqueued so far. If the driver has no event to give, this waits for
  // the work instead, so that a caller never loses track of what it has enqueued.
  absl::StatusOr<Fence> Mark();

  // Runs `callback` on another thread, in stream order. It must not call the device, do I/O or
  // block, and is skipped if the device is lost, so it must not be the only way to wake a waiter.
  virtual absl::Status AddCallback(absl::AnyInvocable<void()> callback) = 0;

  // Blocks until everything enqueued so far has ended.
  absl::Status Synchronize();

 protected:
  explicit Stream(Device& device);
  // A back end's destructor calls this first, while it can still record.
  void Retire();

 private:
  friend class StreamRef;
  struct Identity {
    std::mutex mutex;
    Stream* stream = nullptr;
    // Once the stream is gone, the end of all its work.
    absl::StatusOr<Fence> last = Fence();
  };

  virtual absl::Status DoCopy(CopyKind kind, void* to, const void* from, Bytes bytes) = 0;
  virtual absl::Status DoCopyFromPeer(void* to, Device& peer, const void* from, Bytes bytes) = 0;
  virtual absl::Status DoSynchronize() = 0;

  Device& device_;
  std::shared_ptr<Identity> identity_;
};

// A reference to a stream that stays usable after the stream is destroyed.
class StreamRef {
 public:
  explicit StreamRef(const Stream& stream) : identity_(stream.identity_) {}

  // A fence after everything that has been enqueued on the stream.
  absl::StatusOr<Fence> Mark() const;
  bool Is(const Stream* stream) const {
    return stream != nullptr && identity_ == stream->identity_;
  }
  friend bool operator==(const StreamRef&, const StreamRef&) = default;

 private:
  std::shared_ptr<Stream::Identity> identity_;
};

// Totals since the device was opened. Their difference over a step shows what the step cost.
struct DeviceCounters {
  int64_t driver_allocations = 0;
  int64_t events_created = 0;
  // Calls that would block on unfinished work, whether or not it happened to be finished.
  int64_t host_waits = 0;
  // Allocated now.
  Bytes device_bytes = 0;
  Bytes pinned_bytes = 0;
};

struct MemoryInfo {
  Bytes free = 0;
  Bytes total = 0;
};

class Device {
 public:
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  // "cpu" or "cuda:N".
  virtual std::string name() const = 0;
  // Whether the host can dereference device pointers, as on the CPU back end.
  virtual bool host_addressable() const = 0;
  virtual absl::StatusOr<MemoryInfo> GetMemoryInfo() const = 0;

  // Calls the driver, which is slow: use a Pool for anything frequent. Kernels of every device can
  // read pinned memory in place, at the same address.
  absl::StatusOr<DriverBuffer> Allocate(MemoryKind kind, Bytes bytes);

  // A stream that has no order with the default one.
  virtual absl::StatusOr<std::unique_ptr<Stream>> CreateStream() = 0;
  // An executor's own stream, which must outlive the result. Null is the legacy default stream.
  virtual absl::StatusOr<std::unique_ptr<Stream>> WrapStream(void* native) = 0;
  absl::StatusOr<std::unique_ptr<Event>> CreateEvent(EventKind kind = EventKind::kOrdering);

  // Declares that the host touches these bytes now, for a back end that looks for races.
  virtual void NoteHostAccess(Access /*access*/, const void* /*data*/, Bytes /*bytes*/) {}

  // These device bytes, on which no work is pending, have no value. A back end whose memory is the
  // host's gives their pages back until they are next written.
  virtual void Discard(void* /*data*/, Bytes /*bytes*/) {}

  DeviceCounters counters() const;

 protected:
  Device() = default;

 private:
  friend class DriverBuffer;
  friend class Event;
  friend class Fence;
  friend class Stream;

  virtual absl::StatusOr<void*> DoAllocate(MemoryKind kind, Bytes bytes) = 0;
  virtual void DoFree(MemoryKind kind, void* data, Bytes bytes) = 0;
  virtual absl::StatusOr<std::unique_ptr<Event>> DoCreateEvent(EventKind kind) = 0;

  absl::StatusOr<std::unique_ptr<Event>> TakeEvent();
  void ReturnEvent(std::unique_ptr<Event> event);
  std::atomic<Bytes>& allocated(MemoryKind kind) {
    return kind == MemoryKind::kDevice ? device_bytes_ : pinned_bytes_;
  }

  std::atomic<int64_t> driver_allocations_ = 0;
  std::atomic<int64_t> events_created_ = 0;
  std::atomic<int64_t> host_waits_ = 0;
  std::atomic<Bytes> device_bytes_ = 0;
  std::atomic<Bytes> pinned_bytes_ = 0;
  std::mutex spare_events_mutex_;
  // Destroyed after the back end's part of the device, which their destructors must not use.
  std::vector<std::unique_ptr<Event>> spare_events_;
};

}  // namespace spillway

#endif  // SPILLWAY_MEMORY_DEVICE_H_
