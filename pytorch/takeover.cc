#include "pytorch/takeover.h"

#include <c10/core/DeviceGuard.h>
#include <c10/util/FunctionRef.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/StringUtil.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "pytorch/bystanders.h"
#include "pytorch/errors.h"
#include "pytorch/file_memory.h"
#include "pytorch/graphs.h"
#include "pytorch/lead.h"
#include "pytorch/open_op.h"

namespace spillway::pytorch {
namespace {

// The C library and PyTorch keep what is freed unless they are told not to.
constexpr size_t kTrimAfterBytes = 16 << 20;
constexpr size_t kLeastBytesForAFile = 64 << 10;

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

c10::DataPtr CopyToMemory(const Session& session, c10::StorageImpl& storage) {
  const c10::DeviceGuard on_device(session.device());
  c10::DataPtr memory =
      AllocateWithLead(session.platform().ordinary(), storage.nbytes(), LeadOf(storage));
  CopyBytes(storage, memory.get());
  return memory;
}

c10::DataPtr CopyToFileOrMemory(Session& session, c10::StorageImpl& storage) {
  const size_t bytes = storage.nbytes();
  const size_t allowance = session.outside_allowance_bytes();
  const void* const from = MemoryOf(storage).get();
  if (session.device().is_cpu() && from != nullptr && bytes >= kLeastBytesForAFile &&
      (bytes > allowance || session.outsiders().TakeMoreThan(allowance - bytes))) {
    if (c10::DataPtr copy = CopyToFile(session.swap_directory(), from, bytes, LeadOf(storage)))
      return copy;
  }
  return CopyToMemory(session, storage);
}

// Calls `use`, if the storage has a block, while CopyBytes can read it.
void WithBytesInReach(c10::StorageImpl& storage, c10::function_ref<void(Session&, Block&)> use) {
  Block* const block = Block::Of(storage);
  if (block == nullptr) return;
  // The block may be the last thing that keeps its session alive.
  const std::shared_ptr<Session> session = Session::Of(*block).shared_from_this();
  if (session->inherited() && MemoryOf(storage).get() == nullptr) Refuse(kLeftWithParent);
  if (block->exposed_at() != nullptr || session->inherited() || session->step() == nullptr) {
    use(*session, *block);
    return;
  }
  session->TakeCut();
  if (!session->FinishWorkOn(storage) || session->step() == nullptr ||
      Block::Of(storage) != block) {
    WithBytesInReach(storage, use);
    return;
  }
  session->OwnBlock(storage);
  const OperandList operands = {{.storage = Retain(storage), .read = true}};
  OpenOp op(*session, {.name = "move out"}, operands);
  use(*session, *block);
  op.End();
}

// Null unless its bytes are those of a file, such as a checkpoint, that the runtime can read.
TensorHandle TensorInItsFile(Session& session, c10::StorageImpl& storage, const char* name) {
  if (!session.device().is_cpu() || IsUnshared(session, storage)) return nullptr;
  void* const memory = MemoryOf(storage).get();
  const std::optional<PlaceInFile> place = FindUnwrittenFile(memory, storage.nbytes());
  if (!place) return nullptr;
  const size_t lead = LeadOf(storage);
  spillway_tensor* made = nullptr;
  Check(spillway_tensor_create(session.eager(), name, RoomFor(lead + storage.nbytes()), &made));
  TensorHandle tensor(made);
  const Error unreadable(spillway_tensor_use_file(made, place->path.c_str(),
                                                  place->offset - static_cast<int64_t>(lead),
                                                  static_cast<int64_t>(lead + storage.nbytes())));
  if (unreadable) return nullptr;
  DropPages(memory, storage.nbytes());
  return tensor;
}

// Null unless the storage has a lease.
Session* LessorOf(const c10::StorageImpl& storage) {
  for (Session* const session : Session::Running()) {
    if (session->step()->leases().Has(storage)) return session;
  }
  return nullptr;
}

void NoteMovedOut(Session& session, c10::StorageImpl& storage) {
  session.outsiders().Note(storage, [&] {
    return Outsider{
        .name = "a tensor that an op made", .reason = ReasonOfBar(storage), .lent = true};
  });
}

}  // namespace

bool IsUnshared(const Session& session, c10::StorageImpl& storage) {
  const c10::DataPtr& memory = MemoryOf(storage);
  // NumPy's view of a storage makes it lose its resizability. One from torch.load never had any,
  // but has no allocator either.
  return (memory.get_deleter() == session.platform().ordinary().raw_deleter() ||
          IsCopyInFile(memory) || IsStranded(memory)) &&
         (storage.resizable() || storage.allocator() == nullptr);
}

bool CanTakeMemory(const Session& session, c10::StorageImpl& storage, AdoptionRule rule) {
  const c10::DataPtr& memory = MemoryOf(storage);
  if (memory.get() == nullptr || IsBarred(storage)) return false;
  return IsUnshared(session, storage) || rule == AdoptionRule::kForced ||
         (rule == AdoptionRule::kUnsharedOrMapped &&
          storage.nbytes() <= session.budget_bytes() / 2 && !IsBorrowed(memory) &&
          IsInPrivateMapping(memory.get()));
}

bool CanAdopt(const Session& session, c10::StorageImpl& storage, AdoptionRule rule) {
  if (!session.IsLarge(storage) || IsCapturingOn(session.device())) return false;
  if (const Block* const block = Block::Of(storage)) {
    return block->owner().get() != &session && Session::Of(*block).unlocked_ops().empty();
  }
  return CanTakeMemory(session, storage, rule);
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
  const size_t lead = LeadOf(storage);
  const auto attach = [&](TensorHandle tensor, void* address) {
    unmark.release();
    Block::Attach(session.shared_from_this(), Retain(storage), own_allocator, std::move(tensor),
                  PastLead(address, lead), lead)
        .Seal(session.step()->seals_strictly());
  };
  if (TensorHandle tensor =
          foreign == nullptr ? TensorInItsFile(session, storage, name) : nullptr) {
    attach(std::move(tensor), nullptr);
    return;
  }
  const OperandList none;
  OpenOp op(session, {.name = name, .allocates = true}, none);
  void* address = nullptr;
  Check(spillway_eager_allocate(session.eager(), RoomFor(lead + storage.nbytes()), &address));
  CopyBytes(storage, PastLead(address, lead));
  // The old memory is freed while that copy is pending, and may be another stream's.
  if (foreign == nullptr && session.stream()) {
    session.platform().RecordUse(MemoryOf(storage), *session.stream());
  }
  spillway_tensor* tensor = nullptr;
  Check(spillway_eager_keep(session.eager(), address, /*in_place=*/false, &tensor));
  attach(TensorHandle(tensor), address);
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

void NoteOutsider(Session& session, const at::Tensor& tensor, const char* otherwise) {
  c10::StorageImpl& storage = *StorageOf(tensor);
  session.outsiders().Note(storage, [&] {
    std::string reason = ReasonOfBar(storage);
    if (reason.empty() && Block::Of(storage) != nullptr) reason = "it is in another budget";
    if (reason.empty() && !IsUnshared(session, storage)) {
      reason = "it shares memory with an array, a file or another process";
    }
    const std::string kind =
        tensor.is_nested() ? " nested tensor" : c10::str(" tensor of ", tensor.sizes());
    return Outsider{.name = c10::str("a ", tensor.scalar_type(), kind),
                    .reason = reason.empty() ? otherwise : reason};
  });
}

bool BeginLease(c10::StorageImpl& storage) {
  const Block* const block = Block::Of(storage);
  if (block == nullptr || block->owner()->inherited()) return false;
  const std::shared_ptr<Session> session = Session::Of(*block).shared_from_this();
  session->TakeCut();
  if (!session->FinishWorkOn(storage)) return BeginLease(storage);
  Step* const step = session->step();
  if (step == nullptr || session->OwnBlock(storage) == nullptr) return false;
  step->NoteOpsThread();
  return step->leases().Begin(storage);
}

void EndLease(c10::StorageImpl& storage) {
  if (Session* const lessor = LessorOf(storage)) lessor->step()->leases().End(storage);
}

void MoveOut(c10::StorageImpl& storage) {
  if (Session* const lessor = LessorOf(storage)) {
    lessor->step()->leases().Strand(storage);
    NoteMovedOut(*lessor, storage);
  }
  WithBytesInReach(storage, [&](Session& session, Block& block) {
    block.Detach(CopyToFileOrMemory(session, storage));
    // It takes no memory there, unless a step goes on to use it.
    if (!IsCopyInFile(MemoryOf(storage))) NoteMovedOut(session, storage);
  });
}

void GiveBack(c10::StorageImpl& storage) {
  WithBytesInReach(storage, [&](const Session& session, Block& block) {
    block.Detach(CopyToMemory(session, storage));
  });
}

[[gnu::cold, gnu::noinline]] void LeaveToPyTorch(c10::StorageImpl& storage, const char* reason) {
  Bar(storage, reason);
  MoveOut(storage);
}

c10::DataPtr CopyOutside(c10::StorageImpl& storage) {
  c10::DataPtr copy;
  WithBytesInReach(storage, [&](Session& session, Block& /*block*/) {
    copy = CopyToFileOrMemory(session, storage);
  });
  return copy;
}

}  // namespace spillway::pytorch
