#include "planner/search/placement/unplaced_plan.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace spillway::search {
namespace {

Ticks EndOf(const SequenceLiveness& liveness, const Schedule& schedule, Position position) {
  return schedule.ops[position].start + liveness.duration(position);
}

void AddOps(const SequenceLiveness& liveness, const Schedule& schedule,
            std::vector<TimedEvent>& events) {
  for (Position position = 0; position < liveness.boundary(); ++position) {
    const Schedule::Op& op = schedule.ops[position];
    const Ticks end = EndOf(liveness, schedule, position);
    events.push_back({TimedEvent::Type::kCompute, end, end, position});
    for (const Use& use : liveness.uses(position)) {
      if (use.begins_live_range) {
        events.push_back({TimedEvent::Type::kReserve, op.start, op.latest, position, use.tensor});
      }
      if (use.ends_live_range) {
        events.push_back({TimedEvent::Type::kRelease, end, end, position, use.tensor});
      }
    }
  }
}

void AddGaps(const SequenceLiveness& liveness, const Evicted& evicted, const Schedule& schedule,
             std::vector<TimedEvent>& events) {
  IndexedVector<ValueId, Ticks> stored_at(liveness.values.size());
  IndexedVector<ValueId, Ticks> last_step_stored_at(liveness.values.size());
  for (const Schedule::SwapOut& swap_out : schedule.swap_outs) {
    (swap_out.from_last_step ? last_step_stored_at : stored_at)[swap_out.value] = swap_out.end;
    if (swap_out.from_last_step) continue;
    events.push_back({TimedEvent::Type::kSwapOut, swap_out.start, swap_out.start, 0,
                      liveness.values[swap_out.value].tensor});
  }
  for (const Schedule::SwapIn& swap_in : schedule.swap_ins) {
    const Gap& gap = liveness.gaps[swap_in.gap];
    events.push_back(
        {gap.end == GapEnd::kOverwrite ? TimedEvent::Type::kReserve : TimedEvent::Type::kSwapIn,
         swap_in.start, swap_in.latest, gap.before, gap.tensor});
  }
  for (const GapId id : liveness.gaps.ids()) {
    const Gap& gap = liveness.gaps[id];
    if (evicted[id] != 0 && gap.after != kBeforeStep) {
      // The room comes free once the last op before the gap and the swap-out have both ended.
      const bool from_last_step = gap.after < liveness.values[gap.value].written;
      const Ticks time = std::max(EndOf(liveness, schedule, gap.after),
                                  (from_last_step ? last_step_stored_at : stored_at)[gap.value]);
      events.push_back({TimedEvent::Type::kRelease, time, time, gap.after, gap.tensor, true});
    } else if (gap.end == GapEnd::kRelease && gap.before <= liveness.boundary()) {
      const Ticks time = EndOf(liveness, schedule, gap.before - 1);
      events.push_back({TimedEvent::Type::kRelease, time, time, gap.before - 1, gap.tensor});
    }
  }
}

void FindAllocations(const SequenceLiveness& liveness, const Evicted& evicted,
                     UnplacedPlan& unplaced) {
  IndexedVector<TensorId, AllocationId> current(liveness.problem->graph().tensors.size());
  const TimedEventIndex last = unplaced.events.next_id();
  const auto begin = [&](TensorId tensor, Ticks time) {
    return current[tensor] = unplaced.allocations.Add({tensor, time, unplaced.period, last, last});
  };
  for (const GapId id : liveness.gaps.ids()) {
    if (liveness.gaps[id].is_head() && evicted[id] == 0) begin(liveness.gaps[id].tensor, 0);
  }
  unplaced.resident_count = unplaced.allocations.next_id().value();

  for (const TimedEventIndex index : unplaced.events.ids()) {
    TimedEvent& event = unplaced.events[index];
    if (event.type == TimedEvent::Type::kCompute) unplaced.computes.push_back(index);
    if (event.type == TimedEvent::Type::kSwapIn || event.type == TimedEvent::Type::kReserve) {
      event.allocation = begin(event.tensor, event.time);
    }
    if (event.type == TimedEvent::Type::kRelease) {
      event.allocation = current[event.tensor];
      Allocation& allocation = unplaced.allocations[event.allocation];
      allocation.to = event.time;
      allocation.idle = TimedEventIndex(unplaced.computes[event.position].value() + 1);
      allocation.end = index;
      allocation.ends_stored = event.ends_stored;
    }
  }
  unplaced.computes.push_back(last);
  for (AllocationId first(0); first.value() < unplaced.resident_count; ++first) {
    unplaced.allocations[current[unplaced.allocations[first].tensor]].resumes = first;
  }
}

}  // namespace

UnplacedPlan OrderEvents(const SequenceLiveness& liveness, const Evicted& evicted,
                         const Schedule& schedule) {
  UnplacedPlan unplaced{.period = schedule.period};
  AddOps(liveness, schedule, unplaced.events);
  AddGaps(liveness, evicted, schedule, unplaced.events);
  std::ranges::stable_sort(unplaced.events, {}, [](const TimedEvent& event) {
    return std::pair(event.time, event.type);
  });
  FindAllocations(liveness, evicted, unplaced);
  return unplaced;
}

}  // namespace spillway::search
