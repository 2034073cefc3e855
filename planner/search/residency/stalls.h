// Why a step takes longer than its ops: the stretches of its critical path that run through copies.
// They tell both searches where a change could help.
//
// The example (timeline.h) has one. Op 4 waited for the swap-in of `a`, which waited for the room
// that op 3 gave up. So 20 us are lost, and position 3 is tight.

#ifndef SPILLWAY_PLANNER_SEARCH_RESIDENCY_STALLS_H_
#define SPILLWAY_PLANNER_SEARCH_RESIDENCY_STALLS_H_

#include <vector>

#include "planner/search/residency/sequence_liveness.h"
#include "planner/search/residency/timeline.h"

namespace spillway::search {

struct Stall {
  Ticks lost = 0;               // The stretch's length, less the ops that it overlaps.
  std::vector<Position> tight;  // More room at any of these would shorten it.
  std::vector<GapId> swap_ins;
  std::vector<ValueId> swap_outs;
};

// From the last to the first.
std::vector<Stall> FindStalls(const SequenceLiveness& liveness, const TimelineTrace& trace);

// For when there must be fewer copies, whether or not they are in time: it blames them all, and the
// position at which most is live.
Stall StallOfEveryCopy(const SequenceLiveness& liveness, const TimelineTrace& trace);

// Blames the writes to the disk for their wear, since they may all be in time.
Stall StallOfWear(const TimelineTrace& trace, Ticks wear);

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_RESIDENCY_STALLS_H_
