#include "rehearsal/machine/address_space.h"

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <iterator>

#include "base/bytes.h"
#include "rehearsal/machine/access_history.h"

namespace spillway::rehearsal {
namespace {

// Keeps allocations from touching, so that the end of one is never taken for the start of another.
constexpr Bytes kGapBytes = 4 * kKiB;

}  // namespace

void* AddressSpace::Map(MemoryType type, int gpu, Bytes bytes) {
  const auto size = static_cast<size_t>(bytes + kGapBytes);
  void* const data = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) return nullptr;
  // Otherwise each scalar that is written would cost 2 MiB.
  madvise(data, size, MADV_NOHUGEPAGE);
  const AddressRange range = RangeAt(data, bytes);
  allocations_[range.begin] = {.range = range, .type = type, .gpu = gpu, .mapped = true};
  return data;
}

void AddressSpace::Register(AddressRange range, int gpu) {
  allocations_[range.begin] = {.range = range, .type = MemoryType::kPinned, .gpu = gpu};
}

void AddressSpace::Remove(const Allocation& allocation) {
  const AddressRange range = allocation.range;
  if (allocation.mapped) {
    munmap(reinterpret_cast<void*>(range.begin), static_cast<size_t>(range.bytes + kGapBytes));
  }
  allocations_.erase(range.begin);
}

const Allocation* AddressSpace::Find(uintptr_t address) const {
  const auto after = allocations_.upper_bound(address);
  if (after == allocations_.begin()) return nullptr;
  const Allocation& candidate = std::prev(after)->second;
  return address < candidate.range.end() ? &candidate : nullptr;
}

MemoryType AddressSpace::TypeOf(uintptr_t address) const {
  const Allocation* const allocation = Find(address);
  return allocation == nullptr ? MemoryType::kPageable : allocation->type;
}

}  // namespace spillway::rehearsal
