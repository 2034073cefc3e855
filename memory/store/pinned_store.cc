#include "memory/store/pinned_store.h"

#include <cstddef>
#include <cstring>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "memory/device.h"
#include "memory/pool/pool.h"
#include "memory/pool/pool_stats.h"
#include "memory/pool/regions.h"
#include "memory/store/store.h"

namespace spillway {
namespace {

// A slot's allocation is the address of its block.
class PinnedStore final : public BackingStore {
 public:
  explicit PinnedStore(Pool& pool) : pool_(pool) {}

  std::string_view tier() const override { return MemoryKindName(MemoryKind::kPinned); }

  absl::StatusOr<Slot> Allocate(Bytes bytes, std::string_view owner) override {
    SPILLWAY_ASSIGN_OR_RETURN(void* const block, pool_.Allocate(bytes, {.owner = owner}));
    return Slot{.allocation = ToOffset(block), .bytes = bytes};
  }

  absl::Status Free(Slot slot) override { return pool_.Free(ToPointer(slot.allocation)); }

  absl::Status Write(Slot to, const void* from) override {
    SPILLWAY_RETURN_IF_ERROR(Check(to, from));
    pool_.device().NoteHostAccess(Access::kWrite, Address(to), to.bytes);
    if (to.bytes > 0) std::memmove(Address(to), from, static_cast<size_t>(to.bytes));
    return absl::OkStatus();
  }

  absl::Status Read(Slot from, void* to) override {
    SPILLWAY_RETURN_IF_ERROR(Check(from, to));
    pool_.device().NoteHostAccess(Access::kRead, Address(from), from.bytes);
    if (from.bytes > 0) std::memmove(to, Address(from), static_cast<size_t>(from.bytes));
    return absl::OkStatus();
  }

  std::byte* Address(Slot slot) const override {
    return static_cast<std::byte*>(ToPointer(slot.allocation + slot.offset));
  }

  PoolStats stats() const override { return pool_.stats(); }

 private:
  absl::Status Check(Slot slot, const void* memory) const {
    SPILLWAY_ASSIGN_OR_RETURN(const BlockSize size, pool_.SizeOf(ToPointer(slot.allocation)));
    return CheckAccess(slot, size.requested, memory);
  }

  absl::Status Prepare(Slot slot, const void* memory, Stream& stream,
                       absl::Span<const Fence> after) {
    SPILLWAY_RETURN_IF_ERROR(Check(slot, memory));
    for (const Fence& fence : after) SPILLWAY_RETURN_IF_ERROR(fence.OrderBefore(stream));
    return pool_.RecordUse(ToPointer(slot.allocation), stream);
  }

  absl::StatusOr<Fence> DoCopyOut(Slot to, const void* from, Stream& stream,
                                  absl::Span<const Fence> after) override {
    SPILLWAY_RETURN_IF_ERROR(Prepare(to, from, stream, after));
    SPILLWAY_RETURN_IF_ERROR(stream.Copy(CopyKind::kDeviceToHost, Address(to), from, to.bytes));
    return stream.Mark();
  }

  absl::StatusOr<Fence> DoCopyIn(Slot from, void* to, Stream& stream,
                                 absl::Span<const Fence> after) override {
    SPILLWAY_RETURN_IF_ERROR(Prepare(from, to, stream, after));
    SPILLWAY_RETURN_IF_ERROR(stream.Copy(CopyKind::kHostToDevice, to, Address(from), from.bytes));
    return stream.Mark();
  }

  Pool& pool_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<BackingStore>> CreatePinnedStore(Pool& pool) {
  if (pool.kind() != MemoryKind::kPinned || pool.release_policy() == ReleasePolicy::kImmediate) {
    return absl::FailedPreconditionError(
        "a pinned store needs a pool of pinned memory that defers release");
  }
  return std::make_unique<PinnedStore>(pool);
}

absl::StatusOr<Slot> SplitPinnedSlot(Pool& pool, Slot& slot, Bytes offset) {
  SPILLWAY_ASSIGN_OR_RETURN(void* const rest, pool.Split(ToPointer(slot.allocation), offset));
  return Slot{.allocation = ToOffset(rest), .bytes = std::exchange(slot.bytes, offset) - offset};
}

absl::StatusOr<Slot> AllocatePinnedSlot(Pool& pool, Bytes bytes, std::string_view owner,
                                        Stream& stream) {
  SPILLWAY_ASSIGN_OR_RETURN(void* const block,
                            pool.Allocate(bytes, {.stream = &stream, .owner = owner}));
  return Slot{.allocation = ToOffset(block), .bytes = bytes};
}

}  // namespace spillway
