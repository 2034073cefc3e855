// Times the ops of a step, leaving out their waits for copies.

#ifndef SPILLWAY_OFFLOAD_ENGINE_OP_TIMER_H_
#define SPILLWAY_OFFLOAD_ENGINE_OP_TIMER_H_

#include <cstddef>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/index.h"
#include "memory/device.h"
#include "offload/table/stopwatch.h"
#include "proto/graph.h"

namespace spillway::offload {

// Each op of a step gets either Assume, or Start and Pause. A failure is kept for Finish, since the
// step itself can go on without its times.
class OpTimer {
 public:
  // Without a stream, ops run on the executor's thread.
  void BeginStep(Stream* stream);
  void Assume(double time_us) { times_us_.Add(time_us); }
  void Start();
  void Pause();
  void Resume();
  // For an op that was cancelled.
  void Forget() { times_us_.pop_back(); }
  // Waits for the ops that were timed on a stream.
  absl::StatusOr<IndexedVector<OpIndex, double>> Finish();

 private:
  absl::Status RecordNext();

  Stream* stream_ = nullptr;
  absl::Status status_;
  IndexedVector<OpIndex, double> times_us_;
  Stopwatch stopwatch_;
  // Kept from step to step. Those in use are a pair for each of `on_stream_`.
  std::vector<std::unique_ptr<Event>> events_;
  size_t events_used_ = 0;
  std::vector<OpIndex> on_stream_;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_ENGINE_OP_TIMER_H_
