// Turns a graph into one whose row-wise ops run a slice at a time. A plan with a slicing is a plan
// for that graph, so nothing after this point knows of rows.
//
//   graph     a = f(x)    b = g(a)    c = h(b)    y = sum(c)          g and h are a chain
//   sliced    a0 a1 = f(x)    b0 = g(a0)  c0 = h(b0)  b1 = g(a1)  c1 = h(b1)    y = sum(c0 c1)
//
// An activation or gradient that a chain uses by rows is *cut*: it becomes one tensor for each
// slice, its *pieces*. The first piece keeps its index, and the others follow the graph's own
// tensors. An op that is not sliced takes the pieces as a contiguous group.

#ifndef SPILLWAY_PROTO_SLICES_H_
#define SPILLWAY_PROTO_SLICES_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "base/index.h"
#include "proto/graph.h"
#include "proto/plan.h"

namespace spillway {

inline constexpr int64_t kMaxSlices = 256;

// What an op of the sliced graph does, in the terms of the given one. Its lists of operands start
// with one entry for each of that op's.
struct OpSlice {
  OpIndex op;
  int64_t first_row = 0;
  int64_t row_count = 0;  // Zero for all of an op that is not sliced.
  // If not empty, where the slice starts in each tensor that it reads.
  std::vector<Bytes> read_offsets;
};

struct SlicedGraph {
  Graph graph;  // No op of it has rows.
  IndexedVector<OpIndex, OpSlice> slices;
  // For each tensor of the given graph, its pieces in order. One that is not cut is its only piece.
  IndexedVector<TensorId, std::vector<TensorId>> pieces;
};

// The operands that a row-wise op divides, each once.
std::vector<TensorId> RowOperands(const Op& op);

// The graph with no op that works row by row.
Graph WithoutRows(Graph graph);

bool HasRows(const Graph& graph);

// Which ops of a valid graph can be sliced, and which together.
class SliceRules {
 public:
  explicit SliceRules(const Graph& graph);

  // A tensor that is pinned, or in a contiguous group, must stay in one piece.
  bool CanCut(TensorId tensor) const { return can_cut_[tensor]; }
  // Each says what is in the way, if anything.
  absl::Status CheckOp(OpIndex op) const;
  absl::Status CheckSizes(OpIndex op, const Slicing& slicing) const;
  // Whether the op can follow these ops of a chain.
  absl::Status CheckJoins(OpIndex op, const SlicedChain& chain) const;

 private:
  const Graph& graph_;
  IndexedVector<TensorId, bool> can_cut_;
  IndexedVector<OpIndex, bool> bounds_pin_;
  // The latest earlier op that writes what this one reads whole, or reads whole what this one
  // writes.
  IndexedVector<OpIndex, std::optional<OpIndex>> conflicts_;
};

// The graph is valid. Fails with InvalidArgument if it does not allow the slicing.
absl::StatusOr<SlicedGraph> Slice(const Graph& graph, const Slicing& slicing);

// The graph whose ops and tensors a verified plan counts. The given one may be that graph already.
class PlannedGraph {
 public:
  PlannedGraph(const Graph& graph, const Plan& plan);

  const Graph& operator*() const { return sliced_ ? *sliced_ : given_; }

 private:
  const Graph& given_;
  std::optional<Graph> sliced_;
};

}  // namespace spillway

#endif  // SPILLWAY_PROTO_SLICES_H_
