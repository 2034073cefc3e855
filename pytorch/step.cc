#include "pytorch/step.h"

#include <c10/core/StreamGuard.h>

#include <cstdint>
#include <memory>
#include <thread>
#include <unordered_set>
#include <utility>
#include <vector>

#include "pytorch/errors.h"
#include "pytorch/limit.h"
#include "pytorch/op_lock.h"
#include "pytorch/open_op.h"
#include "pytorch/session.h"

namespace spillway::pytorch {
namespace {

// The runtime remembers every op of a step, so a stretch that is not recorded is cut into pieces.
constexpr int64_t kMostUnrecordedOps = 10'000;
// A step that was found ends only where the next begins, which may be never.
constexpr int64_t kMostOpsOfFoundStep = 250'000;
constexpr int64_t kMostOpsOutsideModel = 20'000;
static_assert(kMostUnrecordedOps <= kMostOpsOutsideModel);

}  // namespace

Step::Step(Session& session, StepOptions options)
    : session_(session), options_(std::move(options)) {}

void Step::NoteOpsThread() {
  const bool is_own = Limit::session() == &session_
                          ? thread() == std::this_thread::get_id() || IsInBackward()
                          : Session::ThisThreadWorksForAStep() && !session_.ThisThreadIsAnothers();
  if (!is_own) Disturb("another thread used a managed tensor");
}

std::vector<spillway_tensor*> Step::Inputs() {
  std::vector<spillway_tensor*> inputs;
  // When another thread's op is the first, the step's own thread may be dropping gradients.
  NoteOpsThread();
  if (disturbance_ != nullptr || !recorded()) return inputs;
  std::unordered_set<const Block*> seen;
  const auto add = [&](c10::StorageImpl* storage) {
    const Block* const block = storage != nullptr ? session_.OwnBlock(*storage) : nullptr;
    if (block != nullptr && seen.insert(block).second) inputs.push_back(block->tensor());
  };
  for (const WeakStorage& input : options_.inputs) add(input.lock().get());
  session_.parameters().ForEachGradient(thread(),
                                        [&](const at::Tensor& each) { add(StorageOf(each)); });
  return inputs;
}

[[gnu::cold, gnu::noinline]] void Step::Begin() {
  if (begun_) return;
  const std::vector<spillway_tensor*> inputs = Inputs();
  const int64_t plans = session_.counters().plans_made;
  Check(spillway_eager_begin_step(session_.eager(), session_.runtime_stream(), inputs.data(),
                                  inputs.size(), options_.kind, options_.size));
  begun_ = true;
  ops_ = 0;
  // The planner's memory.
  if (session_.counters().plans_made > plans) session_.platform().Trim();
}

[[gnu::noinline]] void Step::KeepShort(const spillway_eager_op& next) {
  if (recorded() && (ops_ > kMostOpsOfFoundStep || ops_outside_model_ > kMostOpsOutsideModel)) {
    session_.NoteDisturbedStep("it went on for too many ops to be recorded");
    StopRecording();
  }
  if (ops_ > kMostUnrecordedOps && !recorded() && begun_ && collectives_.empty() &&
      leases_.empty() && next.unpins.count == 0) {
    Check(spillway_eager_abort_step(session_.eager()));
    begun_ = false;
  }
}

void Step::BeginOp(const spillway_eager_op& op, spillway_operands& operands) {
  ++ops_;
  const bool was_found = recorded() && session_.is_for_whole_program();
  if (was_found && !session_.in_model() && !IsInBackward() && !backlog_.catching_up())
    ++ops_outside_model_;
  if ((was_found || !recorded()) && ops_ > kMostUnrecordedOps) [[unlikely]]
    KeepShort(op);
  if (!begun_) Begin();
  Check(spillway_eager_begin_op(session_.eager(), &op, &operands, sizeof(operands)));
}

void Step::End(bool abort) {
  Error failed(Guard([&] { backlog_.CatchUp(); }));
  Error unfinished(Guard([&] {
    backlog_.Clear();
    leases_.StrandAll();
    while (const auto collective = collectives_.Oldest()) Finish(session_, collective);
  }));
  if (!failed) failed = std::move(unfinished);
  if (begun_) {
    if (!abort && recorded() && disturbance_ != nullptr) session_.NoteDisturbedStep(disturbance_);
    abort |= failed != nullptr || disturbance_ != nullptr || !recorded();
    if (!abort) failed.reset(spillway_eager_end_step(session_.eager()));
    if (Error unrestored{abort || failed ? spillway_eager_abort_step(session_.eager()) : nullptr}) {
      Check(spillway_eager_abandon_step(session_.eager()));
      if (!failed) failed = std::move(unrestored);
    }
  }
  Check(failed.release());
}

[[gnu::noinline]] Repeat& Step::AddRepeat(int32_t op, const Call& call, const OperandList& managed,
                                          const Site& site) {
  return repeats_.try_emplace(op, call, managed, session_.device(), site).first->second;
}

void Step::Recompute(const spillway_operands& operands) {
  const c10::OptionalStreamGuard on_stream(session_.stream());
  Repeat& repeat = repeats_.at(operands.op);
  try {
    repeat.Run(operands, session_.MemoryOptions(OpMemory::Shortage::kOverflow, nullptr));
  } catch (const std::exception&) {
    session_.NoteFailedRepeat(repeat.op());
    throw;
  }
}

void Step::Finish(Session& session, const std::shared_ptr<Collective>& collective) {
  {
    // Any other thread may be the back end's own, in a callback.
    const bool is_own =
        session.step() != nullptr && session.step()->thread() == std::this_thread::get_id();
    const OpLock::Pause waiting;
    WaitFor(collective->work);
    if (is_own) WaitUntilLetGo(collective->work);
  }
  Step* const step = session.step();
  if (step == nullptr || !step->collectives_.Remove(collective)) return;
  collective->loan.reset();
  if (collective->on_side_stream) collective->on_side_stream->block(*session.stream());
  OpenOp(session, {.name = "wait", .pinning = OpenOp::Pinning::kUnpin}, collective->buffers).End();
  if (!session.stream() || !collective->work) return;
  for (const Operand& buffer : collective->buffers) {
    step->kept_to_the_end_.push_back(buffer.storage);
  }
}

}  // namespace spillway::pytorch
