// Derives the overlap in a plan: the queue that each event runs on, and the events on other queues
// that it waits for. The simulator turns these waits into times and the runtime into stream waits,
// so what is predicted and what runs cannot drift apart.
//
//   const Dependencies dependencies(graph, plan);
//   for (const EventIndex index : plan.events.ids()) {
//     for (const Wait& wait : dependencies.WaitsOf(index)) {
//       if (step > 0 || !wait.previous_step) WaitFor(wait.event);
//     }
//     Launch(index);
//     if (dependencies.IsAwaited(index)) Record(index);
//   }

#ifndef SPILLWAY_PLANNER_CHECK_DEPENDENCIES_H_
#define SPILLWAY_PLANNER_CHECK_DEPENDENCIES_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/index.h"
#include "proto/graph.h"
#include "proto/plan.h"

namespace spillway {

// Each queue is first in, first out, and runs on from one step into the next.
enum class Queue : uint8_t { kCompute, kHostToDevice, kDeviceToHost, kDiskRead, kDiskWrite };

inline constexpr std::array kQueues = {Queue::kCompute, Queue::kHostToDevice, Queue::kDeviceToHost,
                                       Queue::kDiskRead, Queue::kDiskWrite};

// One value for each queue.
template <typename T>
struct PerQueue {
  std::array<T, kQueues.size()> values{};

  T& operator[](Queue queue) { return values[static_cast<size_t>(queue)]; }
  const T& operator[](Queue queue) const { return values[static_cast<size_t>(queue)]; }
  friend bool operator==(const PerQueue&, const PerQueue&) = default;
};

// "compute", "host to device".
std::string_view QueueName(Queue queue);

// None for kMalloc and kFree, which take no time and wait for nothing.
constexpr std::optional<Queue> QueueOf(const PlanEvent& event) {
  const bool host = event.store == Store::kHost;
  switch (event.type) {
    case EventType::kCompute:
    case EventType::kMove:
      return Queue::kCompute;
    case EventType::kSwapIn:
      return host ? Queue::kHostToDevice : Queue::kDiskRead;
    case EventType::kSwapOut:
      return host ? Queue::kDeviceToHost : Queue::kDiskWrite;
    default:
      return std::nullopt;
  }
}

struct Wait {
  EventIndex event;
  // It is the run of `event` in the step before. The first step skips such waits.
  bool previous_step = false;
  // Without this wait, the waiting event would race on device bytes or on a stored copy. If false,
  // it is a swap that only keeps behind the compute queue. Honour both sorts: later events rely on
  // every earlier wait.
  bool hazard = true;

  friend bool operator==(const Wait&, const Wait&) = default;
};

// The waits are the same in every step. They cover:
//  - device bytes, also of the tensors that are released at the step boundary;
//  - the bytes of each store;
//  - pins, whose first and last op count as reading the tensor.
// What the host does between steps is not an event. Before it overwrites an input's stored copy, or
// reads an output, it must itself wait for the last event that touches those bytes.
class Dependencies {
 public:
  // The plan has passed VerifyPlan, and the graph is its PlannedGraph.
  Dependencies(const Graph& graph, const Plan& plan);

  // At most one for each other queue, and none that queue order and other waits already imply.
  std::span<const Wait> WaitsOf(EventIndex event) const {
    const auto position = static_cast<size_t>(event.value());
    return {waits_.data() + first_wait_[position], waits_.data() + first_wait_[position + 1]};
  }

  // Whether any event waits for this one.
  bool IsAwaited(EventIndex event) const { return awaited_[event]; }

 private:
  std::vector<Wait> waits_;
  std::vector<uint32_t> first_wait_;  // For each event, and one past the last.
  IndexedVector<EventIndex, bool> awaited_;
};

}  // namespace spillway

#endif  // SPILLWAY_PLANNER_CHECK_DEPENDENCIES_H_
