// What the page and the trace both read from a plan and the times of its events: what each event
// does, and when each range of the arena is really in use.

#ifndef SPILLWAY_REPORT_TIMELINE_H_
#define SPILLWAY_REPORT_TIMELINE_H_

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/index.h"
#include "planner/check/dependencies.h"
#include "planner/check/simulator.h"
#include "proto/graph.h"
#include "proto/plan.h"

namespace spillway {

using Timeline = IndexedVector<EventIndex, EventTime>;

// A tensor at one offset, from the start of the event that fills the range until the range is both
// freed and no longer read. A plan frees a range while its store is still running, so the times of
// kMalloc and kFree alone would show two tensors in one place.
struct Stay {
  TensorId tensor;
  Bytes offset = 0;
  Bytes bytes = 0;
  double start_us = 0;
  double end_us = 0;
  // None if the tensor is there when the step starts.
  std::optional<EventIndex> filled_by;

  friend bool operator==(const Stay&, const Stay&) = default;
};

// The plan has passed VerifyPlan. Ranges that are empty, or that nothing ever fills, are left out.
// The times of kMalloc and kFree are not used.
std::vector<Stay> FindStays(const Graph& graph, const Plan& plan, const Timeline& times);

enum class Action : uint8_t { kOp, kRecomputed, kMove, kLoad, kStore };

inline constexpr std::array<std::string_view, 5> kActionNames = {"op", "recomputed", "move", "load",
                                                                 "store"};

// An event that takes time on a queue.
struct Task {
  EventIndex event;
  Queue queue = Queue::kCompute;
  Action action = Action::kOp;
};

// In the plan's order.
std::vector<Task> FindTasks(const Plan& plan);

}  // namespace spillway

#endif  // SPILLWAY_REPORT_TIMELINE_H_
