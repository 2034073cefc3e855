// The memory that a runtime or a tensor manager may use.

#ifndef SPILLWAY_OFFLOAD_MEMORY_OPTIONS_H_
#define SPILLWAY_OFFLOAD_MEMORY_OPTIONS_H_

#include <optional>

#include "base/bytes.h"
#include "memory/pool/pool.h"
#include "memory/store/swap_file.h"
#include "offload/observer.h"

namespace spillway {

struct MemoryOptions {
  // The size of the device arena, which is taken at once. Needed unless a plan gives it.
  std::optional<Bytes> budget_bytes;
  // The most pinned memory for host copies. Unset, it is the plan's. Failing that there is no
  // limit, except on the CPU with a swap file, where it is zero.
  std::optional<Bytes> host_budget_bytes;
  // Takes the copies for which the host has no room. A host budget of zero sends it all of them.
  std::optional<SwapFileOptions> swap_file;
  // Reads the caller's files through the system's page cache, instead of with direct I/O.
  bool cache_files = false;

  // Pools that the executor also uses for requests of its own, and that outlive every tensor.
  // Without them, private ones are made. A pinned pool's own limit is the host budget.
  Pool* device_pool = nullptr;
  Pool* pinned_pool = nullptr;

  // A lease that only reads a tensor which is on the host gets its pinned address, and nothing is
  // copied, if the tensor has at most this many bytes,
  Bytes read_in_place_bytes = 0;
  // or has had fewer than this many leases since it was last on the device.
  int read_in_place_leases = 0;

  Observer observer;
};

}  // namespace spillway

#endif  // SPILLWAY_OFFLOAD_MEMORY_OPTIONS_H_
