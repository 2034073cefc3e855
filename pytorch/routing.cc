#include "pytorch/routing.h"

#include <ATen/Parallel.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/ScopeExit.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <ranges>
#include <tuple>
#include <vector>

#include "pytorch/between_steps.h"
#include "pytorch/block.h"
#include "pytorch/deferral.h"
#include "pytorch/errors.h"
#include "pytorch/graphs.h"
#include "pytorch/interpreter.h"
#include "pytorch/kernel_scope.h"
#include "pytorch/layouts.h"
#include "pytorch/limit.h"
#include "pytorch/loan.h"
#include "pytorch/op_lock.h"
#include "pytorch/session.h"
#include "pytorch/step_ops.h"
#include "pytorch/takeover.h"

namespace spillway::pytorch {
namespace {

thread_local const Visit* innermost_visit = nullptr;
thread_local bool visiting = false;

constexpr const char* kMadeBeside = "another thread made it while steps ran";

// How a call stands to the step of its thread, or to a limit.
enum class Standpoint : uint8_t { kOutside, kBeside, kInside };

c10::StorageImpl* StorageAmong(const c10::IValue& argument) {
  if (argument.isTensor()) return StorageOf(argument.toTensor());
  return argument.isStorage() ? argument.toStorage().unsafeGetStorageImpl() : nullptr;
}

bool MayUseBlocks(const Call& call) {
  bool may = false;
  if (call.op().sets_storage) {
    for (const c10::IValue& argument : call.arguments()) {
      const c10::StorageImpl* const storage = StorageAmong(argument);
      may |= storage != nullptr && Block::MayHaveOne(*storage);
    }
  }
  call.ForEachStorage([&](const c10::StorageImpl& storage, uint8_t /*role*/) {
    may |= Block::MayHaveOne(storage);
  });
  return may;
}

bool RunIfBystander(const Call& call) {
  if (MayUseBlocks(call) || call.may_outlast_call()) return false;
  const Bystander bystander(call);
  // An operand may have been taken over in between.
  if (MayUseBlocks(call)) return false;
  call.Run();
  return true;
}

// For a call that has no operand on the device.
[[gnu::noinline]] bool NamesDevice(const Call& call, c10::Device device) {
  const c10::IValue* const named = call.Argument(call.op().device_argument);
  if (named == nullptr || !named->isDevice()) return !call.has_operands() && device.is_cpu();
  const c10::Device target = named->toDevice();
  if (target.type() != device.type()) return false;
  return device.is_cpu() ||
         device ==
             (target.has_index() ? target : c10::impl::VirtualGuardImpl(target.type()).getDevice());
}

bool ConcernsDevice(const Call& call, c10::Device device) {
  return call.AnyOperand([&](const at::Tensor& tensor) { return tensor.device() == device; }) ||
         NamesDevice(call, device);
}

Standpoint StandpointOf(const Call& call) {
  const bool in_a_step = Session::ThisThreadWorksForAStep();
  if (!in_a_step && Limit::session() == nullptr) return Standpoint::kOutside;
  // PyTorch excludes the Python key where it fills a new tensor through its pointer, as
  // torch.tensor does.
  if (Visit::Covers(call.op()) || c10::impl::tls_local_dispatch_key_set().excluded_.has(
                                      c10::DispatchKey::Python)) [[unlikely]] {
    return Standpoint::kOutside;
  }
  if (in_a_step) [[likely]]
    return Standpoint::kInside;
  if (!ConcernsDevice(call, Limit::device())) return Standpoint::kOutside;
  if (IsInBackward()) return Standpoint::kInside;
  if (KernelScope::AnyIsForeign() || !IsPythonThread()) return Standpoint::kOutside;
  return Limit::AnotherThreadLeads() ? Standpoint::kBeside : Standpoint::kInside;
}

// Once they take too much, the results join the budget, and so do all ops until the next step.
void NoteResultsBeside(const Call& call) {
  std::vector<at::Tensor> results;
  for (const c10::IValue& value : call.results()) {
    ForEachTensor(value, [&](const at::Tensor& tensor) {
      const c10::StorageImpl* const storage = StorageOf(tensor);
      if (storage != nullptr && storage->nbytes() >= Limit::smallest_bytes())
        results.push_back(tensor);
    });
  }
  if (results.empty() || !call.op().makes_tensors || KernelScope::AnyIsForeign()) return;
  const OpLock lock;
  Session* const session = Limit::session();
  if (session == nullptr) return;
  for (const at::Tensor& result : results) {
    if (session->IsLarge(*StorageOf(result))) NoteOutsider(*session, result, kMadeBeside);
  }
  if (!session->outsiders().TakeMoreThan(session->outside_allowance_bytes(), kMadeBeside)) return;
  Limit::SetLeader({});
  session->step()->NoteOpsThread();
  for (const at::Tensor& result : results) {
    c10::StorageImpl& storage = *StorageOf(result);
    if (CanAdopt(*session, storage, AdoptionRule::kUnshared)) Adopt(*session, storage, "result");
  }
}

// The running session that has one of the operands, if any. PyTorch's own ops can use a resting
// block where it is, since they keep the op lock.
Session* HostOf(const Call& call) {
  Session* host = nullptr;
  call.ForEachStorage([&](c10::StorageImpl& storage, uint8_t /*role*/) {
    const Block* const block = call.op().is_aten ? Block::InStep(storage) : Block::Of(storage);
    if (block == nullptr || block->owner()->inherited()) return;
    if (Session::Of(*block).step() != nullptr) host = &Session::Of(*block);
  });
  return host;
}

// Autograd's threads carry only a mark, which does not say whose they are.
[[gnu::noinline]] Session* SessionThatIsHelped(const Call& call) {
  if (Session* const host = HostOf(call)) return host;
  for (Session* const running : Session::Running()) {
    if (ConcernsDevice(call, running->device())) return running;
  }
  return nullptr;
}

Session* OwnerOf(const Call& call) {
  Session* const entered = Session::OfThisThread();
  if (entered != nullptr && ConcernsDevice(call, entered->device())) [[likely]]
    return entered;
  Session* const limited = Limit::session();
  if (limited != nullptr && ConcernsDevice(call, limited->device())) return limited;
  return entered == nullptr && HasThreadMark() ? SessionThatIsHelped(call) : nullptr;
}

// Takes a cut, or waits for a collective that uses an operand. False if there is neither.
[[gnu::noinline]] bool FinishWhatComesBefore(const Call& call, Session& session) {
  if (session.has_cut()) {
    session.shared_from_this()->TakeCut();
    return true;
  }
  std::shared_ptr<Collective> collective;
  call.ForEachStorage([&](const c10::StorageImpl& storage, uint8_t /*role*/) {
    if (collective == nullptr) collective = session.step()->collectives().Using(&storage);
  });
  if (collective != nullptr) Step::Finish(*session.shared_from_this(), collective);
  return collective != nullptr;
}

// It writes nothing, whatever its schema says. In a step all uses of a block are on one stream.
[[gnu::cold, gnu::noinline]] void RecordStream(const Call& call) {
  CatchUpFor(call);
  c10::StorageImpl* const storage = StorageOf(call.arguments()[0].toTensor());
  const Block* const block = storage != nullptr ? Block::Of(*storage) : nullptr;
  if (block == nullptr) {
    call.Run();
    return;
  }
  Session::Of(*block).exposures().NoteStream(call.arguments()[1].toStream());
  call.SetResults({});
}

// PyTorch asks each storage for its address, to see whether they share memory. It would also grow
// the new one if the tensor needed more, which would lose a sealed one's bytes.
[[gnu::cold, gnu::noinline]] void SetStorage(const Call& call) {
  std::vector<std::tuple<Storage, Guarded, bool>> relaxed;
  const auto relax = [&](c10::StorageImpl* storage) {
    if (storage == nullptr || Block::InStep(*storage) == nullptr) return;
    relaxed.emplace_back(Retain(*storage), GuardOf(*storage), storage->resizable());
    SetGuard(*storage, Guarded::kNothing);
    storage->set_resizable(false);
  };
  const auto restore = c10::make_scope_exit([&] {
    for (const auto& [storage, guarded, resizable] : std::views::reverse(relaxed)) {
      SetGuard(*storage, guarded);
      storage->set_resizable(resizable);
    }
  });
  for (const c10::IValue& argument : call.arguments()) relax(StorageAmong(argument));
  call.Run();
}

[[gnu::noinline]] bool RunWithoutLock(const Call& call, Standpoint standpoint) {
  if (RunIfBystander(call)) {
    if (standpoint == Standpoint::kBeside) NoteResultsBeside(call);
    return true;
  }
  return Session::OfThisThread() == nullptr && !call.op().sets_storage && Loan::RunIfLent(call);
}

// False if there was anything to finish. The lock was then let go of.
bool IsReadyFor(const Call& call, Session& session) {
  if (!session.has_cut() && session.step()->collectives().empty()) [[likely]]
    return true;
  return !FinishWhatComesBefore(call, session);
}

// For a call that is no step's own.
[[gnu::noinline]] bool RunAsVisitor(const Call& call) {
  Session* const host = HostOf(call);
  if (host == nullptr) {
    RunBetweenSteps(call);
    return true;
  }
  // After catching up, its operands may all be ordinary.
  if (!IsReadyFor(call, *host) || CatchUpFor(call)) return false;
  host->step()->NoteOpsThread();
  RunVisitingOp(*host, call);
  return true;
}

// False if other work had to come first, which may have changed whose call it is.
bool RunUnderLock(const Call& call, bool from_step) {
  if (call.op().is_record_stream) {
    RecordStream(call);
    return true;
  }
  if (call.op().sets_storage) {
    SetStorage(call);
    return true;
  }
  Session* const owner = from_step ? OwnerOf(call) : nullptr;
  if (owner == nullptr) [[unlikely]]
    return RunAsVisitor(call);
  if (!IsReadyFor(call, *owner)) return false;
  if (owner == Limit::session()) owner->step()->NoteOpsThread();
  owner->deferral().RunOrDefer(call);
  return true;
}

}  // namespace

Visit::Visit(const Operator* except) : outer_(innermost_visit), except_(except) {
  innermost_visit = this;
}

Visit::~Visit() { innermost_visit = outer_; }

bool Visit::Covers(const Operator& op) {
  return visiting || (innermost_visit != nullptr && innermost_visit->except_ != &op);
}

void Visit::Set(bool lasts) { visiting = lasts; }

[[gnu::hot, gnu::flatten, gnu::noinline]] bool CallsGoStraightOn() {
  return IsInKernel() || Loan::borrowing() ||
         (Session::OfThisThread() == nullptr && at::in_parallel_region());
}

// PyTorch's own code for an op overfills the processor's caches of instructions and branches, so
// the usual op pays for every line of code that it touches here. All of its way is therefore
// compiled into this one function, and what it does not need is marked `noinline` or `unlikely`.
[[gnu::hot, gnu::flatten, gnu::noinline]] void RouteCall(const Call& call) {
  const Standpoint standpoint = StandpointOf(call);
  try {
    if (call.concerns_parts()) [[unlikely]]
      LeavePartsAmong(call.arguments());
    if (CapturedGraph::RunIfCaptured(call)) return;
    if (standpoint != Standpoint::kInside) [[unlikely]] {
      if (RunWithoutLock(call, standpoint)) return;
    }
    const OpLock lock;
    while (!RunUnderLock(call, standpoint != Standpoint::kOutside)) {
    }
  } catch (const Failure& failure) {
    Raise(failure);
  }
}

}  // namespace spillway::pytorch
