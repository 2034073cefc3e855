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
IndexedVector<ActivityId, size_t> ReleasesNeeded(const Trace& trace) {
  IndexedVector<ActivityId, size_t> needed;
  Bytes room = trace.initial_room;
  size_t used = 0;
  for (const Activity& activity : trace.activities) {
    for (room -= activity.room; room < 0; ++used) room += trace.releases[used].room;
    needed.push_back(used);
  }
  return needed;
}

// The backward pass of the critical path method.
IndexedVector<ActivityId, Ticks> LatestStarts(const Lifetimes& lifetimes, const Trace& trace) {
  const IndexedVector<ActivityId, size_t> needed = ReleasesNeeded(trace);
  IndexedVector<ActivityId, Ticks> latest(trace.activities.size(), kNever);  // Ends, until visited.
  IndexedVector<ValueId, Ticks> reloaded_at(lifetimes.values.size(), kNever);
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
    if (activity.type == Type::kStore) {
      must_end_by(id, reloaded_at[activity.value]);
      const std::optional<Position> reborn = lifetimes.values[activity.value].reborn;
      if (reborn) must_end_by(id, latest[trace.ops[*reborn]]);
    }
    if (activity.type == Type::kLoad) {
      must_end_by(id, latest[trace.ops[lifetimes.gaps[activity.gap].before]]);
    }
    next = latest[id] -= activity.end - activity.start;

    if (activity.type == Type::kLoad) {
      reloaded_at[lifetimes.gaps[activity.gap].value] = next;
      must_end_by(op_at(lifetimes.gaps[activity.gap].after), next);
    } else if (activity.type == Type::kStore && !activity.from_last_step) {
      must_end_by(op_at(lifetimes.values[activity.value].written), next);
    }
    if (activity.room > 0) room_wanted_at = std::min(room_wanted_at, next);
    for (size_t at = index > 0 ? needed[ActivityId(index - 1)] : 0; at < needed[id]; ++at) {
      must_end_by(trace.releases[at].op, room_wanted_at);
      must_end_by(trace.releases[at].store, room_wanted_at);
    }
  }
  return latest;
}

}  // namespace

Schedule RelaxedSchedule(const Lifetimes& lifetimes, const Trace& trace, double delay) {
  const IndexedVector<ActivityId, Ticks> latest = LatestStarts(lifetimes, trace);
  Schedule schedule{.period = trace.period};

  // A blend of two feasible schedules is feasible, and rounding down keeps it so.
  constexpr Ticks kSteps = 16;
  const auto steps = static_cast<Ticks>(delay * kSteps);
  for (const ActivityId id : trace.ops) {
    const Ticks earliest = trace.activities[id].start;
    schedule.ops.push_back({earliest + ((latest[id] - earliest) * steps / kSteps), latest[id]});
  }

  std::array<Ticks, 2> queue = {0, 0};
  for (const Activity& store : trace.activities) {
    if (store.type != Type::kStore) continue;
    Ticks& time = queue[static_cast<size_t>(store.store)];
    if (!store.from_last_step) {
      const Position writer = lifetimes.values[store.value].written;
      time = std::max(time, schedule.ops[writer].start + lifetimes.duration(writer));
    }
    const Ticks end = time + store.end - store.start;
    schedule.stores.push_back({store.value, time, end, store.from_last_step});
    time = end;
  }

  queue = {kNever, kNever};
  for (int32_t index = trace.activities.next_id().value() - 1; index >= 0; --index) {
    const Activity& load = trace.activities[ActivityId(index)];
    if (load.type != Type::kLoad) continue;
    Ticks& time = queue[static_cast<size_t>(load.store)];
    time = std::min(time, schedule.ops[lifetimes.gaps[load.gap].before].start) -
           (load.end - load.start);
    schedule.loads.push_back({load.gap, time, std::max(time, latest[ActivityId(index)])});
  }
  return schedule;
}

Schedule SynchronousSchedule(const Lifetimes& lifetimes, const Evicted& evicted) {
  Schedule schedule{.period = lifetimes.start.back()};
  for (Position position = 0; position <= lifetimes.boundary(); ++position) {
    schedule.ops.push_back({lifetimes.start[position], lifetimes.start[position]});
  }
  for (const GapId id : lifetimes.gaps.ids()) {
    if (EndsInLoad(lifetimes, evicted, id)) {
      const Ticks start = lifetimes.start[lifetimes.gaps[id].before];
      schedule.loads.push_back({id, start, start});
    }
  }
  return schedule;
}

}  // namespace spillway::search
