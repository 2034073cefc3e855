#include "offload/policy/arena.h"

#include <cstddef>
#include <iterator>
#include <optional>
#include <utility>
#include <vector>

#include "base/byte_range.h"

namespace spillway::offload {

Arena::Arena(Bytes bytes, const Hazards& pending) : bytes_(bytes) {
  SetHole(0, bytes, true);
  if (bytes > 0) shadows_[0] = {.end = bytes, .hazards = pending};
}

void Arena::SetHole(Bytes begin, Bytes end, bool exists) {
  const std::pair hole(end - AlignUp(begin), AlignUp(begin));
  if (hole.first <= 0) return;
  if (exists) {
    holes_.insert(hole);
  } else {
    holes_.erase(hole);
  }
}

ByteRange Arena::GapAround(ByteRange range) const {
  const auto next = tenants_.lower_bound(range.begin);
  const Bytes begin = next == tenants_.begin() ? 0 : std::prev(next)->second.range.end;
  return {begin, next == tenants_.end() ? bytes_ : next->first};
}

void Arena::Take(ByteRange range, Entry& entry, Hazards& hazards) {
  if (range.bytes() == 0) return;
  const ByteRange gap = GapAround(range);
  SetHole(gap.begin, gap.end, false);
  SetHole(gap.begin, range.begin, true);
  SetHole(range.end, gap.end, true);
  tenants_[range.begin] = {.range = range, .entry = &entry};

  auto shadow = shadows_.upper_bound(range.begin);
  if (shadow != shadows_.begin() && std::prev(shadow)->second.end > range.begin) --shadow;
  while (shadow != shadows_.end() && shadow->first < range.end) {
    hazards.Inherit(shadow->second.hazards);
    if (shadow->second.end > range.end) shadows_[range.end] = shadow->second;
    if (shadow->first < range.begin) {
      (shadow++)->second.end = range.begin;
    } else {
      shadow = shadows_.erase(shadow);
    }
  }
}

void Arena::GiveUp(ByteRange range, const Hazards& hazards) {
  if (range.bytes() == 0) return;
  tenants_.erase(range.begin);
  const ByteRange gap = GapAround(range);
  SetHole(gap.begin, range.begin, false);
  SetHole(range.end, gap.end, false);
  SetHole(gap.begin, gap.end, true);
  shadows_[range.begin] = {.end = range.end, .hazards = hazards};
}

void Arena::SetTenant(ByteRange range, Entry& entry) {
  if (range.bytes() > 0) tenants_[range.begin].entry = &entry;
}

std::optional<Bytes> Arena::BestFit(Bytes room, ByteRange avoided) const {
  if (room == 0) return 0;
  for (auto hole = holes_.lower_bound({room, 0}); hole != holes_.end(); ++hole) {
    if (!ByteRange::At(hole->second, room).Overlaps(avoided)) return hole->second;
  }
  return std::nullopt;
}

std::optional<Bytes> Arena::CheapestWindow(
    Bytes room, absl::FunctionRef<std::optional<double>(Entry&)> cost) const {
  // The window starts after a tenant, and covers those from `first` to just before `next`.
  std::vector<std::pair<ByteRange, std::optional<double>>> row;
  row.reserve(tenants_.size());
  for (const auto& [offset, tenant] : tenants_) row.emplace_back(tenant.range, cost(*tenant.entry));
  std::optional<Bytes> best;
  double best_cost = 0;
  double window_cost = 0;
  int immovable = 0;
  size_t next = 0;
  for (size_t first = 0; first < row.size(); ++first) {
    const Bytes start = first == 0 ? 0 : AlignUp(row[first - 1].first.end);
    if (start + room > bytes_) break;
    for (; next < row.size() && (next <= first || row[next].first.begin < start + room); ++next) {
      window_cost += row[next].second.value_or(0);
      immovable += row[next].second ? 0 : 1;
    }
    if (immovable == 0 && (!best || window_cost < best_cost)) {
      best = start;
      best_cost = window_cost;
    }
    window_cost -= row[first].second.value_or(0);
    immovable -= row[first].second ? 0 : 1;
  }
  return best;
}

std::vector<Arena::Tenant> Arena::TenantsOf(ByteRange range) const {
  std::vector<Tenant> found;
  if (range.bytes() == 0) return found;
  auto tenant = tenants_.upper_bound(range.begin);
  if (tenant != tenants_.begin()) --tenant;
  for (; tenant != tenants_.end() && tenant->first < range.end; ++tenant) {
    if (tenant->second.range.Overlaps(range)) found.push_back(tenant->second);
  }
  return found;
}

void Arena::CollectPending(Fences& fences) const {
  for (const auto& [offset, shadow] : shadows_) shadow.hazards.Collect(Access::kWrite, fences);
}

}  // namespace spillway::offload
