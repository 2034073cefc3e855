// The parts in which a stored copy lags behind a later value, if only parts have been written
// since. Any other write gives a version that this does not know, so nothing has to tell it.

#ifndef SPILLWAY_OFFLOAD_TABLE_CHANGES_H_
#define SPILLWAY_OFFLOAD_TABLE_CHANGES_H_

#include <cstdint>
#include <span>
#include <vector>

#include "base/byte_range.h"

namespace spillway::offload {

// Names a tensor's contents by the tick of the table's clock at which they were written. A flag for
// each copy would not do: a plan that recomputes keeps older values on purpose.
using Version = int64_t;
inline constexpr Version kNoValue = 0;

class Changes {
 public:
  // A write of these parts has turned `before` into `after`, while the copy has `stored`.
  void Note(Version stored, Version before, Version after, std::span<const ByteRange> parts);

  bool Lead(Version from, Version to) const {
    return from != kNoValue && from == from_ && to == to_;
  }
  // In ascending order, and widened to whole blocks of the disk. The last may pass the tensor's
  // end.
  const std::vector<ByteRange>& blocks() const { return blocks_; }

 private:
  Version from_ = kNoValue;
  Version to_ = kNoValue;
  std::vector<ByteRange> blocks_;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_TABLE_CHANGES_H_
