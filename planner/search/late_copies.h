// A plan is a cycle, and may be cut anywhere. The search lets copies run on past a step's last op,
// but an executor that lets the device drain between steps would wait for those:
//
//   compute   |  step  |      |  step  |           |  step  ||  step  |
//   copies           [ out ]        [ out ]        [ out ]   [ out ]
//
// So they are issued at the start of the next step instead, and their tensors become resident.

#ifndef SPILLWAY_PLANNER_SEARCH_LATE_COPIES_H_
#define SPILLWAY_PLANNER_SEARCH_LATE_COPIES_H_

#include "proto/graph.h"
#include "proto/hardware.h"
#include "proto/plan.h"

namespace spillway::search {

// Returns the plan as it is, unless that makes a step by itself faster.
Plan DeferLateCopies(const Graph& graph, Plan plan, const Hardware& hardware);

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_LATE_COPIES_H_
