#include "planner/search/residency/timeline.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include "absl/log/check.h"

namespace spillway::search {

Timeline::Timeline(const Lifetimes& lifetimes)
    : lifetimes_(lifetimes),
      problem_(*lifetimes.problem),
      stores_(problem_),
      lane_count_(problem_.options().use_disk ? 2 : 1),
      values_(lifetimes.values.size()) {}

Timing Timeline::Run(const Evicted& evicted, Bytes budget, Trace* trace) {
  Timing timing = Prepare(evicted, budget);
  trace_ = trace;
  RunStep();
  timing.step = now_;
  // Stores that run on into the next step slow it, so the second step is the one to time.
  if (const Ticks leftover = StoresEnd(); leftover > 0) {
    RunStep();
    timing.step = now_ + std::max<Ticks>(0, StoresEnd() - leftover);
  }
  if (trace_ != nullptr) {
    trace_->period = now_;
    for (Lane& lane : lanes_) {
      while (!lane.ready_stores.empty()) {
        if (lane.store.end != kIdle) now_ = lane.store.end;
        StartStore(lane);
      }
      now_ = trace_->period;
    }
  }
  return timing;
}

Timing Timeline::Prepare(const Evicted& evicted, Bytes budget) {
  stores_.AssignAll(lifetimes_, evicted);
  for (const ValueId value : stored_values_) values_[value] = {};
  for (Lane& lane : lanes_) {
    lane.loads.clear();
    lane.ready_stores.clear();
    lane.load = lane.store = {};
  }
  step_ = now_ = 0;

  Timing timing{.host_excess = stores_.host_excess()};
  ListCopies(evicted, timing);

  // A load may start at a position if it and all loads due before it fit beside every later op.
  // `headroom_` is how many bytes of loads, counted from the first, may have started by then.
  headroom_ = BytesInUse(lifetimes_, evicted);
  const Bytes capacity = std::max(budget, std::ranges::max(headroom_));
  room_ = capacity - (headroom_[0] - lifetimes_.born[0]);
  Bytes due = 0;
  auto next = load_order_.begin();
  for (Position position = 0; position <= lifetimes_.boundary(); ++position) {
    for (; next != load_order_.end() && lifetimes_.gaps[*next].before == position; ++next) {
      due += lifetimes_.gaps[*next].room;
    }
    if (position == 0) room_ += due;
    headroom_[position] = capacity - headroom_[position] + due;
  }
  for (Position position = lifetimes_.boundary(); position > 0; --position) {
    headroom_[position - 1] = std::min(headroom_[position - 1], headroom_[position]);
  }

  Bytes started = 0;
  Position earliest = 0;
  for (const GapId id : load_order_) {
    const Gap& gap = lifetimes_.gaps[id];
    started += gap.room;
    while (headroom_[earliest] < started) ++earliest;
    const Ticks duration = gap.end == GapEnd::kOverwrite
                               ? 1
                               : problem_.LoadTime(gap.tensor, stores_.store(gap.tensor));
    timing.copying += duration;
    LaneOf(gap.tensor)
        .loads.push_back(
            {id, gap.value, gap.before, std::max(earliest, gap.after + 1), gap.room, duration});
  }
  for (Lane& lane : lanes_) DelayLoads(lane);
  return timing;
}

void Timeline::ListCopies(const Evicted& evicted, Timing& timing) {
  freed_ = lifetimes_.dying;
  departures_.clear();
  stored_values_.clear();
  awaited_stores_.clear();
  load_order_.clear();
  for (const GapId id : lifetimes_.gaps_by_start) {
    if (evicted[id] == 0) continue;
    const Gap& gap = lifetimes_.gaps[id];
    if (gap.end == GapEnd::kRelease) freed_[gap.before - 1] -= gap.room;
    if (gap.after == kBeforeStep) continue;
    const Position written = lifetimes_.values[gap.value].written;
    if (written == kBeforeStep) {
      freed_[gap.after] += gap.room;
      continue;
    }
    departures_.push_back({gap.after, gap.value, gap.room});
    ValueState& value = values_[gap.value];
    const int32_t urgency = gap.after + (gap.after < written ? lifetimes_.boundary() : 0);
    value.urgency = value.is_stored ? std::min(value.urgency, urgency) : urgency;
    if (!std::exchange(value.is_stored, true)) {
      stored_values_.push_back(gap.value);
      if (const std::optional<Position> reborn = lifetimes_.values[gap.value].reborn) {
        awaited_stores_.emplace_back(*reborn, gap.value);
      }
      timing.copying += problem_.StoreTime(gap.tensor, stores_.store(gap.tensor));
    }
  }
  std::ranges::sort(stored_values_);
  std::ranges::sort(awaited_stores_);
  for (const GapId id : lifetimes_.gaps_by_end) {
    if (EndsInLoad(lifetimes_, evicted, id)) load_order_.push_back(id);
  }
}

// Stalls only add time, so a load that is in time on the stall-free clock is in time on any.
void Timeline::DelayLoads(Lane& lane) {
  const std::vector<Ticks>& start = lifetimes_.start;
  Ticks latest = kIdle;
  for (Load& load : std::views::reverse(lane.loads)) {
    latest = std::min(latest, start[load.needed_at]) - load.duration;
    if (latest <= start[load.earliest]) {
      latest = start[load.earliest];
    } else {
      const auto after =
          std::upper_bound(start.begin() + load.earliest, start.begin() + load.needed_at, latest);
      load.earliest = static_cast<Position>(after - start.begin()) - 1;
    }
  }
}

// How long after the boundary the slower store queue runs dry.
Ticks Timeline::StoresEnd() const {
  Ticks longest = 0;
  for (const Lane& lane : lanes_) {
    Ticks remaining = lane.store.end == kIdle ? 0 : lane.store.end - now_;
    for (const auto& [urgency, value] : lane.ready_stores) {
      remaining += problem_.StoreTime(lifetimes_.values[value].tensor, StoreOf(lane));
    }
    longest = std::max(longest, remaining);
  }
  return longest;
}

void Timeline::RunStep() {
  for (Lane& lane : lanes_) {
    lane.loads_done = 0;
    lane.leftover_stores = static_cast<int32_t>(lane.ready_stores.size());
    if (lane.store.end != kIdle) lane.store.end -= now_;
  }
  ++step_;
  now_ = 0;
  position_ = 0;
  next_departure_ = next_stored_value_ = next_awaited_store_ = 0;
  if (trace_ != nullptr) BeginTrace();

  const std::span lanes(lanes_.data(), lane_count_);
  while (position_ <= lifetimes_.boundary()) {
    if (compute_.end == kIdle) StartOp();
    Queue* first = &compute_;
    Lane* first_lane = nullptr;
    for (Lane& lane : lanes) {
      if (lane.load.end == kIdle && lane.loads_done < lane.loads.size()) StartLoad(lane);
      if (lane.store.end == kIdle && !lane.ready_stores.empty()) StartStore(lane);
      for (Queue* queue : {&lane.load, &lane.store}) {
        if (queue->end < first->end) {
          first = queue;
          first_lane = &lane;
        }
      }
    }
    CHECK(first->end != kIdle) << "the timeline is stuck at position " << position_;
    now_ = std::exchange(first->end, kIdle);
    cause_ = first->activity;
    if (first_lane == nullptr) {
      FinishOp();
    } else if (first == &first_lane->load) {
      ++first_lane->loads_done;
    } else {
      FinishStore(*first_lane);
    }
  }
}

void Timeline::BeginTrace() {
  trace_->activities.clear();
  trace_->releases.clear();
  trace_->ops.clear();
  trace_->activities.reserve(lifetimes_.start.size() + load_order_.size() + stored_values_.size());
  trace_->initial_room = room_;
  cause_ = kNoActivity;
  for (const ValueId value : stored_values_) values_[value].last_user = kNoActivity;
  for (Lane& lane : lanes_) {
    if (lane.store.end == kIdle) continue;
    lane.store.activity = trace_->activities.Add({.type = Activity::Type::kStore,
                                                  .store = StoreOf(lane),
                                                  .from_last_step = true,
                                                  .value = lane.storing,
                                                  .end = lane.store.end});
  }
}

inline void Timeline::StartOp() {
  const Bytes born = lifetimes_.born[position_];
  if (born > room_) return;
  for (; next_awaited_store_ < awaited_stores_.size(); ++next_awaited_store_) {
    const auto [position, value] = awaited_stores_[next_awaited_store_];
    if (position != position_) break;
    if (values_[value].stores_pending > 0) return;
  }
  for (size_t index = 0; index < lane_count_; ++index) {
    const Lane& lane = lanes_[index];
    if (lane.loads_done < lane.loads.size() && lane.loads[lane.loads_done].needed_at == position_) {
      return;
    }
  }
  Occupy(compute_, {.room = born}, lifetimes_.duration(position_));
}

inline void Timeline::StartLoad(Lane& lane) {
  const Load& load = lane.loads[lane.loads_done];
  if (load.earliest > position_ || values_[load.value].stores_pending > 0) return;
  const bool op_goes_first = compute_.end == kIdle && load.needed_at > position_;
  if (load.room + (op_goes_first ? lifetimes_.born[position_] : 0) > room_) return;
  Occupy(
      lane.load,
      {.type = Activity::Type::kLoad, .store = StoreOf(lane), .gap = load.gap, .room = load.room},
      load.duration);
}

void Timeline::StartStore(Lane& lane) {
  std::ranges::pop_heap(lane.ready_stores, std::greater());
  lane.storing = lane.ready_stores.back().second;
  lane.ready_stores.pop_back();
  Occupy(lane.store,
         {.type = Activity::Type::kStore,
          .store = StoreOf(lane),
          .from_last_step = lane.leftover_stores-- > 0,
          .value = lane.storing},
         problem_.StoreTime(lifetimes_.values[lane.storing].tensor, StoreOf(lane)));
}

inline void Timeline::FinishOp() {
  Release(freed_[position_], cause_, kNoActivity);
  for (; next_stored_value_ < stored_values_.size(); ++next_stored_value_) {
    const ValueId id = stored_values_[next_stored_value_];
    if (lifetimes_.values[id].written != position_) break;
    ++values_[id].stores_pending;
    // A plan cannot put one step's store behind the next step's.
    auto& ready = LaneOf(lifetimes_.values[id].tensor).ready_stores;
    ready.emplace_back((step_ << 32) + values_[id].urgency, id);
    std::ranges::push_heap(ready, std::greater());
  }
  for (; next_departure_ < departures_.size(); ++next_departure_) {
    const Departure& departure = departures_[next_departure_];
    if (departure.after != position_) break;
    ValueState& value = values_[departure.value];
    if (value.stores_pending == 0) {
      Release(departure.room, cause_, kNoActivity);
    } else {
      value.waiting_room += departure.room;
      value.last_user = cause_;
    }
  }
  ++position_;
}

void Timeline::FinishStore(Lane& lane) {
  ValueState& value = values_[lane.storing];
  if (--value.stores_pending == 0) {
    Release(std::exchange(value.waiting_room, 0), value.last_user, cause_);
  }
}

inline void Timeline::Occupy(Queue& queue, Activity activity, Ticks duration) {
  room_ -= activity.room;
  queue.end = now_ + duration;
  if (trace_ == nullptr) return;
  activity.position = std::min(position_, lifetimes_.boundary());
  activity.start = now_;
  activity.end = queue.end;
  activity.cause = cause_;
  queue.activity = trace_->activities.Add(activity);
  if (&queue == &compute_) trace_->ops.push_back(queue.activity);
}

inline void Timeline::Release(Bytes room, ActivityId op, ActivityId store) {
  room_ += room;
  if (trace_ != nullptr && room > 0) trace_->releases.push_back({room, op, store});
}

}  // namespace spillway::search
