#include "planner/bound/rereads.h"

#include <algorithm>
#include <cstddef>
#include <limits>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "base/index.h"
#include "planner/bound/link.h"
#include "proto/graph.h"
#include "proto/liveness.h"

namespace spillway::bound {
namespace {

// More sizes than this are taken in ranges.
constexpr size_t kMostSizeRanges = 64;

struct Reread {
  Bytes bytes = 0;
  double us_per_byte = 0;  // Of its room.
};

// Of the tensors whose value is needed at all times, cheapest first.
std::vector<Reread> ListRereads(const Graph& graph, std::span<const TensorId> only, bool recompute,
                                const Link& disk) {
  IndexedVector<TensorId, bool> counts(graph.tensors.size(), only.empty());
  for (const TensorId id : only) counts[id] = true;
  const Liveness liveness(graph);
  std::vector<Reread> rereads;
  for (const TensorId id : graph.tensors.ids()) {
    const Tensor& tensor = graph.tensors[id];
    if (!counts[id] || !IsPersistent(tensor.kind) || tensor.bytes == 0) continue;
    const std::span<const TensorUse> uses = liveness.UsesOf(id);
    const bool may_be_dropped = std::ranges::any_of(uses, [&](const TensorUse& use) {
      return use.overwrites() || (use.writes && recompute && graph.ops[use.op].recomputable);
    });
    if (may_be_dropped || std::ranges::none_of(uses, &TensorUse::reads)) continue;
    rereads.push_back(
        {tensor.bytes, disk.TimeUs(SwapInBytes(tensor)) / static_cast<double>(tensor.bytes)});
  }
  std::ranges::stable_sort(rereads, {}, &Reread::us_per_byte);
  return rereads;
}

// The cheapest bytes first, and the last tensor in part. Infinite if there are too few.
double LeastTimeToFreeUs(std::span<const Reread> rereads, Bytes wanted, Bytes largest) {
  double us = 0;
  for (const Reread& reread : rereads) {
    if (reread.bytes > largest) continue;
    us += reread.us_per_byte * static_cast<double>(std::min(wanted, reread.bytes));
    wanted -= reread.bytes;
    if (wanted <= 0) return us;
  }
  return std::numeric_limits<double>::infinity();
}

}  // namespace

double RereadBoundUs(const Graph& graph, std::span<const TensorId> only, Bytes room, bool recompute,
                     const Link& disk) {
  const std::vector<Reread> rereads = ListRereads(graph, only, recompute, disk);
  Bytes excess = -room;
  std::vector<Bytes> sizes;
  for (const Reread& reread : rereads) {
    excess += reread.bytes;
    sizes.push_back(reread.bytes);
  }
  if (excess <= 0) return 0;
  std::ranges::sort(sizes);
  sizes.erase(std::ranges::unique(sizes).begin(), sizes.end());
  // Reading them all is the last resort.
  double least_us = LeastTimeToFreeUs(rereads, excess + room, sizes.back());
  const size_t stride = 1 + (sizes.size() / kMostSizeRanges);
  for (size_t first = 0; first < sizes.size(); first += stride) {
    const Bytes largest = sizes[std::min(first + stride, sizes.size()) - 1];
    least_us = std::min(least_us, LeastTimeToFreeUs(rereads, excess + sizes[first], largest));
  }
  return least_us;
}

}  // namespace spillway::bound
