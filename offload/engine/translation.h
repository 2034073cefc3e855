// Translates between the executor's graph and the one that the engine runs, whose ops are sliced as
// the plan says and stand in the plan's order. The engine knows an op by its place in that order.

#ifndef SPILLWAY_OFFLOAD_ENGINE_TRANSLATION_H_
#define SPILLWAY_OFFLOAD_ENGINE_TRANSLATION_H_

#include <memory>
#include <optional>
#include <vector>

#include "base/index.h"
#include "offload/operands.h"
#include "proto/graph.h"
#include "proto/op_order.h"
#include "proto/plan.h"
#include "proto/slices.h"

namespace spillway::offload {

class Translation {
 public:
  // The plan is null, or is verified and of the present version.
  Translation(std::shared_ptr<const Graph> graph, const Plan* plan);

  const Graph& given() const { return *given_; }
  const std::shared_ptr<const Graph>& running() const { return running_; }
  // The executor's op at each place.
  const OpOrder& order() const { return order_; }
  // The op at each place, as the plan counts them.
  const OpOrder& planned_order() const { return planned_order_; }

  // The engine's tensors that make up one of the executor's, in order.
  std::vector<TensorId> PiecesOf(TensorId tensor) const;
  // The result's reads may lie in `buffer`.
  Operands ForExecutor(Operands operands, std::vector<void*>& buffer) const;

 private:
  std::shared_ptr<const Graph> given_;
  std::shared_ptr<const Graph> running_;
  OpOrder order_;
  OpOrder planned_order_;
  std::optional<SlicedGraph> sliced_;  // Without its graph.
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_ENGINE_TRANSLATION_H_
