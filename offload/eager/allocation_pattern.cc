#include "offload/eager/allocation_pattern.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <span>

namespace spillway::offload {

Bytes ScratchBytesOf(std::span<const AllocationEvent> events,
                     std::span<const AllocationPattern::Result> results) {
  const AllocationPattern unbounded = {.results = {results.begin(), results.end()},
                                       .scratch_bytes = kMaxBytes};
  PatternFollower follower(unbounded);
  std::map<size_t, Bytes> offsets;
  for (const AllocationEvent& event : events) {
    if (event.bytes == 0) {
      follower.GiveBack(offsets[event.number]);
      continue;
    }
    const std::optional<PatternFollower::PartOffset> where = follower.Take(event.bytes);
    if (!where) return kMaxBytes;
    if (follower.IsScratch(*where)) offsets[event.number] = where->offset;
  }
  return follower.scratch_bytes();
}

std::optional<PatternFollower::PartOffset> PatternFollower::TakeScratch(Bytes bytes) {
  const Bytes room = AlignUp(bytes);
  Bytes first_fit = 0;
  for (const auto& [offset, end] : scratch_) {
    if (offset - first_fit >= room) break;
    first_fit = end;
  }
  if (room > pattern_.scratch_bytes - first_fit) return std::nullopt;
  scratch_[first_fit] = first_fit + room;
  scratch_bytes_ = std::max(scratch_bytes_, first_fit + room);
  return PartOffset{.part = pattern_.results.size(), .offset = first_fit};
}

}  // namespace spillway::offload
