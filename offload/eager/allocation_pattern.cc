#include "offload/eager/allocation_pattern.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <span>

namespace spillway::offload {

bool AllocationPattern::HasPartsOf(const AllocationPattern& other) const {
  return parts() == other.parts() &&
         std::ranges::equal(results, other.results, {}, &Result::number, &Result::number);
}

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

std::optional<PatternFollower::PartOffset> PatternFollower::Take(Bytes bytes) {
  const size_t number = next_number_++;
  if (next_result_ < pattern_.results.size() && pattern_.results[next_result_].number == number) {
    const size_t part = next_result_++;
    if (bytes > pattern_.results[part].bytes) return std::nullopt;
    return PartOffset{.part = part};
  }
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
