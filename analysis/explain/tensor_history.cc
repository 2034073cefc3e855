#include "analysis/explain/tensor_history.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "base/byte_range.h"
#include "base/bytes.h"
#include "base/index.h"
#include "base/text.h"
#include "planner/check/dependencies.h"
#include "planner/check/simulator.h"
#include "proto/graph.h"
#include "proto/hardware.h"
#include "proto/liveness.h"
#include "proto/op_order.h"
#include "proto/plan.h"

namespace spillway {
namespace {

// Counts events on from this step into the next.
using Position = int32_t;

// A plan as two steps laid end to end, to look ahead in.
class Program {
 public:
  Program(const Graph& graph, const Plan& plan)
      : graph_(graph), plan_(plan), order_(OrderOf(plan)), places_(PlacesOf(order_)) {
    OpIndex place;
    for (const PlanEvent& event : plan.events) {
      next_places_.push_back(place);
      if (IsFirstRun(event)) ++place;
    }
  }

  Position size() const { return plan_.events.next_id().value(); }
  const PlanEvent& operator[](Position at) const { return plan_.events[EventIndex(at % size())]; }

  std::optional<OpIndex> NextFirstRun(Position at) const {
    const bool any = at < size() && order_.contains(next_places_[at]);
    return any ? std::optional(order_[next_places_[at]]) : std::nullopt;
  }
  // Whether the op's first run comes before the position.
  bool HasRun(OpIndex op, Position at) const {
    return at >= size() || places_[op] < next_places_[at];
  }
  bool IsRepeat(Position at) const { return (*this)[at].repeat; }
  bool Reads(Position at, TensorId tensor) const { return Lists(at, &Op::reads, tensor); }
  bool Writes(Position at, TensorId tensor) const { return Lists(at, &Op::writes, tensor); }

  // Only a persistent tensor is the same tensor in the next step.
  template <typename Test>
  std::optional<Position> FindFor(TensorId tensor, Position after, const Test& test) const {
    const bool persistent = IsPersistent(graph_.tensors[tensor].kind);
    const Position end = persistent ? after + size() + 1 : (after < size() ? 1 : 2) * size();
    for (Position at = after + 1; at < end; ++at) {
      if (test(at)) return at;
    }
    return std::nullopt;
  }

  std::optional<Position> NextUse(TensorId tensor, Position after) const {
    return FindFor(tensor, after,
                   [&](Position at) { return Reads(at, tensor) || Writes(at, tensor); });
  }

  std::string DescribeRun(Position at) const {
    return absl::StrCat(IsRepeat(at) ? "the repeat of " : "", Describe(graph_, (*this)[at].op),
                        at >= size() ? " in the next step" : "");
  }

 private:
  bool Lists(Position at, std::vector<TensorId> Op::* operands, TensorId tensor) const {
    const PlanEvent& event = (*this)[at];
    return event.type == EventType::kCompute &&
           absl::c_linear_search(graph_.ops[event.op].*operands, tensor);
  }

  const Graph& graph_;
  const Plan& plan_;
  const OpOrder order_;
  const OpOrder places_;
  std::vector<OpIndex> next_places_;  // By event: how many first runs come before it.
};

class Follower {
 public:
  Follower(const Graph& graph, const Plan& plan, const Hardware& hardware,
           const IndexedVector<EventIndex, EventTime>& times, TensorId id)
      : graph_(graph),
        plan_(plan),
        hardware_(hardware),
        times_(times),
        program_(graph, plan),
        id_(id),
        tensor_(graph.tensors[id]) {
    for (const EventIndex index : plan.events.ids()) {
      if (QueueOf(plan.events[index]) == Queue::kCompute) step_us_ = times[index].end_us;
    }
  }

  // A step starts with the stored copies that the one before left, so only the second counts.
  std::vector<Episode> Follow() && {
    for (const bool first : {true, false}) {
      episodes_.clear();
      Start(first);
      for (Position at = 0; at < program_.size(); ++at) Visit(at);
      NoteIdleStay(program_.size());
    }
    return std::move(episodes_);
  }

 private:
  void Start(bool first) {
    const bool persistent = IsPersistent(tensor_.kind);
    const bool input = tensor_.kind == TensorKind::kInput;
    const bool on_disk = absl::c_linear_search(plan_.starts_on_disk, id_);
    if (first || !persistent) {
      stored_.reset();
      if (ComesFromOutside(tensor_.kind))
        stored_ = on_disk ? MemorySpace::kDisk : MemorySpace::kHost;
    }
    const auto resident = std::ranges::find(plan_.resident, id_, &Resident::tensor);
    range_.reset();
    if (resident != plan_.resident.end()) TakeRange(*resident);
    has_value_ = range_.has_value();
    idle_since_ = -1;
    const char* reason = range_       ? "it is on the device between steps"
                         : persistent ? "it waits there between steps"
                         : input      ? "an input arrives there for each step"
                                      : "it has no value until an op writes it";
    const std::optional<Position> use = program_.NextUse(id_, -1);
    const bool looked_up = absl::c_any_of(graph_.ops, [this](const Op& op) {
      return std::ranges::count(op.lookups, id_, &Lookup::table) > 0;
    });
    const char* unused = looked_up ? "ops only look parts of it up" : "no op uses it";
    Add(Happening::kStarts, 0, use ? reason : unused).time = {};
  }

  void Visit(Position at) {
    const PlanEvent& event = program_[at];
    if (event.type == EventType::kCompute) {
      if (program_.Reads(at, id_) || program_.Writes(at, id_)) Use(at);
      return;
    }
    if (event.tensor != id_) return;
    if (event.type != EventType::kMalloc) NoteIdleStay(at);
    switch (event.type) {
      case EventType::kMalloc:
        TakeRange(event);
        break;
      case EventType::kSwapIn:
        has_value_ = true;
        stored_ = SpaceOf(event.store);
        AddForNextUse(Happening::kLoaded, at, absl::StrCat("from the ", SpaceName(stored_)));
        break;
      case EventType::kSwapOut:
        stored_ = SpaceOf(event.store);
        Add(Happening::kStored, at, absl::StrCat("a copy goes to the ", SpaceName(stored_)));
        break;
      case EventType::kMove:
        Move(at);
        break;
      default:
        Leave(at);
    }
  }

  void Use(Position at) {
    NoteIdleStay(at);
    has_value_ = true;
    const bool writes = program_.Writes(at, id_);
    if (writes && program_.IsRepeat(at)) {
      AddForNextUse(Happening::kRecomputed, at, "by " + Describe(graph_, program_[at].op));
      return;
    }
    if (writes) stored_ = std::nullopt;
    const bool in_place = writes && program_.Reads(at, id_);
    Add(writes ? Happening::kWritten : Happening::kRead, at,
        absl::StrCat(in_place ? "in place, " : "", "by ", program_.DescribeRun(at)))
        .for_op = program_[at].op;
  }

  void Move(Position at) {
    const ByteRange old = *range_;
    TakeRange(program_[at]);
    Episode& episode = Add(Happening::kMoved, at, "");
    const std::optional<Position> use = program_.NextUse(id_, at);
    const auto has_it = [&](const ContiguousGroup& group) {
      return absl::c_linear_search(group.tensors, id_);
    };
    if (use && std::ranges::any_of(graph_.ops[program_[*use].op].contiguous, has_it)) {
      episode.for_op = program_[*use].op;
      episode.reason = "into the contiguous group of " + program_.DescribeRun(*use);
    } else {
      episode.reason = NameSuccessor(old, at, at + program_.size(), episode);
    }
  }

  // What happens to the tensor next tells why it left.
  void Leave(Position at) {
    const ByteRange old = *std::exchange(range_, std::nullopt);
    has_value_ = false;
    const std::optional<Position> back = program_.FindFor(id_, at, [&](Position next) {
      const PlanEvent& event = program_[next];
      return program_.Writes(next, id_) ||
             (event.type == EventType::kSwapIn && event.tensor == id_);
    });
    const bool loaded = back && program_[*back].type == EventType::kSwapIn;
    const bool recomputed = back && program_.IsRepeat(*back);
    const bool held = tensor_.held_until && !program_.HasRun(*tensor_.held_until, at);
    const bool kept = stored_ != std::nullopt && (held || (OutlivesStep(tensor_.kind) && !back));
    const bool wanted = loaded || recomputed || kept;
    if (loaded) stored_ = SpaceOf(program_[*back].store);
    if (!wanted) {
      Add(Happening::kReleased, at,
          back ? program_.DescribeRun(*back) + " overwrites it whole" : "nothing reads it again")
          .space = std::nullopt;
      return;
    }
    const bool dropped = recomputed && !kept;
    Episode& episode = Add(dropped ? Happening::kDropped : Happening::kEvicted, at, "");
    if (dropped) episode.space = std::nullopt;
    episode.time.end_us = back && *back < program_.size() ? TimeOf(*back).start_us : step_us_;
    episode.time.end_us = std::max(episode.time.end_us, episode.time.start_us);
    episode.reason = NameSuccessor(old, at, back.value_or(program_.size()), episode);
  }

  template <typename Placed>
  ByteRange RangeOf(const Placed& placed) const {
    return ByteRange::At(placed.offset,
                         RoomFor(graph_.tensors[placed.tensor], placed.packed_bytes));
  }
  template <typename Placed>
  void TakeRange(const Placed& placed) {
    range_ = RangeOf(placed);
  }

  // Finds who first takes part of the range between the two positions, and for which op.
  std::string NameSuccessor(ByteRange range, Position after, Position until,
                            Episode& episode) const {
    for (Position at = after + 1; at < until; ++at) {
      const PlanEvent& event = program_[at];
      const bool takes = event.type == EventType::kMalloc || event.type == EventType::kMove;
      if (!takes || event.tensor == id_) continue;
      const ByteRange taken = RangeOf(event);
      if (std::max(taken.begin, range.begin) >= std::min(taken.end, range.end)) continue;
      episode.displaced_by = event.tensor;
      const std::string taker = Describe(graph_, event.tensor);
      const std::optional<Position> use = program_.NextUse(event.tensor, at);
      if (!use) return taker + " takes its room";
      episode.for_op = program_[*use].op;
      return absl::StrCat(program_.DescribeRun(*use), " needs its room for ", taker);
    }
    return "no other tensor takes its room meanwhile";
  }

  // Tells of the ops that have run, since the tensor was last touched, while it sat on the device.
  void NoteIdleStay(Position until) {
    const Position since = std::exchange(idle_since_, until);
    if (!has_value_) return;
    std::optional<EventTime> idle;
    int64_t ops = 0;
    for (Position at = since + 1; at < until; ++at) {
      if (program_[at].type != EventType::kCompute) continue;
      idle = {idle.value_or(TimeOf(at)).start_us, TimeOf(at).end_us};
      ++ops;
    }
    if (!idle) return;
    const auto pin = std::ranges::find_if(graph_.pins, [&](const Pin& candidate) {
      return candidate.tensor == id_ && !program_.HasRun(candidate.last_op, since + 1) &&
             program_.HasRun(candidate.first_op, until);
    });
    const bool pinned = pin != graph_.pins.end();
    const std::string why =
        pinned ? absl::StrCat("pinned from op ", pin->first_op, " to op ", pin->last_op)
               : WhyKept(until, idle->end_us - idle->start_us);
    Add(pinned ? Happening::kPinned : Happening::kKept, since + 1,
        absl::StrCat("idle for ", ops, ops == 1 ? " op; " : " ops; ", why))
        .time = *idle;
  }

  std::string WhyKept(Position until, double idle_us) const {
    if (until == program_.size()) return "it stays to the end of the step";
    const EventType next = program_[until].type;
    if (next == EventType::kSwapOut) return "its store has not begun";
    if (next == EventType::kFree) return "its room is given up only afterwards";
    if (episodes_.back().happening == Happening::kLoaded) return "it was loaded ahead of its use";
    const auto copy_us = [&](Bytes bytes, double rate) {
      return CopyTimeUs(bytes, rate, hardware_.copy_latency_us);
    };
    const double round_trip_us =
        copy_us(SwapInBytes(tensor_), hardware_.h2d_bytes_per_s) +
        (stored_ == std::nullopt ? copy_us(SwapOutBytes(tensor_), hardware_.d2h_bytes_per_s) : 0);
    if (idle_us >= round_trip_us || episodes_.size() == 1) return "the plan has room for it";
    return "leaving and returning would take " + FormatMicroseconds(round_trip_us);
  }

  void AddForNextUse(Happening happening, Position at, std::string how) {
    Episode& episode = Add(happening, at, std::move(how));
    if (const std::optional<Position> use = program_.NextUse(id_, at)) {
      episode.for_op = program_[*use].op;
      absl::StrAppend(&episode.reason, ", for ", program_.DescribeRun(*use));
    }
  }

  Episode& Add(Happening happening, Position at, std::string reason) {
    return episodes_.emplace_back(
        Episode{.happening = happening,
                .space = range_ ? MemorySpace::kDevice : stored_,
                .offset = range_ ? std::optional(range_->begin) : std::nullopt,
                .time = at < program_.size() ? TimeOf(at) : EventTime{},
                .at_op = program_.NextFirstRun(at),
                .reason = std::move(reason)});
  }

  EventTime TimeOf(Position at) const { return times_[EventIndex(at)]; }

  const Graph& graph_;
  const Plan& plan_;
  const Hardware& hardware_;
  const IndexedVector<EventIndex, EventTime>& times_;
  Program program_;
  TensorId id_;
  const Tensor& tensor_;
  double step_us_ = 0;

  std::optional<ByteRange> range_;
  bool has_value_ = false;             // In that range.
  std::optional<MemorySpace> stored_;  // The latest store to get its current value.
  Position idle_since_ = -1;
  std::vector<Episode> episodes_;
};

}  // namespace

std::string_view SpaceName(std::optional<MemorySpace> space) {
  constexpr std::array<std::string_view, 3> kNames = {"device", "host", "disk"};
  return space ? kNames[static_cast<size_t>(*space)] : "nowhere";
}

std::string_view HappeningName(Happening happening) {
  constexpr std::array<std::string_view, 12> kNames = {"starts", "written", "read",    "recomputed",
                                                       "kept",   "pinned",  "loaded",  "stored",
                                                       "moved",  "evicted", "dropped", "released"};
  return kNames[static_cast<size_t>(happening)];
}

std::vector<Episode> FollowTensor(const Graph& graph, const Plan& plan, const Hardware& hardware,
                                  const IndexedVector<EventIndex, EventTime>& times,
                                  TensorId tensor) {
  return Follower(graph, plan, hardware, times, tensor).Follow();
}

}  // namespace spillway
