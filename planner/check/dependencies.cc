#include "planner/check/dependencies.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "base/byte_range.h"
#include "base/bytes.h"
#include "base/index.h"
#include "planner/check/position_set.h"
#include "proto/graph.h"
#include "proto/plan.h"

namespace spillway {
namespace {

// An event's position, from 1, in two steps laid end to end. Zero is no event.
using Stamp = uint32_t;

// Stands for the work of each queue up to one event. Queues run in order, so that one event is all
// that a wait has to name.
using Frontier = PerQueue<Stamp>;

void Join(Frontier& frontier, const Frontier& other) {
  for (size_t queue = 0; queue < kQueues.size(); ++queue) {
    frontier.values[queue] = std::max(frontier.values[queue], other.values[queue]);
  }
}

// What a reader of some bytes waits for, and what a writer does.
struct History {
  Frontier written;
  Frontier accessed;
};

// A range of the arena's bytes, or of a store's. Its two offsets are replaced by their ranks among
// those of all the plan's ranges there, so that they can index a table.
struct RankRange {
  uint32_t first = 0;
  uint32_t last = 0;
};

struct RankedRanges {
  std::vector<RankRange> ranges;
  uint32_t positions = 0;
};

RankedRanges Rank(const std::vector<ByteRange>& ranges) {
  struct End {
    Bytes offset;
    size_t index;  // Twice the range's index, plus one for its upper end.
  };
  std::vector<End> ends;
  ends.reserve(2 * ranges.size());
  for (const ByteRange range : ranges) {
    ends.push_back({range.begin, ends.size()});
    ends.push_back({range.end, ends.size()});
  }
  std::ranges::sort(ends, {}, &End::offset);

  RankedRanges ranked{.ranges = std::vector<RankRange>(ranges.size()), .positions = 1};
  Bytes offset = 0;
  for (const End& end : ends) {
    if (std::exchange(offset, end.offset) != end.offset) ++ranked.positions;
    RankRange& range = ranked.ranges[end.index / 2];
    (end.index % 2 == 0 ? range.first : range.last) = ranked.positions - 1;
  }
  return ranked;
}

// The ranges of the resident tensors, then of each kMalloc and kMove, in order.
RankedRanges RankArena(const Graph& graph, const Plan& plan) {
  std::vector<ByteRange> ranges;
  const auto add = [&](const auto& placed) {
    ranges.push_back(
        ByteRange::At(placed.offset, RoomFor(graph.tensors[placed.tensor], placed.packed_bytes)));
  };
  for (const Resident& resident : plan.resident) add(resident);
  for (const PlanEvent& event : plan.events) {
    if (event.type == EventType::kMalloc || event.type == EventType::kMove) add(event);
  }
  return Rank(ranges);
}

// The plan's slots in order, with the disk's laid above the host's.
RankedRanges RankSlots(const Graph& graph, const Plan& plan) {
  std::vector<ByteRange> ranges;
  ranges.reserve(plan.slots.size());
  for (const PlannedSlot& slot : plan.slots) {
    ranges.push_back(ByteRange::At(slot.offset + (slot.store == Store::kDisk ? kMaxBytes : 0),
                                   AlignUp(graph.tensors[slot.tensor].bytes)));
  }
  return Rank(ranges);
}

// Remembers the last accesses of each part of a space by the tensors that have left it.
class ReleasedBytes {
 public:
  explicit ReleasedBytes(size_t positions) : starts_(positions), parts_(positions) {
    starts_.Insert(0);
    parts_[0].end = static_cast<uint32_t>(positions);
  }

  // Makes the range one part, and returns what its next user waits for.
  Frontier Take(RankRange range) {
    Frontier accessed;
    if (range.first == range.last) return accessed;
    SplitAt(range.first);
    SplitAt(range.last);
    for (uint32_t start = range.first; start != range.last; start = parts_[start].end) {
      Join(accessed, parts_[start].accessed);
      if (start != range.first) starts_.Erase(start);
    }
    parts_[range.first].end = range.last;
    return accessed;
  }

  void Release(RankRange range, const Frontier& accessed) {
    if (range.first != range.last) parts_[range.first].accessed = accessed;
  }

 private:
  struct Part {
    Frontier accessed;
    uint32_t end = 0;
  };

  void SplitAt(uint32_t position) {
    const size_t start = starts_.Floor(position);
    if (start == position) return;
    parts_[position] = parts_[start];
    parts_[start].end = position;
    starts_.Insert(position);
  }

  PositionSet starts_;
  std::vector<Part> parts_;  // By start.
};

// Replays a plan's accesses, and says which earlier events each one conflicts with.
class HazardTracker {
 public:
  HazardTracker(const Graph& graph, const Plan& plan)
      : graph_(graph),
        ranked_(RankArena(graph, plan)),
        released_(ranked_.positions),
        ranked_slots_(RankSlots(graph, plan)),
        in_stores_(ranked_slots_.positions),
        tensors_(graph.tensors.size()),
        resident_count_(plan.resident.size()) {
    for (const Resident& resident : plan.resident) Malloc(tensors_[resident.tensor]);
    auto range = ranked_slots_.ranges.begin();
    for (const PlannedSlot& slot : plan.slots) {
      tensors_[slot.tensor].slots[static_cast<size_t>(slot.store)] = *range++;
    }
    for (const Pin& pin : graph.pins) {
      pin_ends_.emplace_back(pin.first_op, pin.tensor);
      pin_ends_.emplace_back(pin.last_op, pin.tensor);
    }
    std::ranges::sort(pin_ends_);
  }

  Frontier Run(const PlanEvent& event, Queue queue, Stamp stamp) {
    queue_ = queue;
    stamp_ = stamp;
    hazards_ = {};
    if (event.type == EventType::kCompute) {
      Compute(event.op);
      return hazards_;
    }
    TensorState& tensor = tensors_[event.tensor];
    switch (event.type) {
      case EventType::kMalloc:
        Malloc(tensor);
        break;
      case EventType::kFree:
        Free(tensor);
        break;
      case EventType::kSwapIn:
      case EventType::kSwapOut:
        Swap(tensor, event);
        break;
      default:
        Read(tensor.device);
        Free(tensor);
        Malloc(tensor);
        Write(tensor.device);
    }
    return hazards_;
  }

  void FinishStep() {
    for (const TensorId id : graph_.tensors.ids()) {
      if (!IsPersistent(graph_.tensors[id].kind)) Free(tensors_[id]);
    }
    next_range_ = resident_count_;
    next_pin_end_ = 0;
  }

 private:
  struct TensorState {
    RankRange range;  // Empty while it is off the device.
    History device;
    // By store. A plan of version 1 lists no slots, and none of its copies overlap.
    std::array<History, kStores.size()> stored;
    std::array<RankRange, kStores.size()> slots;
  };

  void Read(History& history) {
    Join(hazards_, history.written);
    history.accessed[queue_] = stamp_;
  }

  // The write waits for every earlier access, so it stands for them from now on.
  void Write(History& history) {
    Join(hazards_, history.accessed);
    Frontier write;
    write[queue_] = stamp_;
    history = {write, write};
  }

  void Swap(TensorState& tensor, const PlanEvent& event) {
    History& stored = tensor.stored[static_cast<size_t>(event.store)];
    const RankRange slot = tensor.slots[static_cast<size_t>(event.store)];
    Join(stored.accessed, in_stores_.Take(slot));
    const bool in = event.type == EventType::kSwapIn;
    Read(in ? stored : tensor.device);
    Write(in ? tensor.device : stored);
    in_stores_.Release(slot, stored.accessed);
  }

  void Malloc(TensorState& tensor) {
    tensor.range = ranked_.ranges[next_range_++];
    const Frontier accessed = released_.Take(tensor.range);
    tensor.device = {accessed, accessed};
  }

  void Free(TensorState& tensor) {
    released_.Release(std::exchange(tensor.range, {}), tensor.device.accessed);
  }

  void Compute(OpIndex index) {
    const Op& op = graph_.ops[index];
    for (const TensorId id : op.reads) Read(tensors_[id].device);
    for (const TensorId id : op.writes) Write(tensors_[id].device);
    // The cursor passes an op at its first run, so a repeat finds nothing here.
    while (next_pin_end_ < pin_ends_.size() && pin_ends_[next_pin_end_].first == index) {
      Read(tensors_[pin_ends_[next_pin_end_++].second].device);
    }
  }

  const Graph& graph_;
  RankedRanges ranked_;
  ReleasedBytes released_;
  RankedRanges ranked_slots_;
  ReleasedBytes in_stores_;
  IndexedVector<TensorId, TensorState> tensors_;
  size_t resident_count_;
  size_t next_range_ = 0;
  std::vector<std::pair<OpIndex, TensorId>> pin_ends_;
  size_t next_pin_end_ = 0;

  // Of the event in hand.
  Queue queue_ = Queue::kCompute;
  Stamp stamp_ = 0;
  Frontier hazards_;
};

// Turns conflicts into the fewest waits, by keeping a vector clock for each event.
class WaitReducer {
 public:
  explicit WaitReducer(size_t events) : ended_by_((2 * events) + 1) {}

  // Calls `keep(stamp, is_hazard)` for each wait that the event needs.
  template <typename Keep>
  void Reduce(Queue own, Stamp stamp, const Frontier& hazards, Keep keep) {
    Frontier wanted = hazards;
    wanted[Queue::kCompute] = last_[Queue::kCompute];
    wanted[own] = last_[own];

    Frontier known = ended_by_[last_[own]];
    // Latest first, since only a later event can imply an earlier one.
    while (const std::optional<Queue> queue = LatestUnknown(wanted, known)) {
      const Stamp awaited = wanted[*queue];
      Join(known, ended_by_[awaited]);
      kept_[*queue] = awaited;
    }
    for (const Queue queue : kQueues) {
      if (kept_[queue] == 0) continue;
      keep(kept_[queue], queue != Queue::kCompute || RacesWithoutComputeWait(own, hazards));
    }
    kept_ = {};
    known[own] = last_[own] = stamp;
    ended_by_[stamp] = known;
  }

 private:
  static std::optional<Queue> LatestUnknown(const Frontier& wanted, const Frontier& known) {
    std::optional<Queue> latest;
    for (const Queue queue : kQueues) {
      if (wanted[queue] > known[queue] && (!latest || wanted[queue] > wanted[*latest])) {
        latest = queue;
      }
    }
    return latest;
  }

  bool RacesWithoutComputeWait(Queue own, Frontier hazards) const {
    Frontier known = ended_by_[last_[own]];
    for (const Queue queue : kQueues) {
      if (queue != Queue::kCompute) Join(known, ended_by_[kept_[queue]]);
    }
    hazards[own] = 0;
    return LatestUnknown(hazards, known).has_value();
  }

  std::vector<Frontier> ended_by_;  // By stamp: what has surely ended once that event has.
  Frontier last_;                   // The latest event on each queue.
  Frontier kept_;
};

}  // namespace

std::string_view QueueName(Queue queue) {
  constexpr std::array<std::string_view, kQueues.size()> kNames = {
      "compute", "host to device", "device to host", "disk read", "disk write"};
  return kNames[static_cast<size_t>(queue)];
}

// An event's previous run follows every conflict that is older still, so one step of history is
// enough: the waits of the second step are those of every step.
Dependencies::Dependencies(const Graph& graph, const Plan& plan) : awaited_(plan.events.size()) {
  const auto count = static_cast<Stamp>(plan.events.size());
  HazardTracker tracker(graph, plan);
  WaitReducer reducer(count);
  waits_.reserve(count / 2);
  first_wait_.reserve(size_t{count} + 1);

  Stamp stamp = 0;
  for (const bool steady : {false, true}) {
    const auto keep = [&](Stamp awaited, bool hazard) {
      if (!steady) return;
      const bool previous_step = awaited <= count;
      const EventIndex event(static_cast<int32_t>(awaited - 1 - (previous_step ? 0 : count)));
      waits_.push_back({event, previous_step, hazard});
      awaited_[event] = true;
    };
    for (const PlanEvent& event : plan.events) {
      if (steady) first_wait_.push_back(static_cast<uint32_t>(waits_.size()));
      const std::optional<Queue> queue = QueueOf(event);
      const Frontier hazards = tracker.Run(event, queue.value_or(Queue::kCompute), ++stamp);
      if (queue) reducer.Reduce(*queue, stamp, hazards, keep);
    }
    tracker.FinishStep();
  }
  first_wait_.push_back(static_cast<uint32_t>(waits_.size()));
}

}  // namespace spillway
