// Takes the engine through the steps of an eager executor: traces each, keeps it on a plan for as
// long as it matches the recording, and records it otherwise. Each call takes the engine's lock.

#ifndef SPILLWAY_OFFLOAD_EAGER_EAGER_STEPPER_H_
#define SPILLWAY_OFFLOAD_EAGER_EAGER_STEPPER_H_

#include <map>
#include <memory>
#include <optional>
#include <span>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/index.h"
#include "offload/eager/known_step.h"
#include "offload/eager/op_allocator.h"
#include "offload/eager/pin_set.h"
#include "offload/eager/plan_cache.h"
#include "offload/eager/recording.h"
#include "offload/eager_op.h"
#include "offload/engine/engine.h"
#include "offload/engine/op_timer.h"
#include "offload/operands.h"
#include "proto/hardware.h"

namespace spillway::offload {

class EagerStepper {
 public:
  // The engine outlives it.
  EagerStepper(Engine& engine, PlanningRules planning, int max_plans);
  ~EagerStepper();

  absl::Status BeginStep(Stream* stream, std::span<const ManagedTensor> inputs, StepHint hint);
  absl::StatusOr<Operands> BeginOp(const EagerOp& op, const Kernel& recompute);
  absl::StatusOr<void*> Allocate(Bytes bytes);
  absl::Status Free(const void* address);
  absl::StatusOr<std::shared_ptr<Entry>> Keep(const void* address, bool in_place);
  absl::Status KeepPinned(const ManagedTensor& tensor);
  absl::Status EndOp();
  absl::Status CancelOp();
  absl::Status EndStep();
  absl::Status AbortStep();
  absl::Status AbandonStep();
  bool MayRecompute();
  absl::StatusOr<Graph> RecordedGraph();
  absl::StatusOr<Graph> MainGraph();
  const Hardware& hardware() const { return planning_.options.hardware; }

 private:
  using Kernels = std::map<OpIndex, Kernel>;

  void ChoosePlan();
  void LookAhead(const Op& op);
  void WarmCaches(OpIndex op, const Entries& planned) const;
  bool ShouldTime(OpIndex op) const;
  bool Substitute(TensorId id, const std::shared_ptr<Entry>& entry);
  absl::Status StayOnPlanOrFallBack();
  absl::Status Recompute(const Operands& operands);
  absl::Status CheckAllocating() const;
  // All that an op's end and its failure have in common.
  void StopOp();
  void Remember(bool short_of_room);
  void ForgetStep(bool ended);

  Engine& engine_;
  PlanningRules planning_;
  PlanCache cache_;
  const Kernel recompute_;

  Trace trace_;
  OpTimer timer_;
  Kernels kernels_;  // Of the ops that the plan repeats.
  // What this step is taken for, and the plan that it started on, if any.
  PlanCache::Guess expected_;
  StepPlan plan_;
  StepHint hint_;
  Bytes substituted_bytes_ = 0;
  // Its ops are timed although it is on a plan.
  bool retiming_ = false;
  bool timing_op_ = false;
  PinSet pins_;
  std::optional<OpAllocator> allocator_;
  std::optional<RepeatAllocator> repeat_allocator_;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_EAGER_EAGER_STEPPER_H_
