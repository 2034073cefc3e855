// The trade-off bound: what does not fit at the tightest op is either swapped or computed again,
// and even the best mix of the two takes time. docs/bound.md has the proof.

#ifndef SPILLWAY_PLANNER_BOUND_TRADE_OFF_H_
#define SPILLWAY_PLANNER_BOUND_TRADE_OFF_H_

#include "planner/bound/gaps.h"
#include "planner/bound/link.h"
#include "proto/graph.h"

namespace spillway::bound {

// The bound is true of every plan. `gaps` includes the values that recomputable ops write.
double TradeOffBoundUs(const Graph& graph, const Gaps& gaps, const Links& links);

}  // namespace spillway::bound

#endif  // SPILLWAY_PLANNER_BOUND_TRADE_OFF_H_
