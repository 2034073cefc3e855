// A graph and its options, in the form that every stage of the search reads. It never changes, so
// all workers share it.
//
// In the example (search.h), a tick is a nanosecond. Op 0 takes 10,000 ticks, and a swap of `a`
// 20,000 each way. Op 5 lists `w` twice, but has two operands: `w`, read and written, and `e`.

#ifndef SPILLWAY_PLANNER_SEARCH_PROBLEM_H_
#define SPILLWAY_PLANNER_SEARCH_PROBLEM_H_

#include <cstdint>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "base/index.h"
#include "planner/bound/lower_bound.h"
#include "planner/plan_options.h"
#include "planner/search/parameters.h"
#include "proto/graph.h"
#include "proto/liveness.h"
#include "proto/plan.h"

namespace spillway::search {

// The ops in the order in which they run. Each appears once in graph order, and again wherever it
// is recomputed. What is dropped follows from this alone: a value dies when it is next overwritten.
using Sequence = std::vector<OpIndex>;

// An index into a Sequence. One past its end is the step boundary, which acts as an op of no
// duration that reads the resident tensors.
using Position = int32_t;

// Time as an integer, so that "ends exactly when the other starts" survives arithmetic.
using Ticks = int64_t;

// The graph with each of the tensors pinned over its extent. A persistent tensor stays on the
// device even if the step never uses it.
Graph WithPins(Graph graph, const std::vector<TensorId>& tensors);

// For the plans under these options.
LowerBounds BoundsOf(const Graph& graph, const PlanOptions& options, bool recompute);

class Problem {
 public:
  // The graph and the options must outlive the problem. Tensors that are never offloaded are
  // already pins of the graph.
  Problem(const Graph& graph, const PlanOptions& options, const SearchParameters& parameters = {});

  const Graph& graph() const { return graph_; }
  const PlanOptions& options() const { return options_; }
  const SearchParameters& parameters() const { return parameters_; }
  Bytes budget() const { return AlignDown(options_.budget_bytes); }

  // That of the graph's own order. SequenceLiveness extends it to repeats.
  const Liveness& graph_liveness() const { return liveness_; }
  // Each tensor once, in order of index.
  std::span<const TensorUse> operands(OpIndex op) const { return liveness_.OperandsOf(op); }
  // Sorted by first op. Those of one tensor share no op.
  const std::vector<Pin>& pins() const { return pins_; }
  Sequence GraphOrder() const;

  Bytes room(TensorId tensor, Bytes packed_bytes = 0) const {
    return packed_bytes != 0 ? packed_bytes : tensors_[tensor].room;
  }
  TensorKind kind(TensorId tensor) const { return tensors_[tensor].kind; }
  bool always_offloaded(TensorId tensor) const { return tensors_[tensor].always_offloaded; }
  bool in_file(TensorId tensor) const { return tensors_[tensor].in_file; }
  bool pinned_throughout(TensorId tensor) const { return tensors_[tensor].pinned_throughout; }

  // Every duration is at least one tick, so that sorting by time keeps an op behind the one before.
  Ticks OpTime(OpIndex op) const { return op_times_[op]; }
  Ticks SwapInTime(TensorId tensor, Store store) const;
  Ticks SwapOutTime(TensorId tensor, Store store) const;
  Ticks MoveTime(TensorId tensor) const;
  Ticks ToTicks(double microseconds) const;
  double ToMicroseconds(Ticks ticks) const { return static_cast<double>(ticks) / ticks_per_us_; }

  // The store that takes a tensor when there is no choice to make between the two.
  Store DefaultStore() const;
  Store DefaultStore(TensorId tensor) const {
    return in_file(tensor) ? Store::kDisk : DefaultStore();
  }
  bool MayUseDisk() const;

 private:
  struct TensorFacts {
    Bytes bytes = 0;
    Bytes swap_in_bytes = 0;
    Bytes swap_out_bytes = 0;
    Bytes room = 0;
    TensorKind kind = TensorKind::kActivation;
    bool always_offloaded = false;
    bool in_file = false;
    bool pinned_throughout = false;
  };

  const Graph& graph_;
  const PlanOptions& options_;
  SearchParameters parameters_;
  double ticks_per_us_;
  IndexedVector<TensorId, TensorFacts> tensors_;
  Liveness liveness_;
  IndexedVector<OpIndex, Ticks> op_times_;
  std::vector<Pin> pins_;
};

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_PROBLEM_H_
