#include "offload/engine/engine.h"

#include <algorithm>
#include <memory>
#include <mutex>
#include <optional>
#include <ranges>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "offload/policy/request.h"
#include "proto/memory_space.h"

namespace spillway::offload {

absl::Status Engine::Lock::ReentryError() {
  return absl::FailedPreconditionError(
      "an observer or a recomputing kernel cannot call back into its runtime");
}

absl::StatusOr<std::shared_ptr<Engine>> Engine::Create(Device& device, MemoryOptions options) {
  SPILLWAY_ASSIGN_OR_RETURN(std::unique_ptr<Table> table,
                            Table::Create(device, std::move(options)));
  return std::make_shared<Engine>(std::move(table));
}

Engine::Engine(std::unique_ptr<Table> table) : table_(std::move(table)), demand_(*table_) {}

Engine::~Engine() {
  table_->StopObserving();
  AbandonStep();
  Entries on_host;
  for (const Entry* const entry : table_->on_host()) on_host.Add(table_->Share(*entry));
  WaitUntilEnded(demand_.Pending(on_host), nullptr).IgnoreError();
}

[[gnu::hot, gnu::flatten]] void Engine::Release(const std::shared_ptr<Entry>& entry) {
  if (IsLockedHere() || !mutex_.try_lock()) [[unlikely]] {
    ReleaseLater(entry);
    return;
  }
  const std::lock_guard lock(mutex_, std::adopt_lock);
  DrainReleased();
  NoteReleased(*entry);
}

[[gnu::noinline]] void Engine::ReleaseLater(const std::shared_ptr<Entry>& entry) {
  {
    const std::lock_guard lock(released_mutex_);
    released_.push_back(entry);
    any_released_.store(true, std::memory_order_release);
  }
  // The other thread may have let go in between.
  if (IsLockedHere() || !mutex_.try_lock()) return;
  const std::lock_guard lock(mutex_, std::adopt_lock);
  DrainReleased();
}

[[gnu::noinline]] void Engine::TakeReleased() {
  std::vector<std::shared_ptr<Entry>> released;
  {
    const std::lock_guard lock(released_mutex_);
    released.swap(released_);
    any_released_.store(false, std::memory_order_relaxed);
  }
  for (const std::shared_ptr<Entry>& entry : released) NoteReleased(*entry);
}

void Engine::NoteReleased(Entry& entry) {
  entry.Close();
  if (on_release_) on_release_(entry);
  if (!claimed_until_released_.empty()) [[unlikely]]
    EndClaimAtRelease(entry);
  table_->Release(entry);
  demand_.Sweep();
}

[[gnu::noinline]] void Engine::EndClaimAtRelease(Entry& entry) {
  if (claimed_until_released_.erase(&entry) == 0) return;
  const std::optional<Fence> work = FenceAfter(step_ ? step_->stream : nullptr);
  if (work) entry.hazards(MemorySpace::kDevice).NoteWrite(*work);
}

void Engine::ClaimUntilReleased(Entry& entry) {
  claimed_until_released_[&entry] = Claim::OnCopy(entry, MemorySpace::kDevice);
}

// While half of the host budget is free, the tensors that rest there leave enough for the others.
bool Engine::IsAtRest(const Entry& entry) const {
  const bool host_may_spill =
      table_->has_swap_file() &&
      table_->counters().host_bytes > *table_->options().host_budget_bytes / 2;
  return entry.stored() && !entry.range() && !entry.planned() && !entry.kept() &&
         !entry.expected() && !(host_may_spill && entry.has_room_in(MemorySpace::kHost));
}

absl::Status Engine::CheckInvariants() {
  SPILLWAY_LOCK_OR_RETURN(*this);
  SPILLWAY_ASSIGN_OR_RETURN(const Table::Survey survey, table_->CheckInvariants());
  const char* broken = nullptr;
  if (!in_op() && !op_grants_.empty()) broken = "an op has grants, but none is open";
  if (follower_ == nullptr) {
    if (survey.any_planned) broken = "a tensor is planned, but no plan is followed";
    if (survey.any_dropped && recovery_ == nullptr) broken = "nothing will restore a dropped value";
    const auto agrees = [](const Arena::Tenant& tenant, const Entry* entry) {
      return tenant.entry == entry && tenant.range == entry->range();
    };
    if (!std::ranges::equal(demand_.tenants(), survey.placed, agrees)) {
      broken = "the arena's tenants are not the table's";
    }
  } else if (recovery_ != nullptr || !std::ranges::all_of(survey.placed, &Entry::planned)) {
    broken = "a plan is followed, but the arena is not all its own";
  }
  return broken == nullptr ? absl::OkStatus() : absl::InternalError(broken);
}

Counters Engine::counters() {
  const Lock lock(*this);
  return table_->CountersForCaller();
}

int64_t Engine::swaps_started() const {
  const Counters& counters = table_->counters();
  return counters.from_host.copies + counters.to_host.copies + counters.from_disk.copies +
         counters.to_disk.copies;
}

absl::Status Engine::Follow(const std::shared_ptr<const Program>& program, const Entries& wanted,
                            bool ahead) {
  if (follower_ != nullptr && &follower_->program() == program.get() &&
      follower_->Restart(wanted)) {
    return absl::OkStatus();
  }
  SPILLWAY_RETURN_IF_ERROR(FallBack(""));
  std::erase_if(entered_, [](const auto& each) { return each.expired(); });
  const bool first_time = entered_.insert(program).second;
  SPILLWAY_ASSIGN_OR_RETURN(
      follower_, PlanFollower::Enter(*table_, demand_, program, wanted, first_time, ahead));
  return absl::OkStatus();
}

absl::Status Engine::Trim() {
  if (!table_->device().host_addressable() || in_op()) return absl::OkStatus();
  std::vector<ByteRange> taken = {{table_->arena_bytes(), table_->arena_bytes()}};
  if (follower_ != nullptr) {
    SPILLWAY_RETURN_IF_ERROR(follower_->queues().Join().Wait());
    // The only copy of a value whose write has failed may lie in a range that was given up.
    if (!follower_->queues().FailedWrites().empty()) return absl::OkStatus();
    for (const std::shared_ptr<Entry>& entry : follower_->entries()) {
      if (entry->range()) taken.push_back(*entry->range());
    }
  } else {
    SPILLWAY_RETURN_IF_ERROR(WaitUntilEnded(demand_.Pending({}), nullptr));
    for (const Arena::Tenant& tenant : demand_.tenants()) taken.push_back(tenant.range);
  }
  std::ranges::sort(taken, {}, &ByteRange::begin);
  Bytes free_from = 0;
  for (const ByteRange range : taken) {
    if (range.begin > free_from) {
      table_->device().Discard(table_->Address({free_from, range.begin}), range.begin - free_from);
    }
    free_from = std::max(free_from, range.end);
  }
  return absl::OkStatus();
}

void Engine::LookAhead(std::shared_ptr<const UseOrder> order, const Entries& known, OpIndex next) {
  lookahead_ = std::make_unique<Lookahead>(*table_, demand_, std::move(order), known, next);
}

void Engine::NoteFallback(std::string_view cause) {
  ++table_->counters().fallbacks;
  table_->Notify({.kind = Notice::Kind::kFallback, .cause = cause});
}

[[gnu::noinline]] void Engine::LeavePlan(std::string_view cause) {
  if (follower_ == nullptr) return;
  recovery_ = std::exchange(follower_, nullptr)->Leave();
  if (step_ && !cause.empty()) NoteFallback(cause);
}

absl::Status Engine::Settle() {
  if (recovery_ == nullptr) return absl::OkStatus();
  if (step_) SPILLWAY_RETURN_IF_ERROR(recovery_->Run(*step_->recompute, step_->stream));
  recovery_.reset();
  return absl::OkStatus();
}

absl::Status Engine::FallBack(std::string_view cause) {
  if (step_ && step_->op_needs_plan) {
    return absl::FailedPreconditionError(
        absl::StrCat(cause, ", which cannot be done inside an op that allocates"));
  }
  LeavePlan(cause);
  return Settle();
}

void Engine::Kill(Entry& entry) {
  entry.RevertTo(kNoValue);
  if (!entry.planned() && !entry.kept()) demand_.Discard(entry);
}

absl::Status Engine::CheckCanBeginStep(const Stream* stream) const {
  if (step_) {
    return absl::FailedPreconditionError("the last step has neither ended nor been aborted");
  }
  if (exposed_tensors_ > 0) return absl::FailedPreconditionError("tensors are still exposed");
  if (stream != nullptr && &stream->device() != &table_->device()) {
    return absl::InvalidArgumentError("the stream is of another device");
  }
  return absl::OkStatus();
}

absl::Status Engine::NotBetweenOpsError() const {
  if (!step_) return absl::FailedPreconditionError("no step has begun");
  if (step_->aborting) return absl::FailedPreconditionError("the step is being aborted");
  if (exposed_tensors_ > 0) return absl::FailedPreconditionError("tensors are still exposed");
  return absl::FailedPreconditionError(
      absl::StrCat("op ", step_->next_op.value() - 1, " has not ended"));
}

absl::Status Engine::BeginStep(Stream* stream, const Kernel& recompute,
                               const std::shared_ptr<const Program>& program,
                               const Entries& wanted) {
  if (program == nullptr) {
    SPILLWAY_RETURN_IF_ERROR(FallBack(""));
  } else if (const absl::Status status = Follow(program, wanted); !status.ok()) {
    NoteFallback(status.message());
  }
  step_ = {.stream = stream, .recompute = &recompute, .shortages_before = demand_.shortages()};
  if (stream != nullptr) step_->stream_ref.emplace(*stream);
  step_->began_on_plan = follower_ != nullptr;
  if (follower_ != nullptr) follower_->BeginStep(stream);
  return absl::OkStatus();
}

[[gnu::hot, gnu::flatten]] absl::StatusOr<Operands> Engine::BeginOp(
    const Op& op, const Entries& entries, std::span<const TensorId> beside) {
  SPILLWAY_RETURN_IF_ERROR(follower_ != nullptr ? OpenPlannedOp(op, entries)
                                                : OpenOpOnDemand(op, entries, beside));
  const Operands operands = {.op = step_->next_op, .stream = step_->stream};
  ++step_->next_op;
  step_->op_open = true;
  return operands_.Fill(*table_, op, [&](TensorId id) { return entries[id].get(); }, operands);
}

absl::Status Engine::OpenPlannedOp(const Op& op, const Entries& entries) {
  const absl::StatusOr<Version> version = follower_->BeginOp(*step_->recompute);
  if (!version.ok()) [[unlikely]] {
    LeavePlan(version.status().message());
    return version.status();
  }
  step_->planned_version = *version;
  for (const TensorId id : op.reads) {
    op_grants_.emplace_back(*entries[id], MemorySpace::kDevice, Access::kRead, *version);
  }
  for (const TensorId id : op.writes) {
    op_grants_.emplace_back(*entries[id], MemorySpace::kDevice, Access::kWrite, *version);
  }
  return absl::OkStatus();
}

[[gnu::noinline]] absl::Status Engine::OpenOpOnDemand(const Op& op, const Entries& entries,
                                                      std::span<const TensorId> beside) {
  SPILLWAY_RETURN_IF_ERROR(Settle());
  const bool flushed = std::exchange(flushed_, false);
  if (lookahead_ != nullptr) lookahead_->set_paused(flushed);
  Request request = RequestOf(op, [&](TensorId id) { return entries[id].get(); });
  if (!beside.empty()) {
    for (const TensorId id : beside) {
      request.uses.push_back({.entry = entries[id].get(), .reads = entries[id]->has_value()});
    }
    request.MergeUses();
  }
  SPILLWAY_RETURN_IF_ERROR(CountingStalls([&] {
    Fences waits;
    SPILLWAY_RETURN_IF_ERROR(demand_.Acquire(request, op_grants_, waits));
    absl::Status status = WaitUntilEnded(waits, step_->stream);
    if (!status.ok()) CancelOp();
    return status;
  }));
  if (lookahead_ != nullptr) lookahead_->Prefetch();
  return absl::OkStatus();
}

[[gnu::hot, gnu::flatten]] void Engine::GrantToOp(Entry& entry) {
  const Version version = follower_ != nullptr ? step_->planned_version : table_->Tick();
  op_grants_.emplace_back(entry, MemorySpace::kDevice, Access::kWrite, version);
}

absl::Status Engine::AcquireForOp(Entry& entry) {
  return CountingStalls([&] {
    Fences waits;
    const Request request = {.uses = {{.entry = &entry, .writes = true}}};
    SPILLWAY_RETURN_IF_ERROR(demand_.Acquire(request, op_grants_, waits));
    return WaitUntilEnded(waits, step_->stream);
  });
}

void Engine::RemoveFromOp(Entry& entry) {
  if (const auto grant = std::ranges::find(op_grants_, &entry, &Grant::entry);
      grant != op_grants_.end()) {
    grant->End(FenceAfter(step_->stream));
    op_grants_.erase(grant);
  }
  table_->Release(entry);
  demand_.Sweep();
}

[[gnu::noinline]] void Engine::CloseOp(const std::optional<Fence>& work) {
  for (Grant& grant : op_grants_) {
    // A lease that shares an operand with the op has opened its entry.
    grant.entry()->Close();
    grant.End(work);
  }
  op_grants_.clear();
  step_->op_open = false;
}

void Engine::CancelOp() {
  for (const Grant& grant : std::views::reverse(op_grants_)) grant.UndoWrite();
  CloseOp(FenceAfter(step_->stream));
}

void Engine::WithdrawOp() {
  LeavePlan("an op was cancelled");
  CancelOp();
  step_->next_op = OpIndex(step_->next_op.value() - 1);
}

[[gnu::hot, gnu::flatten]] absl::Status Engine::EndOp() {
  if (!in_op()) [[unlikely]]
    return absl::FailedPreconditionError("no op has begun");
  if (follower_ == nullptr) [[unlikely]] {
    CloseOp(FenceAfter(step_->stream));
    return absl::OkStatus();
  }
  SPILLWAY_RETURN_IF_ERROR(follower_->EndOp());
  op_grants_.clear();
  step_->op_open = false;
  return absl::OkStatus();
}

absl::Status Engine::EndStep() {
  if (follower_ == nullptr) {
    SPILLWAY_RETURN_IF_ERROR(Settle());
    ++table_->counters().on_demand_steps;
    if (!step_was_short_of_room()) ++table_->counters().fitting_steps;
    if (lookahead_ != nullptr) lookahead_->StoreWhatLeaves();
    lookahead_.reset();
  } else if (absl::Status status = follower_->EndStep(*step_->recompute); !status.ok()) {
    LeavePlan(status.message());
    return status;
  } else {
    ++table_->counters().planned_steps;
  }
  step_.reset();
  return absl::OkStatus();
}

absl::Status Engine::AbortStep(const Entries& transient) {
  if (!step_) return absl::FailedPreconditionError("no step has begun");
  step_->aborting = true;
  if (step_->op_open) CancelOp();
  if (follower_ != nullptr) {
    // So that none of these is computed again only to be thrown away.
    for (const std::shared_ptr<Entry>& entry : transient) Kill(*entry);
  }
  if (absl::Status status = FallBack(""); !status.ok() && recovery_->MissesValue(transient)) {
    return status;
  }
  DropStep(transient);
  return absl::OkStatus();
}

void Engine::AbandonStep() {
  if (step_ && step_->stream_ref) {
    step_->stream_ref->Mark().value_or(Fence()).Wait().IgnoreError();
    step_->stream = nullptr;
    if (follower_ != nullptr) follower_->queues().BeginStep(nullptr);
  }
  if (in_op()) CancelOp();
  LeavePlan("");
  DropStep({});
}

void Engine::DropStep(const Entries& transient) {
  recovery_.reset();
  lookahead_.reset();
  step_.reset();
  for (const std::shared_ptr<Entry>& entry : transient) Kill(*entry);
}

}  // namespace spillway::offload
