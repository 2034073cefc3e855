#include "pytorch/gradient_buckets.h"

#include <c10/core/ScalarType.h>
#include <c10/util/ScopeExit.h>

#include <cstddef>
#include <cstdint>
#include <utility>

#include "pytorch/bars.h"
#include "pytorch/block.h"
#include "pytorch/bystanders.h"
#include "pytorch/file_memory.h"
#include "pytorch/internals.h"
#include "pytorch/takeover.h"
#include "pytorch/twins.h"

namespace spillway::pytorch {
namespace {

thread_local bool making_buckets = false;

// Null for a bucket that the budget has room for.
c10::DataPtr MemoryForBucket(const Session& session, size_t bytes) {
  if (!session.device().is_cpu() || bytes <= session.budget_bytes() / 2) return {};
  return AllocateInFile(session.swap_directory(), bytes);
}

}  // namespace

void SetMakingBuckets(bool making) { making_buckets = making; }

bool IsMakingBuckets() { return making_buckets; }

[[gnu::cold, gnu::noinline]] bool MakeInFileIfBucket(Session& session, const Call& call) {
  if (call.op().name != "aten.empty.memory_format") return false;
  const c10::DimVector sizes = call.arguments()[0].toDimVector();
  const c10::IValue* const type = call.Argument(call.op().unset_type_argument);
  if (sizes.size() != 1 || !type->isInt()) return false;
  const size_t bytes = static_cast<size_t>(sizes[0]) * c10::elementSize(type->toScalarType());
  c10::DataPtr memory = MemoryForBucket(session, bytes);
  if (!memory) return false;
  call.RunWithArgument(0, c10::List<int64_t>({0}), [](const Call& empty) { empty.Run(); });
  c10::TensorImpl& bucket = *call.results()[0].toTensor().unsafeGetTensorImpl();
  bucket.set_storage_keep_dtype(c10::Storage(StorageOver(std::move(memory), bytes)));
  bucket.set_sizes_contiguous(sizes);
  return true;
}

bool KeepInFileIfBucket(Session& session, c10::StorageImpl& storage, bool written) {
  Platform& platform = session.platform();
  if (IsAllocatedInFile(MemoryOf(storage))) return true;
  if (!written || !session.bucket_sizes().contains(storage.nbytes()) || !IsInBackward() ||
      Block::MayHaveOne(storage) || !CanTakeMemory(session, storage, AdoptionRule::kUnshared)) {
    return false;
  }
  c10::DataPtr memory = MemoryForBucket(session, storage.nbytes());
  if (!memory) return false;
  // As in Adopt.
  c10::Allocator* const own_allocator = Block::Mark(storage);
  const auto unmark = c10::make_scope_exit([&] { storage.set_allocator(own_allocator); });
  WaitForBystanders();
  if (IsBarred(storage)) return false;
  platform.Copy(session.device(), memory.get(), MemoryOf(storage).get(), storage.nbytes());
  SetMemory(storage, std::move(memory));
  platform.Trim();
  return true;
}

}  // namespace spillway::pytorch
