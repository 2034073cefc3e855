// Schedules the copies for a choice of evictions and times the step, counting bytes but ignoring
// addresses. The searches run it thousands of times, so it reuses its memory from run to run.
//
// Swap-outs start as soon as their value is written, the one whose room is wanted soonest first.
// Swap-ins run in the order of their uses, no earlier than they must, and only when no op before
// their use will need their room. Room comes free when a swap-out ends, not when it starts.
//
// In the example (search.h), with `a` evicted, its swap-out hides behind op 1. Its swap-in has no
// room until op 3 has ended, so the step takes 130 us:
//
//   us          0    10        30        50        70        90        110       130
//   compute     | 0  |    1    |    2    |    3    |         |    4    |    5    |
//   swap-out         |    a    |
//   swap-in                                        |    a    |

#ifndef SPILLWAY_PLANNER_SEARCH_RESIDENCY_TIMELINE_H_
#define SPILLWAY_PLANNER_SEARCH_RESIDENCY_TIMELINE_H_

#include <array>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/index.h"
#include "planner/search/residency/evictions.h"
#include "planner/search/residency/sequence_liveness.h"
#include "planner/search/residency/store_choice.h"

namespace spillway::search {

using ActivityId = Index<struct ActivityTag>;
inline constexpr ActivityId kNoActivity(-1);

// An op or a copy, as the timeline ran it.
struct Activity {
  enum class Type : uint8_t { kOp, kSwapIn, kSwapOut };

  Type type = Type::kOp;
  Store store = Store::kHost;
  bool from_last_step = false;  // A swap-out that the step before left unfinished.
  Position position = 0;        // The op; for a copy, the op in hand when it started.
  GapId gap;                    // kSwapIn.
  ValueId value;                // kSwapOut.
  Ticks start = 0;
  Ticks end = 0;
  Bytes room = 0;                  // Taken at the start.
  ActivityId cause = kNoActivity;  // The activity whose end let this one start.
};

// Room that comes free once an op, and perhaps a swap-out, have ended.
struct RoomRelease {
  Bytes room = 0;
  ActivityId op = kNoActivity;
  ActivityId swap_out = kNoActivity;
};

// One step in the steady state, from time zero to the end of the boundary.
struct TimelineTrace {
  IndexedVector<ActivityId, Activity> activities;  // In the order in which they start.
  std::vector<RoomRelease> releases;               // In the order in which they happen.
  std::vector<ActivityId> ops;                     // By position.
  Bytes initial_room = 0;
  Ticks period = 0;
};

struct Timing {
  Ticks step = 0;
  Ticks copying = 0;  // Summed over the copy queues.
  Ticks wear = 0;     // As in disk_wear.h.
  Bytes host_excess = 0;
  // What the searches minimise: the step and the wear, with fewer copies breaking ties and a missed
  // host budget outweighing everything.
  double cost = 0;
};

// The work that one run of the timeline is charged.
double WorkPerRun(const SequenceLiveness& liveness);
// The same, for the runs in which the cost of placing is counted.
double WorkPerPlacementRun(const SequenceLiveness& liveness);

class Timeline {
 public:
  explicit Timeline(const SequenceLiveness& liveness);

  // If the evictions leave more than `budget` in use somewhere, that much is assumed to exist.
  Timing Run(const Evicted& evicted, Bytes budget, TimelineTrace* trace = nullptr);

  // Those of the latest run.
  const StoreChoice& stores() const { return stores_; }

 private:
  static constexpr Ticks kIdle = std::numeric_limits<Ticks>::max();

  struct SwapIn {
    GapId gap;
    ValueId value;
    Position needed_at;
    Position earliest;
    Bytes room;
    Ticks duration;
  };
  // The start of an evicted gap whose value has to be swapped out first.
  struct Eviction {
    Position after;
    ValueId value;
    Bytes room;
  };
  struct ValueState {
    bool is_stored = false;  // In every step.
    int32_t swap_outs_pending = 0;
    int32_t urgency = 0;     // Lower goes first.
    Bytes waiting_room = 0;  // Comes free when the swap-out ends.
    ActivityId last_user = kNoActivity;
  };
  struct Queue {
    Ticks end = kIdle;
    ActivityId activity = kNoActivity;
  };
  // The two queues of one store.
  struct Channel {
    std::vector<SwapIn> swap_ins;
    size_t swap_ins_done = 0;
    Queue swap_in;
    std::vector<std::pair<int64_t, ValueId>> ready_swap_outs;  // A heap.
    Queue swap_out;
    ValueId outgoing;
    int32_t leftover_swap_outs = 0;  // Of the step before, waiting or under way.
  };

  Timing Prepare(const Evicted& evicted, Bytes budget);
  void ListCopies(const Evicted& evicted, Timing& timing);
  void DelaySwapIns(Channel& channel);
  void RunStep();
  void BeginTrace();
  Ticks SwapOutsEnd() const;
  Ticks WearOf(Ticks step) const;

  void StartOp();
  void StartSwapIn(Channel& channel);
  void StartSwapOut(Channel& channel);
  void FinishOp();
  void FinishSwapOut(Channel& channel);
  void Occupy(Queue& queue, Activity activity, Ticks duration);
  void Release(Bytes room, ActivityId op, ActivityId swap_out);
  Store StoreOf(const Channel& channel) const {
    return static_cast<Store>(&channel - channels_.data());
  }
  Channel& ChannelOf(TensorId tensor) {
    return channels_[static_cast<size_t>(stores_.store(tensor))];
  }

  const SequenceLiveness& liveness_;
  const Problem& problem_;
  StoreChoice stores_;

  // Fixed during a run.
  std::vector<Bytes> freed_;  // At the end of each op, without waiting for a swap-out.
  std::vector<Eviction> evictions_;
  std::vector<ValueId> stored_values_;
  std::vector<std::pair<Position, ValueId>> awaited_swap_outs_;  // By the op that waits.
  std::vector<GapId> swap_in_order_;
  std::vector<Bytes> headroom_;
  size_t channel_count_ = 1;

  // The state of the step in hand.
  std::array<Channel, 2> channels_;
  IndexedVector<ValueId, ValueState> values_;
  Queue compute_;
  Position position_ = 0;
  size_t next_eviction_ = 0;
  size_t next_stored_value_ = 0;
  size_t next_awaited_swap_out_ = 0;
  int64_t step_ = 0;
  Ticks now_ = 0;
  Bytes room_ = 0;
  TimelineTrace* trace_ = nullptr;
  ActivityId cause_ = kNoActivity;
};

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_RESIDENCY_TIMELINE_H_
