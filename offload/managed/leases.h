// Takes and ends leases. If each tensor is open, and current where it is wanted, that needs only
// the entries' own locks; anything else goes through the engine's.

#ifndef SPILLWAY_OFFLOAD_MANAGED_LEASES_H_
#define SPILLWAY_OFFLOAD_MANAGED_LEASES_H_

#include <cstddef>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "memory/device.h"
#include "offload/engine/engine.h"
#include "offload/managed_tensor.h"
#include "offload/table/entry.h"
#include "offload/table/grants.h"
#include "offload/tensor_manager.h"
#include "proto/memory_space.h"

namespace spillway::offload {

// Destroying it ends the lease.
struct LeaseState {
  ~LeaseState();

  // The reads and then the writes. They keep the entries and the engine alive.
  std::vector<ManagedTensor> tensors;
  std::vector<void*> addresses;
  size_t reads = 0;
  std::vector<Grant> grants;
  Stream* stream = nullptr;
  // The user never got to work on the tensors.
  bool cancelled = false;
};

// `space` is the device or the host.
absl::StatusOr<std::unique_ptr<LeaseState>> TakeLease(Engine& engine, const LeaseRequest& request,
                                                      MemorySpace space);

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_MANAGED_LEASES_H_
