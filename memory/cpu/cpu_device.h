// The CPU back end: a real device whose streams are threads, and a test bench for stream ordering.
//
//   CpuDevice device({.detect_races = true, .interleaving_seed = 7});
//   std::unique_ptr<Stream> stream = *device.CreateStream();
//   LaunchOnCpu(*stream, {.run = [=] { Relu(x, y); }, .reads = {{x, n}}, .writes = {{y, n}}});
//   stream->Synchronize();
//   CHECK_OK(device.CheckRaces());

#ifndef SPILLWAY_MEMORY_CPU_CPU_DEVICE_H_
#define SPILLWAY_MEMORY_CPU_CPU_DEVICE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "base/bytes.h"
#include "memory/device.h"
#include "memory/fault_injector.h"

namespace spillway {

class CpuEngine;
class CpuQueue;

// A transfer takes at least the latency plus its bytes over the rate. No rate means full speed.
struct LinkSpeed {
  std::optional<double> bytes_per_s;
  double latency_us = 0;

  double TimeUs(Bytes bytes) const {
    return latency_us + (bytes_per_s ? 1e6 * static_cast<double>(bytes) / *bytes_per_s : 0);
  }
};

struct CpuDeviceOptions {
  LinkSpeed host_to_device;
  LinkSpeed device_to_host;
  LinkSpeed device_to_device;
  // Device memory beyond this is refused.
  Bytes capacity = kMaxBytes;

  // Reports any two accesses to the same bytes, one of them a write, that no event orders. It looks
  // at what was enqueued and not at how it ran, so it finds a missing wait every time. All host
  // threads count as one, which learns of finished work from Wait, Synchronize and Done. Copies
  // whose device side is not device memory are refused.
  bool detect_races = false;
  // Streams get no threads. Their work runs inside later calls on the device, in an order and with
  // delays drawn from this seed, so that a failure repeats. Durations are not slept, and a kernel
  // must not block on the host.
  std::optional<uint64_t> interleaving_seed;
  // Must outlive the device.
  FaultInjector* faults = nullptr;
};

// What a kernel reads or writes.
struct AccessedBytes {
  const void* data = nullptr;
  Bytes bytes = 0;
};

// The name and the ranges are for race detection, and need only last for the launch call.
struct CpuKernel {
  absl::AnyInvocable<void()> run;  // May be empty.
  absl::Span<const AccessedBytes> reads;
  absl::Span<const AccessedBytes> writes;
  // The stream is busy for this long, or for as long as `run` takes if that is more. Each stream
  // keeps a clock of when its work was due to end, so that oversleeping does not add up. Timed
  // events read that clock; time a whole step by the host's.
  double duration_us = 0;
  std::string_view name = "kernel";
};

// FailedPrecondition if the stream is not a CpuDevice's.
absl::Status LaunchOnCpu(Stream& stream, CpuKernel kernel);

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(const CpuDeviceOptions& options = {});
  // Finishes all enqueued work.
  ~CpuDevice() override;

  // Another device with the same options. Race detection and interleaving cover both together.
  std::unique_ptr<CpuDevice> CreatePeer();

  // An Internal error that describes the first race and counts the others, if there was any.
  absl::Status CheckRaces() const;

  std::string name() const override { return "cpu"; }
  bool host_addressable() const override { return true; }
  absl::StatusOr<MemoryInfo> GetMemoryInfo() const override;
  absl::StatusOr<std::unique_ptr<Stream>> CreateStream() override;
  absl::StatusOr<std::unique_ptr<Stream>> WrapStream(void* native) override;
  void NoteHostAccess(Access access, const void* data, Bytes bytes) override;
  void Discard(void* data, Bytes bytes) override;

 private:
  friend class CpuStream;
  struct Allocations;

  CpuDevice(const CpuDeviceOptions& options, std::shared_ptr<CpuEngine> engine);
  absl::StatusOr<void*> DoAllocate(MemoryKind kind, Bytes bytes) override;
  void DoFree(MemoryKind kind, void* data, Bytes bytes) override;
  absl::StatusOr<std::unique_ptr<Event>> DoCreateEvent(EventKind kind) override;
  absl::Status CheckIsDeviceMemory(const void* data, Bytes bytes) const;

  const CpuDeviceOptions options_;
  const std::shared_ptr<CpuEngine> engine_;
  const std::shared_ptr<CpuQueue> default_queue_;
  const std::unique_ptr<Allocations> allocations_;
};

}  // namespace spillway

#endif  // SPILLWAY_MEMORY_CPU_CPU_DEVICE_H_
