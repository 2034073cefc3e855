// Table::CheckInvariants.

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/byte_range.h"
#include "base/status_macros.h"
#include "offload/table/table.h"
#include "proto/memory_space.h"

namespace spillway::offload {
namespace {

absl::Status Broken(const Entry& entry, std::string_view how) {
  return absl::InternalError(absl::StrCat(Describe(entry), " ", how));
}

absl::Status CheckCopy(const Entry& entry, MemorySpace space) {
  if (!entry.has_room_in(space)) {
    if (entry.copy_claimed(space)) return Broken(entry, "is claimed where it has no room");
    if (entry.version(space) != kNoValue) return Broken(entry, "has a copy where it has no room");
    return absl::OkStatus();
  }
  const Bytes room =
      space == MemorySpace::kDevice ? entry.range()->bytes() : entry.slot(space)->bytes;
  return room >= entry.tensor.bytes ? absl::OkStatus() : Broken(entry, "has too little room");
}

absl::Status CheckDisjoint(std::vector<const Entry*>& placed, Bytes arena_bytes) {
  std::ranges::sort(placed, {}, [](const Entry* entry) { return entry->range()->begin; });
  Bytes end = 0;
  for (const Entry* const entry : placed) {
    if (entry->range()->begin < end) return Broken(*entry, "overlaps the tensor before it");
    end = entry->range()->end;
    if (end > arena_bytes) return Broken(*entry, "ends outside the arena");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Table::CheckRow(size_t row) const {
  const Entry& entry = *rows_[row];
  if (entry.row() != row || entry.table_ != this) return Broken(entry, "is in another's row");
  if (entry.unwanted()) return Broken(entry, "is unwanted, but has not been removed");
  for (const MemorySpace space : kMemorySpaces) SPILLWAY_RETURN_IF_ERROR(CheckCopy(entry, space));
  if (std::min({std::ranges::min(entry.claims_), entry.readers_, entry.writers_}) < 0) {
    return Broken(entry, "was let go of more often than it was claimed");
  }
  if ((entry.being_read() || entry.being_written()) && !entry.any_copy_claimed()) {
    return Broken(entry, "is in use, but not claimed");
  }
  if (entry.open() && entry.planned()) return Broken(entry, "is open to leases, but planned");
  if (entry.has_room_in(MemorySpace::kHost) && on_host_[entry.place_on_host_] != &entry) {
    return Broken(entry, "is not listed as on the host");
  }
  return absl::OkStatus();
}

absl::StatusOr<Table::Survey> Table::CheckInvariants() const {
  Survey survey;
  PerSpace<Bytes> taken;
  size_t host_slots = 0;
  for (size_t row = 0; row < rows_.size(); ++row) {
    if (rows_[row] == nullptr) continue;
    Entry& entry = *rows_[row];
    const std::unique_lock lock = entry.Lock();
    SPILLWAY_RETURN_IF_ERROR(CheckRow(row));
    survey.any_planned |= entry.planned();
    survey.any_dropped |= entry.dropped() && !entry.released();
    if (entry.range() && entry.range()->bytes() > 0) survey.placed.push_back(&entry);
    taken[MemorySpace::kDevice] += entry.range().value_or(ByteRange()).bytes();
    for (const MemorySpace space : kStoreSpaces) {
      taken[space] += entry.room_taken(space);
    }
    host_slots += entry.has_room_in(MemorySpace::kHost) ? 1 : 0;
  }
  SPILLWAY_RETURN_IF_ERROR(CheckDisjoint(survey.placed, arena_bytes()));
  const std::array counted = {counters_.device_bytes, counters_.host_bytes, counters_.disk_bytes};
  if (taken.values != counted || host_slots != on_host_.size()) {
    return absl::InternalError("the table's totals are not those of its rows");
  }
  if (taken[MemorySpace::kHost] > *options_.host_budget_bytes) {
    return absl::InternalError("the host slots pass the host budget");
  }
  return survey;
}

}  // namespace spillway::offload
