#include "pytorch/leases.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "pytorch/block.h"
#include "pytorch/errors.h"
#include "pytorch/open_op.h"
#include "pytorch/operand_list.h"
#include "pytorch/session.h"
#include "pytorch/streams.h"

namespace spillway::pytorch {
namespace {

// The ops that run meanwhile need room too.
constexpr size_t kLeasedPartsInBudget = 2;

struct StrandedMemory {
  std::shared_ptr<BlockOwner> owner;
  TensorHandle tensor;
};

void FreeStranded(void* context) {
  auto* const memory = static_cast<StrandedMemory*>(context);
  if (!memory->owner->inherited()) delete memory;
}

}  // namespace

bool IsStranded(const c10::DataPtr& memory) { return memory.get_deleter() == &FreeStranded; }

bool Leases::Has(const c10::StorageImpl& storage) const {
  return std::ranges::any_of(leases_,
                             [&](const Lease& each) { return each.storage.get() == &storage; });
}

std::vector<Leases::Lease>::iterator Leases::Find(const c10::StorageImpl& storage) {
  return std::ranges::find(leases_, &storage, [](const Lease& each) { return each.storage.get(); });
}

bool Leases::Begin(c10::StorageImpl& storage) {
  int count = 1;
  if (const auto lease = Find(storage); lease != leases_.end()) {
    if (Block::InStep(storage)->pinned()) {
      ++lease->count;
      return true;
    }
    // An op has resized it.
    count += lease->count;
    Unpin(lease);
  }
  size_t bytes = storage.nbytes();
  for (const Lease& lease : leases_) bytes += lease.storage->nbytes();
  if (bytes > session_.budget_bytes() / kLeasedPartsInBudget) return false;
  const OperandList operands = {{.storage = Retain(storage), .read = true, .written = true}};
  try {
    OpenOp(session_, {.name = "lease", .pinning = OpenOp::Pinning::kPin}, operands).End();
  } catch (const Failure& failure) {
    if (failure.code() != SPILLWAY_RESOURCE_EXHAUSTED) throw;
    return false;
  }
  leases_.push_back({Retain(storage), session_.platform().CurrentStream(session_.device()), count});
  return true;
}

void Leases::End(c10::StorageImpl& storage) {
  const auto lease = Find(storage);
  if (lease != leases_.end() && --lease->count == 0) Unpin(lease);
}

void Leases::Unpin(std::vector<Lease>::iterator place) {
  const Lease lease = std::move(*place);
  leases_.erase(place);
  if (lease.stream != session_.stream()) OrderAfter(*session_.stream(), *lease.stream);
  const Block* const block = Block::InStep(*lease.storage);
  if (block == nullptr || !block->pinned()) {
    // Only an abort ends a pin without an op.
    session_.step()->Disturb("a tensor was resized while a kernel had its address");
    return;
  }
  const OperandList operands = {{.storage = lease.storage, .read = true, .written = true}};
  OpenOp(session_, {.name = "end of lease", .pinning = OpenOp::Pinning::kUnpin}, operands).End();
}

[[gnu::noinline]] void Leases::Strand(c10::StorageImpl& storage) {
  const auto lease = Find(storage);
  if (lease == leases_.end()) return;
  const Storage kept = lease->storage;
  Block* const block = Block::InStep(storage);
  if (block == nullptr || !block->pinned()) {
    Unpin(lease);
    return;
  }
  void* const address = MemoryOf(storage).get();
  Check(spillway_eager_keep_pinned(session_.eager(), block->tensor()));
  auto memory =
      std::make_unique<StrandedMemory>(StrandedMemory{block->owner(), block->ShareTensor()});
  Error failed(Guard([&] { Unpin(lease); }));
  block->Detach({address, memory.release(), &FreeStranded, storage.device()});
  Check(failed.release());
}

void Leases::StrandAll() {
  while (!empty()) Strand(*leases_.back().storage);
}

}  // namespace spillway::pytorch
