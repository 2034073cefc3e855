#include "pytorch/collectives.h"

#include <cstddef>
#include <memory>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <vector>

namespace spillway::pytorch {

c10::intrusive_ptr<c10d::Work> WorkOf(const Call& call) {
  if (call.results().empty() || !call.results().back().isObject()) return nullptr;
  return c10::static_intrusive_pointer_cast<c10d::Work>(
      call.results().back().toObjectRef().getSlot(0).toCapsule());
}

// Unlike the work, its future is complete while its callbacks run, and they may be what calls.
// Its failure is for the program to meet, when it waits.
void WaitFor(const c10::intrusive_ptr<c10d::Work>& work) {
  if (!work) return;
  c10::intrusive_ptr<c10::ivalue::Future> future;
  try {
    future = work->getFuture();
  } catch (const c10::Error&) {
    work->wait();  // A back end without futures has no callbacks either.
    return;
  }
  future->wait();
}

bool Collectives::Remove(const std::shared_ptr<Collective>& collective) {
  return std::erase(pending_, collective) > 0;
}

std::shared_ptr<Collective> Collectives::Using(const c10::StorageImpl* storage) const {
  for (const std::shared_ptr<Collective>& each : pending_) {
    for (const Operand& buffer : each->buffers) {
      if (buffer.storage.get() == storage) return each;
    }
  }
  return nullptr;
}

size_t Collectives::pinned_bytes() const {
  size_t bytes = 0;
  for (const std::shared_ptr<Collective>& each : pending_) {
    for (const Operand& buffer : each->buffers) bytes += buffer.storage->nbytes();
  }
  return bytes;
}

}  // namespace spillway::pytorch
