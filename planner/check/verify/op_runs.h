// The verifier's check of which ops a step runs, and in what order.
//
// Each op has one first run, and only recomputable ones are repeated. Ops that keep their place
// first run in graph order. Each op first runs on the values that it has in graph order, and the
// writes of each tensor keep their order.

#ifndef SPILLWAY_PLANNER_CHECK_VERIFY_OP_RUNS_H_
#define SPILLWAY_PLANNER_CHECK_VERIFY_OP_RUNS_H_

#include <cstddef>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "base/index.h"
#include "proto/graph.h"

namespace spillway::verify {

class OpRuns {
 public:
  explicit OpRuns(const Graph& graph);

  void BeginStep();
  absl::Status Run(OpIndex index, bool repeat);
  absl::Status EndStep() const;

 private:
  std::string Name(OpIndex index) const { return Describe(graph_, index); }
  absl::Status CheckOperands(OpIndex index) const;

  const Graph& graph_;
  IndexedVector<OpIndex, bool> keeps_place_;
  // For each operand of each op, the last op before it in the graph that writes the tensor.
  std::vector<OpIndex> writers_;
  IndexedVector<OpIndex, size_t> first_operand_;

  // Of the step in hand.
  IndexedVector<OpIndex, bool> has_run_;
  IndexedVector<TensorId, OpIndex> last_writer_;
  OpIndex next_in_place_;
};

}  // namespace spillway::verify

#endif  // SPILLWAY_PLANNER_CHECK_VERIFY_OP_RUNS_H_
