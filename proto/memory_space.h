// Where a copy of a tensor can lie: on the device, or in one of the two stores behind it.

#ifndef SPILLWAY_PROTO_MEMORY_SPACE_H_
#define SPILLWAY_PROTO_MEMORY_SPACE_H_

#include <cstdint>

#include "proto/plan.h"

namespace spillway {

enum class MemorySpace : uint8_t { kDevice, kHost, kDisk };

constexpr MemorySpace SpaceOf(Store store) {
  return store == Store::kHost ? MemorySpace::kHost : MemorySpace::kDisk;
}

}  // namespace spillway

#endif  // SPILLWAY_PROTO_MEMORY_SPACE_H_
