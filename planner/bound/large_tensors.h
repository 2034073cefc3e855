// The large-tensor bound: it tries every way in which the few largest values that are idle at the
// tightest op can leave and return, each in one piece. docs/bound.md has the proof.

#ifndef SPILLWAY_PLANNER_BOUND_LARGE_TENSORS_H_
#define SPILLWAY_PLANNER_BOUND_LARGE_TENSORS_H_

#include "planner/bound/gaps.h"
#include "planner/bound/link.h"

namespace spillway::bound {

// The bound is true of every plan that recomputes none of the gaps' values and has one queue each
// way.
double LargeTensorBoundUs(const Gaps& gaps, const Links& links);

}  // namespace spillway::bound

#endif  // SPILLWAY_PLANNER_BOUND_LARGE_TENSORS_H_
