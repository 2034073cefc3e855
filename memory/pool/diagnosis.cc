#include "memory/pool/diagnosis.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/bytes.h"
#include "base/text.h"
#include "memory/pool/bfc_allocator.h"
#include "memory/pool/pool_stats.h"

namespace spillway {

std::string DescribeUsage(const PoolStats& stats, const OwnerBytes& owners) {
  std::string text = absl::StrCat(FormatBytes(stats.live), " live, ", FormatBytes(stats.pending),
                                  " pending, ", FormatBytes(stats.free), " free, largest hole ",
                                  FormatBytes(stats.largest_hole));
  if (stats.limit < kMaxBytes) absl::StrAppend(&text, ", limit ", FormatBytes(stats.limit));
  constexpr size_t kTopOwners = 3;
  using Owner = std::pair<std::string_view, Bytes>;
  std::vector<Owner> top(std::min(kTopOwners, owners.size()));
  std::partial_sort_copy(owners.begin(), owners.end(), top.begin(), top.end(),
                         [](const Owner& a, const Owner& b) { return a.second > b.second; });
  std::string_view separator = "; top owners: ";
  for (const auto& [name, bytes] : top) {
    absl::StrAppend(&text, std::exchange(separator, ", "), "\"", Printable(name), "\" ",
                    FormatBytes(bytes));
  }
  return text;
}

absl::Status OutOfMemoryError(std::string_view memory_name, Bytes request, std::string_view owner,
                              std::string_view usage, const absl::Status& cause) {
  std::string text = absl::StrCat("out of ", memory_name, " memory for ", FormatBytes(request));
  if (!owner.empty()) absl::StrAppend(&text, " (\"", Printable(owner), "\")");
  absl::StrAppend(&text, ": ", usage);
  if (!cause.ok()) absl::StrAppend(&text, "; ", cause.message());
  return absl::ResourceExhaustedError(text);
}

std::string DescribeBins(const BfcAllocator& allocator) {
  struct Tally {
    int64_t count = 0;
    Bytes bytes = 0;
  };
  struct Bin {
    Tally blocks;
    Tally holes;
  };
  std::map<Bytes, Bin> bins;
  allocator.ForEachChunk([&](BfcAllocator::Block block, Bytes /*offset*/, Bytes size) {
    Bin& bin = bins[static_cast<Bytes>(std::bit_floor(static_cast<uint64_t>(size)))];
    Tally& tally = block == BfcAllocator::kNoBlock ? bin.holes : bin.blocks;
    ++tally.count;
    tally.bytes += size;
  });
  std::string text =
      absl::StrFormat("%12s %9s %12s %9s %12s\n", "size from", "blocks", "in use", "holes", "free");
  for (const auto& [size, bin] : bins) {
    absl::StrAppendFormat(&text, "%12s %9d %12s %9d %12s\n", FormatBytes(size), bin.blocks.count,
                          FormatBytes(bin.blocks.bytes), bin.holes.count,
                          FormatBytes(bin.holes.bytes));
  }
  return text;
}

}  // namespace spillway
