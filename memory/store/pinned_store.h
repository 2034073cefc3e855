// A BackingStore in a pool of pinned host memory.
//
//   std::unique_ptr<Pool> pinned = *Pool::Create(
//       device, {.kind = MemoryKind::kPinned, .limit = 64 * kGiB, .region_bytes = 64 * kMiB});
//   std::unique_ptr<BackingStore> store = *CreatePinnedStore(*pinned);

#ifndef SPILLWAY_MEMORY_STORE_PINNED_STORE_H_
#define SPILLWAY_MEMORY_STORE_PINNED_STORE_H_

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "memory/pool/pool.h"
#include "memory/store/store.h"

namespace spillway {

// The pool must be pinned, must not release immediately and must outlive the store. It can serve
// other requests too. Copies run on the stream that they are given, of any device.
absl::StatusOr<std::unique_ptr<BackingStore>> CreatePinnedStore(Pool& pool);

// Like the Allocate of the pool's store, but the host never waits for a freed slot's copies. The
// slot is ready only in the stream's order.
absl::StatusOr<Slot> AllocatePinnedSlot(Pool& pool, Bytes bytes, std::string_view owner,
                                        Stream& stream);

// Ends a whole slot of such a store at `offset`, and returns the rest as another. See Pool::Split.
absl::StatusOr<Slot> SplitPinnedSlot(Pool& pool, Slot& slot, Bytes offset);

}  // namespace spillway

#endif  // SPILLWAY_MEMORY_STORE_PINNED_STORE_H_
