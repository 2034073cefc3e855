#include "planner/check/simulator.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "base/bytes.h"
#include "base/index.h"
#include "planner/check/copied_bytes.h"
#include "planner/check/dependencies.h"
#include "proto/cost_model.h"
#include "proto/graph.h"
#include "proto/hardware.h"
#include "proto/plan.h"
#include "proto/slices.h"

namespace spillway {
namespace {

constexpr int kWarmSteps = 2;
constexpr int kTimedSteps = 4;

double DurationUs(const Graph& graph, const Hardware& hardware, const PlanEvent& event,
                  Queue queue) {
  if (event.type == EventType::kCompute) return graph.ops[event.op].time_us;
  const Bytes bytes = CopiedBytes(graph, event);
  switch (queue) {
    case Queue::kHostToDevice:
      return CopyTimeUs(bytes, hardware.h2d_bytes_per_s, hardware.copy_latency_us);
    case Queue::kDeviceToHost:
      return CopyTimeUs(bytes, hardware.d2h_bytes_per_s, hardware.copy_latency_us);
    case Queue::kDiskRead:
      return CopyTimeUs(bytes, hardware.disk_read_bytes_per_s, hardware.disk_latency_us);
    case Queue::kDiskWrite:
      return CopyTimeUs(bytes, hardware.disk_write_bytes_per_s, hardware.disk_latency_us);
    default:
      return CopyTimeUs(bytes, hardware.move_bytes_per_s, hardware.copy_latency_us);
  }
}

// An event that takes time.
struct Task {
  EventIndex event;
  Queue queue = Queue::kCompute;
  double duration_us = 0;
};

class Clock {
 public:
  Clock(const Graph& graph, const Plan& plan, const Hardware& hardware)
      : dependencies_(graph, plan), times_(plan.events.size()) {
    tasks_.reserve(plan.events.size());
    for (const EventIndex index : plan.events.ids()) {
      const PlanEvent& event = plan.events[index];
      if (const std::optional<Queue> queue = QueueOf(event)) {
        tasks_.push_back({index, *queue, DurationUs(graph, hardware, event, *queue)});
      }
    }
  }

  void RunSteps(int steps) {
    for (int step = 0; step < steps; ++step) {
      earlier_times_.swap(times_);
      times_.resize(earlier_times_.size());
      for (const Task& task : tasks_) Run(task);
    }
  }

  const std::vector<Task>& tasks() const { return tasks_; }
  const PerQueue<double>& queue_ends_us() const { return queue_ends_us_; }
  const IndexedVector<EventIndex, EventTime>& times() const { return times_; }

 private:
  void Run(const Task& task) {
    double start_us = queue_ends_us_[task.queue];
    for (const Wait& wait : dependencies_.WaitsOf(task.event)) {
      const EventTime& awaited = (wait.previous_step ? earlier_times_ : times_)[wait.event];
      start_us = std::max(start_us, awaited.end_us);
    }
    queue_ends_us_[task.queue] = start_us + task.duration_us;
    times_[task.event] = {start_us, queue_ends_us_[task.queue]};
  }

  Dependencies dependencies_;
  std::vector<Task> tasks_;
  PerQueue<double> queue_ends_us_;
  // Of the latest step and the one before. All zero before the first.
  IndexedVector<EventIndex, EventTime> times_;
  IndexedVector<EventIndex, EventTime> earlier_times_;
};

void AddWork(const Graph& graph, const Plan& plan, const std::vector<Task>& tasks,
             Prediction& prediction) {
  PerQueue<Bytes> copied;
  for (const Task& task : tasks) {
    const PlanEvent& event = plan.events[task.event];
    prediction.busy_us[task.queue] += task.duration_us;
    if (graph.modelled_for) {
      prediction.launch_us += event.type == EventType::kCompute
                                  ? LaunchTimeUs(graph.ops[event.op].work)
                                  : CopyLaunchTimeUs();
    }
    if (event.type != EventType::kCompute) {
      Bytes& total = copied[task.queue];
      total = std::min(total + CopiedBytes(graph, event), kMaxBytes);
      if (event.type == EventType::kMove) prediction.move_us += task.duration_us;
    } else if (!event.repeat) {
      prediction.compute_us += task.duration_us;
    } else {
      prediction.recompute_us += task.duration_us;
      ++prediction.recomputed_ops;
    }
  }
  prediction.h2d_bytes = copied[Queue::kHostToDevice];
  prediction.d2h_bytes = copied[Queue::kDeviceToHost];
  prediction.disk_read_bytes = copied[Queue::kDiskRead];
  prediction.disk_write_bytes = copied[Queue::kDiskWrite];
  prediction.moved_bytes = copied[Queue::kCompute];
}

void AddRoom(const Graph& graph, const Plan& plan, Prediction& prediction) {
  const auto place = [&](const auto& placed) {
    const Bytes end = placed.offset + RoomFor(graph.tensors[placed.tensor], placed.packed_bytes);
    prediction.arena_bytes = std::max(prediction.arena_bytes, end);
  };
  for (const Resident& resident : plan.resident) place(resident);
  for (const PlanEvent& event : plan.events) {
    if (event.type == EventType::kMalloc || event.type == EventType::kMove) place(event);
  }
  prediction.host_bytes = StoreBytes(graph, plan, Store::kHost);
  prediction.disk_bytes = StoreBytes(graph, plan, Store::kDisk);
}

}  // namespace

Prediction Simulate(const Graph& given, const Plan& plan, const Hardware& hardware) {
  const PlannedGraph planned(given, plan);
  const Graph& graph = *planned;
  Clock clock(graph, plan, hardware);
  clock.RunSteps(kWarmSteps);
  const PerQueue<double> warm_us = clock.queue_ends_us();
  clock.RunSteps(kTimedSteps);

  Prediction prediction;
  for (const Queue queue : kQueues) {
    const double advance_us = (clock.queue_ends_us()[queue] - warm_us[queue]) / kTimedSteps;
    prediction.step_us = std::max(prediction.step_us, advance_us);
  }
  const std::optional<Plan> completed =
      plan.version == 1 ? std::optional(WithRepeatsAndSlots(graph, plan)) : std::nullopt;
  AddWork(graph, completed ? *completed : plan, clock.tasks(), prediction);
  AddRoom(graph, completed ? *completed : plan, prediction);
  prediction.stall_us = std::max(0.0, prediction.step_us - prediction.busy_us[Queue::kCompute]);
  return prediction;
}

double SimulateAlone(const Graph& graph, const Plan& plan, const Hardware& hardware) {
  Clock clock(*PlannedGraph(graph, plan), plan, hardware);
  clock.RunSteps(1);
  return std::ranges::max(clock.queue_ends_us().values);
}

IndexedVector<EventIndex, EventTime> SimulateTimeline(const Graph& graph, const Plan& plan,
                                                      const Hardware& hardware) {
  Clock clock(*PlannedGraph(graph, plan), plan, hardware);
  clock.RunSteps(kWarmSteps + kTimedSteps - 1);
  const double origin_us = clock.queue_ends_us()[Queue::kCompute];
  clock.RunSteps(1);

  IndexedVector<EventIndex, EventTime> times = clock.times();
  double compute_end_us = 0;
  for (const EventIndex index : plan.events.ids()) {
    const std::optional<Queue> queue = QueueOf(plan.events[index]);
    EventTime& time = times[index];
    time = queue ? EventTime{time.start_us - origin_us, time.end_us - origin_us}
                 : EventTime{compute_end_us, compute_end_us};
    if (queue == Queue::kCompute) compute_end_us = time.end_us;
  }
  return times;
}

}  // namespace spillway
