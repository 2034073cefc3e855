// All that is known of the steps that have one shape: their largest sizes, their lasting tensors,
// and their plan. It decides when they are planned again.
//
// A step that has outgrown its plan waits only for the first plan that the planner finds. The
// search for a good one goes on beside later steps. All needs the engine's lock.

#ifndef SPILLWAY_OFFLOAD_EAGER_KNOWN_STEP_H_
#define SPILLWAY_OFFLOAD_EAGER_KNOWN_STEP_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "base/index.h"
#include "offload/eager/lasting_tensors.h"
#include "offload/eager/plan_job.h"
#include "offload/eager/recording.h"
#include "offload/eager/trace.h"
#include "offload/eager_op.h"
#include "offload/observer.h"
#include "offload/policy/use_order.h"
#include "planner/plan_options.h"

namespace spillway::offload {

struct PlanningRules {
  PlanOptions options;
  // As in EagerOptions.
  bool waits_for_search = true;
  bool plans_steps_that_fit = true;
};

class KnownStep {
 public:
  KnownStep(Recording recording, LastingTensors lasting, StepHint hint, int64_t serial);

  int64_t kind() const { return largest_.kind; }
  int64_t serial() const { return serial_; }
  int64_t runs() const { return runs_; }
  // With the largest size that each tensor has had.
  const Recording& recording() const { return *recording_; }
  LastingTensors& lasting() { return lasting_; }
  const LastingTensors& lasting() const { return lasting_; }
  // Whether it has ever had to evict a tensor.
  bool short_of_room() const { return short_of_room_; }
  // Of all its runs so far.
  double compute_us() const;

  // For each step of this shape that has ended. `times_us` is called if they are wanted.
  void NoteRun(const Trace& trace, StepHint hint, bool on_plan, bool short_of_room,
               absl::FunctionRef<absl::StatusOr<OpTimes>()> times_us);
  // A GPU loads and tunes its kernels in their first runs, which the recording may have timed.
  bool WantsRetiming(StepHint hint) const { return !retimed_ && hint.size == largest_.size; }
  void Retime(const OpTimes& times_us);

  // The plan for a step that is about to begin with these entries. A failure to plan is kept, so
  // that it is not tried at every step.
  absl::StatusOr<StepPlan> PlanFor(StepHint hint, const Entries& entries,
                                   const PlanningRules& rules, Counters& counters);
  std::shared_ptr<const UseOrder> Order(Bytes arena_bytes);

 private:
  // What a plan was asked to serve.
  struct Basis {
    std::shared_ptr<const Recording> recording;
    int64_t size = 0;
    bool has_headroom = false;
    bool searched = false;
  };

  bool HasGrownLately() const;
  // Whether some tensor has used up this share of its headroom.
  bool HasUsedHeadroom(double share) const;
  bool PlanServes(StepHint hint, const Entries& entries) const;
  bool WantsBetterPlan(const PlanningRules& rules) const;
  void StartJob(const PlanningRules& rules, bool searches);
  absl::Status AwaitJob(const PlanningRules& rules);
  void FinishJob(Counters& counters);

  const int64_t serial_;
  std::shared_ptr<const Recording> recording_;
  LastingTensors lasting_;
  StepHint largest_;
  int64_t runs_ = 0;
  bool short_of_room_ = false;
  bool retimed_ = false;
  IndexedVector<TensorId, bool> grown_;  // Empty until one has.
  int64_t grown_in_run_ = 0;
  std::shared_ptr<const UseOrder> order_;

  std::optional<absl::StatusOr<StepPlan>> plan_;
  Basis plan_basis_;
  bool plan_has_run_ = false;
  // The plan does not serve the recording, or will soon not.
  bool outgrown_ = true;
  bool nearly_outgrown_ = false;
  std::unique_ptr<PlanJob> job_;
  Basis job_basis_;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_EAGER_KNOWN_STEP_H_
