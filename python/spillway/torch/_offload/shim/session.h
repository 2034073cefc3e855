// One eager runtime, and the PyTorch storages that live in it. The Python side serialises calls.

#pragma once

#include <c10/core/TensorImpl.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <spillway/eager.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "block.h"
#include "errors.h"
#include "op_memory.h"
#include "platform.h"

namespace spillway::shim {

// These mirror _shim.py.

enum OperandFlag : uint8_t { kWritten = 1, kPin = 2, kUnpin = 4 };
enum OpFlag : uint32_t {
  kAllocates = 1,
  kRepeatable = 2,
  kRetryable = 4,
  kAlwaysRecorded = 8,
  kProbes = 16
};
// The place of a tensor that is not among the op's addresses.
inline constexpr int32_t kUnmanaged = -1;

struct SessionOptions {
  const char* device;
  int64_t budget_bytes;
  int64_t host_budget_bytes;
  const char* swap_directory;
  const char* hardware;
  int64_t smallest_bytes;
  bool recompute;
  // What a Python callback returns is undefined if it raises, so it says so when it is done.
  void (*repeat)(int32_t op, void* const* reads, void* const* writes, bool* done);
};

struct OpenedOp {
  int32_t index;  // Negative if the op has nothing to do with the runtime, and so is not open.
  int32_t written;
  bool may_repeat;
};

struct Usage {
  int64_t planned_steps, on_demand_steps, plans_made, recomputed_ops;
  int64_t peak_device_bytes, host_bytes, disk_bytes, swapped_out_bytes, swapped_in_bytes;
  int64_t unmanaged_bytes, overflow_bytes;
  double stall_us;
};

using Tensors = std::span<c10::TensorImpl* const>;

class Session : public BlockOwner, public std::enable_shared_from_this<Session> {
 public:
  Session(const SessionOptions& options, Platform& platform);
  ~Session() { spillway_error_destroy(spillway_exposure_end(exposure_)); }

  // Seals every block. A step begins with the first op, so that what is dropped before it, as by
  // zero_grad, need not be saved.
  void Enter(bool strictly);
  void BeginStep(Tensors inputs, int64_t kind, int64_t size);
  void EndStep(bool abort);
  // Ends whatever is open, and exposes every block.
  void Leave(bool abort);

  // `places` receives each operand's position among the addresses of the op's reads.
  OpenedOp BeginOp(const char* name, Tensors operands, const uint8_t* operand_flags, uint32_t flags,
                   int32_t* places);
  // `places` receives each result's position among what the op has allocated.
  void EndOp(Tensors results, int32_t* places);
  // Throws what made an allocation fail, if that happened.
  void FailOp();

  // Without `forced`, only memory of which PyTorch is known to be the sole user is taken over.
  bool CanAdopt(c10::StorageImpl& storage, bool forced) const;
  void Adopt(const Storage& storage, const char* name);
  // Moves a block to PyTorch's own memory.
  void Release(const Storage& storage);
  // A storage is not adopted while it is held. Changes the count of holds, and returns it.
  static int Hold(const Storage& storage, int change);

  spillway_eager* eager() const { return eager_.get(); }
  Usage usage() const;
  // Why the last step ran on demand, if a reason was given.
  const std::string& fallback() const { return fallback_; }

 private:
  static spillway_error* Repeat(void* context, const spillway_operands* operands);

  Block* OwnBlock(c10::StorageImpl& storage) const;
  bool IsLarge(const c10::StorageImpl& storage) const;
  void PrepareUnmanaged(const Storage& storage, bool written);
  spillway_operands OpenInRuntime(const spillway_eager_op& op);
  void CloseOp(Tensors results, int32_t* places, bool failed);
  OpMemory::Options MemoryOptions(OpMemory::Shortage shortage) const;
  void UseCurrentStream();
  void Expose();

  const SessionOptions options_;  // But for its pointers to data.
  const c10::Device device_;
  Platform& platform_;
  Owned<spillway_device, spillway_device_destroy> runtime_device_;
  Owned<spillway_stream, spillway_stream_destroy> stream_;
  void* native_stream_ = nullptr;
  Owned<spillway_eager, spillway_eager_destroy> eager_;
  spillway_exposure* exposure_ = nullptr;

  bool strictly_ = true;
  bool in_step_ = false;
  bool in_op_ = false;
  std::vector<Storage> operands_;
  std::optional<OpMemory> op_memory_;

  std::string fallback_;
  int64_t overflow_bytes_ = 0;
  // The large storages that ops of the last step used where they were.
  std::unordered_map<const c10::StorageImpl*, int64_t> unmanaged_;
};

}  // namespace spillway::shim
