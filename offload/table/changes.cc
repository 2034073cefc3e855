#include "offload/table/changes.h"

#include <algorithm>
#include <cstddef>
#include <span>

#include "base/byte_range.h"
#include "base/bytes.h"
#include "memory/store/swap_file.h"

namespace spillway::offload {

void Changes::Note(Version stored, Version before, Version after,
                   std::span<const ByteRange> parts) {
  if (!Lead(stored, before)) {
    blocks_.clear();
    from_ = stored == before ? stored : kNoValue;
  }
  to_ = after;
  if (from_ == kNoValue) return;
  const auto known = std::ssize(blocks_);
  for (const ByteRange part : parts) {
    if (part.bytes() == 0) continue;
    blocks_.push_back({AlignDown(part.begin, kSwapFileBlock), AlignUp(part.end, kSwapFileBlock)});
  }
  std::ranges::sort(blocks_.begin() + known, blocks_.end(), {}, &ByteRange::begin);
  std::ranges::inplace_merge(blocks_, blocks_.begin() + known, {}, &ByteRange::begin);
  size_t kept = 0;
  for (const ByteRange block : blocks_) {
    if (kept > 0 && block.begin <= blocks_[kept - 1].end) {
      blocks_[kept - 1].end = std::max(blocks_[kept - 1].end, block.end);
    } else {
      blocks_[kept++] = block;
    }
  }
  blocks_.resize(kept);
}

}  // namespace spillway::offload
