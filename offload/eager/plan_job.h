// Plans a recording on a thread of its own, with headroom for the tensors that have grown.

#ifndef SPILLWAY_OFFLOAD_EAGER_PLAN_JOB_H_
#define SPILLWAY_OFFLOAD_EAGER_PLAN_JOB_H_

#include <atomic>
#include <chrono>
#include <future>
#include <memory>

#include "absl/status/statusor.h"
#include "base/index.h"
#include "offload/eager/recording.h"
#include "offload/plan/program.h"
#include "planner/plan_options.h"
#include "proto/graph.h"

namespace spillway::offload {

// A program for every step that fits its recording.
struct StepPlan {
  std::shared_ptr<const Recording> recording;
  std::shared_ptr<const Program> program;
  // What the sizes of the tensors that have grown were multiplied by.
  double headroom = 1;
};

class PlanJob {
 public:
  // `grown` is empty for a plan without headroom. The options' callback is never called.
  PlanJob(std::shared_ptr<const Recording> recording, IndexedVector<TensorId, bool> grown,
          PlanOptions options);
  PlanJob(const PlanJob&) = delete;
  PlanJob& operator=(const PlanJob&) = delete;
  // Stops the search, and waits for its thread.
  ~PlanJob();

  bool EndsWithin(std::chrono::milliseconds time) const {
    return result_.wait_for(time) == std::future_status::ready;
  }
  double share_done() const { return share_done_; }
  // Once it has ended.
  absl::StatusOr<StepPlan> Take() { return result_.get(); }

 private:
  std::atomic<bool> cancelled_ = false;
  std::atomic<double> share_done_ = 0;
  std::future<absl::StatusOr<StepPlan>> result_;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_EAGER_PLAN_JOB_H_
