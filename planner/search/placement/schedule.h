// The times at which placement takes ops and copies to run.
//
// In the example (timeline.h), every op is on the critical path. So is the swap-in of `a`, from 70
// to 90 us, and the schedule is the timeline's. Ops have slack in steps that the link limits.

#ifndef SPILLWAY_PLANNER_SEARCH_PLACEMENT_SCHEDULE_H_
#define SPILLWAY_PLANNER_SEARCH_PLACEMENT_SCHEDULE_H_

#include <vector>

#include "planner/search/residency/evictions.h"
#include "planner/search/residency/sequence_liveness.h"
#include "planner/search/residency/timeline.h"

namespace spillway::search {

struct Schedule {
  // `latest` is the last start that does not lengthen the step.
  struct Op {
    Ticks start = 0;
    Ticks latest = 0;
  };
  struct SwapIn {
    GapId gap;
    Ticks start = 0;
    Ticks latest = 0;
  };
  struct SwapOut {
    ValueId value;
    Ticks start = 0;
    Ticks end = 0;  // May be past the period.
    bool from_last_step = false;
  };

  std::vector<Op> ops;  // By position.
  std::vector<SwapIn> swap_ins;
  std::vector<SwapOut> swap_outs;
  Ticks period = 0;
};

// The timeline runs every op as early as it can, which fills the memory to the brim for long
// stretches and leaves placement no freedom. This schedule takes just as long, but keeps less: ops
// use the share `delay` of their slack, swap-outs are as early as they can be and swap-ins as late.
Schedule RelaxedSchedule(const SequenceLiveness& liveness, const TimelineTrace& trace,
                         double delay);

// Each swap-in right before its use. With no swap-outs listed, each comes right after the last use.
Schedule SynchronousSchedule(const SequenceLiveness& liveness, const Evicted& evicted);

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_PLACEMENT_SCHEDULE_H_
