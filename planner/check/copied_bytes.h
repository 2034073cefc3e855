// The bytes by which a copy is timed and counted. Its room is the whole tensor's all the same.

#ifndef SPILLWAY_PLANNER_CHECK_COPIED_BYTES_H_
#define SPILLWAY_PLANNER_CHECK_COPIED_BYTES_H_

#include "base/bytes.h"
#include "proto/graph.h"
#include "proto/plan.h"

namespace spillway {

// The event is a swap or a move.
inline Bytes CopiedBytes(const Graph& graph, const PlanEvent& event) {
  const Tensor& tensor = graph.tensors[event.tensor];
  if (event.type == EventType::kSwapIn) return SwapInBytes(tensor);
  return event.type == EventType::kSwapOut ? SwapOutBytes(tensor) : tensor.bytes;
}

}  // namespace spillway

#endif  // SPILLWAY_PLANNER_CHECK_COPIED_BYTES_H_
