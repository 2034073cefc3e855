// Plans one step under a device budget: what is swapped, what is recomputed, and where everything
// lies. Every plan has passed the verifier, and the same input always gives the same plan.
//
//   SPILLWAY_ASSIGN_OR_RETURN(const auto strategy,
//                             MemOffloadStrategy::Create(statistic, {.budget_bytes = 8 * kGiB}));
//   if (strategy.need_swap()) Log(strategy.prediction().step_us);
//   Run(strategy.plan());

#ifndef SPILLWAY_PLANNER_MEM_OFFLOAD_STRATEGY_H_
#define SPILLWAY_PLANNER_MEM_OFFLOAD_STRATEGY_H_

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "planner/bound/certificate.h"
#include "planner/check/simulator.h"
#include "planner/graph_mem_statistic.h"
#include "planner/plan_options.h"
#include "proto/graph.h"
#include "proto/op_order.h"
#include "proto/plan.h"

namespace spillway {

// What MemOffloadStrategy::Create checks of the options, for a caller that plans later.
absl::Status ValidatePlanOptions(const Graph& graph, const PlanOptions& options);

class MemOffloadStrategy {
 public:
  // Fails with InvalidArgument for an ill-formed graph or bad options, with ResourceExhausted for
  // a budget that no plan meets, and with Cancelled if the progress callback says so.
  static absl::StatusOr<MemOffloadStrategy> Create(const Graph& graph, const PlanOptions& options);
  static absl::StatusOr<MemOffloadStrategy> Create(const GraphMemStatistic& statistic,
                                                   const PlanOptions& options);

  const Plan& plan() const { return plan_; }
  const Prediction& prediction() const { return prediction_; }
  const Certificate& certificate() const { return certificate_; }

  // Whether anything but the step's inputs is copied to or from a store.
  bool need_swap() const { return need_swap_; }

  // The ops in the order of their first runs. It is the graph's unless some are movable.
  // If the plan has a slicing, this and the events count ops as its PlannedGraph does.
  const OpOrder& order() const { return order_; }

  // The events before and after the first run of an op. Over all ops, in that order, these and the
  // runs themselves make up the plan. Recomputations are among the pre-compute events.
  std::span<const PlanEvent> PreComputeEvents(OpIndex op) const;
  std::span<const PlanEvent> PostComputeEvents(OpIndex op) const;

 private:
  // The events of one op are [begin, end), with its first run at `compute`.
  struct EventRange {
    size_t begin = 0;
    size_t compute = 0;
    size_t end = 0;
  };

  MemOffloadStrategy(const Graph& graph, Plan plan, const PlanOptions& options);

  Plan plan_;
  Prediction prediction_;
  Certificate certificate_;
  bool need_swap_ = false;
  OpOrder order_;
  IndexedVector<OpIndex, EventRange> ranges_;
};

}  // namespace spillway

#endif  // SPILLWAY_PLANNER_MEM_OFFLOAD_STRATEGY_H_
