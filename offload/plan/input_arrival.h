// Lets an input wait for its step on the device, where the plan has room for it at the step's
// start.
//
//   before   ... MALLOC x at 0; SWAP_IN x; COMPUTE; FREE x; ...
//   after    ...                           COMPUTE; FREE x; ... MALLOC x at 0; SWAP_IN x
//
// The input is then a resident. Its last SWAP_IN copies nothing: it is its *arrival*, which stands
// for the executor's write between the steps, so that both are ordered like any swap. If others use
// its range earlier in the step, it arrives elsewhere and is moved. An output that lies in the way
// at the step's end is moved too.

#ifndef SPILLWAY_OFFLOAD_PLAN_INPUT_ARRIVAL_H_
#define SPILLWAY_OFFLOAD_PLAN_INPUT_ARRIVAL_H_

#include "base/bytes.h"
#include "proto/graph.h"
#include "proto/plan.h"

namespace spillway::offload {

// The plan is as for Compile. Does nothing if there is no such room, or the plan needs the input's
// stored copy for more than one load.
void LetInputArrive(const Graph& graph, TensorId input, Bytes arena_bytes, Plan& plan);

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_PLAN_INPUT_ARRIVAL_H_
