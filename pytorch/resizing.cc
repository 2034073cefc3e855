#include "pytorch/resizing.h"

#include <memory>

#include "pytorch/bars.h"
#include "pytorch/block.h"
#include "pytorch/deferred_op.h"
#include "pytorch/session.h"

namespace spillway::pytorch {

bool DropMemory(c10::StorageImpl& storage) {
  Block* block = Block::Of(storage);
  if (block == nullptr || !storage.resizable()) return false;
  // The block may be the last thing that keeps its session alive.
  const std::shared_ptr<Session> session = Session::Of(*block).shared_from_this();
  // The backlog would take the storage's next tensor for this one.
  if (!session->inherited() && !session->FinishWorkOn(storage)) return DropMemory(storage);
  block = Block::Of(storage);
  if (block == nullptr || block->pinned()) return false;
  storage.set_nbytes(0);
  block->Detach({nullptr, storage.device()});
  return true;
}

bool TakeMemory(c10::StorageImpl& empty, c10::StorageImpl& fresh) {
  const Block* const block = Block::InStep(fresh);
  if (block == nullptr || block->tensor() == nullptr || Session::Of(*block).step() == nullptr ||
      empty.nbytes() > 0 || !empty.resizable() || Block::MayHaveOne(empty) || IsBarred(empty)) {
    return false;
  }
  HandOver(Session::Of(*block), fresh, empty);
  empty.set_nbytes(fresh.nbytes());
  return true;
}

}  // namespace spillway::pytorch
