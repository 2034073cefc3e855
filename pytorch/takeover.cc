#include "pytorch/takeover.h"

#include <c10/core/DeviceGuard.h>
#include <c10/util/ScopeExit.h>

#include <cinttypes>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <fstream>
#include <memory>
#include <string>
#include <utility>

#include "pytorch/bystanders.h"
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

// Arrays, buffers, DLPack and extensions all give PyTorch their memory through from_blob.
bool IsBorrowed(const c10::DataPtr& memory) {
  static const c10::DeleterFnPtr from_blob =
      c10::InefficientStdFunctionContext::makeDataPtr(nullptr, nullptr, c10::kCPU).get_deleter();
  return memory.get_context() == nullptr || memory.get_deleter() == from_blob;
}

// From a storage that is ordinary or has an address, or is sealed while its session has no step.
void CopyBytes(c10::StorageImpl& storage, void* to) {
  const Block* const block = Block::Of(storage);
  if (block != nullptr && MemoryOf(storage).get() == nullptr) {
    ReadSealed(*block, to, storage.nbytes());
    return;
  }
  const c10::Device device = storage.device();
  Platform::Of(device).Copy(device, to, MemoryOf(storage).get(), storage.nbytes());
  if (block == nullptr || block->exposed_at() == nullptr || block->owner()->inherited()) return;
  Session& owner = Session::Of(*block);
  if (const auto stream = owner.platform().CurrentStream(device))
    owner.exposures().NoteStream(*stream);
}

void CopyAndDetach(const Session& session, c10::StorageImpl& storage, Block& block) {
  const c10::DeviceGuard on_device(session.device());
  c10::DataPtr memory = session.platform().ordinary().allocate(storage.nbytes());
  CopyBytes(storage, memory.get());
  block.Detach(std::move(memory));
}

}  // namespace

bool CanAdopt(const Session& session, c10::StorageImpl& storage, AdoptionRule rule) {
  if (!session.IsLarge(storage)) return false;
  if (const Block* const block = Block::Of(storage)) {
    return block->owner().get() != &session && Session::Of(*block).unlocked_ops().empty();
  }
  const c10::DataPtr& memory = MemoryOf(storage);
  if (memory.get() == nullptr || IsBarred(storage)) return false;
  // NumPy's view of a storage makes it lose its resizability. One from torch.load never had any,
  // but has no allocator either.
  const bool unshared = memory.get_deleter() == session.platform().ordinary().raw_deleter() &&
                        (storage.resizable() || storage.allocator() == nullptr);
  return unshared || rule == AdoptionRule::kForced ||
         (rule == AdoptionRule::kUnsharedOrMapped &&
          storage.nbytes() <= session.budget_bytes() / 2 && !IsBorrowed(memory) &&
          IsInPrivateMapping(memory.get()));
}

void Adopt(Session& session, c10::StorageImpl& storage, const char* name) {
  const Block* const foreign = Block::Of(storage);
  if (Block::InStep(storage) != nullptr && Session::Of(*foreign).step() != nullptr) {
    Refuse("a tensor is out of reach in a step that was offloaded with other options");
  }
  c10::Allocator* const own_allocator = Block::Mark(storage);
  auto unmark = c10::make_scope_exit([&] { storage.set_allocator(own_allocator); });
  // Whoever comes after the mark waits for the op lock. Whoever came before is done, or has a bar.
  WaitForBystanders();
  if (foreign == nullptr && IsBarred(storage)) return;
  const OperandList none;
  OpenOp op(session, {.name = name, .allocates = true}, none);
  void* address = nullptr;
  Check(spillway_eager_allocate(session.eager(), RoomFor(storage.nbytes()), &address));
  CopyBytes(storage, address);
  // The old memory is freed while that copy is pending, and may be another stream's.
  if (foreign == nullptr && session.stream()) {
    session.platform().RecordUse(MemoryOf(storage), *session.stream());
  }
  spillway_tensor* tensor = nullptr;
  Check(spillway_eager_keep(session.eager(), address, /*in_place=*/false, &tensor));
  unmark.release();
  Block::Attach(session.shared_from_this(), Retain(storage), own_allocator, TensorHandle(tensor),
                address)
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
  if (session->inherited() && MemoryOf(storage).get() == nullptr) Refuse(kLeftWithParent);
  if (block->exposed_at() != nullptr || session->inherited() || session->step() == nullptr) {
    CopyAndDetach(*session, storage, *block);
    return;
  }
  session->OwnBlock(storage);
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
