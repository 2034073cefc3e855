#include "pytorch/takeover.h"

#include <c10/core/DeviceGuard.h>

#include <cinttypes>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <fstream>
#include <memory>
#include <string>
#include <utility>

#include "pytorch/errors.h"
#include "pytorch/open_op.h"

namespace spillway::pytorch {
namespace {

// The C library and PyTorch keep what is freed unless they are told not to.
constexpr size_t kTrimAfterBytes = 16 << 20;

bool IsInPrivateMapping(const void* memory) {
  const auto address = reinterpret_cast<uintptr_t>(memory);
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    uintptr_t start = 0;
    uintptr_t end = 0;
    char sharing = 0;
    uintmax_t inode = 0;
    // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the kernel wrote them.
    std::sscanf(line.c_str(), "%" SCNxPTR "-%" SCNxPTR " %*3c%c %*s %*s %ju", &start, &end,
                &sharing, &inode);
    if (start <= address && address < end) return sharing == 'p' && inode != 0;
  }
  return false;
}

void CopyAndDetach(const Session& session, c10::StorageImpl& storage, Block& block) {
  const c10::DeviceGuard on_device(session.device());
  c10::DataPtr memory = session.platform().ordinary().allocate(storage.nbytes());
  session.platform().Copy(session.device(), memory.get(), MemoryOf(storage).get(),
                          storage.nbytes());
  block.Detach(std::move(memory));
}

void NoteUseOfExposed(const Block& block) {
  Session& owner = Session::Of(block);
  if (const auto stream = owner.platform().CurrentStream(owner.device())) owner.NoteStream(*stream);
}

}  // namespace

bool CanAdopt(const Session& session, c10::StorageImpl& storage, Claim claim) {
  if (!session.IsLarge(storage)) return false;
  if (const Block* const block = Block::Of(storage)) return block->owner().get() != &session;
  const c10::DataPtr& memory = MemoryOf(storage);
  if (memory.get() == nullptr || IsBarred(storage)) return false;
  // NumPy's view of a storage makes it lose its resizability. One from torch.load never had any,
  // but has no allocator either.
  const bool unshared = memory.get_deleter() == session.platform().ordinary().raw_deleter() &&
                        (storage.resizable() || storage.allocator() == nullptr);
  return unshared || claim == Claim::kForced ||
         (claim == Claim::kUnsharedOrMapped && storage.nbytes() <= session.budget_bytes() / 2 &&
          IsInPrivateMapping(memory.get()));
}

void Adopt(Session& session, c10::StorageImpl& storage, const char* name) {
  if (Block::InStep(storage) != nullptr) {
    Refuse("a tensor is out of reach in a step that was offloaded with other options");
  }
  const OperandList none;
  OpenOp op(session, {.name = name, .allocates = true}, none);
  void* address = nullptr;
  Check(spillway_eager_allocate(session.eager(), RoomFor(storage.nbytes()), &address));
  session.platform().Copy(session.device(), address, MemoryOf(storage).get(), storage.nbytes());
  // The old memory is freed while that copy is pending, and may be another stream's.
  if (const Block* const block = Block::Of(storage)) {
    NoteUseOfExposed(*block);
  } else if (session.stream()) {
    session.platform().RecordUse(MemoryOf(storage), *session.stream());
  }
  spillway_tensor* tensor = nullptr;
  Check(spillway_eager_keep(session.eager(), address, /*in_place=*/false, &tensor));
  Block::Attach(session.shared_from_this(), Retain(storage), TensorHandle(tensor), address)
      .Seal(session.step()->seals_strictly());
  op.End();
}

void AdoptAndTrim(Session& session, c10::StorageImpl& storage, const char* name) {
  static size_t untrimmed_bytes = 0;
  Adopt(session, storage, name);
  untrimmed_bytes += storage.nbytes();
  if (untrimmed_bytes < kTrimAfterBytes) return;
  session.platform().Trim();
  untrimmed_bytes = 0;
}

void MoveOut(c10::StorageImpl& storage) {
  Block* const block = Block::Of(storage);
  if (block == nullptr) return;
  // The block may be the last thing that keeps its session alive.
  const std::shared_ptr<Session> session = Session::Of(*block).shared_from_this();
  if (block->exposed_at() != nullptr) {
    if (!session->inherited()) NoteUseOfExposed(*block);
    CopyAndDetach(*session, storage, *block);
    return;
  }
  if (session->inherited()) Refuse(kLeftWithParent);
  if (session->step() == nullptr) Refuse(kOnDisk);
  if (const auto collective = session->step()->collectives().Using(&storage)) {
    Step::Finish(*session, collective);
    MoveOut(storage);
    return;
  }
  const OperandList operands = {{.storage = Retain(storage), .read = true}};
  OpenOp op(*session, {.name = "move out"}, operands);
  session->NoteUnmanaged(storage);
  CopyAndDetach(*session, storage, *block);
  op.End();
}

void LeaveToPyTorch(c10::StorageImpl& storage) {
  MoveOut(storage);
  Bar(storage);
}

}  // namespace spillway::pytorch
