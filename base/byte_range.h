// A stretch of bytes in an arena or a store.

#ifndef SPILLWAY_BASE_BYTE_RANGE_H_
#define SPILLWAY_BASE_BYTE_RANGE_H_

#include "base/bytes.h"

namespace spillway {

// From `begin` up to, but without, `end`.
struct ByteRange {
  static constexpr ByteRange At(Bytes offset, Bytes bytes) { return {offset, offset + bytes}; }

  constexpr Bytes bytes() const { return end - begin; }
  constexpr bool Overlaps(ByteRange other) const { return begin < other.end && other.begin < end; }
  friend bool operator==(ByteRange, ByteRange) = default;

  Bytes begin = 0;
  Bytes end = 0;
};

}  // namespace spillway

#endif  // SPILLWAY_BASE_BYTE_RANGE_H_
