// Suggests an address for every allocation, by packing them all with the whole step in view.
//
// The step repeats, so time is a circle and each allocation an arc. The circle is cut at one
// moment; the arcs that cross it are stacked with no hole between them, and Pack fits the others
// around them. A contiguous group is one arc.
//
// In the example (unplaced_plan.h), the hints stay within the budget. Each row is one MiB:
//
//   us    0    10        30        50        70        90        110       130
//   4                              |ddddddddddddddddddddddddddddd|
//   3     |aaaaaaaaaaaaaa|ccccccccccccccccccc|         |eeeeeeeeeeeeeeeeeee|
//   2     |aaaaaaaaaaaaaa|ccccccccccccccccccc|aaaaaaaaaaaaaaaaaaa|
//   1          |bbbbbbbbbbbbbbbbbbbbbbbbbbbbb|aaaaaaaaaaaaaaaaaaa|
//   0     |wwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwww|

#ifndef SPILLWAY_PLANNER_SEARCH_PLACEMENT_HINTS_H_
#define SPILLWAY_PLANNER_SEARCH_PLACEMENT_HINTS_H_

#include <cstdint>

#include "base/bytes.h"
#include "planner/pack/pack.h"
#include "planner/search/placement/unplaced_plan.h"
#include "planner/search/residency/sequence_liveness.h"

namespace spillway::search {

enum class Cut : uint8_t { kAtPeak, kAtBoundary };

// Sets each allocation's hint, and returns the height that they reach.
Bytes AddHints(const SequenceLiveness& liveness, Cut cut, const PackOptions& options,
               UnplacedPlan& unplaced);

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_PLACEMENT_HINTS_H_
