// Makes room in the arena where the hints do not work out: by waiting for a tensor that is about to
// leave, by moving one aside, or as a last resort by swapping one out, whichever costs least.

#ifndef SPILLWAY_PLANNER_SEARCH_PLACEMENT_ROOM_MAKER_H_
#define SPILLWAY_PLANNER_SEARCH_PLACEMENT_ROOM_MAKER_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/byte_range.h"
#include "base/bytes.h"
#include "base/index.h"
#include "planner/search/parameters.h"
#include "planner/search/placement/arena.h"
#include "planner/search/placement/op_layout.h"
#include "planner/search/placement/unplaced_plan.h"
#include "planner/search/placement/window.h"
#include "planner/search/problem.h"

namespace spillway::search {

// How far the placer has come in the unplaced plan.
struct Cursor {
  TimedEventIndex event;
  Ticks time = 0;
  Ticks latest = 0;  // Until then, the event in hand can wait for free.
  IndexedVector<TensorId, AllocationId> allocations;  // The latest one of each tensor.
  IndexedVector<TensorId, int32_t> locks;             // A tensor with any must not move or leave.
};

struct RoomRequest {
  Bytes size = 0;
  TensorId tensor;  // Whose allocation says how long the room is needed.
  std::optional<Bytes> preferred_offset;
  // The request can be put off until any event before this one.
  TimedEventIndex needed_by;
  // Only tensors smaller than this may be moved aside or swapped out.
  Bytes displace_below = kMaxBytes;
};

class RoomMaker {
 public:
  RoomMaker(const Problem& problem, const UnplacedPlan& unplaced, const Cursor& cursor,
            Arena& arena);

  // The cheapest range for the request. It changes nothing in the arena.
  std::optional<Window> Find(const RoomRequest& request);

  // The event after which the range is best taken, if that is later than now.
  std::optional<TimedEventIndex> BestDelay(ByteRange range, TimedEventIndex needed_by) const;

  // Empties all the ranges at once. False, perhaps half done, if one contains a locked tensor.
  bool Clear(std::span<const ByteRange> ranges);

  // Ends the tensor's allocation as the unplaced plan would.
  void Release(TensorId tensor);

  int64_t work() const { return work_; }

 private:
  const Allocation& AllocationOf(TensorId tensor) const {
    return unplaced_.allocations[cursor_.allocations[tensor]];
  }
  // Each is the time, in ticks, that getting the tensor out of the way like that would lose.
  double WaitCost(TensorId tensor, TimedEventIndex needed_by) const;
  double MoveCost(TensorId tensor) const;
  double EvictCost(TensorId tensor) const;
  bool WaitsForSwapOut(TensorId tensor) const;
  int64_t Narrowed(int64_t view) const;
  double DelayCost(Ticks delay, Ticks slack) const;
  void ListPresent(const RoomRequest& request, WindowQuery& query) const;
  void ListFuture(const RoomRequest& request, WindowQuery& query) const;
  void Displace(TensorId tensor);

  const Problem& problem_;
  const PlacementParameters& parameters_;
  const UnplacedPlan& unplaced_;
  const Cursor& cursor_;
  Arena& arena_;
  Blocks reserved_;  // The ranges being cleared, to which nothing may be displaced.
  int depth_ = 0;    // Of tensors that are displaced to make room for displaced ones.
  int64_t work_ = 0;
  int64_t displaced_ = 0;  // The occupants of the ranges that are being cleared.
};

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_PLACEMENT_ROOM_MAKER_H_
