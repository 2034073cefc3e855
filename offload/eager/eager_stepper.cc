#include "offload/eager/eager_stepper.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "offload/managed/handle.h"
#include "offload/table/copies.h"
#include "planner/mem_offload_strategy.h"
#include "proto/memory_space.h"

namespace spillway::offload {
namespace {

// A step is planned again if its ops turn out to take less than this share of their recorded time.
constexpr double kReplanBelowShare = 0.9;

absl::StatusOr<Entries> EntriesOfInputs(std::span<const ManagedTensor> inputs) {
  Entries entries;
  for (const ManagedTensor& input : inputs) {
    const std::shared_ptr<Entry>& entry = EntryOf(input);
    entry->Close();
    if (!entry->has_value()) return NoValueError(*entry);
    if (std::ranges::count(entries, entry) > 0) {
      return absl::InvalidArgumentError(absl::StrCat(Describe(*entry), " is an input twice"));
    }
    entries.Add(entry);
  }
  return entries;
}

absl::Status CheckUsable(std::span<const ManagedTensor> tensors, Access access) {
  for (const ManagedTensor& tensor : tensors) {
    Entry& entry = *EntryOf(tensor);
    if (!entry.planned()) entry.Close();
    SPILLWAY_RETURN_IF_ERROR(CheckNoConflict(entry, access));
    if (access == Access::kRead && !entry.has_value()) return NoValueError(entry);
  }
  return absl::OkStatus();
}

// A step that leaves its plan restores dropped values by running ops again. With this graph it uses
// only the ops that the plan would have, so the executor need not be ready to repeat any other.
Graph WithOnlyPlannedRepeats(const Program& program) {
  Graph graph = *program.graph;
  for (const OpIndex op : graph.ops.ids()) graph.ops[op].recomputable = program.repeated[op];
  return graph;
}

}  // namespace

EagerStepper::EagerStepper(Engine& engine, PlanOptions planning, int max_plans)
    : engine_(engine),
      planning_(std::move(planning)),
      cache_(static_cast<size_t>(max_plans)),
      recompute_([this](const Operands& operands) { return Recompute(operands); }) {
  const Table& table = engine.table();
  planning_.budget_bytes = table.arena_bytes();
  planning_.use_disk = table.has_store(MemorySpace::kDisk);
  planning_.host_budget_bytes.reset();
  const Bytes host_budget = *table.options().host_budget_bytes;
  if (host_budget < kMaxBytes) planning_.host_budget_bytes = host_budget;
  engine.set_on_release([this](const Entry& entry) {
    if (engine_.in_step()) trace_.NoteReleased(entry, engine_.next_op());
  });
}

EagerStepper::~EagerStepper() {
  const Engine::Lock lock(engine_);
  // The step's stream may be gone, so what the op has allocated is left to the table.
  allocator_.reset();
  engine_.AbandonStep();
  pins_.Abandon(engine_);
  engine_.set_on_release(nullptr);
  // Recordings have claims, which must end under the lock.
  expected_.reset();
  cache_.Clear();
}

absl::StatusOr<std::shared_ptr<const Program>> EagerStepper::MakeProgram(
    const Recording& recording) {
  SPILLWAY_ASSIGN_OR_RETURN(const MemOffloadStrategy strategy,
                            MemOffloadStrategy::Create(*recording.graph(), planning_));
  Program program = Compile(recording.graph(), strategy.plan());
  program.graph = std::make_shared<const Graph>(WithOnlyPlannedRepeats(program));
  program.predicted_step_us = strategy.prediction().step_us;
  ++engine_.table().counters().plans_made;
  return std::make_shared<const Program>(std::move(program));
}

std::shared_ptr<const Program> EagerStepper::ProgramOf(KnownStep& step) {
  if (!step.program) step.program = MakeProgram(step.recording);
  if (step.program->ok()) return **step.program;
  engine_.NoteFallback(absl::StrCat("there is no plan: ", step.program->status().message()));
  if (absl::IsCancelled(step.program->status())) step.program.reset();
  return nullptr;
}

absl::Status EagerStepper::BeginStep(Stream* stream, std::span<const ManagedTensor> inputs,
                                     StepHint hint) {
  SPILLWAY_RETURN_IF_ERROR(CheckOwned(engine_, inputs));
  SPILLWAY_LOCK_OR_RETURN(engine_);
  SPILLWAY_RETURN_IF_ERROR(engine_.CheckCanBeginStep(stream));
  SPILLWAY_ASSIGN_OR_RETURN(const Entries input_entries, EntriesOfInputs(inputs));
  const bool anything_recorded = cache_.last() != nullptr;
  const PlanCache::Choice choice = cache_.Choose(input_entries, hint).value_or(PlanCache::Choice());
  if (choice.step == nullptr && anything_recorded) {
    engine_.NoteFallback(cache_.last() != nullptr
                             ? "the step's inputs fit no recording"
                             : "a tensor that the recorded step needed from before it is gone");
  }
  SPILLWAY_RETURN_IF_ERROR(engine_.BeginStep(
      stream, recompute_, choice.step ? ProgramOf(*choice.step) : nullptr, choice.entries));
  expected_ = choice.step;
  hint_ = hint;
  trace_.Begin(input_entries);
  timer_.BeginStep(stream);
  // A GPU loads and tunes its kernels in their first runs, which a recording may have timed.
  retiming_ = expected_ != nullptr && !expected_->retimed && hint.size == expected_->hint.size &&
              stream != nullptr && !engine_.table().device().host_addressable();
  return absl::OkStatus();
}

absl::Status EagerStepper::StayOnPlanOrFallBack() {
  PlanFollower* const follower = engine_.follower();
  if (follower == nullptr) return absl::OkStatus();
  const OpIndex op = engine_.next_op();
  if (const std::optional<std::string> cause = expected_->recording.DepartureAt(trace_, op)) {
    return engine_.FallBack(*cause);
  }
  for (auto [id, end] = trace_.NewIn(op); id < end; ++id) {
    if (trace_.origins()[id] == Origin::kMade) follower->Adopt(id, trace_.entries()[id]);
  }
  return absl::OkStatus();
}

absl::StatusOr<Operands> EagerStepper::BeginOp(const EagerOp& op, const Kernel& recompute) {
  SPILLWAY_RETURN_IF_ERROR(CheckOperands(engine_, {op.reads, op.writes, op.contiguous}));
  if (op.recomputable && !recompute) {
    return absl::InvalidArgumentError(
        absl::StrCat(Printable(op.name), " is recomputable, but no kernel is given to do so"));
  }
  SPILLWAY_LOCK_OR_RETURN(engine_);
  SPILLWAY_RETURN_IF_ERROR(engine_.CheckBetweenOps());
  SPILLWAY_RETURN_IF_ERROR(CheckUsable(op.reads, Access::kRead));
  SPILLWAY_RETURN_IF_ERROR(CheckUsable(op.writes, Access::kWrite));
  if (!op.pins.empty() || !op.unpins.empty()) SPILLWAY_RETURN_IF_ERROR(pins_.Check(op));
  const Op& traced = trace_.AddOp(op);
  const absl::Status status = StayOnPlanOrFallBack();
  absl::StatusOr<Operands> operands =
      status.ok() ? engine_.BeginOp(traced, trace_.entries()) : status;
  if (!operands.ok()) {
    trace_.RemoveLastOp();
    return operands;
  }
  const PlanFollower* const follower = engine_.follower();
  operands->may_repeat = follower != nullptr && follower->program().repeated[operands->op];
  if (operands->may_repeat) kernels_[operands->op] = recompute;
  if (op.allocates) {
    allocator_.emplace(engine_, trace_.ops().back().name());
    if (follower != nullptr) {
      const TracedOp& recorded = expected_->recording.op(operands->op);
      allocator_->Follow(recorded.pattern, recorded.parts());
    }
  }
  timing_op_ = follower != nullptr ? retiming_ : cache_.capacity() > 0;
  if (timing_op_) {
    timer_.Start();
  } else {
    timer_.Assume(expected_ ? expected_->recording.graph()->ops[operands->op].time_us : 0);
  }
  return operands;
}

absl::Status EagerStepper::Recompute(const Operands& operands) {
  const TracedOp& op = trace_.ops()[operands.op];
  if (op.allocates) repeat_allocator_.emplace(op.pattern, operands.writes);
  absl::Status status = kernels_[operands.op](operands);
  repeat_allocator_.reset();
  return status;
}

absl::Status EagerStepper::CheckAllocating() const {
  return allocator_ ? absl::OkStatus()
                    : absl::FailedPreconditionError("no op that allocates is open");
}

// A recomputation runs under the lock, so only its own calls can find its allocator.
absl::StatusOr<void*> EagerStepper::Allocate(Bytes bytes) {
  if (bytes <= 0 || bytes > kMaxBytes) {
    return absl::InvalidArgumentError(absl::StrCat("cannot allocate ", bytes, " bytes"));
  }
  const Engine::Lock lock(engine_);
  if (repeat_allocator_) return repeat_allocator_->Allocate(bytes);
  SPILLWAY_RETURN_IF_ERROR(lock.status());
  SPILLWAY_RETURN_IF_ERROR(CheckAllocating());
  if (timing_op_) timer_.Pause();
  absl::StatusOr<void*> address = allocator_->Allocate(bytes);
  if (timing_op_) timer_.Resume();
  return address;
}

absl::Status EagerStepper::Free(const void* address) {
  const Engine::Lock lock(engine_);
  if (repeat_allocator_) {
    repeat_allocator_->Free(address);
    return absl::OkStatus();
  }
  SPILLWAY_RETURN_IF_ERROR(lock.status());
  SPILLWAY_RETURN_IF_ERROR(CheckAllocating());
  return allocator_->Free(address);
}

absl::StatusOr<std::shared_ptr<Entry>> EagerStepper::Keep(const void* address, bool in_place) {
  SPILLWAY_LOCK_OR_RETURN(engine_);
  SPILLWAY_RETURN_IF_ERROR(CheckAllocating());
  return allocator_->Keep(address, in_place);
}

void EagerStepper::StopOp() {
  if (std::exchange(timing_op_, false)) timer_.Pause();
  if (!allocator_) return;
  OpAllocator::Outcome outcome = allocator_->Finish();
  allocator_.reset();
  trace_.AddParts(std::move(outcome.pattern), outcome.parts);
}

absl::Status EagerStepper::EndOp() {
  SPILLWAY_LOCK_OR_RETURN(engine_);
  StopOp();
  SPILLWAY_RETURN_IF_ERROR(engine_.EndOp());
  pins_.Apply(trace_.ops().back(), trace_.entries());
  return absl::OkStatus();
}

absl::Status EagerStepper::CancelOp() {
  SPILLWAY_LOCK_OR_RETURN(engine_);
  if (!engine_.in_op()) return absl::FailedPreconditionError("no op has begun");
  StopOp();
  engine_.WithdrawOp();
  trace_.WithdrawLastOp();
  timer_.Forget();
  return absl::OkStatus();
}

bool EagerStepper::MayRecompute() {
  const Engine::Lock lock(engine_);
  return engine_.follower() != nullptr && engine_.follower()->program().recomputes;
}

void EagerStepper::Retime(KnownStep& step) {
  step.retimed = true;
  const absl::StatusOr<IndexedVector<OpIndex, double>> times_us = timer_.Finish();
  if (!times_us.ok()) return;
  double recorded_us = 0;
  for (const Op& op : step.recording.graph()->ops) recorded_us += op.time_us;
  if (std::reduce(times_us->begin(), times_us->end()) > kReplanBelowShare * recorded_us) return;
  step.recording.SetTimes(*times_us);
  step.program.reset();
}

void EagerStepper::Remember() {
  if (cache_.capacity() == 0 || trace_.ops().empty()) return;
  if (const PlanFollower* const follower = engine_.follower()) {
    engine_.table().counters().predicted_step_us = follower->program().predicted_step_us;
    if (retiming_) Retime(*expected_);
  }
  std::shared_ptr<KnownStep> step =
      engine_.follower() != nullptr ? expected_ : cache_.FindCovering(trace_, hint_);
  if (step == nullptr) {
    // Without its times the step is not kept, and the next one is timed instead.
    const absl::StatusOr<IndexedVector<OpIndex, double>> times_us = timer_.Finish();
    if (!times_us.ok()) return;
    absl::StatusOr<Recording> recording = Recording::Of(trace_, *times_us);
    if (!recording.ok()) {
      engine_.NoteFallback(absl::StrCat("there is no plan: ", recording.status().message()));
      return;
    }
    step =
        std::make_shared<KnownStep>(KnownStep{.recording = *std::move(recording), .hint = hint_});
  }
  step->hint.size = std::max(step->hint.size, hint_.size);
  cache_.NoteEnded(step);
}

absl::Status EagerStepper::EndStep() {
  Kernels kernels;  // Destroyed without the lock, since what they own is the executor's.
  SPILLWAY_LOCK_OR_RETURN(engine_);
  SPILLWAY_RETURN_IF_ERROR(engine_.CheckBetweenOps());
  SPILLWAY_RETURN_IF_ERROR(pins_.CheckEmpty());
  if (engine_.follower() != nullptr) {
    if (const std::optional<std::string> cause = expected_->recording.DepartureAtEnd(trace_)) {
      SPILLWAY_RETURN_IF_ERROR(engine_.FallBack(*cause));
    }
  }
  SPILLWAY_RETURN_IF_ERROR(engine_.EndStep());
  Remember();
  trace_.Clear();
  kernels.swap(kernels_);
  return absl::OkStatus();
}

absl::Status EagerStepper::AbortStep() {
  Kernels kernels;
  SPILLWAY_LOCK_OR_RETURN(engine_);
  StopOp();
  SPILLWAY_RETURN_IF_ERROR(engine_.AbortStep());
  pins_.Abandon(engine_);
  trace_.Clear();
  kernels.swap(kernels_);
  return absl::OkStatus();
}

absl::Status EagerStepper::AbandonStep() {
  Kernels kernels;
  SPILLWAY_LOCK_OR_RETURN(engine_);
  if (!engine_.in_step()) return absl::FailedPreconditionError("no step has begun");
  StopOp();
  engine_.AbandonStep();
  pins_.Abandon(engine_);
  trace_.Clear();
  kernels.swap(kernels_);
  return absl::OkStatus();
}

absl::StatusOr<Graph> EagerStepper::RecordedGraph() {
  SPILLWAY_LOCK_OR_RETURN(engine_);
  if (cache_.last() == nullptr) return absl::FailedPreconditionError("no step has been recorded");
  return *cache_.last()->recording.graph();
}

}  // namespace spillway::offload
