// The window bound: the longest cycle through the ops' own times and through windows in which a
// link must carry a known number of bytes. docs/bound.md has the proofs.

#ifndef SPILLWAY_PLANNER_BOUND_WINDOWS_H_
#define SPILLWAY_PLANNER_BOUND_WINDOWS_H_

#include "planner/bound/gaps.h"
#include "planner/bound/link.h"

namespace spillway::bound {

// The bound is true of every plan that recomputes none of the gaps' values.
double WindowBoundUs(const Gaps& gaps, const Links& links);

}  // namespace spillway::bound

#endif  // SPILLWAY_PLANNER_BOUND_WINDOWS_H_
