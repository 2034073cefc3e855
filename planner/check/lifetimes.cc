#include "planner/check/lifetimes.h"

#include <optional>

#include "base/index.h"
#include "proto/graph.h"

namespace spillway {

IndexedVector<TensorId, std::optional<LiveRange>> FindLifetimes(const Graph& graph) {
  const Liveness liveness(graph);
  IndexedVector<TensorId, std::optional<LiveRange>> lifetimes;
  for (const TensorId id : graph.tensors.ids()) lifetimes.Add(liveness.ExtentOf(id));
  return lifetimes;
}

}  // namespace spillway
