// What a session has only between Enter and Leave: the runtime's step, its backlog, its repeats,
// its leases and its collectives. The runtime's step begins with the first op, so that what is
// dropped before that, as by zero_grad, need not be saved.

#ifndef SPILLWAY_PYTORCH_STEP_H_
#define SPILLWAY_PYTORCH_STEP_H_

#include <spillway/eager.h>

#include <cstdint>
#include <memory>
#include <thread>
#include <unordered_map>
#include <vector>

#include "pytorch/backlog.h"
#include "pytorch/collectives.h"
#include "pytorch/internals.h"
#include "pytorch/leases.h"
#include "pytorch/repeat.h"

namespace spillway::pytorch {

class Session;

struct StepOptions {
  // The kind of a stretch of ops that is never recorded, and so never planned.
  static constexpr int64_t kUnrecorded = -1;

  // These three are as for spillway_eager_begin_step.
  std::vector<WeakStorage> inputs;
  int64_t kind = kUnrecorded;
  int64_t size = 0;
  // See Block::Seal.
  bool seals_strictly = true;
  // The one whose ops it records.
  std::thread::id thread = std::this_thread::get_id();
};

class Step {
 public:
  Step(Session& session, StepOptions options);

  // Does nothing if the runtime's step has begun.
  void Begin();
  void BeginOp(const spillway_eager_op& op, spillway_operands& operands);
  void End(bool abort);
  bool seals_strictly() const { return options_.seals_strictly; }
  void RelaxSeals() { options_.seals_strictly = false; }
  // Another thread's op comes at no fixed place, so a step that has one is not worth a plan.
  void NoteOpsThread();
  // It is then neither recorded nor planned to its end.
  void Disturb(const char* cause) { disturbance_ = cause; }
  bool recorded() const { return options_.kind != StepOptions::kUnrecorded; }
  void StopRecording() { options_.kind = StepOptions::kUnrecorded; }
  std::thread::id thread() const { return options_.thread; }
  int64_t ops() const { return ops_; }

  // The result lasts as long as the step.
  Repeat& AddRepeat(int32_t op, const Call& call, const OperandList& managed, const Site& site);
  void Recompute(const spillway_operands& operands);

  Backlog& backlog() { return backlog_; }
  Leases& leases() { return leases_; }
  Collectives& collectives() { return collectives_; }
  // Waits for one of the session's collectives, and unpins its buffers. It lets go of the op lock
  // meanwhile, so the step may have ended when it returns.
  static void Finish(Session& session, const std::shared_ptr<Collective>& collective);

 private:
  std::vector<spillway_tensor*> Inputs();
  // For a step that nobody has declared, or a stretch.
  void KeepShort(const spillway_eager_op& next);

  Session& session_;
  StepOptions options_;
  const char* disturbance_ = nullptr;
  bool begun_ = false;
  int64_t ops_ = 0;
  int64_t ops_outside_model_ = 0;
  std::unordered_map<int32_t, Repeat> repeats_;
  Backlog backlog_{session_};
  Leases leases_{session_};
  Collectives collectives_;
  // A GPU's back end lets go of a collective's buffers when it notices that the work is done. A
  // plan needs a moment that is the same in every step.
  std::vector<Storage> kept_to_the_end_;
};

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_STEP_H_
