#include "planner/search/placement/room_maker.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <optional>
#include <ranges>
#include <span>
#include <vector>

namespace spillway::search {
namespace {

// The blocks that reach into `near`, and up to `count` on each side of its middle. Shrinks `bounds`
// so that no other block reaches into them.
std::ranges::subrange<Blocks::const_iterator> InView(const Blocks& blocks, ByteRange near,
                                                     int64_t count, ByteRange& bounds) {
  auto first = blocks.lower_bound((near.begin + near.end) / 2);
  auto last = first;
  for (int64_t seen = 0; first != blocks.begin(); ++seen, --first) {
    const Bytes below = std::prev(first)->second.end;
    if (seen < count || below > near.begin) continue;
    bounds.begin = std::max(bounds.begin, AlignUp(below));
    break;
  }
  for (int64_t seen = 0; last != blocks.end(); ++seen, ++last) {
    if (seen < count || last->first < near.end) continue;
    bounds.end = std::min(bounds.end, last->first);
    break;
  }
  return {first, last};
}

}  // namespace

RoomMaker::RoomMaker(const Problem& problem, const UnplacedPlan& unplaced, const Cursor& cursor,
                     Arena& arena)
    : problem_(problem),
      parameters_(problem.parameters().placement),
      unplaced_(unplaced),
      cursor_(cursor),
      arena_(arena) {}

double RoomMaker::DelayCost(Ticks delay, Ticks slack) const {
  return static_cast<double>(std::max<Ticks>(0, delay - slack)) +
         (parameters_.slack_price * static_cast<double>(std::clamp<Ticks>(delay, 0, slack)));
}

// Waiting is no way out if the tensor never leaves, or only after the room is needed.
double RoomMaker::WaitCost(TensorId tensor, TimedEventIndex needed_by) const {
  const Allocation& allocation = AllocationOf(tensor);
  if (allocation.end == unplaced_.events.next_id() ||
      (allocation.idle > cursor_.event && allocation.end >= needed_by)) {
    return kImmovable;
  }
  return 1 + DelayCost(allocation.to - cursor_.time, cursor_.latest - cursor_.time);
}

double RoomMaker::MoveCost(TensorId tensor) const {
  return arena_.entry(tensor).has_value ? static_cast<double>(problem_.MoveTime(tensor)) : 1;
}

double RoomMaker::EvictCost(TensorId tensor) const {
  const Store store = arena_.store(tensor);
  return static_cast<double>(
      problem_.SwapInTime(tensor, store) +
      (arena_.entry(tensor).is_stored ? 0 : problem_.SwapOutTime(tensor, store)));
}

// Moving such a tensor gains nothing: its old range is busy until the copy ends.
bool RoomMaker::WaitsForSwapOut(TensorId tensor) const {
  return AllocationOf(tensor).idle <= cursor_.event &&
         AllocationOf(tensor).end < unplaced_.events.next_id() && arena_.entry(tensor).is_stored;
}

int64_t RoomMaker::Narrowed(int64_t view) const {
  const int64_t allowed = parameters_.full_view_work +
                          (parameters_.full_view_work_per_event * std::ssize(unplaced_.events));
  return work_ > allowed || displaced_ > parameters_.most_displaced_in_full_view
             ? view / parameters_.narrowing
             : view;
}

void RoomMaker::ListPresent(const RoomRequest& request, WindowQuery& query) const {
  const Bytes centre = std::min(request.preferred_offset.value_or(kMaxBytes), problem_.budget());
  const ByteRange near = {centre - request.size, centre + request.size};
  query.bounds = {0, problem_.budget()};
  for (const auto& [begin, reservation] :
       InView(reserved_, near, Narrowed(parameters_.blocks_in_view), query.bounds)) {
    query.reserved.push_back({begin, reservation.end});
  }
  const auto [first, last] =
      InView(arena_.blocks(), near, Narrowed(parameters_.blocks_in_view), query.bounds);

  Bytes largest_hole = 0;
  Bytes floor = query.bounds.begin;
  for (auto block = first; block != last; floor = block->second.end, ++block) {
    largest_hole = std::max(largest_hole, block->first - floor);
  }
  largest_hole = std::max(largest_hole, query.bounds.end - floor);

  for (auto block = first; block != last; ++block) {
    const TensorId tensor = block->second.tensor;
    const Bytes size = block->second.end - block->first;
    double cost = kImmovable;
    if (cursor_.locks[tensor] == 0 && tensor != request.tensor) {
      cost = WaitCost(tensor, request.needed_by);
      if (size < request.displace_below && !WaitsForSwapOut(tensor)) {
        // One that fits no hole has to displace others in turn, or to leave.
        const double aside = size <= largest_hole  ? MoveCost(tensor)
                             : size < request.size ? parameters_.cascade_cost * MoveCost(tensor)
                                                   : kImmovable;
        cost = std::min({cost, aside, aside == kImmovable ? EvictCost(tensor) : kImmovable});
      }
    }
    query.present.push_back({{block->first, block->second.end}, cost});
  }
}

// The hints of the allocations that begin while the requested one lasts.
void RoomMaker::ListFuture(const RoomRequest& request, WindowQuery& query) const {
  const TimedEventIndex end(static_cast<int32_t>(
      std::min<int64_t>(AllocationOf(request.tensor).end.value(),
                        cursor_.event.value() + Narrowed(parameters_.events_in_view))));
  for (TimedEventIndex index(cursor_.event.value() + 1); index < end; ++index) {
    const TimedEvent& event = unplaced_.events[index];
    if (event.type != TimedEvent::Type::kSwapIn && event.type != TimedEvent::Type::kReserve)
      continue;
    const ByteRange range =
        arena_.RangeOf(event.tensor, unplaced_.allocations[event.allocation].hint);
    if (range.begin < problem_.budget()) {
      query.future.push_back({range, static_cast<double>(problem_.MoveTime(event.tensor))});
    }
  }
}

std::optional<Window> RoomMaker::Find(const RoomRequest& request) {
  WindowQuery query{.size = request.size,
                    .move_cost = static_cast<double>(problem_.MoveTime(request.tensor)),
                    .preferred_offset = request.preferred_offset,
                    .shortlist = static_cast<size_t>(parameters_.shortlist)};
  ListPresent(request, query);
  ListFuture(request, query);
  work_ += std::ssize(query.present) + std::ssize(query.reserved) + std::ssize(query.future);
  return FindWindow(query);
}

std::optional<TimedEventIndex> RoomMaker::BestDelay(ByteRange range,
                                                    TimedEventIndex needed_by) const {
  std::optional<TimedEventIndex> delay;
  for (const TensorId tensor : arena_.Occupants(range)) {
    const double wait = WaitCost(tensor, needed_by);
    const double otherwise = problem_.room(tensor) < range.bytes()
                                 ? parameters_.displacement_cost * MoveCost(tensor)
                                 : EvictCost(tensor);
    if (AllocationOf(tensor).idle > cursor_.event && wait <= otherwise) {
      delay = std::max(delay.value_or(TimedEventIndex(0)), AllocationOf(tensor).end);
    }
  }
  return delay;
}

bool RoomMaker::Clear(std::span<const ByteRange> ranges) {
  std::vector<TensorId> occupants;
  for (const ByteRange range : ranges) {
    for (const TensorId tensor : arena_.Occupants(range)) {
      if (cursor_.locks[tensor] > 0) return false;
      occupants.push_back(tensor);
    }
  }
  // The largest are hardest to find room for, so they go first.
  std::ranges::stable_sort(occupants, std::greater(),
                           [&](TensorId tensor) { return problem_.room(tensor); });
  if (occupants.empty()) return true;
  std::vector<Bytes> own_reservations;
  for (const ByteRange range : ranges) {
    if (range.begin == range.end) continue;
    // A group's members make one reservation, or every search for room would visit them all.
    if (!own_reservations.empty() && reserved_[own_reservations.back()].end == range.begin) {
      reserved_[own_reservations.back()].end = range.end;
      continue;
    }
    reserved_.emplace(range.begin, Block{range.end});
    own_reservations.push_back(range.begin);
  }
  displaced_ += std::ssize(occupants);
  for (const TensorId tensor : occupants) {
    const std::optional<Location>& location = arena_.entry(tensor).location;
    if (location && AnyOverlaps(reserved_, arena_.RangeOf(tensor, *location))) Displace(tensor);
  }
  displaced_ -= std::ssize(occupants);
  for (const Bytes begin : own_reservations) reserved_.erase(begin);
  return true;
}

// Only smaller tensors are displaced in turn, so the recursion ends.
void RoomMaker::Displace(TensorId tensor) {
  const double wait = WaitCost(tensor, cursor_.event);
  if (WaitsForSwapOut(tensor) || wait <= MoveCost(tensor)) {
    Release(tensor);
    return;
  }
  const Bytes room = problem_.room(tensor);
  const std::optional<Window> window =
      Find({.size = room,
            .tensor = tensor,
            .preferred_offset = AlignDown(AllocationOf(tensor).hint.offset),
            .needed_by = cursor_.event,
            .displace_below = depth_ < parameters_.deepest_displacement ? room : 0});
  if (!window || window->cost + MoveCost(tensor) >= std::min(wait, EvictCost(tensor))) {
    arena_.Evict(tensor);
    return;
  }
  const ByteRange range = ByteRange::At(window->offset, room);
  ++depth_;
  Clear({&range, 1});
  --depth_;
  // It may have left meanwhile, if waiting for it was the best way to place a smaller one.
  if (arena_.entry(tensor).location) arena_.Move(tensor, {window->offset});
}

void RoomMaker::Release(TensorId tensor) {
  if (AllocationOf(tensor).ends_stored) {
    arena_.Evict(tensor);
  } else {
    arena_.Discard(tensor);
  }
}

}  // namespace spillway::search
