// One op of a session's step, from when the runtime has put its operands on the device until they
// are sealed again. What its kernel allocates and returns becomes blocks.
//
//   OpenOp op(session, {.name = "aten.mm.default", .allocates = true}, operands);
//   op.ServeAllocations(OpMemory::Shortage::kFail, site);
//   call.Run();
//   op.End(call.results());

#ifndef SPILLWAY_PYTORCH_OPEN_OP_H_
#define SPILLWAY_PYTORCH_OPEN_OP_H_

#include <ATen/core/ivalue.h>
#include <spillway/eager.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "pytorch/op_memory.h"
#include "pytorch/operand_list.h"
#include "pytorch/repeat.h"
#include "pytorch/streams.h"

namespace spillway::pytorch {

class Session;
class Step;

class OpenOp {
 public:
  enum class Pinning : uint8_t { kNone, kPin, kUnpin };

  struct Options {
    const char* name;
    bool allocates = false;
    bool repeatable = false;
    Pinning pinning = Pinning::kNone;
  };

  // The operands are the session's, and the list outlives the op. Until the op is destroyed, the
  // step's stream is the current one.
  OpenOp(Session& session, const Options& options, const OperandList& operands);
  OpenOp(const OpenOp&) = delete;
  OpenOp& operator=(const OpenOp&) = delete;
  // Cancels an op that has neither ended nor failed.
  ~OpenOp();

  const spillway_operands& given() const { return given_; }
  // From now on, PyTorch's large allocations on this thread come from the arena.
  void ServeAllocations(OpMemory::Shortage shortage, Site& site);
  // Throws if the kernel was refused memory, although it has returned.
  void CheckServed() const;

  // `repeat` learns which of the results are the op's writes.
  void End(std::span<const c10::IValue> results = {}, Repeat* repeat = nullptr);
  // For a kernel that has thrown. Throws what refused it memory, if anything did.
  void Fail();

 private:
  using Storages = c10::SmallVector<c10::StorageImpl*, 6>;

  void BeginDetour(c10::Stream meant, const char* name);
  void NoteUsesAfterDetour(const Storages& results);
  void Cancel();
  void Close(std::span<const c10::IValue> results, Repeat* repeat, bool failed);
  void KeepAllocations(const Storages& results, Repeat* repeat);
  c10::StorageImpl* OwnerOf(const void* address, const Storages& results) const;

  Session& session_;
  Step& step_;
  const OperandList& operands_;
  std::optional<StreamDetour> detour_;
  spillway_operands given_ = {};
  std::optional<OpMemory> memory_;
  size_t kept_ = 0;
  const Pinning pinning_;
  bool open_ = false;
};

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_OPEN_OP_H_
