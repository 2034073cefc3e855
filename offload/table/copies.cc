#include "offload/table/copies.h"

#include <algorithm>
#include <memory>
#include <mutex>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "proto/memory_space.h"

namespace spillway::offload {
namespace {

// What it costs to take a tensor's host slot away, from least to most.
enum class HostSlotWorth : uint8_t { kStale, kSpare, kOnly };

// A write that is open may be undone, and the copy that looks stale is then the only one.
bool CanLoseHostSlot(const Entry& entry) {
  return entry.has_room_in(MemorySpace::kHost) && !entry.planned() && !entry.kept() &&
         !entry.copy_claimed(MemorySpace::kHost) && !entry.being_written();
}

HostSlotWorth Classify(const Entry& entry) {
  if (!entry.current(MemorySpace::kHost)) return HostSlotWorth::kStale;
  const bool elsewhere = entry.current(MemorySpace::kDevice) || entry.current(MemorySpace::kDisk);
  return elsewhere ? HostSlotWorth::kSpare : HostSlotWorth::kOnly;
}

// Allocates a host slot, taking others' slots away up to the given cost.
absl::Status TakeHostSlot(Table& table, Entry& entry, Bytes bytes, HostSlotWorth most) {
  absl::Status status = table.AllocateSlot(entry, MemorySpace::kHost, bytes);
  if (!absl::IsResourceExhausted(status) || bytes > *table.options().host_budget_bytes) {
    return status;
  }
  std::vector<std::tuple<HostSlotWorth, Version, int64_t, Entry*>> victims;
  for (Entry* const other : table.on_host()) {
    const std::unique_lock lock = other->Lock();
    if (!CanLoseHostSlot(*other) || Classify(*other) > most) continue;
    victims.emplace_back(Classify(*other), other->last_use(), other->serial(), other);
  }
  std::ranges::sort(victims);
  for (const auto& [cost, last_use, serial, victim] : victims) {
    victim->Close();
    if (!CanLoseHostSlot(*victim) || Classify(*victim) > most) continue;
    SPILLWAY_RETURN_IF_ERROR(SpillToDisk(table, *victim));
    status = table.AllocateSlot(entry, MemorySpace::kHost, bytes);
    if (!absl::IsResourceExhausted(status)) break;
  }
  return status;
}

// A failed fence would fail the next file copy too, so the host waits those out first.
Fences HazardsOfCopy(Entry& entry, MemorySpace from, MemorySpace to) {
  Fences fences;
  entry.hazards(from).Collect(Access::kRead, fences);
  entry.hazards(to).Collect(Access::kWrite, fences);
  for (Fence& fence : fences) {
    if (fence.can_fail()) std::exchange(fence, Fence()).Wait().IgnoreError();
  }
  return fences;
}

absl::Status StartSwap(Table& table, Entry& entry, MemorySpace from, MemorySpace to) {
  // Only parts may be written, on top of what the last write should have left.
  if (to == MemorySpace::kDisk) Confirm(entry, to).IgnoreError();
  const Fences after = HazardsOfCopy(entry, from, to);
  SPILLWAY_ASSIGN_OR_RETURN(const Fence fence, to == MemorySpace::kDevice
                                                   ? table.SwapIn(entry, from, after)
                                                   : table.SwapOut(entry, to, after));
  entry.hazards(to).NoteWrite(fence);
  entry.hazards(from).NoteRead(fence);
  return absl::OkStatus();
}

absl::Status CopyBetweenStores(Table& table, Entry& entry, MemorySpace from, MemorySpace to) {
  SPILLWAY_RETURN_IF_ERROR(WaitForCopy(entry, from, Access::kRead));
  SPILLWAY_RETURN_IF_ERROR(WaitForCopy(entry, to, Access::kWrite));
  BackingStore& disk = table.store(MemorySpace::kDisk);
  const Slot slot = entry.slot(MemorySpace::kDisk)->Part(0, entry.bytes_to_copy());
  std::byte* const host = table.Address(entry, MemorySpace::kHost);
  entry.NoteCopy(to, kNoValue);
  table.device().NoteHostAccess(to == MemorySpace::kHost ? Access::kWrite : Access::kRead, host,
                                slot.bytes);
  SPILLWAY_RETURN_IF_ERROR(to == MemorySpace::kDisk ? disk.Write(slot, host)
                                                    : disk.Read(slot, host));
  entry.NoteCopy(to, entry.latest());
  table.NoteDiskAccess(entry, to == MemorySpace::kDisk ? Access::kWrite : Access::kRead,
                       slot.bytes);
  return absl::OkStatus();
}

}  // namespace

absl::Status NoValueError(const Entry& entry) {
  return absl::FailedPreconditionError(absl::StrCat(Describe(entry), " has no value"));
}

absl::Status Confirm(Entry& entry, MemorySpace space) {
  absl::Status status = entry.hazards(space).Confirm();
  if (!status.ok()) entry.NoteCopy(space, kNoValue);
  return status;
}

absl::Status WaitForCopy(Entry& entry, MemorySpace space, Access access) {
  Fences fences;
  entry.hazards(space).Collect(access, fences);
  SPILLWAY_RETURN_IF_ERROR(WaitUntilEnded(fences, nullptr));
  if (access == Access::kWrite) entry.hazards(space).Clear();
  return absl::OkStatus();
}

absl::Status ReserveSlot(Table& table, Entry& entry, MemorySpace space, Bytes bytes) {
  if (entry.has_room_in(space)) return absl::OkStatus();
  if (space == MemorySpace::kDisk) return table.AllocateSlot(entry, space, bytes);
  const HostSlotWorth most = table.has_swap_file() ? HostSlotWorth::kOnly : HostSlotWorth::kSpare;
  return TakeHostSlot(table, entry, bytes, most);
}

absl::StatusOr<MemorySpace> ChooseStore(Table& table, Entry& entry) {
  // The caller's bytes are no room for a new value.
  if (table.IsBorrowed(entry) && !entry.planned() && !entry.kept() &&
      !entry.current(MemorySpace::kDisk) && !entry.being_written()) {
    table.FreeSlot(entry, MemorySpace::kDisk);
  }
  const bool has_disk = table.has_swap_file();
  if (entry.has_room_in(MemorySpace::kHost)) return MemorySpace::kHost;
  if (entry.has_room_in(MemorySpace::kDisk) && has_disk) return MemorySpace::kDisk;
  const Bytes bytes = entry.tensor.bytes;
  if (!has_disk || bytes <= *table.options().host_budget_bytes) {
    absl::Status status =
        TakeHostSlot(table, entry, bytes, has_disk ? HostSlotWorth::kStale : HostSlotWorth::kSpare);
    if (status.ok()) return MemorySpace::kHost;
    if (!has_disk) return status;
  }
  SPILLWAY_RETURN_IF_ERROR(table.AllocateSlot(entry, MemorySpace::kDisk, bytes));
  return MemorySpace::kDisk;
}

bool WouldGoToDisk(const Table& table, const Entry& entry) {
  if (!table.has_swap_file() || entry.has_room_in(MemorySpace::kHost)) return false;
  return entry.has_room_in(MemorySpace::kDisk) ||
         AlignUp(entry.tensor.bytes) >
             *table.options().host_budget_bytes - table.counters().host_bytes;
}

absl::Status MakeCurrent(Table& table, Entry& entry, MemorySpace space) {
  if (space == MemorySpace::kDisk) Confirm(entry, space).IgnoreError();
  if (entry.current(space)) return absl::OkStatus();
  // A prefetch that failed costs nothing but its time: the disk still has the value.
  Confirm(entry, MemorySpace::kDevice).IgnoreError();
  const auto* const source =
      std::ranges::find_if(kMemorySpaces, [&](MemorySpace each) { return entry.current(each); });
  if (source == kMemorySpaces.end()) return NoValueError(entry);
  if (entry.tensor.bytes == 0) {
    entry.NoteCopy(space, entry.latest());
    return absl::OkStatus();
  }
  if (*source == MemorySpace::kDevice || space == MemorySpace::kDevice) {
    SPILLWAY_RETURN_IF_ERROR(StartSwap(table, entry, *source, space));
    return space == MemorySpace::kDisk ? Confirm(entry, space) : absl::OkStatus();
  }
  return CopyBetweenStores(table, entry, *source, space);
}

absl::Status StartStoring(Table& table, Entry& entry) {
  if (!entry.current(MemorySpace::kDevice) || entry.stored() || entry.tensor.bytes == 0) {
    return absl::OkStatus();
  }
  SPILLWAY_ASSIGN_OR_RETURN(const MemorySpace store, ChooseStore(table, entry));
  return StartSwap(table, entry, MemorySpace::kDevice, store);
}

absl::Status SpillToDisk(Table& table, Entry& entry) {
  Confirm(entry, MemorySpace::kDisk).IgnoreError();
  if (Classify(entry) == HostSlotWorth::kOnly) {
    SPILLWAY_RETURN_IF_ERROR(ReserveSlot(table, entry, MemorySpace::kDisk, entry.tensor.bytes));
    SPILLWAY_RETURN_IF_ERROR(MakeCurrent(table, entry, MemorySpace::kDisk));
  }
  table.FreeSlot(entry, MemorySpace::kHost);
  return absl::OkStatus();
}

}  // namespace spillway::offload
