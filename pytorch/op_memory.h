// Serves the allocations of the op that is running on this thread from the session's arena.

#ifndef SPILLWAY_PYTORCH_OP_MEMORY_H_
#define SPILLWAY_PYTORCH_OP_MEMORY_H_

#include <c10/core/Device.h>
#include <c10/util/SmallVector.h>
#include <spillway/eager.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "pytorch/errors.h"

namespace spillway::pytorch {

using TensorHandle = Owned<spillway_tensor, spillway_tensor_destroy>;

// Whole pages keep every tensor aligned for direct I/O.
inline int64_t RoomFor(size_t bytes) {
  constexpr size_t kPage = 4096;
  return static_cast<int64_t>((bytes + kPage - 1) / kPage * kPage);
}

// A generator takes its state through an address, in a method that cannot be wrapped.
inline bool IsManagedSize(size_t bytes, size_t smallest_bytes) {
  constexpr size_t kGeneratorStateBytes = 5056;
  return bytes >= smallest_bytes && bytes != kGeneratorStateBytes;
}

// It lives under the op lock, and a recomputation comes before its op's own, so there is at most
// one at a time.
class OpMemory {
 public:
  // What a request that finds no room comes to.
  enum class Shortage : uint8_t {
    kOverflow,     // PyTorch serves it, outside the budget.
    kFail,         // The op fails, even if its kernel recovers from the error.
    kOutOfMemory,  // cuDNN answers this one by choosing another algorithm, with other bits.
    // There is no op in the runtime, and so no room at all. The kernel is only tried, to see
    // whether it needs any. If it does, its results must be dropped.
    kTrial,
  };

  struct Options {
    spillway_eager* eager;
    c10::Device device;
    size_t smallest_bytes;
    Shortage shortage;
    // As in Site. The bits of further large allocations are added.
    uint32_t* large_allocations;
  };

  using Addresses = c10::SmallVector<void*, 8>;

  // Null if PyTorch is to serve the request.
  static void* AllocateIfInOp(c10::Device device, size_t bytes);
  // From any thread. False if the address is not one that AllocateIfInOp gave.
  static bool FreeIfOurs(void* address);
  static bool IsOpenOnThisThread();

  explicit OpMemory(const Options& options);
  OpMemory(const OpMemory&) = delete;
  OpMemory& operator=(const OpMemory&) = delete;
  // Whatever was neither freed nor kept is forgotten, so that freeing it later does nothing.
  ~OpMemory();

  // What is neither freed nor kept, in the order in which it was allocated.
  Addresses Loose();
  // The caller sees to it that PyTorch never frees the address.
  TensorHandle Keep(void* address);
  // For what outlives the op without being one of its results. It stays until it is freed.
  void KeepAsStray(void* address);

  const std::optional<Failure>& failure() const { return failure_; }
  // A kernel that has recovered from a refusal may have used another method, with other bits.
  bool must_fail() const { return failure_ && options_.shortage == Shortage::kFail; }
  int64_t overflow_bytes() const { return overflow_bytes_; }

 private:
  bool IsToServe(size_t bytes);
  void* Allocate(size_t bytes);
  void StopTrialIfLarge(size_t bytes);
  void OverflowOrRefuse(size_t bytes, Error refusal);
  void NoteRefusal();
  void Withdraw();
  // The runtime hears of frees on the op's own thread.
  void FlushFrees();
  void ReportFrees();

  const Options options_;
  // Guarded by the mutex in op_memory.cc, since any thread may free.
  Addresses loose_;
  Addresses freed_;
  std::atomic<bool> any_freed_ = false;
  // Whether other threads can find it. They need to only while something is loose.
  bool published_ = false;
  bool restores_onednn_ = false;
  std::optional<Failure> failure_;
  int64_t overflow_bytes_ = 0;
  uint32_t next_bit_ = 1;
};

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_OP_MEMORY_H_
