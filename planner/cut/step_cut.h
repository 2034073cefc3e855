// A cut through a step, after one of its ops. Each value from before the cut that is needed after
// it is either carried across, or made again by running its op again, which needs that op's inputs
// in turn. For given prices of bytes and of time, the cheapest choice is a minimum cut of a
// network:
//
//   source --> value that is read later --(its bytes)--> its op --(its time)--> sink
//                                                          |
//                                                          '--> the op's inputs --> ...
//
// The bound uses what that choice costs, and the search the choice itself.

#ifndef SPILLWAY_PLANNER_CUT_STEP_CUT_H_
#define SPILLWAY_PLANNER_CUT_STEP_CUT_H_

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/index.h"
#include "proto/graph.h"

namespace spillway {

class StepCut {
 public:
  struct Choice {
    double cost = 0;               // No choice is cheaper.
    std::vector<OpIndex> repeats;  // In graph order.
  };

  // Cuts where the loads that are left would take longest beyond the ops that are left, if nothing
  // were made again. None if they never take longer. The graph is valid, and outlives the result.
  static std::optional<StepCut> AtHardestOp(const Graph& graph, Bytes budget_bytes,
                                            double load_us_per_byte);

  OpIndex last_op() const { return last_op_; }
  double time_after_us() const { return time_after_us_; }

  // `repeatable` says which ops may run again. The work is bounded, and on a very large graph the
  // repeats may then cost more than the cheapest choice.
  Choice Choose(const IndexedVector<OpIndex, bool>& repeatable, double per_byte,
                double per_us) const;

 private:
  struct Value {
    Bytes bytes = 0;
    std::optional<OpIndex> writer;
    std::optional<OpIndex> last_reader;
  };

  explicit StepCut(const Graph& graph);

  const Graph* graph_;
  std::vector<Value> values_;                       // In the order in which they are written.
  std::vector<std::pair<OpIndex, int32_t>> reads_;  // Each op with each value that it reads.
  OpIndex last_op_;
  double time_after_us_ = 0;
};

}  // namespace spillway

#endif  // SPILLWAY_PLANNER_CUT_STEP_CUT_H_
