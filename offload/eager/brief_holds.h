// Lets a plan recompute a tensor whose handle outlives its last use by a few ops, as most of an
// eager framework's do.
//
// A graph's hold forbids dropping the value at any time. An eager step needs less, since it leaves
// its plan to restore a dropped value that is asked for, and can restore whatever the plan still
// needs. So the planner is shown an op that takes no time and reads the tensor as its hold ends.

#ifndef SPILLWAY_OFFLOAD_EAGER_BRIEF_HOLDS_H_
#define SPILLWAY_OFFLOAD_EAGER_BRIEF_HOLDS_H_

#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "base/index.h"
#include "offload/plan/program.h"
#include "proto/graph.h"
#include "proto/plan.h"

namespace spillway::offload {

class BriefHolds {
 public:
  explicit BriefHolds(const Graph& recorded);

  // The recording, with an op named "release" in the place of each brief hold.
  const Graph& planning_graph() const { return planning_graph_; }
  // From a plan of that graph, a program of the recorded ops alone.
  absl::StatusOr<Program> Compile(const Plan& plan) const;

 private:
  std::shared_ptr<Graph> without_brief_holds_;
  Graph planning_graph_;
  // For each op of the planning graph. None for a release.
  IndexedVector<OpIndex, std::optional<OpIndex>> recorded_as_;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_EAGER_BRIEF_HOLDS_H_
