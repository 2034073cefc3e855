#include "planner/search/placement/schedule.h"

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <ranges>
#include <vector>

namespace spillway::search {
namespace {

using Type = Activity::Type;
constexpr Ticks kNever = std::numeric_limits<Ticks>::max() / 2;

// For each activity, how many of the releases must precede it, if room is handed on in order.
IndexedVector<ActivityId, size_t> ReleasesNeeded(const TimelineTrace& trace) {
  IndexedVector<ActivityId, size_t> needed;
  Bytes room = trace.initial_room;
  size_t used = 0;
  for (const Activity& activity : trace.activities) {
    for (room -= activity.room; room < 0; ++used) room += trace.releases[used].room;
    needed.push_back(used);
  }
  return needed;
}

// The backward pass of the critical path method. An activity must end before the next in its queue,
// before those that need its value, and before those that need the room that it frees.
IndexedVector<ActivityId, Ticks> LatestStarts(const SequenceLiveness& liveness,
                                              const TimelineTrace& trace) {
  const IndexedVector<ActivityId, size_t> needed = ReleasesNeeded(trace);
  IndexedVector<ActivityId, Ticks> latest(trace.activities.size(), kNever);  // Ends, until visited.
  IndexedVector<ValueId, Ticks> swapped_in_at(liveness.values.size(), kNever);
  std::array<std::array<Ticks, 2>, 3> next_in_queue;
  next_in_queue.fill({kNever, kNever});
  const auto must_end_by = [&](ActivityId id, Ticks time) {
    if (id != kNoActivity) latest[id] = std::min(latest[id], time);
  };
  const auto op_at = [&](Position at) { return at == kBeforeStep ? kNoActivity : trace.ops[at]; };

  Ticks room_wanted_at = kNever;
  for (int32_t index = trace.activities.next_id().value() - 1; index >= 0; --index) {
    const ActivityId id(index);
    const Activity& activity = trace.activities[id];
    Ticks& next =
        next_in_queue[static_cast<size_t>(activity.type)][static_cast<size_t>(activity.store)];
    must_end_by(id, std::min(next, std::max(trace.period, activity.end)));
    if (activity.from_last_step) must_end_by(id, activity.end);
    if (activity.type == Type::kSwapOut) {
      must_end_by(id, swapped_in_at[activity.value]);
      const std::optional<Position> reallocated_at = liveness.values[activity.value].reallocated_at;
      if (reallocated_at) must_end_by(id, latest[trace.ops[*reallocated_at]]);
    }
    if (activity.type == Type::kSwapIn) {
      must_end_by(id, latest[trace.ops[liveness.gaps[activity.gap].before]]);
    }
    next = latest[id] -= activity.end - activity.start;

    if (activity.type == Type::kSwapIn) {
      swapped_in_at[liveness.gaps[activity.gap].value] = next;
      must_end_by(op_at(liveness.gaps[activity.gap].after), next);
    } else if (activity.type == Type::kSwapOut && !activity.from_last_step) {
      must_end_by(op_at(liveness.values[activity.value].written), next);
    }
    if (activity.room > 0) room_wanted_at = std::min(room_wanted_at, next);
    for (size_t at = index > 0 ? needed[ActivityId(index - 1)] : 0; at < needed[id]; ++at) {
      must_end_by(trace.releases[at].op, room_wanted_at);
      must_end_by(trace.releases[at].swap_out, room_wanted_at);
    }
  }
  return latest;
}

}  // namespace

Schedule RelaxedSchedule(const SequenceLiveness& liveness, const TimelineTrace& trace,
                         double delay) {
  const IndexedVector<ActivityId, Ticks> latest = LatestStarts(liveness, trace);
  Schedule schedule{.period = trace.period};

  // A blend of two feasible schedules is feasible, and rounding down keeps it so.
  constexpr Ticks kParts = 16;
  const auto parts = static_cast<Ticks>(delay * kParts);
  for (const ActivityId id : trace.ops) {
    const Ticks earliest = trace.activities[id].start;
    schedule.ops.push_back({earliest + ((latest[id] - earliest) * parts / kParts), latest[id]});
  }

  std::array<Ticks, 2> queue = {0, 0};
  for (const Activity& swap_out : trace.activities) {
    if (swap_out.type != Type::kSwapOut) continue;
    Ticks& time = queue[static_cast<size_t>(swap_out.store)];
    if (!swap_out.from_last_step) {
      const Position writer = liveness.values[swap_out.value].written;
      time = std::max(time, schedule.ops[writer].start + liveness.duration(writer));
    }
    const Ticks end = time + swap_out.end - swap_out.start;
    schedule.swap_outs.push_back({swap_out.value, time, end, swap_out.from_last_step});
    time = end;
  }

  queue = {kNever, kNever};
  for (int32_t index = trace.activities.next_id().value() - 1; index >= 0; --index) {
    const Activity& swap_in = trace.activities[ActivityId(index)];
    if (swap_in.type != Type::kSwapIn) continue;
    Ticks& time = queue[static_cast<size_t>(swap_in.store)];
    time = std::min(time, schedule.ops[liveness.gaps[swap_in.gap].before].start) -
           (swap_in.end - swap_in.start);
    schedule.swap_ins.push_back({swap_in.gap, time, std::max(time, latest[ActivityId(index)])});
  }
  return schedule;
}

Schedule SynchronousSchedule(const SequenceLiveness& liveness, const Evicted& evicted) {
  Schedule schedule{.period = liveness.start.back()};
  for (Position position = 0; position <= liveness.boundary(); ++position) {
    schedule.ops.push_back({liveness.start[position], liveness.start[position]});
  }
  for (const GapId id : liveness.gaps.ids()) {
    if (EndsInSwapIn(liveness, evicted, id)) {
      const Ticks start = liveness.start[liveness.gaps[id].before];
      schedule.swap_ins.push_back({id, start, start});
    }
  }
  return schedule;
}

}  // namespace spillway::search
