#include "stand_in/step_recorder.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <span>
#include <vector>

#include "base/status_macros.h"
#include "proto/slices.h"

namespace spillway {
namespace {

absl::Status RecordAfter(Stream& stream, std::span<const Fence> after,
                         std::unique_ptr<Event>& event) {
  for (const Fence& fence : after) SPILLWAY_RETURN_IF_ERROR(fence.OrderBefore(stream));
  SPILLWAY_ASSIGN_OR_RETURN(event, stream.device().CreateEvent(EventKind::kTimed));
  return stream.Record(*event);
}

}  // namespace

absl::Status StepRecorder::Start(Stream& stream) {
  SPILLWAY_RETURN_IF_ERROR(RecordAfter(stream, {}, origin_.event));
  SPILLWAY_ASSIGN_OR_RETURN(const Fence reached, stream.Mark());
  return StampOnHost(Queue::kCompute, {&reached, 1}, origin_);
}

void StepRecorder::Note(const Probe& probe) {
  if (origin_.event == nullptr) return;
  if (!probe.ends) records_.push_back({probe.event});
  Stamp& stamp = probe.ends ? records_.back().end : records_.back().start;
  status_.Update(probe.stream != nullptr ? RecordAfter(*probe.stream, probe.after, stamp.event)
                                         : StampOnHost(*QueueOf(probe.event), probe.after, stamp));
}

absl::Status StepRecorder::StampOnHost(Queue queue, std::span<const Fence> after, Stamp& stamp) {
  if (watchers_[queue] == nullptr) {
    SPILLWAY_ASSIGN_OR_RETURN(watchers_[queue], helper_.CreateStream());
  }
  const auto watch = [fences = std::vector(after.begin(), after.end()), &stamp] {
    // The runtime reports a copy that fails.
    for (const Fence& fence : fences) fence.Wait().IgnoreError();
    stamp.host_time = std::chrono::steady_clock::now();
  };
  return LaunchOnCpu(*watchers_[queue], {.run = watch});
}

absl::StatusOr<double> StepRecorder::Microseconds(const Stamp& stamp) const {
  if (stamp.event == nullptr) {
    return std::chrono::duration<double, std::micro>(stamp.host_time - origin_.host_time).count();
  }
  SPILLWAY_RETURN_IF_ERROR(stamp.event->Wait());
  return stamp.event->MicrosecondsSince(*origin_.event);
}

absl::StatusOr<MeasuredStep> StepRecorder::Finish(const Graph& graph, const Plan& plan) {
  SPILLWAY_RETURN_IF_ERROR(status_);
  for (const std::unique_ptr<Stream>& watcher : watchers_.values) {
    if (watcher != nullptr) SPILLWAY_RETURN_IF_ERROR(watcher->Synchronize());
  }
  MeasuredStep step = {.graph = graph, .plan = plan};
  step.times.resize(plan.events.size());
  // The records are the plan's events that take time, in order.
  auto record = records_.begin();
  const PlannedGraph planned(graph, plan);
  const auto is_of_input = [&](const PlanEvent& event, EventType type) {
    return event.type == type && (*planned).tensors[event.tensor].kind == TensorKind::kInput;
  };
  for (const EventIndex index : plan.events.ids()) {
    if (!QueueOf(plan.events[index])) continue;
    // An input that came straight to the device is not loaded, though it may be moved.
    const auto differs = [&] {
      return record != records_.end() && record->event != plan.events[index];
    };
    while (differs() && is_of_input(record->event, EventType::kMove)) ++record;
    if (differs() && is_of_input(plan.events[index], EventType::kSwapIn)) continue;
    if (record == records_.end() || record->event != plan.events[index]) {
      return absl::InternalError("the step left its plan, so it has no trace");
    }
    SPILLWAY_ASSIGN_OR_RETURN(const double start_us, Microseconds(record->start));
    SPILLWAY_ASSIGN_OR_RETURN(const double end_us, Microseconds(record->end));
    step.times[index] = {std::max(start_us, 0.0), std::max(end_us, 0.0)};
    ++record;
  }
  return step;
}

}  // namespace spillway
