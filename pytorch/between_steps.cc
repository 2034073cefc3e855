#include "pytorch/between_steps.h"

#include <c10/core/DeviceGuard.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>

#include "pytorch/op_lock.h"
#include "pytorch/operand_list.h"
#include "pytorch/pieces.h"
#include "pytorch/session.h"

namespace spillway::pytorch {
namespace {

// An op over lists of tensors borrows about this much of the GPU's memory at a time.
constexpr size_t kMostStagedBytes = 64 << 20;

// Gives a GPU's tensor that lies in pinned memory a copy on the device, for one op. PyTorch would
// copy from it in the wrong direction, which CUDA leaves undefined.
class Staging {
 public:
  Staging(const Operand& operand, Block& block)
      : operand_(operand),
        session_(Session::Of(block).shared_from_this()),
        home_(block.exposed_at()) {
    const c10::DeviceGuard on_device(session_->device());
    copy_ = session_->platform().ordinary().allocate(bytes());
    session_->platform().Copy(session_->device(), copy_.get(), home_, bytes());
    block.Lend(copy_.get());
  }
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging() {
    // An op that resizes a storage gives it other memory.
    if (Block* const block = Block::InStep(*operand_.storage)) block->TakeBack(home_);
  }

  void SaveWrites() const {
    if (!operand_.written || Block::InStep(*operand_.storage) == nullptr) return;
    session_->platform().Copy(session_->device(), home_, copy_.get(), bytes());
  }

 private:
  size_t bytes() const { return operand_.storage->nbytes(); }

  const Operand& operand_;
  const std::shared_ptr<Session> session_;
  void* const home_;
  c10::DataPtr copy_;
};

// Returns the operands that lie off their device.
OperandList NoteUses(const Call& call) {
  OperandList off_device;
  call.ForEachStorage([&](c10::StorageImpl& storage, uint8_t role) {
    Block* const block = Block::Of(storage);
    if (block == nullptr || block->exposed_at() == nullptr || block->owner()->inherited()) return;
    const bool written = (role & kWritten) != 0;
    if (written) block->NoteWritten();
    Session& session = Session::Of(*block);
    if (!session.stream()) return;
    session.NoteStream(*session.platform().CurrentStream(session.device()));
    if (!session.platform().IsOnDevice(block->exposed_at())) {
      AddOperand(off_device, storage, /*read=*/true, written);
    }
  });
  return off_device;
}

void RunStaged(const Call& call) {
  const OperandList off_device = NoteUses(call);
  std::deque<Staging> staged;
  for (const Operand& operand : off_device) {
    staged.emplace_back(operand, *Block::Of(*operand.storage));
  }
  call.Run();
  for (const Staging& each : staged) each.SaveWrites();
}

}  // namespace

void RunBetweenSteps(const Call& call) {
  const bool needs_staging = !NoteUses(call).empty();
  if (!call.op().is_aten) {
    // It may wait for threads that use managed tensors, or go on using its operands afterwards.
    const OpLock::Pause may_block;
    call.Run();
  } else if (!needs_staging) {
    call.Run();
  } else if (call.traits().has(kByPosition)) {
    RunInPieces(call, kMostStagedBytes, RunStaged);
  } else {
    RunStaged(call);
  }
}

}  // namespace spillway::pytorch
