#include "planner/search/late_copies.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "base/byte_range.h"
#include "base/index.h"
#include "planner/check/dependencies.h"
#include "planner/check/simulator.h"

namespace spillway::search {
namespace {

using Placements = IndexedVector<TensorId, std::optional<Resident>>;

Placements PlacementsAtStart(const Graph& graph, const Plan& plan) {
  Placements placed(graph.tensors.size());
  for (const Resident& resident : plan.resident) placed[resident.tensor] = resident;
  return placed;
}

void ApplyTo(Placements& placed, const PlanEvent& event) {
  if (event.type == EventType::kFree) placed[event.tensor].reset();
  if (event.type == EventType::kMalloc || event.type == EventType::kMove) {
    placed[event.tensor] = {event.tensor, event.offset, event.packed_bytes};
  }
}

// Walks backward over a step. An event can wait for the next step only if no event that stays comes
// after it and uses its tensor or its range.
class LateEventFinder {
 public:
  LateEventFinder(const Graph& graph, const Plan& plan, const Hardware& hardware)
      : graph_(graph),
        plan_(plan),
        times_(SimulateTimeline(graph, plan, hardware)),
        before_(plan.events.size()),
        later_(graph.tensors.size()),
        deferred_(plan.events.size()) {
    Placements placed = PlacementsAtStart(graph, plan);
    for (const EventIndex index : plan.events.ids()) {
      const PlanEvent& event = plan.events[index];
      if (QueueOf(event) == Queue::kCompute) compute_end_us_ = times_[index].end_us;
      if (event.type == EventType::kFree) before_[index] = *placed[event.tensor];
      ApplyTo(placed, event);
    }
  }

  IndexedVector<EventIndex, bool> Find() && {
    for (int32_t position = plan_.events.next_id().value(); position-- > 0;) {
      Visit(EventIndex(position));
    }
    return std::move(deferred_);
  }

 private:
  // What is known of a tensor's events after the one in hand.
  struct LaterEvents {
    bool stays = false;
    bool swapped_in_late = false;
    std::optional<EventIndex> freed_by;
  };

  void Visit(EventIndex index) {
    const PlanEvent& event = plan_.events[index];
    if (event.type == EventType::kCompute) {
      for (const TensorId id : graph_.ops[event.op].reads) later_[id].stays = true;
      for (const TensorId id : graph_.ops[event.op].writes) later_[id].stays = true;
      return;
    }
    LaterEvents& later = later_[event.tensor];
    later.stays =
        later.stays || !IsPersistent(graph_.tensors[event.tensor].kind) || !Defer(index, later);
    if (later.stays && (event.type == EventType::kMalloc || event.type == EventType::kMove)) {
      taken_.push_back(RangeOf({event.tensor, event.offset, event.packed_bytes}));
    }
  }

  // Returns whether the tensor's earlier events may follow.
  bool Defer(EventIndex index, LaterEvents& later) {
    const bool late = times_[index].end_us > compute_end_us_;
    switch (plan_.events[index].type) {
      case EventType::kSwapIn:
        return deferred_[index] = later.swapped_in_late = late;
      case EventType::kMalloc:
        return deferred_[index] = std::exchange(later.swapped_in_late, false);
      case EventType::kFree:
        later.freed_by = index;
        return true;
      case EventType::kSwapOut:
        if (!late || (later.freed_by && IsTaken(before_[*later.freed_by]))) return false;
        if (later.freed_by) deferred_[*later.freed_by] = true;
        return deferred_[index] = true;
      default:
        return false;
    }
  }

  ByteRange RangeOf(const Resident& placed) const {
    return ByteRange::At(placed.offset,
                         RoomFor(graph_.tensors[placed.tensor], placed.packed_bytes));
  }

  bool IsTaken(const Resident& placed) const {
    const ByteRange own = RangeOf(placed);
    return std::ranges::any_of(taken_, [&](ByteRange other) { return other.Overlaps(own); });
  }

  const Graph& graph_;
  const Plan& plan_;
  const IndexedVector<EventIndex, EventTime> times_;
  IndexedVector<EventIndex, Resident> before_;  // The location that each kFree gives up.
  double compute_end_us_ = 0;
  IndexedVector<TensorId, LaterEvents> later_;
  std::vector<ByteRange> taken_;  // By the later events that stay.
  IndexedVector<EventIndex, bool> deferred_;
};

}  // namespace

Plan DeferLateCopies(const Graph& graph, Plan plan, const Hardware& hardware) {
  const IndexedVector<EventIndex, bool> deferred = LateEventFinder(graph, plan, hardware).Find();
  Plan recut = plan;
  recut.events.clear();
  for (const EventIndex index : plan.events.ids()) {
    if (deferred[index]) recut.events.Add(plan.events[index]);
  }
  if (recut.events.empty()) return plan;
  Placements placed = PlacementsAtStart(graph, plan);
  for (const EventIndex index : plan.events.ids()) {
    if (deferred[index]) continue;
    recut.events.Add(plan.events[index]);
    ApplyTo(placed, plan.events[index]);
  }
  recut.resident.clear();
  for (const TensorId id : placed.ids()) {
    if (placed[id] && IsPersistent(graph.tensors[id].kind)) recut.resident.push_back(*placed[id]);
  }
  const bool gains = SimulateAlone(graph, recut, hardware) < SimulateAlone(graph, plan, hardware);
  return gains ? std::move(recut) : std::move(plan);
}

}  // namespace spillway::search
