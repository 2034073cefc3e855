// The bytes that stand-in kernels write and expect. nvcc compiles this too, so it needs no library.

#ifndef SPILLWAY_STAND_IN_PATTERN_H_
#define SPILLWAY_STAND_IN_PATTERN_H_

#include <cstdint>

namespace spillway {

// Word `index` of the value with this seed. It differs between values and along one, so stale,
// misplaced and shifted bytes all show. Bytes are taken from it starting with the lowest.
constexpr uint64_t PatternWord(uint64_t seed, int64_t index) {
  return seed + (static_cast<uint64_t>(index) * 0x9e3779b97f4a7c15U);
}

constexpr uint8_t PatternByte(uint64_t seed, int64_t offset) {
  return static_cast<uint8_t>(PatternWord(seed, offset / 8) >> (8 * (offset % 8)));
}

struct PatternRange {
  void* data = nullptr;
  int64_t bytes = 0;
  uint64_t seed = 0;
  int32_t tensor = 0;
};

// Kept in device memory, and all zero at first.
struct KernelLog {
  // Once this is set, the next three give a byte that was wrong.
  uint32_t any_wrong = 0;
  int32_t op = 0;
  int32_t tensor = 0;
  int64_t offset = 0;
  // On a GPU, its clock at the start of the op that is running.
  uint64_t op_start_ns = 0;
};

}  // namespace spillway

#endif  // SPILLWAY_STAND_IN_PATTERN_H_
