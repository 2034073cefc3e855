// A step's kernels push the runtime's records out of the processor's caches before the next step
// needs them. A plan knows which are next, so they can arrive while a kernel runs.

#ifndef SPILLWAY_OFFLOAD_TABLE_WARM_H_
#define SPILLWAY_OFFLOAD_TABLE_WARM_H_

#include <cstddef>

#include "base/index.h"

namespace spillway::offload {

template <size_t kBytes>
void Warm(const void* object) {
  constexpr size_t kCacheLineBytes = 64;
  const auto* const bytes = static_cast<const std::byte*>(object);
  for (size_t at = 0; at < kBytes; at += kCacheLineBytes) __builtin_prefetch(bytes + at);
  // GCC takes a function that only prefetches for one that does nothing, and drops its calls.
  asm volatile("");
}

// For records that are read in order: the `kBytes` that follow this one.
template <size_t kBytes, typename Id, typename Record>
void WarmAfter(const IndexedVector<Id, Record>& records, Id id) {
  constexpr int kCount = (kBytes + sizeof(Record) - 1) / sizeof(Record);
  if (!records.contains(Id(id.value() + kCount + 1))) return;
  Warm<kBytes + 1>(&records[Id(id.value() + 1)]);
}

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_TABLE_WARM_H_
