// A BackingStore on disk.
//
//   std::unique_ptr<BackingStore> disk = *CreateSwapFile(device, {.directory = "/mnt/nvme"});
//
// The file has no name and only its user may open it, so it is gone when the process ends, however
// that happens. Reads and writes each have a first-in, first-out queue with its own thread.

#ifndef SPILLWAY_MEMORY_STORE_SWAP_FILE_H_
#define SPILLWAY_MEMORY_STORE_SWAP_FILE_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "memory/cpu/cpu_device.h"
#include "memory/device.h"
#include "memory/fault_injector.h"
#include "memory/store/store.h"

namespace spillway {

// Slots take a multiple of this on disk.
inline constexpr Bytes kSwapFileBlock = 4 * kKiB;

struct SwapFileOptions {
  std::string directory;
  // The most that the file grows to. Zero means zero.
  Bytes limit = kMaxBytes;
  // Bypasses the page cache, where the file system allows. Without it, each write is synced.
  bool direct_io = true;
  // Reads the caller's files through the page cache, whatever `direct_io` says.
  bool cache_files = false;
  // The size of each of six staging buffers, a multiple of kSwapFileBlock. Tensors of any size
  // pass through them in chunks; on the CPU, aligned ones go straight to the file.
  Bytes staging_bytes = 2 * kMiB;
  // Makes the CPU back end take the path of a GPU, with every byte copied through pinned staging.
  bool always_stage = false;
  // Slows the disk down to a modelled one.
  LinkSpeed read_speed;
  LinkSpeed write_speed;
  // Must outlive the store.
  FaultInjector* faults = nullptr;
};

// The store's destructor waits for its copies.
absl::StatusOr<std::unique_ptr<BackingStore>> CreateSwapFile(Device& device,
                                                             const SwapFileOptions& options);
// The same store without a file. It has no room, and so can only borrow.
absl::StatusOr<std::unique_ptr<BackingStore>> CreateBorrowingStore(Device& device,
                                                                   bool cache_files);

}  // namespace spillway

#endif  // SPILLWAY_MEMORY_STORE_SWAP_FILE_H_
