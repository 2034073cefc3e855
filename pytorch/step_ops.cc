#include "pytorch/step_ops.h"

#include <ATen/Context.h>
#include <c10/util/StringUtil.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "pytorch/bystanders.h"
#include "pytorch/direct_access.h"
#include "pytorch/errors.h"
#include "pytorch/experts.h"
#include "pytorch/gradient_buckets.h"
#include "pytorch/interpreter.h"
#include "pytorch/kernel_scope.h"
#include "pytorch/layouts.h"
#include "pytorch/loan.h"
#include "pytorch/op_lock.h"
#include "pytorch/open_op.h"
#include "pytorch/pieces.h"
#include "pytorch/routing.h"
#include "pytorch/streams.h"
#include "pytorch/takeover.h"
#include "pytorch/transfers.h"
#include "pytorch/twins.h"

namespace spillway::pytorch {
namespace {

// An op over lists of tensors is split into ops that each take about this part of the budget.
constexpr size_t kPiecesInBudget = 32;
// Earlier collectives may pin this part of the budget when another starts.
constexpr size_t kPinnedPartsInBudget = 8;

struct Request {
  OpenOp::Options options;
  OperandList operands;
  Site* site = nullptr;  // For an op that allocates.
  bool writes = false;
  bool has_large_operand = false;
};

bool FillsStorage(const at::Tensor& tensor, const c10::StorageImpl& storage) {
  return tensor.is_non_overlapping_and_dense() && tensor.nbytes() == storage.nbytes();
}

// Returns the parameter that the tensor is, or is a view of, or else null.
const at::TensorBase* ParameterBehind(const at::Tensor& tensor) {
  const at::TensorBase& base = tensor.is_view() ? tensor._base() : tensor;
  return IsParameter(*base.unsafeGetTensorImpl()) ? &base : nullptr;
}

// What a step writes is its state, and belongs in the budget, as do its parameters. What else it
// only reads is the caller's, and so is what may be a whole data set.
void AdoptIfState(Session& session, const at::Tensor& tensor, bool written) {
  c10::StorageImpl& storage = *StorageOf(tensor);
  if (const at::TensorBase* const parameter = ParameterBehind(tensor)) {
    const bool is_new = session.parameters().Add(at::Tensor(*parameter), session.step()->thread());
    if (CanAdopt(session, storage,
                 is_new ? AdoptionRule::kUnsharedOrMapped : AdoptionRule::kUnshared)) {
      AdoptAndTrim(session, storage, "parameter");
    }
    return;
  }
  const bool is_state = written && storage.nbytes() <= session.budget_bytes() / 2;
  if ((is_state || Block::Of(storage) != nullptr) &&
      CanAdopt(session, storage, AdoptionRule::kUnshared)) {
    Adopt(session, storage, "state");
  }
}

[[gnu::cold, gnu::noinline]] void NoteIfParameter(Session& session, const at::Tensor& tensor) {
  if (const at::TensorBase* const parameter = ParameterBehind(tensor)) {
    session.parameters().Add(at::Tensor(*parameter), session.step()->thread());
  }
}

// For a large operand that has no block of the session's. Returns the one that it is given, if any.
[[gnu::noinline]] Block* AdoptOrNoteOutsider(Session& session, const at::Tensor& tensor,
                                             uint8_t role) {
  c10::StorageImpl& storage = *StorageOf(tensor);
  // A deferred op's operands were seen to when it was called.
  if (session.step()->backlog().catching_up()) return nullptr;
  if (KeepInFileIfBucket(session, storage, (role & kWritten) != 0)) return nullptr;
  AdoptIfState(session, tensor, (role & kWritten) != 0);
  Block* const adopted = session.OwnBlock(storage);
  if (adopted != nullptr) return adopted;
  // A checkpoint that is being loaded, for one, only passes by.
  if (!session.step()->recorded() && (role & kWritten) == 0 && !IsUnshared(session, storage))
    return nullptr;
  // PyTorch reads a byte of a storage to see whether it is a sequence.
  if (tensor.dim() == 0 && tensor.scalar_type() == c10::kByte) return nullptr;
  NoteOutsider(session, tensor,
               (role & kWritten) != 0 ? "it is larger than half of the budget"
                                      : "no op in the budget made it, and it is only read");
  return nullptr;
}

// Returns the operand's block, which it may have only from now on.
Block* ManageOwnOperand(Session& session, const at::Tensor& tensor, uint8_t role) {
  c10::StorageImpl& storage = *StorageOf(tensor);
  Block* const block = session.OwnBlock(storage);
  // Were these among the op's writes, recomputing it would have to update them again.
  if ((role & kRunningStatistic) != 0) [[unlikely]] {
    if (Block::Of(storage) != nullptr) LeaveToPyTorch(storage, "it is a running statistic");
    return nullptr;
  }
  if (block == nullptr) {
    return session.IsLarge(storage) ? AdoptOrNoteOutsider(session, tensor, role) : nullptr;
  }
  // The runtime looks at it soon.
  __builtin_prefetch(block->tensor());
  if (session.step()->recorded() && block->TakeFirstReuse()) NoteIfParameter(session, tensor);
  return block;
}

[[gnu::cold, gnu::noinline]] void NoteWriteInOtherBudget(c10::StorageImpl& storage) {
  Block* const block = Block::Of(storage);
  if (block == nullptr || block->exposed_at() == nullptr) return;
  block->Wake();
  block->NoteWritten();
}

// Nothing says when an operand outside the budget changes, so a repeat needs a copy of its own.
bool CanRepeatWithCopyOf(const Session& session, const c10::StorageImpl& storage, uint8_t role) {
  if ((role & kRunningStatistic) != 0) return true;
  const bool updated = (role & kWritten) != 0 && (role & kOverwritten) == 0;
  return !updated && storage.nbytes() < session.smallest_bytes();
}

// Only the step's own ops that may allocate have a site.
Request Describe(Session& session, const Call& call, bool own, Site* site) {
  const Operator& op = call.op();
  const bool collective = call.traits().has(kCollective);
  Request request = {.options = {.name = op.name.c_str(), .allocates = site != nullptr},
                     .site = site};
  bool repeatable = site != nullptr && !site->reads_outside && session.MayRepeat(op) &&
                    !op.has_out && !op.IsOverriddenOn(session.device()) &&
                    call.traits().has(session.stream() ? kRepeatableElsewhere : kRepeatableOnCpu);
  call.ForEachOperand([&](const at::Tensor& tensor, uint8_t role) {
    // A back end may use any of a collective's buffers as scratch space.
    if (collective) role = kWritten;
    repeatable = repeatable && CanHaveTwin(tensor);
    request.writes |= (role & kWritten) != 0;
    request.has_large_operand |= !own || std::cmp_greater_equal(tensor.numel() * tensor.itemsize(),
                                                                session.smallest_bytes());
    c10::StorageImpl* const storage = StorageOf(tensor);
    if (storage == nullptr || (role & kUnread) != 0) return;
    if (collective) session.step()->leases().Strand(*storage);
    if (const Block* const block =
            own ? ManageOwnOperand(session, tensor, role) : session.OwnBlock(*storage)) {
      // Its value may change between ops.
      repeatable = repeatable && !block->pinned();
      const bool replaced = (role & kOverwritten) != 0 && FillsStorage(tensor, *storage);
      AddOperand(request.operands, *storage, !replaced, (role & kWritten) != 0);
      return;
    }
    if (repeatable && !CanRepeatWithCopyOf(session, *storage, role)) {
      repeatable = false;
      site->reads_outside = (role & kWritten) == 0;
    }
    if ((role & kWritten) != 0 && Block::MayHaveOne(*storage)) NoteWriteInOtherBudget(*storage);
  });
  request.options.repeatable = repeatable;
  return request;
}

// An op that is refused memory can start again only if it has changed nothing.
OpMemory::Shortage ShortageOf(const Session& session, const Call& call, const Request& request) {
  if (!call.op().is_aten || call.op().IsOverriddenOn(session.device()) || request.writes ||
      call.traits().has(kRandom)) {
    return OpMemory::Shortage::kOverflow;
  }
  const bool probes = session.stream() && at::globalContext().benchmarkCuDNN();
  return probes ? OpMemory::Shortage::kOutOfMemory : OpMemory::Shortage::kFail;
}

void Attempt(Session& session, const Call& call, const Request& request,
             OpMemory::Shortage shortage) {
  OpenOp op(session, request.options, request.operands);
  const KernelScope scope(call.op());
  // The kernel must draw from the very state that its repeat notes.
  std::optional<Solitude> alone;
  Repeat* repeat = nullptr;
  if (op.given().may_repeat) [[unlikely]] {
    if (call.draws_numbers()) alone.emplace(Solitude::From::kRandomOps);
    repeat = &session.step()->AddRepeat(op.given().op, call, request.operands, *request.site);
  }
  if (request.options.allocates) op.ServeAllocations(shortage, *request.site);
  try {
    std::optional<Loan> loan;
    if (!call.op().is_aten) [[unlikely]]
      loan.emplace(request.operands);
    call.Run();
    alone.reset();
    op.CheckServed();
  } catch (const std::exception&) {
    // So that the op has kept nothing, and can be cancelled.
    call.SetResults({});
    op.Fail();
    throw;
  }
  op.End(call.results(), repeat);
}

void FinishCollectives(Session& session, size_t until_pinned_bytes) {
  while (session.step() != nullptr &&
         session.step()->collectives().pinned_bytes() > until_pinned_bytes) {
    Step::Finish(session, session.step()->collectives().Oldest());
  }
}

// The usual elementwise op has results of its operands' shape and type.
bool MayMakeLargeTensor(const Session& session, const Call& call) {
  if (!call.op().makes_tensors) return false;
  if ((call.op().schema.facts & kPointwiseTag) == 0) return true;
  const at::Tensor* model = nullptr;
  bool alike = true;
  call.ForEachOperand([&](const at::Tensor& tensor, uint8_t /*role*/) {
    if (tensor.dim() == 0) return;
    if (model == nullptr) model = &tensor;
    alike = alike && tensor.sizes() == model->sizes() && tensor.dtype() == model->dtype();
  });
  return model == nullptr || !alike || !model->is_floating_point() ||
         model->nbytes() >= session.smallest_bytes();
}

// An op that has nothing to do with the budget is no part of the step, so that logging and the like
// do not take that off its plan. Returns false, and must be run again, if it needs room after all.
[[gnu::noinline]] bool TryOutside(Session& session, const Call& call, Site& site) {
  if (session.stream())
    session.platform().PrepareThread(*session.platform().CurrentStream(session.device()));
  const KernelScope scope(call.op());
  const OpMemory watch(session.MemoryOptions(OpMemory::Shortage::kTrial, &site.large_allocations));
  try {
    call.Run();
  } catch (const std::exception&) {
    if (site.large_allocations == 0) throw;
  }
  if (site.large_allocations != 0) call.SetResults({});
  return site.large_allocations == 0;
}

// Its operands, or the buffers of collectives, may only have been in the way.
[[gnu::cold, gnu::noinline]] void RetryInEmptyArena(Session& session, const Call& call, Site* site,
                                                    OpMemory::Shortage shortage) {
  const bool own = site != nullptr;
  call.SetResults({});
  if (own) FinishCollectives(session, 0);
  Check(spillway_eager_flush(session.eager()));
  try {
    Attempt(session, call, Describe(session, call, own, site), shortage);
  } catch (const Failure& failure) {
    if (failure.code() != SPILLWAY_RESOURCE_EXHAUSTED) throw;
    // Handlers that halve the batch know such an error by PyTorch's words for it.
    const char* const usual_words =
        session.stream() ? "CUDA out of memory." : "DefaultCPUAllocator: can't allocate memory";
    const std::string& name = call.op().name;
    throw Failure(failure.code(),
                  c10::str(name, " does not fit: ", failure.what(), " (", usual_words, ")"),
                  name.c_str());
  }
}

void RunWithRetry(Session& session, const Call& call, bool own) {
  Site* const site = own ? &session.sites().Next(call) : nullptr;
  const Request request = Describe(session, call, own, site);
  const bool has_been_small = request.operands.empty() && (!own || site->large_allocations == 0);
  if (has_been_small && !(own && MayMakeLargeTensor(session, call))) {
    const KernelScope scope(call.op());
    call.Run();
    return;
  }
  const OpMemory::Shortage shortage = ShortageOf(session, call, request);
  if (has_been_small && !request.has_large_operand && shortage == OpMemory::Shortage::kFail &&
      TryOutside(session, call, *site)) {
    return;
  }
  try {
    Attempt(session, call, request, shortage);
    return;
  } catch (const Failure& failure) {
    if (failure.code() != SPILLWAY_RESOURCE_EXHAUSTED) throw;
  }
  RetryInEmptyArena(session, call, site, shortage);
}

[[gnu::noinline]] void RunListsInPieces(Session& session, const Call& call, bool own) {
  RunInPieces(call, session.budget_bytes() / kPiecesInBudget,
              [&](const Call& piece) { RunWithRetry(session, piece, own); });
}

// A collective stays on the stream that the program gave it, so that it overlaps the step's ops.
void StartPinned(Session& session, const Call& call, Collective& collective) {
  const std::optional<c10::Stream> meant = session.platform().CurrentStream(session.device());
  OpenOp op(session, {.name = call.op().name.c_str(), .pinning = OpenOp::Pinning::kPin},
            collective.buffers);
  collective.loan.emplace(collective.buffers);
  if (meant == session.stream()) {
    call.Run();
  } else {
    OrderAfter(*meant, *session.stream());
    const c10::StreamGuard on_side_stream(*meant);
    call.Run();
    collective.on_side_stream.emplace(meant->device_type()).record(*meant);
  }
  collective.work = WorkOnLoan(call, session.device());
  op.End();
}

[[gnu::noinline]] void Communicate(Session& session, const Call& call, bool own) {
  const Schema& schema = call.op().schema;
  if (schema.space != "c10d") {
    Refuse(call.op().name + " cannot be offloaded: other ranks know symmetric memory's addresses");
  }
  const KernelScope scope(call.op());
  // A back end hands what it allocates to its own threads.
  const Visit visit;
  if (schema.name.starts_with("send") || schema.name.starts_with("recv")) {
    // Waiting for these early could deadlock, and gloo lets each be waited for only once.
    StartTransfer(call);
    return;
  }
  if (own) FinishCollectives(session, session.budget_bytes() / kPinnedPartsInBudget);
  const auto collective = std::make_shared<Collective>();
  collective->buffers = Describe(session, call, own, nullptr).operands;
  if (collective->buffers.empty()) {
    const OpLock::Pause may_block;
    call.Run();
    return;
  }
  const bool is_awaited_at_once = !session.stream() && !call.may_outlast_call();
  StartPinned(session, call, *collective);
  session.step()->collectives().Add(collective);
  if (is_awaited_at_once) Step::Finish(*session.shared_from_this(), collective);
}

// They are no operands of the ops that use them.
void LeaveScalesToPyTorch(const at::Tensor& result) {
  if (!result.is_quantized() || result.qscheme() == c10::kPerTensorAffine) return;
  for (const at::Tensor& part :
       {result.q_per_channel_scales(), result.q_per_channel_zero_points()}) {
    LeaveToPyTorch(*StorageOf(part), "it is a part of a quantized tensor");
  }
}

void Run(Session& session, const Call& call, bool own) {
  if (call.traits().has(kCollective)) [[unlikely]] {
    Communicate(session, call, own);
  } else if (call.traits().has(kByPosition)) [[unlikely]] {
    RunListsInPieces(session, call, own);
  } else {
    RunWithRetry(session, call, own);
  }
}

// Nothing tells a kernel's allocations for a sparse or nested result from its others. So PyTorch
// serves them all, and the strided results are taken over afterwards.
[[gnu::cold, gnu::noinline]] void RunWithParts(Session& session, const Call& call) {
  std::vector<at::Tensor> wholes;
  call.ForEachOperand([&](const at::Tensor& tensor, uint8_t role) {
    if (HasParts(tensor)) {
      wholes.push_back(tensor);
    } else if ((role & kUnread) == 0 && StorageOf(tensor) != nullptr) {
      ManageOwnOperand(session, tensor, role);
    }
  });
  Run(session, call, /*own=*/false);
  std::vector<at::Tensor> strided;
  for (const c10::IValue& result : call.results()) {
    ForEachTensor(result, [&](const at::Tensor& tensor) {
      (HasParts(tensor) ? wholes : strided).push_back(tensor);
    });
  }
  // An operand that was written has new parts.
  for (const at::Tensor& whole : wholes) LeaveAndCountParts(session, whole);
  if (!call.op().makes_tensors || session.step() == nullptr) return;
  for (const at::Tensor& result : strided) {
    if (StorageOf(result) != nullptr) ManageOwnOperand(session, result, kWritten);
  }
}

// False unless it is a product with only some of a stack's experts.
[[gnu::noinline]] bool RunWithRoutedExperts(Session& session, const Call& call) {
  std::optional<at::Tensor> routed = LoadOnlyRoutedExperts(session, call);
  if (!routed) return false;
  call.RunWithArgument(*call.op().weights_argument, *std::move(routed),
                       [&](const Call& product) { Run(session, product, /*own=*/true); });
  return true;
}

// For a part of an op that reaches its results through their addresses, or whose results have
// parts.
[[gnu::cold, gnu::noinline]] void LeaveResultsInReach(const Call& call) {
  if (DirectAccess* const access = DirectAccess::OfThisThread()) {
    if (call.op().tensor_arguments.empty()) {
      access->AllowToAll(call.results());
    } else {
      access->AllowToIntegers(call.results());
    }
  }
  if (!call.op().works_per_channel) return;
  for (const c10::IValue& result : call.results()) ForEachTensor(result, LeaveScalesToPyTorch);
}

}  // namespace

void RunOwnOp(Session& session, const Call& call) {
  if (IsMakingBuckets() && MakeInFileIfBucket(session, call)) return;
  if (call.concerns_parts()) {
    RunWithParts(session, call);
  } else if (!call.op().weights_argument || !RunWithRoutedExperts(session, call)) {
    Run(session, call, /*own=*/true);
  }
  if (DirectAccess::OfThisThread() != nullptr || call.op().works_per_channel)
    LeaveResultsInReach(call);
}

void RunDeferredOp(Session& session, const Call& call) { Run(session, call, /*own=*/true); }

void ManageOperands(Session& session, const Call& call) {
  call.ForEachOperand([&](const at::Tensor& tensor, uint8_t role) {
    if ((role & kUnread) == 0) ManageOwnOperand(session, tensor, role);
  });
}

void RunVisitingOp(Session& session, const Call& call) { Run(session, call, /*own=*/false); }

}  // namespace spillway::pytorch
