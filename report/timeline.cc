#include "report/timeline.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "planner/check/dependencies.h"

namespace spillway {
namespace {

class StayFinder {
 public:
  StayFinder(const Graph& graph, const Timeline& times)
      : graph_(graph), times_(times), open_(graph.tensors.size()) {}

  std::vector<Stay> Find(const Plan& plan) && {
    for (const Resident& resident : plan.resident) {
      Open(resident);
      open_[resident.tensor].filled = true;
    }
    for (const EventIndex index : plan.events.ids()) Apply(index, plan.events[index]);
    for (const TensorId id : graph_.tensors.ids()) Close(id);
    return std::move(stays_);
  }

 private:
  struct OpenStay {
    Stay stay;
    bool filled = false;
  };

  void Apply(EventIndex index, const PlanEvent& event) {
    if (QueueOf(event) == Queue::kCompute) compute_end_us_ = times_[index].end_us;
    switch (event.type) {
      case EventType::kMalloc:
        Open(event);
        break;
      case EventType::kFree:
        Close(event.tensor);
        break;
      case EventType::kMove:
        Close(event.tensor);
        Open(event);
        Touch(event.tensor, index);
        break;
      case EventType::kCompute:
        for (const TensorId id : graph_.ops[event.op].writes) Touch(id, index);
        break;
      default:
        Touch(event.tensor, index);
    }
  }

  template <typename Placed>
  void Open(const Placed& placed) {
    const Bytes room = RoomFor(graph_.tensors[placed.tensor], placed.packed_bytes);
    open_[placed.tensor] = {.stay = {placed.tensor, placed.offset, room}};
  }

  void Touch(TensorId tensor, EventIndex index) {
    auto& [stay, filled] = open_[tensor];
    if (!std::exchange(filled, true)) {
      stay.start_us = times_[index].start_us;
      stay.filled_by = index;
    }
    stay.end_us = std::max(stay.end_us, times_[index].end_us);
  }

  // The compute queue's work so far covers every op that has read the range.
  void Close(TensorId tensor) {
    auto [stay, filled] = std::exchange(open_[tensor], {});
    stay.end_us = std::max(stay.end_us, compute_end_us_);
    if (filled && stay.bytes > 0) stays_.push_back(stay);
  }

  const Graph& graph_;
  const Timeline& times_;
  IndexedVector<TensorId, OpenStay> open_;
  double compute_end_us_ = 0;
  std::vector<Stay> stays_;
};

Action ActionOf(const PlanEvent& event) {
  switch (event.type) {
    case EventType::kCompute:
      return event.repeat ? Action::kRecomputed : Action::kOp;
    case EventType::kMove:
      return Action::kMove;
    case EventType::kSwapIn:
      return Action::kLoad;
    default:
      return Action::kStore;
  }
}

}  // namespace

std::vector<Stay> FindStays(const Graph& graph, const Plan& plan, const Timeline& times) {
  return StayFinder(graph, times).Find(plan);
}

std::vector<Task> FindTasks(const Plan& plan) {
  std::vector<Task> tasks;
  for (const EventIndex index : plan.events.ids()) {
    const PlanEvent& event = plan.events[index];
    const std::optional<Queue> queue = QueueOf(event);
    if (queue) tasks.push_back({index, *queue, ActionOf(event)});
  }
  return tasks;
}

}  // namespace spillway
