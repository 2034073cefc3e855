// The plan that a graph's steps follow, if they have one, as a program that is fitted to where the
// tensors lie now. Needs the engine's lock.

#ifndef SPILLWAY_OFFLOAD_ENGINE_GRAPH_PLAN_H_
#define SPILLWAY_OFFLOAD_ENGINE_GRAPH_PLAN_H_

#include <memory>
#include <optional>
#include <vector>

#include "offload/plan/program.h"
#include "offload/table/entry.h"
#include "offload/table/table.h"
#include "proto/graph.h"
#include "proto/plan.h"

namespace spillway::offload {

class GraphPlan {
 public:
  // The graph is the one that the engine runs.
  explicit GraphPlan(std::shared_ptr<const Graph> graph);

  const std::optional<Plan>& plan() const { return plan_; }
  // As for Compile. The prediction is zero if there is none.
  void Set(Plan plan, double predicted_step_us = 0);

  // The tensors that lie with the caller, and that no op writes.
  std::vector<TensorId> Borrowed(const Table& table, const Entries& entries) const;
  // There must be a plan.
  Plan Fitted(const Table& table, const Entries& entries) const;
  // Null without a plan. It stays the same one for as long as it fits.
  const std::shared_ptr<const Program>& ProgramFor(const Table& table, const Entries& entries);

 private:
  const std::shared_ptr<const Graph> graph_;
  std::vector<TensorId> read_only_;  // The persistent tensors that no op writes.
  std::optional<Plan> plan_;
  double predicted_step_us_ = 0;
  std::shared_ptr<const Program> program_;
  std::vector<TensorId> borrowed_;  // When the program was made.
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_ENGINE_GRAPH_PLAN_H_
