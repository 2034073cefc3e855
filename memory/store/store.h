// A place off the device that keeps copies of tensors: pinned memory or a swap file.
//
//   const Slot slot = *store.Allocate(bytes, "layer3.weight");
//   const Fence stored = *store.CopyOut(slot, address, d2h_stream);
//   const Fence loaded = *store.CopyIn(slot, other_address, h2d_stream, {stored});
//   SPILLWAY_RETURN_IF_ERROR(loaded.OrderBefore(compute_stream));
//
// A copy starts after everything enqueued on its stream so far, and after the fences given to it.
// Only the fence that it returns marks its end: later work on the stream need not wait for it. So
// whatever conflicts with a copy, on the device bytes or on the slot, must be ordered after that
// fence. In return nothing is lost to a failure: Fence::OrderBefore returns the error before
// anything is enqueued, and a copy that was given a failed fence fails too, touching nothing.
//
// Safe to call from several threads.

#ifndef SPILLWAY_MEMORY_STORE_STORE_H_
#define SPILLWAY_MEMORY_STORE_STORE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "base/bytes.h"
#include "memory/device.h"
#include "memory/pool/pool_stats.h"

namespace spillway {

// A store's allocation, or a part of one. The default is the empty slot.
struct Slot {
  Bytes allocation = 0;  // Means something only to the store.
  Bytes offset = 0;
  Bytes bytes = 0;

  // For a copy at an offset. The store refuses a part that leaves the allocation.
  Slot Part(Bytes part_offset, Bytes part_bytes) const {
    return {.allocation = allocation, .offset = offset + part_offset, .bytes = part_bytes};
  }
  friend bool operator==(const Slot&, const Slot&) = default;
};

// Bytes in a file of the caller's.
struct FilePart {
  std::string path;
  Bytes offset = 0;
  Bytes bytes = 0;
};

// Where a tensor's value lies, if that is with the caller.
using CallersBytes = std::variant<FilePart, std::span<const std::byte>>;
Bytes SizeOf(const CallersBytes& lent);
enum class Lender : uint8_t { kNone, kFile, kMemory };

// The rates of a store's large copies so far. One is missing until there has been such a copy.
struct ObservedRates {
  std::optional<double> read_bytes_per_s;
  std::optional<double> write_bytes_per_s;
};

// A slot's bytes in the host's address space, paged in as they are touched. No copy may use the
// slot while this exists, and it must not outlive the store. A forked child keeps the bytes as they
// were at the fork, whatever either process writes afterwards.
class SlotMapping {
 public:
  SlotMapping() = default;
  SlotMapping(const SlotMapping&) = delete;
  SlotMapping& operator=(const SlotMapping&) = delete;
  virtual ~SlotMapping() = default;

  virtual std::byte* data() const = 0;
  // What is written through the mapping stays in memory until this saves it. If that fails the
  // slot has the new bytes all the same, in memory, and copies fail until the disk has taken them.
  virtual absl::Status Commit() = 0;
};

// Not named Store, which is the enum by which a plan chooses one (proto/plan.h).
class BackingStore {
 public:
  BackingStore(const BackingStore&) = delete;
  BackingStore& operator=(const BackingStore&) = delete;
  virtual ~BackingStore() = default;

  // "pinned host" or "disk", as errors name it.
  virtual std::string_view tier() const = 0;

  // The room is reserved now, so no later copy fails for lack of it, unless a forked child still
  // sees the slot through a mapping. `owner` is named in
  // out-of-memory errors.
  virtual absl::StatusOr<Slot> Allocate(Bytes bytes, std::string_view owner) = 0;
  // A slot of `bytes` that starts with the caller's, and reads them from where they are. It takes
  // no room until it is written, which may then fail for lack of it. The caller's bytes are never
  // written, and a read fails once their file has changed.
  virtual absl::StatusOr<Slot> Borrow(const CallersBytes& /*lent*/, Bytes /*bytes*/,
                                      std::string_view /*owner*/) {
    return absl::UnimplementedError("this store cannot read the caller's bytes");
  }
  // For such a slot that has not been written, and the aligned sizes of all those.
  virtual Lender LenderOf(Slot /*slot*/) const { return Lender::kNone; }
  virtual Bytes borrowed_bytes() const { return 0; }
  // Frees the whole allocation, and never waits. The room is reused only after its copies have
  // ended.
  virtual absl::Status Free(Slot slot) = 0;

  // Device to slot, and slot to device. Neither blocks, unless a pinned store is given a fence that
  // can_fail(). A failed CopyOut leaves its source intact, and a failed CopyIn its slot.
  absl::StatusOr<Fence> CopyOut(Slot to, const void* from, Stream& stream,
                                absl::Span<const Fence> after = {}) {
    return DoCopyOut(to, from, stream, after);
  }
  absl::StatusOr<Fence> CopyIn(Slot from, void* to, Stream& stream,
                               absl::Span<const Fence> after = {}) {
    return DoCopyIn(from, to, stream, after);
  }

  // Blocking, to and from any host memory. Wait for the slot's conflicting copies first.
  virtual absl::Status Write(Slot to, const void* from) = 0;
  virtual absl::Status Read(Slot from, void* to) = 0;
  // A Write that leaves the old bytes if it fails.
  virtual absl::Status Replace(Slot to, const void* from) { return Write(to, from); }

  // Where the host and kernels can use the slot in place, or null if they cannot.
  virtual std::byte* Address(Slot slot) const = 0;
  // For a store that has no addresses.
  virtual absl::StatusOr<std::unique_ptr<SlotMapping>> Map(Slot /*slot*/) {
    return absl::UnimplementedError("this store cannot be mapped");
  }

  virtual PoolStats stats() const = 0;
  virtual ObservedRates observed_rates() const { return {}; }

 protected:
  BackingStore() = default;
  // InvalidArgument unless the slot lies within an allocation of this size, and there is memory to
  // copy it to or from.
  absl::Status CheckAccess(Slot slot, Bytes allocated, const void* memory) const;

 private:
  virtual absl::StatusOr<Fence> DoCopyOut(Slot to, const void* from, Stream& stream,
                                          absl::Span<const Fence> after) = 0;
  virtual absl::StatusOr<Fence> DoCopyIn(Slot from, void* to, Stream& stream,
                                         absl::Span<const Fence> after) = 0;
};

}  // namespace spillway

#endif  // SPILLWAY_MEMORY_STORE_STORE_H_
