#include "planner/check/large_ops.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <vector>

#include "base/bytes.h"
#include "base/index.h"
#include "proto/liveness.h"
#include "proto/slices.h"

namespace spillway {
namespace {

// Largest first. Slices of a smaller op could lower the least budget little, or not at all.
std::vector<OpIndex> LargeOps(const Graph& graph, const SliceRules& rules) {
  const Liveness liveness(graph);
  IndexedVector<OpIndex, Bytes> bytes(graph.ops.size());
  std::vector<OpIndex> ops;
  Bytes least = 0;
  for (const OpIndex op : graph.ops.ids()) {
    for (const TensorUse& use : liveness.OperandsOf(op))
      bytes[op] += graph.tensors[use.tensor].bytes;
    const bool slices = graph.ops[op].rows > 1 && rules.CheckOp(op).ok();
    if (slices) ops.push_back(op);
    least = std::max(least, bytes[op] / (slices ? kMostPlannedSlices : 2));
  }
  std::erase_if(ops, [&](OpIndex op) { return bytes[op] <= least; });
  std::ranges::stable_sort(ops, std::greater(), [&](OpIndex op) { return bytes[op]; });
  return ops;
}

// Sizes that suit the largest op, and then each further one for which slices grow little.
Slicing ChooseSizes(const Graph& graph, const std::vector<OpIndex>& ops, int64_t slices) {
  Slicing sizes;
  std::optional<double> largest_share;
  Bytes common_bytes = 0;  // Divides every operand so far.
  for (const OpIndex op : ops) {
    const int64_t rows = std::gcd(sizes.rows, graph.ops[op].rows);
    Bytes bytes = common_bytes;
    for (const TensorId id : RowOperands(graph.ops[op]))
      bytes = std::gcd(bytes, graph.tensors[id].bytes);
    const int64_t unit = kAlignment / std::gcd(bytes / rows, kAlignment);
    const int64_t slice_rows = AlignUp(((rows - 1) / slices) + 1, unit);
    const double share = static_cast<double>(slice_rows) / static_cast<double>(rows);
    if (slice_rows >= rows || share > largest_share.value_or(1)) continue;
    if (!largest_share) largest_share = 2 * share;
    sizes = {.rows = rows, .slice_rows = slice_rows};
    common_bytes = bytes;
  }
  return sizes;
}

}  // namespace

std::optional<Slicing> SliceLargeOps(const Graph& graph, int64_t slices) {
  if (!HasRows(graph)) return std::nullopt;
  const SliceRules rules(graph);
  std::vector<OpIndex> ops = LargeOps(graph, rules);
  Slicing slicing = ChooseSizes(graph, ops, slices);
  if (slicing.rows == 0) return std::nullopt;
  std::ranges::sort(ops);
  std::vector<SlicedChain>& chains = slicing.chains;
  for (const OpIndex op : ops) {
    if (!rules.CheckSizes(op, slicing).ok()) continue;
    if (!chains.empty() && chains.back().last_op.value() + 1 == op.value() &&
        rules.CheckJoins(op, chains.back()).ok()) {
      chains.back().last_op = op;
    } else {
      chains.push_back({op, op});
    }
  }
  return slicing;
}

}  // namespace spillway
