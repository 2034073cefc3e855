// Keeps tensors within a device budget without a plan. Each is copied only when the side that is
// asked for is stale, and cold ones leave the device when it is full.
//
//   auto manager = *TensorManager::Create(device, {.budget_bytes = 8 * kGiB});
//   const ManagedTensor x = *manager->NewTensor({.name = "x", .bytes = bytes});
//   const ManagedTensor y = *manager->NewTensor({.name = "y", .bytes = bytes});
//   x.Write(data);
//   {
//     const Lease lease = *manager->OnDevice({.reads = {x}, .writes = {y}, .stream = &stream});
//     Relu(stream, lease.reads()[0], lease.writes()[0]);
//   }
//   y.Read(result);
//
// Safe to call from several threads. A lease of tensors that are already where it wants them takes
// only their own locks. Any other takes the manager's, which stays locked during writes to the disk
// and blocking copies of stored values. A call that fails loses no value.

#ifndef SPILLWAY_OFFLOAD_TENSOR_MANAGER_H_
#define SPILLWAY_OFFLOAD_TENSOR_MANAGER_H_

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "memory/device.h"
#include "offload/exposure.h"
#include "offload/managed_tensor.h"
#include "offload/memory_options.h"
#include "offload/observer.h"
#include "proto/graph.h"

namespace spillway {

namespace offload {
class ConstantCache;
class Engine;
}  // namespace offload

struct TensorOptions {
  std::string name;
  Bytes bytes = 0;
  // Takes device memory now, instead of at the first use.
  bool allocate_now = false;
};

// Many leases may read a tensor at once, or one may write it. A request that breaks this fails with
// FailedPrecondition.
struct LeaseRequest {
  // A tensor in both lists is updated. One in `writes` alone is overwritten, so its old value is
  // not fetched.
  std::vector<ManagedTensor> reads;
  std::vector<ManagedTensor> writes;
  // The work that uses the tensors is enqueued here, and the call does not wait for copies unless
  // they involve the disk. Without a stream, the data has arrived on return.
  Stream* stream = nullptr;
  // These two are for the device only: groups of the tensors above, and other tensors that must not
  // be evicted to make room for them. A member of a packed group may stay unaligned afterwards.
  std::vector<TensorGroup> contiguous;
  std::vector<ManagedTensor> conflicts;
};

class TensorManager {
 public:
  // The device must outlive the manager and its tensors.
  static absl::StatusOr<std::unique_ptr<TensorManager>> Create(Device& device,
                                                               MemoryOptions options);
  ~TensorManager();

  // It has no value until it is written.
  absl::StatusOr<ManagedTensor> NewTensor(TensorOptions options);
  // A read-only tensor with these bytes. Equal contents give the same one, while it has a handle.
  absl::StatusOr<ManagedTensor> Constant(std::span<const std::byte> contents);

  // Addresses on the device, or in pinned host memory.
  absl::StatusOr<Lease> OnDevice(const LeaseRequest& request);
  absl::StatusOr<Lease> OnHost(const LeaseRequest& request);

  // Between steps, or between ops. With a stream, work on the tensors is enqueued there, and the
  // call waits only for the disk.
  absl::StatusOr<Exposure> Expose(std::span<const ManagedTensor> tensors, Stream* stream = nullptr);

  // Sends every tensor that is neither leased nor listed to a store.
  absl::Status Flush(std::span<const ManagedTensor> except = {});
  // On the CPU back end, gives the pages of the arena's free parts back to the system, for a while
  // in which the program needs memory of its own. It waits for the work that is under way.
  absl::Status Trim();

  Counters counters() const;
  // Internal if the runtime's own books do not add up. It takes time for every tensor.
  absl::Status CheckInvariants() const;

 private:
  friend class EagerRuntime;
  explicit TensorManager(std::shared_ptr<offload::Engine> engine);

  const std::shared_ptr<offload::Engine> engine_;
  const std::unique_ptr<offload::ConstantCache> constants_;
};

}  // namespace spillway

#endif  // SPILLWAY_OFFLOAD_TENSOR_MANAGER_H_
