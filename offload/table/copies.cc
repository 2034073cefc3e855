#include "offload/table/copies.h"

#include <algorithm>
#include <memory>
#include <mutex>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"

namespace spillway::offload {
namespace {

// What it costs to take a tensor's host slot away, from least to most.
enum class HostSlotWorth : uint8_t { kStale, kSpare, kOnly };

// A write that is open may be undone, and the copy that looks stale is then the only one.
bool CanLoseHostSlot(const Entry& entry) {
  return entry.has_room_in(Tier::kHost) && !entry.planned() && !entry.kept() &&
         !entry.pinned(Tier::kHost) && !entry.being_written();
}

HostSlotWorth Classify(const Entry& entry) {
  if (!entry.current(Tier::kHost)) return HostSlotWorth::kStale;
  const bool elsewhere = entry.current(Tier::kDevice) || entry.current(Tier::kDisk);
  return elsewhere ? HostSlotWorth::kSpare : HostSlotWorth::kOnly;
}

// Allocates a host slot, taking others' slots away up to the given cost.
absl::Status ClaimHostSlot(Table& table, Entry& entry, Bytes bytes, HostSlotWorth most) {
  absl::Status status = table.AllocateSlot(entry, Tier::kHost, bytes);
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
    status = table.AllocateSlot(entry, Tier::kHost, bytes);
    if (!absl::IsResourceExhausted(status)) break;
  }
  return status;
}

// A failed fence would fail the next file copy too, so the host waits those out first.
Fences HazardsOfCopy(Entry& entry, Tier from, Tier to) {
  Fences fences;
  entry.hazards(from).Collect(Access::kRead, fences);
  entry.hazards(to).Collect(Access::kWrite, fences);
  for (Fence& fence : fences) {
    if (fence.can_fail()) std::exchange(fence, Fence()).Wait().IgnoreError();
  }
  return fences;
}

absl::Status Swap(Table& table, Entry& entry, Tier from, Tier to) {
  const Fences after = HazardsOfCopy(entry, from, to);
  SPILLWAY_ASSIGN_OR_RETURN(const Fence fence, to == Tier::kDevice
                                                   ? table.SwapIn(entry, from, after)
                                                   : table.SwapOut(entry, to, after));
  entry.hazards(to).NoteWrite(fence);
  // The source is given up only once the disk is known to have the value.
  if (to == Tier::kDisk) return Confirm(entry, to);
  entry.hazards(from).NoteRead(fence);
  return absl::OkStatus();
}

absl::Status CopyBetweenStores(Table& table, Entry& entry, Tier from, Tier to) {
  SPILLWAY_RETURN_IF_ERROR(WaitForCopy(entry, from, Access::kRead));
  SPILLWAY_RETURN_IF_ERROR(WaitForCopy(entry, to, Access::kWrite));
  BackingStore& disk = table.store(Tier::kDisk);
  const Slot slot = entry.slot(Tier::kDisk)->Part(0, entry.tensor.bytes);
  std::byte* const host = table.Address(entry, Tier::kHost);
  entry.NoteCopy(to, kNoValue);
  table.device().NoteHostAccess(to == Tier::kHost ? Access::kWrite : Access::kRead, host,
                                entry.tensor.bytes);
  SPILLWAY_RETURN_IF_ERROR(to == Tier::kDisk ? disk.Write(slot, host) : disk.Read(slot, host));
  entry.NoteCopy(to, entry.latest());
  return absl::OkStatus();
}

}  // namespace

absl::Status NoValueError(const Entry& entry) {
  return absl::FailedPreconditionError(absl::StrCat(Describe(entry), " has no value"));
}

absl::Status Confirm(Entry& entry, Tier tier) {
  absl::Status status = entry.hazards(tier).Confirm();
  if (!status.ok()) entry.NoteCopy(tier, kNoValue);
  return status;
}

absl::Status WaitForCopy(Entry& entry, Tier tier, Access access) {
  Fences fences;
  entry.hazards(tier).Collect(access, fences);
  SPILLWAY_RETURN_IF_ERROR(WaitUntilEnded(fences, nullptr));
  if (access == Access::kWrite) entry.hazards(tier).Clear();
  return absl::OkStatus();
}

absl::Status ReserveSlot(Table& table, Entry& entry, Tier tier, Bytes bytes) {
  if (entry.has_room_in(tier)) return absl::OkStatus();
  if (tier == Tier::kDisk) return table.AllocateSlot(entry, tier, bytes);
  const HostSlotWorth most =
      table.has_store(Tier::kDisk) ? HostSlotWorth::kOnly : HostSlotWorth::kSpare;
  return ClaimHostSlot(table, entry, bytes, most);
}

absl::StatusOr<Tier> ChooseStore(Table& table, Entry& entry) {
  for (const Tier tier : kStoreTiers) {
    if (entry.has_room_in(tier)) return tier;
  }
  const Bytes bytes = entry.tensor.bytes;
  const bool has_disk = table.has_store(Tier::kDisk);
  if (!has_disk || bytes <= *table.options().host_budget_bytes) {
    absl::Status status = ClaimHostSlot(table, entry, bytes,
                                        has_disk ? HostSlotWorth::kStale : HostSlotWorth::kSpare);
    if (status.ok()) return Tier::kHost;
    if (!has_disk) return status;
  }
  SPILLWAY_RETURN_IF_ERROR(table.AllocateSlot(entry, Tier::kDisk, bytes));
  return Tier::kDisk;
}

absl::Status MakeCurrent(Table& table, Entry& entry, Tier tier) {
  if (entry.current(tier)) return absl::OkStatus();
  // A prefetch that failed costs nothing but its time: the disk still has the value.
  Confirm(entry, Tier::kDevice).IgnoreError();
  const auto* const source = std::ranges::find_if(kTiers, [&](Tier t) { return entry.current(t); });
  if (source == kTiers.end()) return NoValueError(entry);
  if (entry.tensor.bytes == 0) {
    entry.NoteCopy(tier, entry.latest());
    return absl::OkStatus();
  }
  if (*source == Tier::kDevice || tier == Tier::kDevice) return Swap(table, entry, *source, tier);
  return CopyBetweenStores(table, entry, *source, tier);
}

absl::Status SpillToDisk(Table& table, Entry& entry) {
  if (Classify(entry) == HostSlotWorth::kOnly) {
    SPILLWAY_RETURN_IF_ERROR(ReserveSlot(table, entry, Tier::kDisk, entry.tensor.bytes));
    SPILLWAY_RETURN_IF_ERROR(MakeCurrent(table, entry, Tier::kDisk));
  }
  table.FreeSlot(entry, Tier::kHost);
  return absl::OkStatus();
}

}  // namespace spillway::offload
