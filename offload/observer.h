// What a runtime or a tensor manager reports about its work: totals, and a notice of each act.

#ifndef SPILLWAY_OFFLOAD_OBSERVER_H_
#define SPILLWAY_OFFLOAD_OBSERVER_H_

#include <cstdint>
#include <functional>
#include <string_view>

#include "base/bytes.h"
#include "proto/plan.h"

namespace spillway {

struct Traffic {
  int64_t copies = 0;
  Bytes bytes = 0;
};

// Totals since creation, but for the four sizes that are in use now.
struct Counters {
  Bytes device_bytes = 0;
  Bytes host_bytes = 0;
  Bytes disk_bytes = 0;
  Bytes peak_device_bytes = 0;
  // Of the tensors that lie in the caller's files or memory. They do not count in `disk_bytes`.
  Bytes file_bytes = 0;

  // Ranges of the arena that were given to tensors.
  int64_t allocations = 0;
  // Swaps between the device and each store, and moves within the device. Those of the disk also
  // count what else is read or written there, such as an input or the rows of a lookup.
  Traffic from_host;
  Traffic to_host;
  Traffic from_disk;
  Traffic to_disk;
  Traffic moved;
  int64_t recomputed_ops = 0;

  // Ops and leases that had to wait for a copy. See Notice::Kind::kStall.
  int64_t stalls = 0;
  double stall_us = 0;

  // Steps that followed a plan to their end, and the other steps that ended.
  int64_t planned_steps = 0;
  int64_t on_demand_steps = 0;
  // Those among the others for which nothing had to be evicted.
  int64_t fitting_steps = 0;
  int64_t fallbacks = 0;
  int64_t plans_made = 0;
  // No total: that of the plan which the last planned step of a runtime that plans itself followed.
  double predicted_step_us = 0;
};

inline constexpr int64_t kNoTensor = -1;

struct Notice {
  enum class Kind : uint8_t {
    // The tensor is now at `address` on the device, or has left it if that is null. Not sent
    // once its last handle is gone.
    kAddress,
    // A copy between the device and `store` was enqueued.
    kSwapIn,
    kSwapOut,
    // The op called `name` was run again.
    kRecompute,
    // An op or a lease needed a copy that no plan had started, or the host waited for a planned
    // one. `microseconds` is how long the call took; a stream's own wait cannot be seen.
    kStall,
    // A step left its plan, or could not start on one, because of `cause`.
    kFallback,
  };

  Kind kind = Kind::kAddress;
  // The TensorId's value for a Runtime, and ManagedTensor::id() otherwise.
  int64_t tensor = kNoTensor;
  std::string_view name;
  Bytes bytes = 0;
  void* address = nullptr;
  Store store = Store::kHost;
  double microseconds = 0;
  std::string_view cause;
};

// Runs inside the call that caused the notice, and the views last only that long. It may drop
// tensor handles and read counters; other calls back into the library fail.
using Observer = std::function<void(const Notice&)>;

}  // namespace spillway

#endif  // SPILLWAY_OFFLOAD_OBSERVER_H_
