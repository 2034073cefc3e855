// The text that explains how full a pool or a store is.

#ifndef SPILLWAY_MEMORY_POOL_DIAGNOSIS_H_
#define SPILLWAY_MEMORY_POOL_DIAGNOSIS_H_

#include <map>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "base/bytes.h"
#include "memory/pool/bfc_allocator.h"
#include "memory/pool/pool_stats.h"

namespace spillway {

// Live bytes by owner. The unnamed are left out.
using OwnerBytes = std::map<std::string_view, Bytes>;

// One line: live, pending and free bytes, the largest hole and the top owners.
std::string DescribeUsage(const PoolStats& stats, const OwnerBytes& owners);

// `cause` is why the memory could not grow, unless that is simply its limit.
absl::Status OutOfMemoryError(std::string_view memory_name, Bytes request, std::string_view owner,
                              std::string_view usage, const absl::Status& cause);

// A table of blocks and holes by power of two.
std::string DescribeBins(const BfcAllocator& allocator);

}  // namespace spillway

#endif  // SPILLWAY_MEMORY_POOL_DIAGNOSIS_H_
