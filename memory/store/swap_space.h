// Hands out the swap file's room, and takes it back once no copy, mapping or forked child uses it.
// The swap file's mutex guards it.

#ifndef SPILLWAY_MEMORY_STORE_SWAP_SPACE_H_
#define SPILLWAY_MEMORY_STORE_SWAP_SPACE_H_

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "memory/device.h"
#include "memory/pool/bfc_allocator.h"
#include "memory/pool/pool_stats.h"
#include "memory/store/disk_file.h"

namespace spillway {

// A run of whole pages of the file.
struct Extent {
  // Whether a child may read it through a mapping, so that it must not change.
  bool SeenByChild() const;

  BfcAllocator::Block block = BfcAllocator::kNoBlock;
  Bytes position = 0;
  Bytes size = 0;
  // A write and a read. Each of their queues runs in order, so its last copy stands for all.
  std::array<Fence, 2> last_copy;
  int mappings = 0;
  // Readings of ForksSoFar, between which it was mapped.
  int64_t mapped_from = 0;
  int64_t mapped_until = 0;
  bool given_back = false;
};

class SwapSpace {
 public:
  SwapSpace(DiskFile& file, Bytes limit);

  // Null if the limit leaves no room. It lets go of the lock while it waits for copies.
  absl::StatusOr<std::shared_ptr<Extent>> Take(Bytes bytes, std::unique_lock<std::mutex>& lock);
  void GiveBack(const std::shared_ptr<Extent>& extent);
  static void NoteMapped(Extent& extent);
  void NoteUnmapped(const std::shared_ptr<Extent>& extent);

  // All but the counts of blocks and allocations.
  PoolStats stats() const;

 private:
  absl::StatusOr<BfcAllocator::Block> Place(Bytes size, bool may_grow);
  void Retire(std::shared_ptr<Extent> extent);
  void ReleaseFinished();
  void WaitForCopies(std::unique_lock<std::mutex>& lock);

  DiskFile& file_;
  // Its one region is the limit. The file covers the part that was ever used.
  BfcAllocator allocator_;
  // Those that were given back, and wait for their copies or for children.
  std::vector<std::shared_ptr<Extent>> in_copies_;
  std::vector<std::shared_ptr<Extent>> in_children_;
  int64_t children_ended_ = 0;
  PoolStats stats_;
};

}  // namespace spillway

#endif  // SPILLWAY_MEMORY_STORE_SWAP_SPACE_H_
