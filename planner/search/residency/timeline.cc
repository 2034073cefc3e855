#include "planner/search/residency/timeline.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "planner/search/disk_wear.h"

namespace spillway::search {
namespace {

double SizeOf(const SequenceLiveness& liveness) {
  return static_cast<double>(liveness.sequence.size() + liveness.gaps.size());
}

}  // namespace

double WorkPerRun(const SequenceLiveness& liveness) {
  const double size = SizeOf(liveness);
  return size + (liveness.problem->parameters().work.small_graph_surcharge / (size + 1));
}

double WorkPerPlacementRun(const SequenceLiveness& liveness) {
  const double most_surcharge = liveness.problem->parameters().work.most_surcharge_in_placement;
  return std::min(WorkPerRun(liveness), SizeOf(liveness) + most_surcharge);
}

Timeline::Timeline(const SequenceLiveness& liveness)
    : liveness_(liveness),
      problem_(*liveness.problem),
      stores_(problem_),
      channel_count_(problem_.MayUseDisk() ? 2 : 1),
      values_(liveness.values.size()) {}

Timing Timeline::Run(const Evicted& evicted, Bytes budget, TimelineTrace* trace) {
  Timing timing = Prepare(evicted, budget);
  trace_ = trace;
  RunStep();
  timing.step = now_;
  // Swap-outs that run on into the next step slow it, so the second step is the one to time.
  if (const Ticks leftover = SwapOutsEnd(); leftover > 0) {
    RunStep();
    timing.step = now_ + std::max<Ticks>(0, SwapOutsEnd() - leftover);
  }
  timing.wear = WearOf(timing.step);
  // Problem keeps a step far below this many ticks.
  constexpr double kBeyondAnyStep = 1e18;
  constexpr double kPerExcessByte = 1e9;
  timing.cost = static_cast<double>(timing.step + timing.wear) +
                (static_cast<double>(timing.copying) * problem_.parameters().eviction.copy_weight);
  if (timing.host_excess > 0) {
    timing.cost += kBeyondAnyStep + (kPerExcessByte * static_cast<double>(timing.host_excess));
  }
  if (trace_ != nullptr) {
    // The trace also lists the swap-outs that will start only in the next step.
    trace_->period = now_;
    for (Channel& channel : channels_) {
      while (!channel.ready_swap_outs.empty()) {
        if (channel.swap_out.end != kIdle) now_ = channel.swap_out.end;
        StartSwapOut(channel);
      }
      now_ = trace_->period;
    }
  }
  return timing;
}

Timing Timeline::Prepare(const Evicted& evicted, Bytes budget) {
  stores_.AssignAll(liveness_, evicted);
  for (const ValueId value : stored_values_) values_[value] = {};
  for (Channel& channel : channels_) {
    channel.swap_ins.clear();
    channel.ready_swap_outs.clear();
    channel.swap_in = channel.swap_out = {};
  }
  step_ = now_ = 0;

  Timing timing{.host_excess = stores_.host_excess()};
  ListCopies(evicted, timing);

  // A swap-in may start at a position if it and all swap-ins due before it fit beside every later
  // op. `headroom_` is how many bytes of swap-ins, counted from the first, may have started by
  // then.
  headroom_ = BytesInUse(liveness_, evicted);
  const Bytes capacity = std::max(budget, std::ranges::max(headroom_));
  room_ = capacity - (headroom_[0] - liveness_.allocated[0]);
  Bytes due = 0;
  auto next = swap_in_order_.begin();
  for (Position position = 0; position <= liveness_.boundary(); ++position) {
    for (; next != swap_in_order_.end() && liveness_.gaps[*next].before == position; ++next) {
      due += liveness_.gaps[*next].room;
    }
    if (position == 0) room_ += due;
    headroom_[position] = capacity - headroom_[position] + due;
  }
  for (Position position = liveness_.boundary(); position > 0; --position) {
    headroom_[position - 1] = std::min(headroom_[position - 1], headroom_[position]);
  }

  Bytes started = 0;
  Position earliest = 0;
  for (const GapId id : swap_in_order_) {
    const Gap& gap = liveness_.gaps[id];
    started += gap.room;
    while (headroom_[earliest] < started) ++earliest;
    // A value that is about to be overwritten needs its room back, but no copy.
    const Ticks duration = gap.end == GapEnd::kOverwrite
                               ? 1
                               : problem_.SwapInTime(gap.tensor, stores_.store(gap.tensor));
    timing.copying += duration;
    ChannelOf(gap.tensor)
        .swap_ins.push_back(
            {id, gap.value, gap.before, std::max(earliest, gap.after + 1), gap.room, duration});
  }
  for (Channel& channel : channels_) DelaySwapIns(channel);
  return timing;
}

void Timeline::ListCopies(const Evicted& evicted, Timing& timing) {
  freed_ = liveness_.freed;
  evictions_.clear();
  stored_values_.clear();
  awaited_swap_outs_.clear();
  swap_in_order_.clear();
  for (const GapId id : liveness_.gaps_by_start) {
    if (evicted[id] == 0) continue;
    const Gap& gap = liveness_.gaps[id];
    if (gap.end == GapEnd::kRelease) freed_[gap.before - 1] -= gap.room;
    if (gap.after == kBeforeStep) continue;
    const Position written = liveness_.values[gap.value].written;
    if (written == kBeforeStep) {
      freed_[gap.after] += gap.room;
      continue;
    }
    evictions_.push_back({gap.after, gap.value, gap.room});
    ValueState& value = values_[gap.value];
    // A gap before the value's write belongs to the next step.
    const int32_t urgency = gap.after + (gap.after < written ? liveness_.boundary() : 0);
    value.urgency = value.is_stored ? std::min(value.urgency, urgency) : urgency;
    if (!std::exchange(value.is_stored, true)) {
      stored_values_.push_back(gap.value);
      if (const std::optional<Position> reallocated_at =
              liveness_.values[gap.value].reallocated_at) {
        awaited_swap_outs_.emplace_back(*reallocated_at, gap.value);
      }
      timing.copying += problem_.SwapOutTime(gap.tensor, stores_.store(gap.tensor));
    }
  }
  std::ranges::sort(stored_values_);
  std::ranges::sort(awaited_swap_outs_);
  for (const GapId id : liveness_.gaps_by_end) {
    if (EndsInSwapIn(liveness_, evicted, id)) swap_in_order_.push_back(id);
  }
}

// Puts each swap-in off until the last op at which it is still in time, so that it takes room no
// longer than it must. Stalls only add time, so a swap-in that is in time on the stall-free clock
// is in time on any.
void Timeline::DelaySwapIns(Channel& channel) {
  const std::vector<Ticks>& start = liveness_.start;
  Ticks latest = kIdle;
  for (SwapIn& swap_in : std::views::reverse(channel.swap_ins)) {
    latest = std::min(latest, start[swap_in.needed_at]) - swap_in.duration;
    if (latest <= start[swap_in.earliest]) {
      latest = start[swap_in.earliest];
    } else {
      const auto after = std::upper_bound(start.begin() + swap_in.earliest,
                                          start.begin() + swap_in.needed_at, latest);
      swap_in.earliest = static_cast<Position>(after - start.begin()) - 1;
    }
  }
}

// How long after the boundary the slower queue of swap-outs runs dry.
Ticks Timeline::SwapOutsEnd() const {
  Ticks longest = 0;
  for (const Channel& channel : channels_) {
    Ticks remaining = channel.swap_out.end == kIdle ? 0 : channel.swap_out.end - now_;
    for (const auto& [urgency, value] : channel.ready_swap_outs) {
      remaining += problem_.SwapOutTime(liveness_.values[value].tensor, StoreOf(channel));
    }
    longest = std::max(longest, remaining);
  }
  return longest;
}

Ticks Timeline::WearOf(Ticks step) const {
  if (!problem_.MayUseDisk()) return 0;
  DiskWear wear(problem_.options().hardware, problem_.parameters().stores);
  for (const ValueId value : stored_values_) {
    const TensorId tensor = liveness_.values[value].tensor;
    if (stores_.store(tensor) == Store::kDisk) wear.AddWrite(problem_.graph().tensors[tensor]);
  }
  const double wear_us = wear.CostUs(problem_.ToMicroseconds(step));
  return wear_us > 0 ? problem_.ToTicks(wear_us) : 0;
}

// A discrete-event simulation: it starts what can start, and goes on to the earliest end. That end
// is the cause of whatever starts next, so the causes lead back along the critical path.
void Timeline::RunStep() {
  for (Channel& channel : channels_) {
    channel.swap_ins_done = 0;
    channel.leftover_swap_outs = static_cast<int32_t>(channel.ready_swap_outs.size());
    if (channel.swap_out.end != kIdle) channel.swap_out.end -= now_;
  }
  ++step_;
  now_ = 0;
  position_ = 0;
  next_eviction_ = next_stored_value_ = next_awaited_swap_out_ = 0;
  if (trace_ != nullptr) BeginTrace();

  const std::span channels(channels_.data(), channel_count_);
  while (position_ <= liveness_.boundary()) {
    if (compute_.end == kIdle) StartOp();
    Queue* first = &compute_;
    Channel* first_channel = nullptr;
    for (Channel& channel : channels) {
      if (channel.swap_in.end == kIdle && channel.swap_ins_done < channel.swap_ins.size())
        StartSwapIn(channel);
      if (channel.swap_out.end == kIdle && !channel.ready_swap_outs.empty()) StartSwapOut(channel);
      for (Queue* queue : {&channel.swap_in, &channel.swap_out}) {
        if (queue->end < first->end) {
          first = queue;
          first_channel = &channel;
        }
      }
    }
    CHECK(first->end != kIdle) << "the timeline is stuck at position " << position_;
    now_ = std::exchange(first->end, kIdle);
    cause_ = first->activity;
    if (first_channel == nullptr) {
      FinishOp();
    } else if (first == &first_channel->swap_in) {
      ++first_channel->swap_ins_done;
    } else {
      FinishSwapOut(*first_channel);
    }
  }
}

void Timeline::BeginTrace() {
  trace_->activities.clear();
  trace_->releases.clear();
  trace_->ops.clear();
  trace_->activities.reserve(liveness_.start.size() + swap_in_order_.size() +
                             stored_values_.size());
  trace_->initial_room = room_;
  cause_ = kNoActivity;
  for (const ValueId value : stored_values_) values_[value].last_user = kNoActivity;
  for (Channel& channel : channels_) {
    if (channel.swap_out.end == kIdle) continue;
    channel.swap_out.activity = trace_->activities.Add({.type = Activity::Type::kSwapOut,
                                                        .store = StoreOf(channel),
                                                        .from_last_step = true,
                                                        .value = channel.outgoing,
                                                        .end = channel.swap_out.end});
  }
}

inline void Timeline::StartOp() {
  const Bytes allocated = liveness_.allocated[position_];
  if (allocated > room_) return;
  for (; next_awaited_swap_out_ < awaited_swap_outs_.size(); ++next_awaited_swap_out_) {
    const auto [position, value] = awaited_swap_outs_[next_awaited_swap_out_];
    if (position != position_) break;
    if (values_[value].swap_outs_pending > 0) return;
  }
  for (size_t index = 0; index < channel_count_; ++index) {
    const Channel& channel = channels_[index];
    if (channel.swap_ins_done < channel.swap_ins.size() &&
        channel.swap_ins[channel.swap_ins_done].needed_at == position_) {
      return;
    }
  }
  Occupy(compute_, {.room = allocated}, liveness_.duration(position_));
}

inline void Timeline::StartSwapIn(Channel& channel) {
  const SwapIn& swap_in = channel.swap_ins[channel.swap_ins_done];
  if (swap_in.earliest > position_ || values_[swap_in.value].swap_outs_pending > 0) return;
  // A prefetch must not take the room that the waiting op needs, or both would wait for ever.
  const bool op_goes_first = compute_.end == kIdle && swap_in.needed_at > position_;
  if (swap_in.room + (op_goes_first ? liveness_.allocated[position_] : 0) > room_) return;
  Occupy(channel.swap_in,
         {.type = Activity::Type::kSwapIn,
          .store = StoreOf(channel),
          .gap = swap_in.gap,
          .room = swap_in.room},
         swap_in.duration);
}

void Timeline::StartSwapOut(Channel& channel) {
  std::ranges::pop_heap(channel.ready_swap_outs, std::greater());
  channel.outgoing = channel.ready_swap_outs.back().second;
  channel.ready_swap_outs.pop_back();
  Occupy(channel.swap_out,
         {.type = Activity::Type::kSwapOut,
          .store = StoreOf(channel),
          .from_last_step = channel.leftover_swap_outs-- > 0,
          .value = channel.outgoing},
         problem_.SwapOutTime(liveness_.values[channel.outgoing].tensor, StoreOf(channel)));
}

inline void Timeline::FinishOp() {
  Release(freed_[position_], cause_, kNoActivity);
  for (; next_stored_value_ < stored_values_.size(); ++next_stored_value_) {
    const ValueId id = stored_values_[next_stored_value_];
    if (liveness_.values[id].written != position_) break;
    ++values_[id].swap_outs_pending;
    // A plan cannot put one step's swap-out behind the next step's.
    auto& ready = ChannelOf(liveness_.values[id].tensor).ready_swap_outs;
    ready.emplace_back((step_ << 32) + values_[id].urgency, id);
    std::ranges::push_heap(ready, std::greater());
  }
  for (; next_eviction_ < evictions_.size(); ++next_eviction_) {
    const Eviction& eviction = evictions_[next_eviction_];
    if (eviction.after != position_) break;
    ValueState& value = values_[eviction.value];
    if (value.swap_outs_pending == 0) {
      Release(eviction.room, cause_, kNoActivity);
    } else {
      value.waiting_room += eviction.room;
      value.last_user = cause_;
    }
  }
  ++position_;
}

void Timeline::FinishSwapOut(Channel& channel) {
  ValueState& value = values_[channel.outgoing];
  if (--value.swap_outs_pending == 0) {
    Release(std::exchange(value.waiting_room, 0), value.last_user, cause_);
  }
}

inline void Timeline::Occupy(Queue& queue, Activity activity, Ticks duration) {
  room_ -= activity.room;
  queue.end = now_ + duration;
  if (trace_ == nullptr) return;
  activity.position = std::min(position_, liveness_.boundary());
  activity.start = now_;
  activity.end = queue.end;
  activity.cause = cause_;
  queue.activity = trace_->activities.Add(activity);
  if (&queue == &compute_) trace_->ops.push_back(queue.activity);
}

inline void Timeline::Release(Bytes room, ActivityId op, ActivityId swap_out) {
  room_ += room;
  if (trace_ != nullptr && room > 0) trace_->releases.push_back({room, op, swap_out});
}

}  // namespace spillway::search
