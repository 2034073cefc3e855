#include "pytorch/deferral.h"

#include <c10/core/GradMode.h>
#include <c10/util/hash.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "pytorch/block.h"
#include "pytorch/chain.h"
#include "pytorch/direct_access.h"
#include "pytorch/rows.h"
#include "pytorch/session.h"
#include "pytorch/step_ops.h"
#include "pytorch/streams.h"
#include "pytorch/takeover.h"

namespace spillway::pytorch {
namespace {

// Until its first update, a program may turn out to need another order. It is watched for this many
// backward passes, so that its next step has that order already.
constexpr int32_t kPassesWatchedFromStart = 4;
// After so many steps with new shapes, this many without are awaited. One may be the first to
// accumulate gradients.
constexpr std::array kSteadyStepsBySurprises = {0, 0, 4, 16, 64};
constexpr int32_t kSteadyStepsAfterNewSize = 32;
constexpr size_t kMostKnownSizes = 4096;
constexpr int64_t kMarkOfMovedOrder = int64_t{1} << 62;
// No op whose operands all have less than this part of the budget is worth a chain.
constexpr size_t kLargeOperandsInBudget = 16;

bool MayHaveBlock(const at::Tensor& operand) {
  const c10::StorageImpl* const storage = StorageOf(operand);
  return storage != nullptr && Block::MayHaveOne(*storage);
}

// It may be an index out of range, or a divisor of zero.
bool IsIntegerData(const at::Tensor& operand) {
  return c10::isIntegralType(operand.scalar_type(), /*includeBool=*/false) &&
         !operand.unsafeGetTensorImpl()->is_wrapped_number();
}

bool CatchUpIn(Session& session) {
  const bool is_behind = session.step() != nullptr && !session.step()->backlog().empty();
  session.CatchUp();
  return is_behind;
}

}  // namespace

bool CatchUpFor(const Call& call) {
  bool any = false;
  call.ForEachStorage([&](c10::StorageImpl& storage, uint8_t /*role*/) {
    const Block* const block = Block::InStep(storage);
    if (block != nullptr && !block->owner()->inherited()) any |= CatchUpIn(Session::Of(*block));
  });
  return any;
}

void Deferral::LearnFrom(const OfStep& ended) {
  // A GPU stands idle while a backward pass is deferred, which pays only if the state leaves little
  // room for anything else.
  const size_t quarters = session_.stream() ? 3 : 2;
  if (!reorders_ && ended.updated_bytes > session_.budget_bytes() / 4 * quarters) {
    const spillway_counters counters = session_.counters();
    reorders_ = counters.to_host.bytes + counters.to_disk.bytes > 0;
  }
  if (!ended.has_backward) return;
  if (known_sizes_.size() == kMostKnownSizes) {
    known_kinds_.clear();
    updating_kinds_.clear();
    known_sizes_.clear();
  }
  const bool is_first_of_kind = ended.learns && known_kinds_.insert(ended.kind).second;
  if (ended.learns && ended.updated_bytes > 0) updating_kinds_.insert(ended.kind);
  if (ended.learns) known_sizes_.insert(c10::get_hash(ended.kind, ended.size));
  has_updated_ |= ended.updated_bytes > 0;
  backward_passes_ = std::min(backward_passes_ + 1, kPassesWatchedFromStart);
  if (!ended.has_known_size) {
    if (ended.learns && !is_first_of_kind) {
      steady_steps_wanted_ = std::max(steady_steps_wanted_, kSteadyStepsAfterNewSize);
    }
  } else if (ended.has_new_shapes) {
    const auto most = static_cast<int32_t>(kSteadyStepsBySurprises.size() - 1);
    if (ended.defers_backward) surprises_ = std::min(surprises_ + 1, most);
    steady_steps_wanted_ = std::max(steady_steps_wanted_, kSteadyStepsBySurprises[surprises_]);
  } else if (steady_steps_wanted_ > 0) {
    --steady_steps_wanted_;
  }
}

int64_t Deferral::BeginStep(int64_t kind, int64_t size) {
  LearnFrom(step_);
  step_ = {.kind = kind,
           .size = size,
           .learns = reorders_ || (!has_updated_ && backward_passes_ < kPassesWatchedFromStart)};
  step_.has_known_size = known_sizes_.contains(c10::get_hash(kind, size));
  step_.defers_backward = reorders_ && step_.has_known_size && steady_steps_wanted_ == 0 &&
                          kind != StepOptions::kUnrecorded && updating_kinds_.contains(kind);
  return step_.defers_backward ? kind ^ kMarkOfMovedOrder : kind;
}

bool Deferral::CanTakeSmallMemory(c10::StorageImpl& storage) {
  if (CanTakeMemory(session_, storage, AdoptionRule::kUnshared)) return true;
  const void* const address = MemoryOf(storage).get();
  const auto known = mapped_.find(&storage);
  if (known != mapped_.end() && known->second.second == address) return true;
  if (!CanTakeMemory(session_, storage, AdoptionRule::kUnsharedOrMapped)) return false;
  std::erase_if(mapped_, [](const auto& each) { return each.second.first.expired(); });
  mapped_.insert_or_assign(&storage, std::pair(WeakStorage(Retain(storage)), address));
  return true;
}

Deferral::Phase Deferral::PhaseOf(const Call& call) {
  if (IsInBackward()) {
    step_.has_backward = true;
    return Phase::kBackward;
  }
  const bool may_update = step_.has_backward || call.traits().has(kByPosition);
  return may_update && !c10::GradMode::is_enabled() ? Phase::kUpdate : Phase::kOther;
}

void Deferral::NoteUpdate(const Call& call) {
  call.ForEachStorage([&](c10::StorageImpl& storage, uint8_t role) {
    Block* const block = (role & kWritten) != 0 ? Block::InStep(storage) : nullptr;
    if (block != nullptr && block->TakeFirstUpdate()) step_.updated_bytes += storage.nbytes();
  });
}

[[gnu::noinline]] bool Deferral::CouldWait(const Call& call, Phase phase) const {
  const bool is_gradient = call.traits().has(kGradientKernel) && phase == Phase::kBackward;
  if (call.op().has_out || call.op().IsOverriddenOn(session_.device()) ||
      call.AnyOperand([](const at::Tensor& operand) { return !IsPlain(operand); })) {
    return false;
  }
  if (!is_gradient && (call.traits().has(kGradientKernel) || call.draws_numbers() ||
                       call.AnyOperand(IsIntegerData))) {
    return false;
  }
  // A copy from pinned memory reads it in the stream's order, and not when it is called.
  const auto is_elsewhere = [&](const at::Tensor& each) {
    return each.device() != session_.device();
  };
  if ((call.traits().roles.front() & kOverwritten) != 0 && call.AnyOperand(is_elsewhere))
    return false;
  // Waiting for a collective lets go of the op lock, which catching up must not.
  // A kernel that has a lease may run at any moment.
  return DirectAccess::OfThisThread() == nullptr && session_.step()->collectives().empty() &&
         session_.step()->leases().empty() &&
         session_.platform().CurrentStream(session_.device()) == session_.stream();
}

bool Deferral::WaitsForOrder(const Call& call, Phase phase) const {
  if (!reorders_ || !session_.step()->recorded()) return false;
  if (phase == Phase::kBackward) return step_.defers_backward && !step_.has_new_shapes;
  // Clipping joins the gradients' norms.
  const auto is_large = [&](const at::Tensor& each) { return session_.IsLarge(*StorageOf(each)); };
  return phase == Phase::kUpdate && (call.traits().has(kMovable) || !call.AnyOperand(is_large));
}

// Fills in the bytes, and takes back the rows of a call that would not fit even in slices.
bool Deferral::WaitsForSlices(const Call& call, const Outcome& outcome, Terms& terms) const {
  size_t largest = terms.bytes = outcome.models.front().toTensor().nbytes();
  const at::Tensor& result = outcome.models.front().toTensor();
  const bool casts_first = result.is_cpu() && call.op().tensor_arguments.size() > 1 &&
                           (call.op().schema.facts & kPointwiseTag) != 0;
  call.ForEachOperand([&](const at::Tensor& operand, uint8_t /*role*/) {
    // The CPU's kernels copy an operand of another type.
    if (casts_first && IsMatrix(operand) && operand.dtype() != result.dtype()) {
      terms.bytes += result.nbytes();
    }
    if (!MayHaveBlock(operand)) return;
    terms.bytes += StorageOf(operand)->nbytes();
    largest = std::max(largest, StorageOf(operand)->nbytes());
  });
  if (largest + terms.rows->OfSlice(terms.bytes) > session_.budget_bytes()) {
    terms.rows.reset();
    return false;
  }
  return CallsForSlices(session_, terms.bytes) || !session_.step()->backlog().empty();
}

[[gnu::noinline]] void Deferral::Consider(const Call& call, Phase phase, bool is_large) {
  Terms terms = {.movable = phase == Phase::kUpdate && call.traits().has(kMovable) && reorders_};
  KnownCalls::Key key = KnownCalls::KeyOf(call, terms.settings);
  const Outcome* outcome = known_.Find(key);
  // One without is still learnt, since its small operands may be promises next time.
  const bool has_block = call.AnyOperand(MayHaveBlock);
  if (outcome == nullptr && has_block && phase == Phase::kBackward) step_.has_new_shapes = true;
  if (is_large && has_block) terms.rows = RowsOf(call);
  if (outcome == nullptr && terms.rows) {
    if (std::optional<at::Tensor> model = ModelOfRowWiseResult(call)) {
      outcome = &known_.Add(key, {.models = {*std::move(model)}});
    }
  }
  if (outcome == nullptr) {
    known_.Learn(std::move(key), call, session_.device(), [&] { RunNow(call); });
    return;
  }
  if (outcome->is_plain && has_block) {
    ManageOperands(session_, call);
    const bool for_slices = terms.rows && WaitsForSlices(call, *outcome, terms);
    const bool is_too_large = !terms.rows && terms.bytes > session_.budget_bytes();
    if (for_slices || (!is_too_large && WaitsForOrder(call, phase))) {
      if (session_.step()->backlog().Add(call, *outcome, terms)) return;
      session_.CatchUp();
    }
  }
  RunNow(call);
}

[[gnu::noinline]] void Deferral::OrderAfterDeferredOps(const Call& call) {
  // Another library's kernel may use tensors that are not its operands.
  if (!call.op().is_aten) session_.CatchUp();
  CatchUpFor(call);
  // The program ordered its stream after a point that deferred ops had not reached. Managed
  // operands take the op to the step's stream anyway.
  if (!session_.has_deferred() || !session_.stream()) return;
  const c10::Stream current = *session_.platform().CurrentStream(session_.device());
  const auto is_small = [&](const at::Tensor& operand) {
    return operand.device() == session_.device() && operand.has_storage() &&
           !session_.IsLarge(*StorageOf(operand));
  };
  if (current != *session_.stream() && call.AnyOperand(is_small) &&
      !session_.platform().IsCapturingGraph(current)) {
    OrderAfter(current, *session_.stream());
  }
}

void Deferral::RunNow(const Call& call) {
  if (session_.has_deferred() || Session::Running().size() > 1) [[unlikely]]
    OrderAfterDeferredOps(call);
  RunOwnOp(session_, call);
}

void Deferral::RunOrDefer(const Call& call) {
  const Phase phase = PhaseOf(call);
  const bool is_large =
      call.traits().has(kRowWise) && call.AnyOperand([&](const at::Tensor& operand) {
        return static_cast<size_t>(operand.numel()) * operand.itemsize() >
               session_.budget_bytes() / kLargeOperandsInBudget;
      });
  if (phase == Phase::kUpdate) NoteUpdate(call);
  const bool may_gain = is_large || (phase != Phase::kOther && step_.learns);
  if (may_gain && call.traits().has(kDeferrable) && CouldWait(call, phase)) [[unlikely]] {
    Consider(call, phase, is_large);
  } else {
    RunNow(call);
  }
}

}  // namespace spillway::pytorch
