#include "offload/eager/eager_stepper.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "offload/managed/handle.h"
#include "offload/table/copies.h"
#include "offload/table/warm.h"
#include "proto/memory_space.h"

namespace spillway::offload {
namespace {

// An entry begins with what an op on the device looks at.
constexpr size_t kUsualBytesOfEntry = std::min<size_t>(sizeof(Entry), 320);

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
    if (!entry.planned()) [[unlikely]]
      entry.Close();
    SPILLWAY_RETURN_IF_ERROR(CheckNoConflict(entry, access));
    if (access == Access::kRead && !entry.has_value()) [[unlikely]]
      return NoValueError(entry);
  }
  return absl::OkStatus();
}

[[gnu::cold, gnu::noinline]] absl::Status NoKernelError(const EagerOp& op) {
  return absl::InvalidArgumentError(
      absl::StrCat(Printable(op.name), " is recomputable, but no kernel is given to do so"));
}

[[gnu::cold, gnu::noinline]] absl::Status BadSizeError(Bytes bytes) {
  return absl::InvalidArgumentError(absl::StrCat("cannot allocate ", bytes, " bytes"));
}

absl::StatusOr<Graph> GraphOf(const KnownStep* step) {
  if (step == nullptr) return absl::FailedPreconditionError("no step has been recorded");
  return *step->recording().graph();
}

}  // namespace

EagerStepper::EagerStepper(Engine& engine, PlanningRules planning, int max_plans)
    : engine_(engine),
      planning_(std::move(planning)),
      cache_(static_cast<size_t>(max_plans), engine.table().arena_bytes()),
      recompute_([this](const Operands& operands) { return Recompute(operands); }) {
  const Table& table = engine.table();
  PlanOptions& options = planning_.options;
  options.budget_bytes = table.arena_bytes();
  options.use_disk = table.has_swap_file();
  options.host_budget_bytes.reset();
  const Bytes host_budget = *table.options().host_budget_bytes;
  if (host_budget < kMaxBytes) options.host_budget_bytes = host_budget;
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
  expected_ = {};
  cache_.Clear();
}

void EagerStepper::ChoosePlan() {
  plan_ = {};
  if (expected_.step == nullptr) {
    if (cache_.last() != nullptr) engine_.NoteFallback("the step's inputs fit no recording");
    return;
  }
  if (!planning_.plans_steps_that_fit && !expected_.step->short_of_room()) return;
  if (expected_.doubt != nullptr) {
    engine_.NoteFallback(expected_.doubt);
    return;
  }
  absl::StatusOr<StepPlan> plan =
      expected_.step->PlanFor(hint_, expected_.entries, planning_, engine_.table().counters());
  if (plan.ok()) {
    plan_ = *std::move(plan);
  } else {
    engine_.NoteFallback(plan.status().message());
  }
}

absl::Status EagerStepper::BeginStep(Stream* stream, std::span<const ManagedTensor> inputs,
                                     StepHint hint) {
  SPILLWAY_RETURN_IF_ERROR(CheckOwned(engine_, inputs));
  SPILLWAY_LOCK_OR_RETURN(engine_);
  SPILLWAY_RETURN_IF_ERROR(engine_.CheckCanBeginStep(stream));
  SPILLWAY_ASSIGN_OR_RETURN(const Entries input_entries, EntriesOfInputs(inputs));
  hint_ = hint;
  substituted_bytes_ = 0;
  expected_ = cache_.GuessNext(input_entries, hint);
  ChoosePlan();
  SPILLWAY_RETURN_IF_ERROR(engine_.BeginStep(stream, recompute_, plan_.program, expected_.entries));
  trace_.Begin(input_entries, engine_.follower() != nullptr ? &plan_.recording->ops() : nullptr);
  timer_.BeginStep(stream);
  retiming_ = engine_.follower() != nullptr && expected_.step->WantsRetiming(hint) &&
              stream != nullptr && !engine_.table().device().host_addressable();
  return absl::OkStatus();
}

[[gnu::cold, gnu::noinline]] bool EagerStepper::Substitute(TensorId id,
                                                           const std::shared_ptr<Entry>& entry) {
  substituted_bytes_ += entry->tensor.bytes;
  return substituted_bytes_ <= cache_.most_unforeseen_bytes() &&
         engine_.follower()->Substitute(id, entry).ok();
}

absl::Status EagerStepper::StayOnPlanOrFallBack() {
  PlanFollower* const follower = engine_.follower();
  if (follower == nullptr) return absl::OkStatus();
  const OpIndex op = engine_.next_op();
  if (const auto cause = plan_.recording->DepartureAt(trace_, op)) [[unlikely]] {
    return engine_.FallBack(*cause);
  }
  for (auto [id, end] = trace_.NewIn(op); id < end; ++id) {
    const std::shared_ptr<Entry>& entry = trace_.entries()[id];
    if (trace_.origins()[id] == Origin::kMade) {
      follower->Adopt(id, entry);
    } else if (entry != expected_.entries[id]) {
      if (!Substitute(id, entry)) return engine_.FallBack(NotAsRecorded(*entry));
    }
  }
  return absl::OkStatus();
}

[[gnu::noinline]] void EagerStepper::LookAhead(const Op& op) {
  if (expected_.step == nullptr || !expected_.step->short_of_room()) return;
  if (engine_.lookahead() == nullptr) {
    // The ops so far, if there are any, were on the plan, and so are numbered as it is.
    const OpIndex next = engine_.next_op();
    Entries known = expected_.entries;
    for (const TensorId id : IndexRange(trace_.NewIn(next).first)) {
      if (next > OpIndex(0) && known.contains(id)) known[id] = trace_.entries()[id];
    }
    engine_.LookAhead(expected_.step->Order(engine_.table().arena_bytes()), known, next);
  }
  engine_.lookahead()->Reach(trace_.last_op().name(), op, trace_.entries());
}

// Timing costs a GPU two events, which a step that is known to fit can do without.
bool EagerStepper::ShouldTime(OpIndex op) const {
  if (engine_.follower() != nullptr) [[likely]]
    return retiming_;
  if (expected_.step == nullptr) return cache_.capacity() > 0;
  const Recording& known = expected_.step->recording();
  return planning_.plans_steps_that_fit || expected_.step->short_of_room() ||
         engine_.step_was_short_of_room() || !known.graph()->ops.contains(op) ||
         known.op(op).name() != trace_.op(op).name();
}

void EagerStepper::WarmCaches(OpIndex op, const Entries& planned) const {
  const TracedOps& ops = plan_.recording->ops();
  const OpIndex next(op.value() + 1);
  if (!ops.contains(next)) return;
  plan_.recording->WarmAfter(next);
  for (const TensorIds* const ids : {&ops[next].reads, &ops[next].writes}) {
    for (const TensorId id : *ids) Warm<kUsualBytesOfEntry>(planned[id].get());
  }
}

// An executor's own code for an op overfills the processor's caches of instructions and branches.
// So the functions that every planned op calls are `hot`, which puts them side by side, and
// `flatten`, and what such an op does not need is `noinline` or `unlikely`.
[[gnu::hot, gnu::flatten]] absl::StatusOr<Operands> EagerStepper::BeginOp(const EagerOp& op,
                                                                          const Kernel& recompute) {
  SPILLWAY_RETURN_IF_ERROR(CheckOperands(engine_, {op.reads, op.writes, op.contiguous}));
  if (op.recomputable && !recompute) return NoKernelError(op);
  SPILLWAY_LOCK_OR_RETURN(engine_);
  SPILLWAY_RETURN_IF_ERROR(engine_.CheckBetweenOps());
  SPILLWAY_RETURN_IF_ERROR(CheckUsable(op.reads, Access::kRead));
  SPILLWAY_RETURN_IF_ERROR(CheckUsable(op.writes, Access::kWrite));
  if (!op.pins.empty() || !op.unpins.empty()) [[unlikely]]
    SPILLWAY_RETURN_IF_ERROR(pins_.Check(op));
  const Op& traced = trace_.AddOp(op);
  const absl::Status status = StayOnPlanOrFallBack();
  if (engine_.follower() == nullptr) [[unlikely]]
    LookAhead(traced);
  absl::StatusOr<Operands> operands =
      status.ok() ? engine_.BeginOp(traced, trace_.entries()) : status;
  if (!operands.ok()) [[unlikely]] {
    trace_.RemoveLastOp();
    return operands;
  }
  const PlanFollower* const follower = engine_.follower();
  operands->may_repeat = follower != nullptr && follower->program().repeated[operands->op];
  if (operands->may_repeat) [[unlikely]]
    kernels_[operands->op] = recompute;
  if (op.allocates) {
    allocator_.emplace(engine_, trace_.last_op().name());
    if (follower != nullptr) {
      const TracedOp& recorded = plan_.recording->op(operands->op);
      allocator_->Follow(recorded.pattern, recorded.parts());
    }
  }
  timing_op_ = ShouldTime(operands->op);
  if (timing_op_) [[unlikely]] {
    timer_.Start();
  } else {
    const KnownStep* const known = expected_.step.get();
    timer_.Assume(known != nullptr ? known->recording().time_us(operands->op) : 0);
  }
  if (follower != nullptr) WarmCaches(operands->op, follower->entries());
  return operands;
}

absl::Status EagerStepper::Recompute(const Operands& operands) {
  const AllocationPattern pattern = trace_.PatternOf(operands.op);
  if (trace_.op(operands.op).allocates) repeat_allocator_.emplace(pattern, operands.writes);
  absl::Status status = kernels_[operands.op](operands);
  repeat_allocator_.reset();
  return status;
}

absl::Status EagerStepper::CheckAllocating() const {
  return allocator_ ? absl::OkStatus()
                    : absl::FailedPreconditionError("no op that allocates is open");
}

// A recomputation runs under the lock, so only its own calls can find its allocator.
[[gnu::hot, gnu::flatten]] absl::StatusOr<void*> EagerStepper::Allocate(Bytes bytes) {
  if (bytes <= 0 || bytes > kMaxBytes) return BadSizeError(bytes);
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

[[gnu::hot, gnu::flatten]] absl::StatusOr<std::shared_ptr<Entry>> EagerStepper::Keep(
    const void* address, bool in_place) {
  SPILLWAY_LOCK_OR_RETURN(engine_);
  SPILLWAY_RETURN_IF_ERROR(CheckAllocating());
  return allocator_->Keep(address, in_place);
}

absl::Status EagerStepper::KeepPinned(const ManagedTensor& tensor) {
  SPILLWAY_RETURN_IF_ERROR(CheckOwned(engine_, std::span(&tensor, 1)));
  SPILLWAY_LOCK_OR_RETURN(engine_);
  SPILLWAY_RETURN_IF_ERROR(engine_.CheckBetweenOps());
  Entry& entry = *EntryOf(tensor);
  if (!pins_.Has(tensor)) {
    return absl::FailedPreconditionError(absl::StrCat(Describe(entry), " is not pinned"));
  }
  engine_.LeavePlan(absl::StrCat(Describe(entry), " must keep its address"));
  engine_.ClaimUntilReleased(entry);
  return absl::OkStatus();
}

void EagerStepper::StopOp() {
  if (std::exchange(timing_op_, false)) timer_.Pause();
  if (!allocator_) return;
  const OpAllocator::Outcome outcome = allocator_->Finish();
  allocator_.reset();
  if (Lookahead* const lookahead = engine_.lookahead()) {
    lookahead->NoteMade(trace_.last_op().declared_writes().size(), outcome.parts);
  }
  trace_.AddParts(outcome.pattern, outcome.parts);
}

[[gnu::hot, gnu::flatten]] absl::Status EagerStepper::EndOp() {
  SPILLWAY_LOCK_OR_RETURN(engine_);
  StopOp();
  SPILLWAY_RETURN_IF_ERROR(engine_.EndOp());
  if (!trace_.last_op().is_plain) pins_.Apply(trace_.last_op(), trace_.entries());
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

void EagerStepper::Remember(bool short_of_room) {
  if (cache_.capacity() == 0 || trace_.next_op() == OpIndex(0)) return;
  const bool on_plan = engine_.follower() != nullptr;
  if (!on_plan) trace_.WriteOut();
  if (on_plan) engine_.table().counters().predicted_step_us = plan_.program->predicted_step_us;
  std::shared_ptr<KnownStep> step = on_plan ? expected_.step : cache_.FindSame(trace_, hint_);
  const auto times_us = [this] { return timer_.Finish(); };
  if (step == nullptr) {
    // Without its times the step is not kept, and the next one is timed instead.
    const absl::StatusOr<OpTimes> measured = times_us();
    if (!measured.ok()) return;
    absl::StatusOr<Recording> recording = Recording::Of(trace_, *measured);
    if (!recording.ok()) {
      engine_.NoteFallback(absl::StrCat("there is no plan: ", recording.status().message()));
      return;
    }
    step = cache_.Add(*std::move(recording), trace_, hint_);
  } else if (on_plan && retiming_) {
    if (const absl::StatusOr<OpTimes> measured = times_us(); measured.ok()) step->Retime(*measured);
  }
  step->NoteRun(trace_, hint_, on_plan, short_of_room, times_us);
  cache_.NoteEnded(step, trace_);
}

void EagerStepper::ForgetStep(bool ended) {
  cache_.NoteSurvivors(trace_, ended);
  trace_.Clear();
  expected_ = {};
}

absl::Status EagerStepper::EndStep() {
  Kernels kernels;  // Destroyed without the lock, since what they own is the executor's.
  SPILLWAY_LOCK_OR_RETURN(engine_);
  SPILLWAY_RETURN_IF_ERROR(engine_.CheckBetweenOps());
  SPILLWAY_RETURN_IF_ERROR(pins_.CheckEmpty());
  if (engine_.follower() != nullptr) {
    if (const std::optional<std::string> cause = plan_.recording->DepartureAtEnd(trace_)) {
      SPILLWAY_RETURN_IF_ERROR(engine_.FallBack(*cause));
    }
  }
  const bool short_of_room = engine_.step_was_short_of_room();
  SPILLWAY_RETURN_IF_ERROR(engine_.EndStep());
  Remember(short_of_room);
  ForgetStep(/*ended=*/true);
  kernels.swap(kernels_);
  return absl::OkStatus();
}

absl::Status EagerStepper::AbortStep() {
  Kernels kernels;
  SPILLWAY_LOCK_OR_RETURN(engine_);
  StopOp();
  SPILLWAY_RETURN_IF_ERROR(engine_.AbortStep());
  pins_.Abandon(engine_);
  ForgetStep(/*ended=*/false);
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
  ForgetStep(/*ended=*/false);
  kernels.swap(kernels_);
  return absl::OkStatus();
}

absl::StatusOr<Graph> EagerStepper::RecordedGraph() {
  SPILLWAY_LOCK_OR_RETURN(engine_);
  return GraphOf(cache_.last());
}

absl::StatusOr<Graph> EagerStepper::MainGraph() {
  SPILLWAY_LOCK_OR_RETURN(engine_);
  return GraphOf(cache_.main());
}

}  // namespace spillway::offload
