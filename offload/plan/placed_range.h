// The range of the arena that a plan's resident or event gives a tensor.

#ifndef SPILLWAY_OFFLOAD_PLAN_PLACED_RANGE_H_
#define SPILLWAY_OFFLOAD_PLAN_PLACED_RANGE_H_

#include "base/byte_range.h"
#include "proto/graph.h"
#include "proto/plan.h"

namespace spillway::offload {

inline bool Places(const PlanEvent& event) {
  return event.type == EventType::kMalloc || event.type == EventType::kMove;
}

template <typename Placed>
ByteRange RangeOf(const Graph& graph, const Placed& placed) {
  return ByteRange::At(placed.offset, RoomFor(graph.tensors[placed.tensor], placed.packed_bytes));
}

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_PLAN_PLACED_RANGE_H_
