#include "planner/search/placement/placer.h"

#include <algorithm>
#include <optional>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "planner/search/placement/arena.h"
#include "planner/search/placement/op_layout.h"
#include "planner/search/placement/room_maker.h"
#include "proto/liveness.h"

namespace spillway::search {
namespace {

class Placer {
 public:
  Placer(const SequenceLiveness& liveness, const UnplacedPlan& unplaced, const StoreChoice& stores,
         std::span<const Location> pin_locations)
      : liveness_(liveness),
        problem_(*liveness.problem),
        graph_(problem_.graph()),
        unplaced_(unplaced),
        pin_locations_(pin_locations),
        arena_(problem_, stores),
        room_(problem_, unplaced, cursor_, arena_),
        wants_value_(graph_.tensors.size()) {
    cursor_.allocations.resize(graph_.tensors.size());
    cursor_.locks.resize(graph_.tensors.size());
  }

  std::optional<Plan> Run() {
    StartStep();
    for (const TimedEventIndex index : unplaced_.events.ids()) {
      if (!Follow(index)) return std::nullopt;
      while (!delayed_.empty() && delayed_.begin()->first <= index) {
        const TimedEventIndex event = delayed_.begin()->second;
        delayed_.erase(delayed_.begin());
        Begin(unplaced_.events[event]);
      }
    }
    FinishStep();
    return arena_.Finish();
  }

  int64_t work() const { return room_.work(); }

 private:
  // A resident tensor's store has its latest value at the start only if the step before swapped it
  // out after its last write.
  void StartStep() {
    IndexedVector<TensorId, uint8_t> ends_stored(graph_.tensors.size(), 1);
    for (const TimedEvent& event : unplaced_.events) {
      if (event.type == TimedEvent::Type::kSwapOut || event.ends_stored)
        ends_stored[event.tensor] = 1;
      if (event.type != TimedEvent::Type::kCompute) continue;
      for (const Use& use : liveness_.uses(event.position)) {
        if (use.writes) ends_stored[use.tensor] = 0;
      }
    }
    for (const TensorId tensor : graph_.tensors.ids()) {
      arena_.StartStored(tensor, ComesFromOutside(problem_.kind(tensor)));
    }
    // A tensor that is pinned throughout must get its location. Any other can do without.
    for (size_t index = 0; index < pin_locations_.size(); ++index) {
      const TensorId tensor = problem_.pins()[index].tensor;
      if (problem_.pinned_throughout(tensor) && IsPersistent(problem_.kind(tensor))) {
        StartResident(tensor, pin_locations_[index], ends_stored[tensor] != 0);
      }
    }
    for (AllocationId id(0); id.value() < unplaced_.resident_count; ++id) {
      const Allocation& allocation = unplaced_.allocations[id];
      cursor_.allocations[allocation.tensor] = id;
      if (!arena_.entry(allocation.tensor).location &&
          arena_.IsVacant(arena_.RangeOf(allocation.tensor, allocation.hint))) {
        StartResident(allocation.tensor, allocation.hint, ends_stored[allocation.tensor] != 0);
      }
    }
    for (AllocationId id(0); id.value() < unplaced_.resident_count; ++id) {
      const TensorId tensor = unplaced_.allocations[id].tensor;
      if (arena_.entry(tensor).location) continue;
      const std::optional<Window> window =
          room_.Find({.size = problem_.room(tensor), .tensor = tensor, .displace_below = 0});
      if (window) {
        StartResident(tensor, {window->offset}, ends_stored[tensor] != 0);
      } else {
        residents_without_room_.push_back(tensor);
      }
    }
  }

  void StartResident(TensorId tensor, Location start, bool is_stored) {
    arena_.StartResident(tensor, start);
    arena_.StartStored(tensor, is_stored);
    start_placements_.push_back({tensor, start});
  }

  // The next step starts as this one did, so every resident tensor returns to where it was.
  void FinishStep() {
    cursor_.event = unplaced_.events.next_id();
    for (const TensorId tensor : residents_without_room_) arena_.Evict(tensor);
    for (const Placement& start : start_placements_) wants_value_[start.tensor] = 1;
    Arrange(start_placements_);
  }

  bool Follow(TimedEventIndex index) {
    const TimedEvent& event = unplaced_.events[index];
    cursor_.event = index;
    cursor_.time = cursor_.latest = event.time;
    switch (event.type) {
      case TimedEvent::Type::kSwapIn:
      case TimedEvent::Type::kReserve:
        cursor_.allocations[event.tensor] = event.allocation;
        Begin(event);
        break;
      case TimedEvent::Type::kSwapOut:
        arena_.SwapOut(event.tensor);
        break;
      case TimedEvent::Type::kRelease:
        room_.Release(event.tensor);
        break;
      case TimedEvent::Type::kCompute:
        return Compute(event.position);
    }
    return true;
  }

  // If no room is to be had, the op that needs the tensor sees to it.
  void Begin(const TimedEvent& event) {
    const bool swap_in = event.type == TimedEvent::Type::kSwapIn;
    const Location hint = unplaced_.allocations[event.allocation].hint;
    if (arena_.IsVacant(arena_.RangeOf(event.tensor, hint))) {
      arena_.Admit(event.tensor, hint, swap_in);
      return;
    }
    cursor_.latest = std::max(cursor_.time, event.latest);
    const Bytes size = problem_.room(event.tensor);
    const TimedEventIndex needed_by = unplaced_.computes[event.position];
    const std::optional<Window> window =
        room_.Find({size, event.tensor, std::min(AlignDown(hint.offset), problem_.budget() - size),
                    needed_by});
    if (!window) return;
    const ByteRange range = ByteRange::At(window->offset, size);
    if (const std::optional<TimedEventIndex> delay = room_.BestDelay(range, needed_by)) {
      delayed_.emplace(*delay,
                       TimedEventIndex(static_cast<int32_t>(&event - unplaced_.events.data())));
    } else if (room_.Clear({&range, 1})) {
      arena_.Admit(event.tensor, {window->offset}, swap_in);
    }
  }

  bool Compute(Position position) {
    const OpIndex op = liveness_.sequence[position];
    const std::span<const Use> uses = liveness_.uses(position);
    for (const Use& use : uses) wants_value_[use.tensor] = use.reads ? 1 : 0;
    if (!PlaceStartingPins(uses)) return false;
    if (!IsReady(op, uses)) Gather(op, uses);
    if (!IsReady(op, uses) && !Rearrange(op, uses)) return false;
    arena_.Compute(op, uses);
    for (const Use& use : uses) {
      if (use.starts_pin && pinned_.insert(use.tensor).second) ++cursor_.locks[use.tensor];
      if (use.ends_pin) {
        pinned_.erase(use.tensor);
        --cursor_.locks[use.tensor];
      }
    }
    return true;
  }

  bool PlaceStartingPins(std::span<const Use> uses) {
    if (pin_locations_.empty()) return true;
    std::vector<Placement> starting;
    for (auto count = std::ranges::count_if(uses, &Use::starts_pin); count > 0; --count) {
      starting.push_back({problem_.pins()[next_pin_].tensor, pin_locations_[next_pin_]});
      ++next_pin_;
    }
    if (!Arrange(starting)) return false;
    for (const Placement& pin : starting) {
      pinned_.insert(pin.tensor);
      ++cursor_.locks[pin.tensor];
    }
    return true;
  }

  // Where the group would start if this member stayed where it is.
  std::optional<Bytes> ImpliedStart(const Placement& member) const {
    const std::optional<Location>& location = arena_.entry(member.tensor).location;
    if (!location || problem_.room(member.tensor, location->packed_bytes) !=
                         problem_.room(member.tensor, member.location.packed_bytes)) {
      return std::nullopt;
    }
    const Bytes start = location->offset - member.location.offset;
    return start >= 0 && start % kAlignment == 0 ? std::optional(start) : std::nullopt;
  }

  bool IsGathered(const GroupLayout& group) const {
    return std::ranges::all_of(group.members, [&](const Placement& member) {
      const std::optional<Bytes> start = ImpliedStart(member);
      return start && start == ImpliedStart(group.members.front());
    });
  }

  bool IsReady(OpIndex op, std::span<const Use> uses) const {
    const auto is_there = [&](const Use& use) {
      const Arena::Entry& entry = arena_.entry(use.tensor);
      return entry.location && (entry.has_value || !use.reads);
    };
    const auto is_gathered = [&](const ContiguousGroup& group) {
      return IsGathered(LayOutGroup(graph_, group));
    };
    return std::ranges::all_of(uses, is_there) &&
           std::ranges::all_of(graph_.ops[op].contiguous, is_gathered);
  }

  // Brings in what is missing one group or tensor at a time. May leave the op unready.
  void Gather(OpIndex op, std::span<const Use> uses) {
    std::vector<TensorId> locked;
    const auto lock = [&](TensorId tensor) {
      ++cursor_.locks[tensor];
      locked.push_back(tensor);
    };
    for (const ContiguousGroup& group : graph_.ops[op].contiguous) {
      if (const GroupLayout layout = LayOutGroup(graph_, group); !IsGathered(layout)) {
        Gather(layout);
      }
      std::ranges::for_each(group.tensors, lock);
    }
    // Bringing one operand in may push out another that was not locked yet.
    for (int round = 0; round < 2; ++round) {
      for (const Use& use : uses) {
        if (arena_.entry(use.tensor).location) continue;
        Gather({{{use.tensor, {}}}, problem_.room(use.tensor)});
        lock(use.tensor);
      }
    }
    for (const TensorId tensor : locked) --cursor_.locks[tensor];
  }

  // The group forms around the member that is hardest to move.
  void Gather(const GroupLayout& group) {
    const Placement& anchor = *std::ranges::max_element(group.members, {}, [&](const auto& member) {
      return std::tuple(cursor_.locks[member.tensor], ImpliedStart(member).has_value(),
                        problem_.room(member.tensor));
    });
    std::optional<Bytes> start = ImpliedStart(anchor);
    if (cursor_.locks[anchor.tensor] == 0) {
      const std::optional<Window> window =
          room_.Find({group.size, anchor.tensor, start, cursor_.event});
      start = window ? std::optional(window->offset) : std::nullopt;
    }
    if (start && *start + group.size <= problem_.budget()) Arrange(group.At(*start));
  }

  // Lays the op out from scratch, which succeeds if the pins allow it at all.
  bool Rearrange(OpIndex op, std::span<const Use> uses) {
    std::vector<Placement> pinned;
    for (const TensorId tensor : pinned_)
      pinned.push_back({tensor, *arena_.entry(tensor).location});
    std::vector<TensorId> needed;
    for (const Use& use : uses) needed.push_back(use.tensor);
    const std::optional<std::vector<Placement>> layout = LayOutOp(problem_, op, pinned, needed);
    return layout && Arrange(*layout);
  }

  // Puts each tensor at its location, whatever is there now. False if locks are in the way.
  bool Arrange(std::span<const Placement> targets) {
    std::vector<ByteRange> ranges;
    std::vector<TensorId> settled;
    for (const Placement& target : targets) {
      const ByteRange range = arena_.RangeOf(target.tensor, target.location);
      const std::optional<Location>& location = arena_.entry(target.tensor).location;
      if (location && arena_.RangeOf(target.tensor, *location) == range &&
          (*location == target.location || cursor_.locks[target.tensor] > 0)) {
        settled.push_back(target.tensor);
      } else if (cursor_.locks[target.tensor] > 0) {
        return false;
      } else {
        ranges.push_back(range);
      }
    }
    for (const TensorId tensor : settled) ++cursor_.locks[tensor];
    const bool cleared = room_.Clear(ranges);
    for (const Placement& target : targets) {
      if (!cleared || cursor_.locks[target.tensor] > 0) continue;
      if (arena_.entry(target.tensor).location) {
        arena_.Move(target.tensor, target.location);
      } else {
        arena_.Admit(target.tensor, target.location, wants_value_[target.tensor] != 0);
      }
    }
    for (const TensorId tensor : settled) --cursor_.locks[tensor];
    return cleared;
  }

  const SequenceLiveness& liveness_;
  const Problem& problem_;
  const Graph& graph_;
  const UnplacedPlan& unplaced_;
  std::span<const Location> pin_locations_;
  Cursor cursor_;
  Arena arena_;
  RoomMaker room_;
  IndexedVector<TensorId, uint8_t> wants_value_;  // For the op in hand.
  absl::btree_multimap<TimedEventIndex, TimedEventIndex>
      delayed_;  // After which event to try which again.
  absl::btree_set<TensorId> pinned_;
  size_t next_pin_ = 0;
  std::vector<Placement> start_placements_;
  std::vector<TensorId>
      residents_without_room_;  // Meant to be resident, but with no room to start in.
};

}  // namespace

std::optional<Plan> PlaceTensors(const SequenceLiveness& liveness, const UnplacedPlan& unplaced,
                                 const StoreChoice& stores, std::span<const Location> pin_locations,
                                 int64_t& work) {
  Placer placer(liveness, unplaced, stores, pin_locations);
  std::optional<Plan> plan = placer.Run();
  work += placer.work();
  return plan;
}

}  // namespace spillway::search
