// The rereading bound: every step runs the same events, so a persistent tensor is either read from
// the disk in each step, or takes room off the disk throughout. docs/bound.md has the proof.

#ifndef SPILLWAY_PLANNER_BOUND_REREADS_H_
#define SPILLWAY_PLANNER_BOUND_REREADS_H_

#include <span>

#include "base/bytes.h"
#include "planner/bound/link.h"
#include "proto/graph.h"

namespace spillway::bound {

// `room` is all that the tensors have off the disk. If `only` is not empty, others are left out.
double RereadBoundUs(const Graph& graph, std::span<const TensorId> only, Bytes room, bool recompute,
                     const Link& disk);

}  // namespace spillway::bound

#endif  // SPILLWAY_PLANNER_BOUND_REREADS_H_
