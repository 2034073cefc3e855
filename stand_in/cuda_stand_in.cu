#include <cuda_runtime.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "stand_in/cuda_stand_in.h"
#include "stand_in/pattern.h"

namespace spillway {
namespace {

constexpr int kRangesPerLaunch = 32;
constexpr int kThreadsPerBlock = 256;
constexpr int64_t kBytesPerBlock = 64 * kThreadsPerBlock;
constexpr int64_t kMaxBlocks = 2048;

// Passed by value, so that a launch needs no copy of its own.
struct Batch {
  PatternRange ranges[kRangesPerLaunch];
  int count = 0;
};

__device__ uint64_t NowNs() {
  uint64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__device__ int64_t ThreadIndex() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ int64_t ThreadCount() { return int64_t{gridDim.x} * blockDim.x; }

// A member of a packed group may be unaligned, and is then taken byte by byte.
__device__ int64_t WholeWords(const PatternRange& range) {
  return reinterpret_cast<uintptr_t>(range.data) % 8 == 0 ? range.bytes / 8 : 0;
}

__device__ void Report(KernelLog* log, int32_t op, int32_t tensor, int64_t offset) {
  if (atomicCAS(&log->any_wrong, 0U, 1U) != 0U) return;
  log->op = op;
  log->tensor = tensor;
  log->offset = offset;
}

__global__ void Check(const Batch batch, int32_t op, bool starts_op, KernelLog* log) {
  if (starts_op && ThreadIndex() == 0) log->op_start_ns = NowNs();
  for (int position = 0; position < batch.count; ++position) {
    const PatternRange range = batch.ranges[position];
    const int64_t words = WholeWords(range);
    for (int64_t word = ThreadIndex(); word < words; word += ThreadCount()) {
      if (static_cast<const uint64_t*>(range.data)[word] != PatternWord(range.seed, word)) {
        Report(log, op, range.tensor, 8 * word);
      }
    }
    for (int64_t byte = 8 * words + ThreadIndex(); byte < range.bytes; byte += ThreadCount()) {
      if (static_cast<const uint8_t*>(range.data)[byte] != PatternByte(range.seed, byte)) {
        Report(log, op, range.tensor, byte);
      }
    }
  }
}

__global__ void Fill(const Batch batch, uint64_t op_ns, const KernelLog* log) {
  for (int position = 0; position < batch.count; ++position) {
    const PatternRange range = batch.ranges[position];
    const int64_t words = WholeWords(range);
    for (int64_t word = ThreadIndex(); word < words; word += ThreadCount()) {
      static_cast<uint64_t*>(range.data)[word] = PatternWord(range.seed, word);
    }
    for (int64_t byte = 8 * words + ThreadIndex(); byte < range.bytes; byte += ThreadCount()) {
      static_cast<uint8_t*>(range.data)[byte] = PatternByte(range.seed, byte);
    }
  }
  if (ThreadIndex() != 0) return;
  const uint64_t start = log->op_start_ns;
  while (NowNs() - start < op_ns) {
  }
}

// Calls `launch(batch, blocks, is_first, is_last)` at least once, even with no ranges.
template <typename Launch>
void InBatches(const std::vector<PatternRange>& ranges, Launch launch) {
  size_t next = 0;
  do {
    const bool is_first = next == 0;
    Batch batch;
    int64_t largest = 0;
    for (; batch.count < kRangesPerLaunch && next < ranges.size(); ++next) {
      batch.ranges[batch.count++] = ranges[next];
      largest = std::max(largest, ranges[next].bytes);
    }
    const int64_t blocks = std::min(1 + largest / kBytesPerBlock, kMaxBlocks);
    launch(batch, static_cast<unsigned>(blocks), is_first, next == ranges.size());
  } while (next < ranges.size());
}

}  // namespace

const char* LaunchStandInOnCuda(void* stream, const StandInOp& op) {
  // Separate launches, so that an operand updated in place is checked before any of it is written.
  const auto queue = static_cast<cudaStream_t>(stream);
  InBatches(op.reads, [&](const Batch& batch, unsigned blocks, bool is_first, bool /*is_last*/) {
    Check<<<blocks, kThreadsPerBlock, 0, queue>>>(batch, op.op, is_first, op.log);
  });
  const auto op_ns = static_cast<uint64_t>(1e3 * op.time_us);
  InBatches(op.writes, [&](const Batch& batch, unsigned blocks, bool /*is_first*/, bool is_last) {
    Fill<<<blocks, kThreadsPerBlock, 0, queue>>>(batch, is_last ? op_ns : 0, op.log);
  });
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

}  // namespace spillway
