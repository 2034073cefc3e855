// The live ranges of one sequence of ops, cut into uses and gaps. Choosing what to swap is choosing
// which gaps to evict. A repeat ends the live range of the value that it overwrites at that value's
// last use, so recomputation needs no case of its own here or in any later stage.
//
// In the example (search.h), with # for a use and - for a gap:
//
//   position    0  1  2  3  4  5  boundary
//   w  1        #  -  -  -  -  #  #          with an empty head gap, and an empty tail gap
//   a  2        #  #  -  -  #
//   b  1           #  #  #
//   c  2              #  #
//   d  1                 #  #
//   e  1                    #  #
//   allocated   2  1  2  1  1  0  0
//   live        3  4  6  7  5  2  1
//   freed       0  0  0  3  3  1  0

#ifndef SPILLWAY_PLANNER_SEARCH_RESIDENCY_SEQUENCE_LIVENESS_H_
#define SPILLWAY_PLANNER_SEARCH_RESIDENCY_SEQUENCE_LIVENESS_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "base/index.h"
#include "planner/search/problem.h"
#include "proto/graph.h"

namespace spillway::search {

using GapId = Index<struct GapTag>;
using ValueId = Index<struct ValueTag>;

inline constexpr Position kBeforeStep = -1;

// A tensor's contents from one write to the next. It is swapped out once, however many of its gaps
// are evicted. A persistent tensor's last value is also the one that the next step starts with.
struct Value {
  TensorId tensor;
  Position written = kBeforeStep;  // If still kBeforeStep, a store always has it.
  // Where the tensor's next live range begins, if that is after this value's hold has ended. A
  // tensor has one allocation at a time, so that op waits for this value's swap-out.
  std::optional<Position> reallocated_at;
};

enum class GapEnd : uint8_t {
  kRead,
  kOverwrite,  // The old value must be kept until then, but need not come back.
  kRelease,    // The value is held, or an output, and is not used again.
  kBoundary,   // A persistent tensor's tail, from its last use to the end of the step.
};

enum class GapRule : uint8_t {
  kEither,  // The search decides.
  kKeep,    // The tensor is pinned.
  kEvict,   // It is always offloaded, or an input that has not been swapped in yet.
};

// A value is idle, and must not be lost, at the positions strictly between `after` and `before`.
//
// A persistent tensor has a head gap, from the start of the step to its first use, and a tail gap.
// It is resident if its head is kept, and then also takes room at the boundary. If its head is
// evicted, so is its tail. With only its tail evicted, it is loaded ahead of the boundary.
struct Gap {
  TensorId tensor;
  ValueId value;
  Position after = kBeforeStep;
  Position before = 0;
  Bytes room = 0;
  GapEnd end = GapEnd::kRead;
  GapRule rule = GapRule::kEither;
  std::optional<GapId> other_half;  // A head's tail, or a tail's head.

  bool is_head() const { return other_half.has_value() && after == kBeforeStep; }
  bool is_tail() const { return end == GapEnd::kBoundary; }
  bool Covers(Position position) const { return after < position && position < before; }
};

// A TensorUse at a position of the sequence, with what repeats can change about it.
struct Use {
  TensorId tensor;
  bool reads = false;
  bool writes = false;
  bool starts_pin = false;
  bool ends_pin = false;
  bool begins_live_range = false;  // It took no room until now.
  bool ends_live_range = false;    // It needs no room afterwards.
  bool ends_with_hold = false;     // Only its hold needs the value afterwards.
};

struct SequenceLiveness {
  SequenceLiveness(const Problem& source, Sequence ops);

  Position boundary() const { return static_cast<Position>(sequence.size()); }
  std::span<const Use> uses(Position position) const {
    return {all_uses.begin() + first_use[position], all_uses.begin() + first_use[position + 1]};
  }
  Ticks duration(Position position) const { return start[position + 1] - start[position]; }
  Ticks compute_time() const { return start[boundary()]; }

  const Problem* problem;
  Sequence sequence;
  IndexedVector<ValueId, Value> values;  // Those that are written are in order of `written`.
  IndexedVector<GapId, Gap> gaps;
  std::vector<GapId> gaps_by_start;
  std::vector<GapId> gaps_by_end;
  std::vector<Use> all_uses;
  IndexedVector<TensorId, Position> held_through;  // kBeforeStep for one that is not held.

  // By position, the boundary included. `first_use` and `start` have one more entry.
  std::vector<int32_t> first_use;
  std::vector<Ticks> start;  // If nothing stalls.
  // With every gap kept: the room that is taken as the op starts, that is given up as it ends, and
  // that is in use while it runs.
  std::vector<Bytes> allocated;
  std::vector<Bytes> freed;
  std::vector<Bytes> live;
};

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_RESIDENCY_SEQUENCE_LIVENESS_H_
