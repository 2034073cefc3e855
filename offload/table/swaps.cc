// How a Table enqueues copies, and counts them.

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "base/byte_range.h"
#include "base/status_macros.h"
#include "offload/table/table.h"
#include "proto/memory_space.h"

namespace spillway::offload {
namespace {

void Count(Traffic& traffic, Bytes bytes) {
  ++traffic.copies;
  traffic.bytes += bytes;
}

}  // namespace

Traffic& Table::TrafficOf(const Entry& entry, MemorySpace store, Access access) {
  const bool host = store == MemorySpace::kHost;
  if (access == Access::kWrite) return host ? counters_.to_host : counters_.to_disk;
  return host || LenderOf(entry) == Lender::kMemory ? counters_.from_host : counters_.from_disk;
}

void Table::NoteDiskAccess(const Entry& entry, Access access, Bytes bytes) {
  Count(TrafficOf(entry, MemorySpace::kDisk, access), bytes);
}

void Table::NoteSwap(Notice::Kind kind, const Entry& entry, MemorySpace space, Bytes bytes) {
  Count(TrafficOf(entry, space, kind == Notice::Kind::kSwapIn ? Access::kRead : Access::kWrite),
        bytes);
  if (!options_.observer) return;
  Notify({.kind = kind,
          .tensor = entry.id_,
          .name = entry.tensor.name,
          .bytes = bytes,
          .address = Address(*entry.range_),
          .store = space == MemorySpace::kHost ? Store::kHost : Store::kDisk});
}

absl::StatusOr<Fence> Table::SwapIn(Entry& entry, MemorySpace from, std::span<const Fence> after) {
  Stream& queue = stream(from == MemorySpace::kHost ? Queue::kHostToDevice : Queue::kDiskRead);
  const Entry::Copy& source = entry.copies_[from];
  const Slot part = source.slot->Part(0, entry.bytes_to_copy());
  SPILLWAY_ASSIGN_OR_RETURN(Fence fence,
                            store(from).CopyIn(part, Address(*entry.range_), queue, after));
  entry.copies_[MemorySpace::kDevice].version = source.version;
  NoteSwap(Notice::Kind::kSwapIn, entry, from, part.bytes);
  return fence;
}

// There is always one, if only an empty one, whose fence later work can wait for.
std::vector<ByteRange> Table::PartsToStore(const Entry& entry, MemorySpace store) const {
  const Entry::Copy& copy = entry.copies_[store];
  const Bytes end = entry.bytes_to_copy();
  if (copy.changes == nullptr ||
      !copy.changes->Lead(copy.version, entry.version(MemorySpace::kDevice)) ||
      (store == MemorySpace::kDisk && IsBorrowed(entry))) {
    return {{0, end}};
  }
  std::vector<ByteRange> parts;
  for (const ByteRange block : copy.changes->blocks()) {
    if (block.begin < end) parts.push_back({block.begin, std::min(block.end, end)});
  }
  if (parts.empty()) parts.emplace_back();
  return parts;
}

absl::StatusOr<Fence> Table::SwapOut(Entry& entry, MemorySpace to, std::span<const Fence> after) {
  Stream& queue = stream(to == MemorySpace::kHost ? Queue::kDeviceToHost : Queue::kDiskWrite);
  Entry::Copy& target = entry.copies_[to];
  Fence fence;
  Bytes bytes = 0;
  for (const ByteRange part : PartsToStore(entry, to)) {
    // Each part waits for the one before, so that the last fails if any has.
    absl::StatusOr<Fence> next = store(to).CopyOut(
        target.slot->Part(part.begin, part.bytes()), Address(*entry.range_) + part.begin, queue,
        bytes == 0 ? after : std::span<const Fence>(&fence, 1));
    if (!next.ok()) {
      // The slot is half written, and nobody else knows of those copies.
      if (bytes > 0) target.version = kNoValue;
      fence.Wait().IgnoreError();
      return next;
    }
    fence = *std::move(next);
    bytes += part.bytes();
  }
  target.version = entry.copies_[MemorySpace::kDevice].version;
  NoteSwap(Notice::Kind::kSwapOut, entry, to, bytes);
  return fence;
}

absl::Status Table::CopyWithin(const Entry& entry, ByteRange to, Stream& stream) {
  if (entry.tensor.bytes == 0) return absl::OkStatus();
  SPILLWAY_RETURN_IF_ERROR(stream.Copy(CopyKind::kDeviceToDevice, Address(to),
                                       Address(*entry.range_), entry.bytes_to_copy()));
  Count(counters_.moved, entry.bytes_to_copy());
  return absl::OkStatus();
}

}  // namespace spillway::offload
