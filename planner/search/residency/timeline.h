// Schedules the copies for a choice of evictions and times the step, counting bytes but ignoring
// addresses. This is what the searches call thousands of times.
//
// Stores start as soon as their value is written, the one whose room is wanted soonest first. Loads
// run in the order of their uses, no earlier than they must, and only when no op before their use
// will need their room. Room comes free when a store ends, not when it starts.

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
#include "planner/search/residency/lifetimes.h"
#include "planner/search/residency/store_choice.h"

namespace spillway::search {

using ActivityId = Index<struct ActivityTag>;
inline constexpr ActivityId kNoActivity(-1);

struct Activity {
  enum class Type : uint8_t { kOp, kLoad, kStore };

  Type type = Type::kOp;
  Store store = Store::kHost;
  bool from_last_step = false;  // A store that the step before left unfinished.
  Position position = 0;        // The op; for a copy, the op in hand when it started.
  GapId gap;                    // kLoad.
  ValueId value;                // kStore.
  Ticks start = 0;
  Ticks end = 0;
  Bytes room = 0;                  // Taken at the start.
  ActivityId cause = kNoActivity;  // The activity whose end let this one start.
};

// Room that comes free once an op, and perhaps a store, have ended.
struct RoomRelease {
  Bytes room = 0;
  ActivityId op = kNoActivity;
  ActivityId store = kNoActivity;
};

// One step in the steady state, from time zero to the end of the boundary.
struct Trace {
  IndexedVector<ActivityId, Activity> activities;  // In the order in which they start.
  std::vector<RoomRelease> releases;               // In the order in which they happen.
  std::vector<ActivityId> ops;                     // By position.
  Bytes initial_room = 0;
  Ticks period = 0;
};

struct Timing {
  Ticks step = 0;
  Ticks copying = 0;  // Summed over the copy queues.
  Bytes host_excess = 0;
};

class Timeline {
 public:
  explicit Timeline(const Lifetimes& lifetimes);

  // If the evictions leave more than `budget` in use somewhere, that much is assumed to exist.
  Timing Run(const Evicted& evicted, Bytes budget, Trace* trace = nullptr);

  // Those of the latest run.
  const StoreChoice& stores() const { return stores_; }

 private:
  static constexpr Ticks kIdle = std::numeric_limits<Ticks>::max();

  struct Load {
    GapId gap;
    ValueId value;
    Position needed_at;
    Position earliest;
    Bytes room;
    Ticks duration;
  };
  struct Departure {
    Position after;
    ValueId value;
    Bytes room;
  };
  struct ValueState {
    bool is_stored = false;  // In every step.
    int32_t stores_pending = 0;
    int32_t urgency = 0;  // Lower goes first.
    Bytes waiting_room = 0;
    ActivityId last_user = kNoActivity;
  };
  struct Queue {
    Ticks end = kIdle;
    ActivityId activity = kNoActivity;
  };
  // The two queues of one store.
  struct Lane {
    std::vector<Load> loads;
    size_t loads_done = 0;
    Queue load;
    std::vector<std::pair<int64_t, ValueId>> ready_stores;  // A heap.
    Queue store;
    ValueId storing;
    int32_t leftover_stores = 0;  // Of the step before, waiting or under way.
  };

  Timing Prepare(const Evicted& evicted, Bytes budget);
  void ListCopies(const Evicted& evicted, Timing& timing);
  void DelayLoads(Lane& lane);
  void RunStep();
  void BeginTrace();
  Ticks StoresEnd() const;

  void StartOp();
  void StartLoad(Lane& lane);
  void StartStore(Lane& lane);
  void FinishOp();
  void FinishStore(Lane& lane);
  void Occupy(Queue& queue, Activity activity, Ticks duration);
  void Release(Bytes room, ActivityId op, ActivityId store);
  Store StoreOf(const Lane& lane) const { return static_cast<Store>(&lane - lanes_.data()); }
  Lane& LaneOf(TensorId tensor) { return lanes_[static_cast<size_t>(stores_.store(tensor))]; }

  const Lifetimes& lifetimes_;
  const Problem& problem_;
  StoreChoice stores_;

  // Fixed during a run.
  std::vector<Bytes> freed_;  // At the end of each op, without waiting for a store.
  std::vector<Departure> departures_;
  std::vector<ValueId> stored_values_;
  std::vector<std::pair<Position, ValueId>> awaited_stores_;  // By the op that waits.
  std::vector<GapId> load_order_;
  std::vector<Bytes> headroom_;
  size_t lane_count_ = 1;

  std::array<Lane, 2> lanes_;
  IndexedVector<ValueId, ValueState> values_;
  Queue compute_;
  Position position_ = 0;
  size_t next_departure_ = 0;
  size_t next_stored_value_ = 0;
  size_t next_awaited_store_ = 0;
  int64_t step_ = 0;
  Ticks now_ = 0;
  Bytes room_ = 0;
  Trace* trace_ = nullptr;
  ActivityId cause_ = kNoActivity;
};

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_RESIDENCY_TIMELINE_H_
