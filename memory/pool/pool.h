// A best-fit-with-coalescing pool of device or pinned host memory, with deferred release.
//
//   std::unique_ptr<Pool> pool = *Pool::Create(device, {.limit = 8 * kGiB});
//   void* scratch = *pool->Allocate(bytes, {.stream = &compute, .owner = "attention"});
//   Launch(compute, scratch);
//   pool->Free(scratch);  // Reusable at once on `compute`, and elsewhere after the kernel.
//
// Safe to call from several threads. A failed call changes no block.

#ifndef SPILLWAY_MEMORY_POOL_POOL_H_
#define SPILLWAY_MEMORY_POOL_POOL_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "base/bytes.h"
#include "memory/device.h"
#include "memory/pool/pool_stats.h"

namespace spillway {

// What Free does with a block that streams use.
enum class ReleasePolicy : uint8_t {
  // Nothing is tracked: the caller has ordered all reuse.
  kImmediate,
  // The block is reusable at once on its own stream, and on others after the work enqueued so far.
  kStreamOrdered,
  // The same with fewer events: frees gather up to `batch_bytes`, and one side stream waits for all
  // their streams.
  kBatched,
};

using RegionVisitor = std::function<void(void* region, Bytes bytes)>;

struct PoolOptions {
  MemoryKind kind = MemoryKind::kDevice;
  // The most that the pool takes from the driver, rounded down to kAlignment. Zero means zero.
  Bytes limit = 0;
  // Unset, the whole limit is one arena that Create takes. Set, the pool starts empty and grows by
  // regions of about this size: a whole number of the request that needs one.
  std::optional<Bytes> region_bytes;
  ReleasePolicy release = ReleasePolicy::kStreamOrdered;
  Bytes batch_bytes = 64 * kMiB;
  // Called after a region is taken and before it is returned, for instance to register it with a
  // network card. They must not call the pool.
  RegionVisitor on_region_added;
  RegionVisitor on_region_removed;
};

struct AllocateOptions {
  // The stream that will use the block first. The block is then ready in that stream's order, and
  // the host waits for the device only if a pool at its limit must trade regions for a larger one.
  // Without a stream the block is ready for anyone on return.
  Stream* stream = nullptr;
  // A power of two.
  Bytes alignment = kAlignment;
  // Named in out-of-memory errors. Copied.
  std::string_view owner;
  // How long to wait for other threads' frees before giving up.
  std::chrono::milliseconds max_wait{0};
};

struct FreeOptions {
  // One more stream that uses the block, as with RecordUse.
  Stream* stream = nullptr;
  // Runs once the work that used the block has ended, inside this or a later call on the pool and
  // under no lock.
  absl::AnyInvocable<void()> on_release;
};

class Pool {
 public:
  static absl::StatusOr<std::unique_ptr<Pool>> Create(Device& device, PoolOptions options);
  // Waits for the streams that use its blocks, then returns all memory, live blocks included.
  ~Pool();

  // Null for zero bytes. Pending blocks are reclaimed, across streams, before the pool grows or
  // fails. Out of memory is ResourceExhausted, with a one-line diagnosis.
  absl::StatusOr<void*> Allocate(Bytes bytes);
  absl::StatusOr<void*> Allocate(Bytes bytes, const AllocateOptions& options);
  // Adjacent blocks in this order, each rounded up to kAlignment, that are freed one by one.
  absl::StatusOr<std::vector<void*>> AllocateContiguous(absl::Span<const Bytes> sizes,
                                                        const AllocateOptions& options = {});

  // Cuts a block in two, at a multiple of kAlignment inside it, and returns the second part. Both
  // keep their bytes and their streams.
  absl::StatusOr<void*> Split(void* block, Bytes offset);

  // Declares that `stream` uses the block too. The stream may be destroyed before the block is.
  absl::Status RecordUse(void* block, Stream& stream);

  // Never waits. Null is ignored; a double or foreign free is FailedPrecondition.
  absl::Status Free(void* block);
  absl::Status Free(void* block, FreeOptions options);

  // Releases the pending blocks whose work has ended. Allocate and Free do so too.
  absl::Status Poll();
  // Whether any freed block is still unreleased, so that Allocate without a stream may wait.
  bool HasPending() const;
  // Blocks until every block freed so far is released.
  absl::Status WaitForPending();
  // Returns a growing pool's wholly free regions to the driver, and says how many bytes that was.
  absl::StatusOr<Bytes> Trim();

  absl::StatusOr<BlockSize> SizeOf(const void* block) const;
  PoolStats stats() const;
  // Restarts the peaks from the present values.
  void ResetPeaks();
  // The regions, the top owners, and a table of live and free blocks by size bin.
  std::string Dump() const;

  Device& device() const;
  MemoryKind kind() const;
  ReleasePolicy release_policy() const;

 private:
  class Impl;
  explicit Pool(std::unique_ptr<Impl> impl);

  const std::unique_ptr<Impl> impl_;
};

}  // namespace spillway

#endif  // SPILLWAY_MEMORY_POOL_POOL_H_
