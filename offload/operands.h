// What an executor needs to launch one op.

#ifndef SPILLWAY_OFFLOAD_OPERANDS_H_
#define SPILLWAY_OFFLOAD_OPERANDS_H_

#include <cstdint>
#include <functional>
#include <span>

#include "absl/status/status.h"
#include "memory/device.h"
#include "proto/graph.h"

namespace spillway {

// Valid until the op ends.
struct Operands {
  // The op's place in the step.
  OpIndex op;
  // The op has run before in this step, and must now write the same bytes again.
  bool repeat = false;
  // Where to launch. If it is null the data has arrived, and the op runs before it is ended.
  Stream* stream = nullptr;
  // Device addresses, in the order of the op's own lists.
  std::span<void* const> reads;
  std::span<void* const> writes;
  // From an eager runtime. If false, this op will not be run again.
  bool may_repeat = false;
  // If the count is not zero, only these rows of a row-wise op are to run. The addresses are those
  // of the first of them, except for the op's whole reads.
  int64_t first_row = 0;
  int64_t row_count = 0;
};

// Launches an op. If it returns an error, it must have written nothing.
using Kernel = std::function<absl::Status(const Operands&)>;

}  // namespace spillway

#endif  // SPILLWAY_OFFLOAD_OPERANDS_H_
