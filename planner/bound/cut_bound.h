// The cut bound of docs/bound.md: what a step needs after some op is loaded or computed again, and
// to compute it again takes its inputs.

#ifndef SPILLWAY_PLANNER_BOUND_CUT_BOUND_H_
#define SPILLWAY_PLANNER_BOUND_CUT_BOUND_H_

#include "base/bytes.h"
#include "planner/bound/link.h"
#include "proto/graph.h"

namespace spillway::bound {

double CutBoundUs(const Graph& graph, Bytes budget_bytes, const Links& links);

}  // namespace spillway::bound

#endif  // SPILLWAY_PLANNER_BOUND_CUT_BOUND_H_
