// Fits a plan to what only the runtime knows: where tensors really lie, and what room is left over.
// The result runs the same ops on the same values. Its inputs may be residents, so it is no plan
// for the verifier or a file.

#ifndef SPILLWAY_OFFLOAD_PLAN_FITTED_PLAN_H_
#define SPILLWAY_OFFLOAD_PLAN_FITTED_PLAN_H_

#include <vector>

#include "base/bytes.h"
#include "proto/graph.h"
#include "proto/plan.h"

namespace spillway::offload {

struct Circumstances {
  Bytes arena_bytes = 0;
  // There is a swap file, and no room on the host.
  bool disk_only = false;
  // They lie with the caller, and no op writes them.
  std::vector<TensorId> borrowed;
};

// The plan is as for Compile. In the result:
//  - borrowed tensors come from the disk's store, which reads them where they lie;
//  - if the plan knows no disk and there is nothing else, so do all the others;
//  - inputs that would pass through the disk, and then persistent tensors that would only rest
//    there, are residents of the arena's unused end for as far as that reaches;
//  - the other such inputs arrive in room that is free between steps, if there is any.
Plan FitPlan(const Graph& graph, Plan plan, const Circumstances& circumstances);

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_PLAN_FITTED_PLAN_H_
