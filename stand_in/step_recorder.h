// Measures when each event of one planned step runs, without making the host wait.
//
//   AttachProbe(*runtime, [&](const Probe& probe) { recorder.Note(probe); });
//   recorder.Start(stream);
//   runtime->RunStep(&stream, kernel);
//   const MeasuredStep step = *recorder.Finish(graph, plan);

#ifndef SPILLWAY_STAND_IN_STEP_RECORDER_H_
#define SPILLWAY_STAND_IN_STEP_RECORDER_H_

#include <chrono>
#include <deque>
#include <memory>
#include <span>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "memory/cpu/cpu_device.h"
#include "memory/device.h"
#include "offload/probe.h"
#include "planner/check/dependencies.h"
#include "proto/graph.h"
#include "proto/plan.h"
#include "stand_in/run.h"

namespace spillway {

// Work on a stream is timed by the device's events. File I/O is on no stream, so a thread for each
// direction waits for it and reads the host's clock.
class StepRecorder {
 public:
  // The next step is recorded. Time zero is when the stream finishes its work so far.
  absl::Status Start(Stream& stream);
  void Note(const Probe& probe);
  // Waits for the step, which ran on a stream and followed this plan to its end.
  absl::StatusOr<MeasuredStep> Finish(const Graph& graph, const Plan& plan);

 private:
  struct Stamp {
    std::unique_ptr<Event> event;  // If null, the host's time counts.
    std::chrono::steady_clock::time_point host_time;
  };
  struct Record {
    PlanEvent event;
    Stamp start;
    Stamp end;
  };

  absl::Status StampOnHost(Queue queue, std::span<const Fence> after, Stamp& stamp);
  absl::StatusOr<double> Microseconds(const Stamp& stamp) const;

  absl::Status status_;
  Stamp origin_;
  std::deque<Record> records_;  // The watchers hold references into it.
  // Last, so that their work ends before the stamps are destroyed.
  CpuDevice helper_;
  PerQueue<std::unique_ptr<Stream>> watchers_;
};

}  // namespace spillway

#endif  // SPILLWAY_STAND_IN_STEP_RECORDER_H_
