// How full a pool or a store is.

#ifndef SPILLWAY_MEMORY_POOL_POOL_STATS_H_
#define SPILLWAY_MEMORY_POOL_POOL_STATS_H_

#include <cstdint>

#include "base/bytes.h"

namespace spillway {

struct BlockSize {
  Bytes requested = 0;
  Bytes granted = 0;
};

// reserved = live + pending + free, in granted bytes.
struct PoolStats {
  Bytes limit = 0;
  // Taken from the driver or the file system.
  Bytes reserved = 0;
  Bytes live = 0;
  // Freed, but not yet reused because enqueued work may still use it.
  Bytes pending = 0;
  Bytes free = 0;
  Bytes largest_hole = 0;
  Bytes peak_live = 0;
  Bytes peak_reserved = 0;
  int64_t live_blocks = 0;
  int64_t allocations = 0;
  int64_t failed_allocations = 0;
};

}  // namespace spillway

#endif  // SPILLWAY_MEMORY_POOL_POOL_STATS_H_
