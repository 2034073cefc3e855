// What the bounds know of a graph: the stretches over which a value is idle but still needed, and
// the room that each op leaves for such values.
//
// The step repeats, so ops are numbered on through the steps: op `n + op_count()` is op `n` of the
// next step, and negative ops belong to the step before.

#ifndef SPILLWAY_PLANNER_BOUND_GAPS_H_
#define SPILLWAY_PLANNER_BOUND_GAPS_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "proto/graph.h"

namespace spillway::bound {

// A value is idle at the ops strictly between `from` and `to`.
struct Gap {
  Bytes bytes = 0;  // What a load copies, which may be less than the value's room.
  int32_t from = 0;
  int32_t to = 0;
  // The op that wrote the value, and where its last gap ends. Only if `dirty`.
  int32_t written = 0;
  int32_t dies = 0;
  bool dirty = false;  // An op wrote it, and it leaves the device only once all `bytes` are stored.
  bool recomputable = false;  // The op that wrote it may run again.
  bool is_first = false;      // Of a dirty value's gaps.
  bool is_read = true;        // Op `to` needs it on the device. Otherwise it only must not be lost.
  bool arrives = false;       // An input before its first use: it is off the device at op `from`.

  bool Covers(int32_t op) const { return from < op && op < to; }
  Gap Shifted(int32_t ops) const {
    Gap gap = *this;
    gap.from += ops;
    gap.to += ops;
    gap.written += ops;
    gap.dies += ops;
    return gap;
  }
};

// Values that take room only while they are operands, and that cost nothing to bring back.
struct Skipped {
  bool recomputable = false;          // Those that a recomputable op writes.
  bool arriving = false;              // Inputs before their first use.
  std::span<const TensorId> all_but;  // If not empty, the values of all other tensors.
};

class Gaps {
 public:
  // The graph has at least one op.
  Gaps(const Graph& graph, Bytes budget_bytes, Skipped skipped);

  int32_t op_count() const { return op_count_; }
  // Each gap once, in the step in which it ends.
  std::span<const Gap> all() const { return by_end_.gaps; }
  // The gaps that cover an op of step zero.
  std::vector<Gap> IdleAt(int32_t op) const;

  // The same op in step zero, for an op from one step before it to two steps after.
  int32_t Wrap(int32_t op) const {
    while (op >= op_count_) op -= op_count_;
    return op < 0 ? op + op_count_ : op;
  }

  // The budget, less the op's operands and what is pinned.
  Bytes Room(int32_t op) const { return room_[static_cast<size_t>(Wrap(op))]; }
  // The op in [first, end) of step zero at which the idle values exceed that room most.
  int32_t TightestOp(int32_t first, int32_t end) const;
  int32_t tightest_op() const { return tightest_op_; }
  bool everything_fits() const { return excess_[static_cast<size_t>(tightest_op_)] <= 0; }

  // The time of the ops strictly between two, which are at most a step apart.
  double TimeBetweenUs(int32_t from, int32_t to) const {
    const auto first = static_cast<size_t>(Wrap(from + 1));
    return time_before_us_[first + static_cast<size_t>(to - from - 1)] - time_before_us_[first];
  }
  double compute_us() const { return time_before_us_[static_cast<size_t>(op_count_)]; }

  // Each calls `visit(const Gap&)`.
  void ForEachEndingAt(int32_t op, auto visit) const { ForEach(by_end_, op, visit); }
  void ForEachStartingAt(int32_t op, auto visit) const { ForEach(by_start_, op, visit); }
  void ForEachWrittenAt(int32_t op, auto visit) const { ForEach(by_writer_, op, visit); }

 private:
  // Gaps sorted by one of their ops, each shifted so that this op is in step zero.
  struct Table {
    std::vector<Gap> gaps;
    std::vector<uint32_t> first;  // For each op, and one past the last.
  };

  Table Tabulate(std::span<const Gap> gaps, int32_t Gap::* key) const;
  void FindExcess();

  void ForEach(const Table& table, int32_t op, auto visit) const {
    const int32_t wrapped = Wrap(op);
    const auto row = static_cast<size_t>(wrapped);
    for (uint32_t index = table.first[row]; index < table.first[row + 1]; ++index) {
      visit(table.gaps[index].Shifted(op - wrapped));
    }
  }

  int32_t op_count_;
  std::vector<Bytes> room_;
  std::vector<double> time_before_us_;  // Over two steps.
  Table by_end_;
  Table by_start_;
  Table by_writer_;
  std::vector<Bytes> excess_;
  int32_t tightest_op_ = 0;
};

}  // namespace spillway::bound

#endif  // SPILLWAY_PLANNER_BOUND_GAPS_H_
