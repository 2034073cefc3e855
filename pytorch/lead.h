// Some kernels of the CPU round differently if an operand is not aligned, as the tensors in a
// mapped checkpoint often are not. So a storage keeps its lead, the bytes by which it starts past
// an aligned address, wherever it is moved or copied.

#ifndef SPILLWAY_PYTORCH_LEAD_H_
#define SPILLWAY_PYTORCH_LEAD_H_

#include <c10/core/Allocator.h>
#include <c10/core/StorageImpl.h>
#include <c10/core/alignment.h>

#include <cstddef>
#include <cstdint>

#include "pytorch/internals.h"

namespace spillway::pytorch {

// For a storage that has an address.
inline size_t LeadOf(c10::StorageImpl& storage) {
  if (!storage.device().is_cpu()) return 0;
  return reinterpret_cast<uintptr_t>(MemoryOf(storage).get()) % c10::gAlignment;
}

inline void* PastLead(void* address, size_t lead) {
  return address == nullptr ? nullptr : static_cast<std::byte*>(address) + lead;
}

inline c10::DataPtr AllocateWithLead(c10::Allocator& allocator, size_t bytes, size_t lead) {
  c10::DataPtr memory = allocator.allocate(lead + bytes);
  if (lead == 0) return memory;
  void* const start = PastLead(memory.get(), lead);
  const c10::DeleterFnPtr deleter = memory.get_deleter();
  return {start, memory.release_context(), deleter, c10::kCPU};
}

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_LEAD_H_
