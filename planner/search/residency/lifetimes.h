// When each tensor is used, and when it lies idle, over one sequence of ops. Choosing what to swap
// is choosing which of the idle gaps to evict.

#ifndef SPILLWAY_PLANNER_SEARCH_RESIDENCY_LIFETIMES_H_
#define SPILLWAY_PLANNER_SEARCH_RESIDENCY_LIFETIMES_H_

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

// A tensor's contents from one write to the next. It is stored once, however many of its gaps are
// evicted. A persistent tensor's last value is also the one that the next step starts with.
struct Value {
  TensorId tensor;
  Position written = kBeforeStep;  // If still kBeforeStep, a store always has it.
  // Where the tensor is born again, if that is after the value's hold has ended. A tensor has one
  // range at a time, so that op waits for the value's store.
  std::optional<Position> reborn;
};

enum class GapEnd : uint8_t {
  kRead,
  kOverwrite,  // The old value must be kept until then, but need not come back.
  kRelease,    // The value is held, or an output, and is not used again.
  kBoundary,   // A persistent tensor's tail, from its last use to the end of the step.
};

enum class GapRule : uint8_t { kFree, kKeep, kEvict };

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
  GapRule rule = GapRule::kFree;
  std::optional<GapId> twin;  // A head's tail, or a tail's head.

  bool is_head() const { return twin.has_value() && after == kBeforeStep; }
  bool is_tail() const { return end == GapEnd::kBoundary; }
  bool Covers(Position position) const { return after < position && position < before; }
};

// A tensor that has to be on the device at a position: an operand, or one at an end of its pin.
struct Use {
  TensorId tensor;
  bool reads = false;
  bool writes = false;
  bool starts_pin = false;
  bool ends_pin = false;
  bool is_born = false;         // It had no range until now.
  bool dies = false;            // It needs no range afterwards.
  bool dies_with_hold = false;  // Only its hold needs the value afterwards.
};

struct Lifetimes {
  Lifetimes(const Problem& source, Sequence ops);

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
  std::vector<Bytes> born;   // Room taken as the op starts, and given up as it ends, with every
  std::vector<Bytes> dying;  // gap kept.
  std::vector<Bytes> live;
};

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_RESIDENCY_LIFETIMES_H_
