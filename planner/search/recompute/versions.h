// Which value each op must see, and so which sequences compute the same bytes as the graph. The
// search may therefore edit a sequence freely, and leave it to Prune to make sense of the result.
//
// In the example (search.h), op 4 must see the `a` that op 0 wrote. So 0 1 2 3 0 4 5 is as good as
// the graph's order. In 0 1 2 3 4 0 5 nothing reads the repeat's result, and Prune takes it out.

#ifndef SPILLWAY_PLANNER_SEARCH_RECOMPUTE_VERSIONS_H_
#define SPILLWAY_PLANNER_SEARCH_RECOMPUTE_VERSIONS_H_

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/index.h"
#include "planner/search/problem.h"
#include "proto/graph.h"

namespace spillway::search {

// A tensor's contents are named by the op that wrote them.
inline constexpr OpIndex kUnwritten(-1);

struct Version {
  TensorId tensor;
  OpIndex writer = kUnwritten;
};

class Versions {
 public:
  explicit Versions(const Problem& problem);

  std::span<const Version> reads(OpIndex op) const { return reads_[op]; }

  // It is recomputable, and writes nothing that anyone can see but later ops of the step, and the
  // executor through a restorable hold.
  bool CanRepeat(OpIndex op) const { return op != kUnwritten && repeatable_[op] != 0; }

  // The sequence without the repeats that would read the wrong values or whose results nothing
  // reads. Nothing if the first run of some op would read a wrong value, or a restorable hold would
  // find one when it is due. A hold is no reader: no repeat is kept for its sake alone.
  std::optional<Sequence> Prune(const Sequence& sequence) const;

 private:
  bool RestoresHolds(const Sequence& sequence) const;

  const Problem& problem_;
  IndexedVector<OpIndex, std::vector<Version>> reads_;
  IndexedVector<OpIndex, uint8_t> repeatable_;
  // The values under restorable holds that the first run of an op replaces, or is the last to hold.
  // In order of those ops.
  std::vector<std::pair<OpIndex, Version>> due_;
};

// The positions at which an op runs again.
std::vector<Position> Repeats(const Sequence& sequence);

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_RECOMPUTE_VERSIONS_H_
