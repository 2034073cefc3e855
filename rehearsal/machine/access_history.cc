#include "rehearsal/machine/access_history.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <optional>
#include <vector>

#include "rehearsal/machine/order.h"

namespace spillway::rehearsal {

std::optional<Access> AccessHistory::Add(AddressRange range, const Access& access,
                                         const Past& past) {
  if (range.bytes == 0) return std::nullopt;
  const auto last = SplitAt(range.end());
  const auto first = SplitAt(range.begin);
  std::optional<Access> conflict;
  for (auto each = first; each != last; ++each) {
    const Segment& segment = each->second;
    if (!past.Includes(segment.write.work)) conflict = segment.write;
    if (!access.writes) continue;
    for (const Access& read : segment.reads) {
      if (!past.Includes(read.work)) conflict = read;
    }
  }
  if (access.writes) {
    segments_.erase(first, last);
    segments_.emplace_hint(last, range.begin, Segment{.end = range.end(), .write = access});
  } else {
    AddRead(range, access, first);
  }
  return conflict;
}

void AccessHistory::Forget(AddressRange range) {
  const auto last = SplitAt(range.end());
  segments_.erase(SplitAt(range.begin), last);
}

AccessHistory::Segments::iterator AccessHistory::SplitAt(uintptr_t address) {
  const auto after = segments_.lower_bound(address);
  if (after == segments_.begin()) return after;
  Segment& before = std::prev(after)->second;
  if (before.end <= address) return after;
  const auto second_half = segments_.emplace_hint(after, address, before);
  before.end = address;
  return second_half;
}

void AccessHistory::AddRead(AddressRange range, const Access& access, Segments::iterator next) {
  for (uintptr_t address = range.begin; address < range.end(); ++next) {
    if (next == segments_.end() || next->first > address) {
      const uintptr_t gap_end =
          next == segments_.end() ? range.end() : std::min(next->first, range.end());
      next = segments_.emplace_hint(next, address, Segment{.end = gap_end});
    }
    std::vector<Access>& reads = next->second.reads;
    std::erase_if(reads,
                  [&](const Access& read) { return read.work.stream == access.work.stream; });
    reads.push_back(access);
    address = next->second.end;
  }
}

}  // namespace spillway::rehearsal
