// The search for a plan: which ops to repeat, which values to swap, and where everything lies.
// Start here. docs/search.md says how to tune it.
//
// Words
//
//   sequence     The ops in the order in which they run. A position is an index into it.
//   repeat       A second or later run of an op, which recomputes a value that was dropped.
//   boundary     The position after the last op. The step repeats, so position zero follows it.
//   value        A tensor's contents from one write to the next.
//   live range   The positions over which a value is needed.
//   gap          A stretch of a live range in which no op uses the value.
//   evict, keep  A value spends an evicted gap in a store, and a kept gap on the device.
//   store        The host or the disk. A swap-out copies a value there, and a swap-in brings it
//                back. Swap-ins are prefetches: they start while earlier ops run.
//   room         Bytes of the device's arena, alignment included.
//   timeline     A fast model of a step, which counts bytes but knows no addresses.
//   stall        A stretch of the critical path that runs through copies, not ops.
//   chain        The repeats that make one dropped value again.
//   allocation   One unbroken stretch of a tensor on the device.
//   move         A kind of change that a search tries (SearchMove). Only in placement/ is it a copy
//                within the arena, as in a plan.
//   work         What the search counts instead of seconds.
//
// Stages
//
//   Problem                 problem.h                      sizes, times, and the graph's own order
//      |
//   Sequence  <---------.   recompute/recompute_search.h   adds repeats where the timeline stalls
//      |                |
//   SequenceLiveness    |   residency/sequence_liveness.h  live ranges and their gaps
//      |                |
//   Evicted   <------.  |   residency/eviction_search.h    which gaps are evicted
//      |             |  |
//   Timing, stalls --'--'   residency/timeline.h           when each copy runs
//      |
//   UnplacedPlan            placement/unplaced_plan.h      the events in order, without addresses
//      |
//   hints                   placement/hints.h              a packing of all allocations
//      |
//   Plan                    placement/placer.h             real offsets, judged by the simulator
//
// The graph's own order goes through all stages first (swap_planner.h). If that plan stalls, so do
// a few sequences with repeats (recompute_planner.h), and the fastest plan wins. A step that only
// streams weights from the disk has a short search before those (residency/streaming.h).
//
// The example
//
// The stages' headers follow this step, and tests/planner/search/example_test.cc checks every
// figure in them. Sizes are in MiB, and the budget is 5. The link copies one in 10 us.
//
//   op            0     1     2     3     4     5
//   time, us     10    20    20    20    20    20       110 in all; only op 0 is recomputable
//   w  1        read                          update    a parameter
//   a  2        write read              read
//   b  1              write read  read
//   c  2                    write read
//   d  1                          write read
//   e  1                                write read
//
// Op 3 needs 7 if everything stays. Swapping `a` gives a step of 130 us, and recomputing it 120.

#ifndef SPILLWAY_PLANNER_SEARCH_SEARCH_H_
#define SPILLWAY_PLANNER_SEARCH_SEARCH_H_

#include "absl/status/statusor.h"
#include "planner/plan_options.h"
#include "planner/search/parameters.h"
#include "planner/search/statistics.h"
#include "proto/graph.h"
#include "proto/plan.h"

namespace spillway::search {

// The graph and options must be valid, the budget must be at least the least one, and tensors that
// are never offloaded must be pins of the graph. The plan has not been verified.
absl::StatusOr<Plan> FindPlan(const Graph& graph, const PlanOptions& options,
                              const SearchParameters& parameters = {},
                              SearchStatistics* statistics = nullptr);

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_SEARCH_H_
