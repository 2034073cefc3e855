// The stand-in kernel for a GPU.

#ifndef SPILLWAY_STAND_IN_CUDA_STAND_IN_H_
#define SPILLWAY_STAND_IN_CUDA_STAND_IN_H_

#include <cstdint>
#include <vector>

#include "stand_in/pattern.h"

namespace spillway {

struct StandInOp {
  int32_t op = 0;
  double time_us = 0;
  std::vector<PatternRange> reads;
  std::vector<PatternRange> writes;
  KernelLog* log = nullptr;
};

// Checks the reads, fills the writes, and holds the stream until the op's time is up. The stream's
// context must be current. Returns null, or the error's text.
const char* LaunchStandInOnCuda(void* stream, const StandInOp& op);

}  // namespace spillway

#endif  // SPILLWAY_STAND_IN_CUDA_STAND_IN_H_
