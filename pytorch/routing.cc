#include "pytorch/routing.h"

#include <ATen/Parallel.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "pytorch/between_steps.h"
#include "pytorch/block.h"
#include "pytorch/errors.h"
#include "pytorch/interpreter.h"
#include "pytorch/loan.h"
#include "pytorch/op_lock.h"
#include "pytorch/session.h"
#include "pytorch/step_ops.h"

namespace spillway::pytorch {
namespace {

thread_local const Visit* innermost_visit = nullptr;

// PyTorch excludes the Python key where it fills a new tensor through its pointer, as torch.tensor
// does.
bool ComesFromStep(const Operator& op) {
  return (Session::OfThisThread() != nullptr || HasThreadMark()) && !Visit::Covers(op) &&
         !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::Python);
}

bool MayUseBlocks(const Call& call) {
  bool may = false;
  call.ForEachStorage([&](const c10::StorageImpl& storage, uint8_t /*role*/) {
    may |= Block::MayHaveOne(storage);
  });
  return may;
}

bool ConcernsDevice(const Call& call, c10::Device device) {
  bool any = false;
  bool concerns = false;
  call.ForEachOperand([&](const at::Tensor& tensor, uint8_t /*role*/) {
    any = true;
    concerns = concerns || tensor.device() == device;
  });
  if (concerns) return true;
  const c10::IValue* const named = call.Argument(call.op().device_argument);
  if (named == nullptr || !named->isDevice()) return !any && device.is_cpu();
  const c10::Device target = named->toDevice();
  if (target.type() != device.type()) return false;
  return device.is_cpu() ||
         device ==
             (target.has_index() ? target : c10::impl::VirtualGuardImpl(target.type()).getDevice());
}

// The running session that has one of the operands, if any.
Session* HostOf(const Call& call) {
  Session* host = nullptr;
  call.ForEachStorage([&](c10::StorageImpl& storage, uint8_t /*role*/) {
    const Block* const block = Block::InStep(storage);
    if (block == nullptr || block->owner()->inherited()) return;
    if (Session::Of(*block).step() != nullptr) host = &Session::Of(*block);
  });
  return host;
}

// Autograd's threads carry only a mark, which does not say whose they are.
Session* OwnerOf(const Call& call) {
  if (Session* const entered = Session::OfThisThread()) {
    return ConcernsDevice(call, entered->device()) ? entered : nullptr;
  }
  if (Session* const host = HostOf(call)) return host;
  for (Session* const running : Session::Running()) {
    if (ConcernsDevice(call, running->device())) return running;
  }
  return nullptr;
}

std::shared_ptr<Collective> CollectiveBefore(const Call& call, Step& step) {
  std::shared_ptr<Collective> found;
  if (step.collectives().empty()) return found;
  call.ForEachStorage([&](const c10::StorageImpl& storage, uint8_t /*role*/) {
    if (found == nullptr) found = step.collectives().Using(&storage);
  });
  return found;
}

// It writes nothing, whatever its schema says. In a step all uses of a block are on one stream.
void RecordStream(const Call& call) {
  c10::StorageImpl* const storage = StorageOf(call.arguments()[0].toTensor());
  const Block* const block = storage != nullptr ? Block::Of(*storage) : nullptr;
  if (block == nullptr) {
    call.Run();
    return;
  }
  Session::Of(*block).NoteStream(call.arguments()[1].toStream());
  call.Reset({});
}

void RouteUnderLock(const Call& call, bool from_step) {
  if (call.op().is_record_stream) {
    RecordStream(call);
    return;
  }
  Session* const owner = from_step ? OwnerOf(call) : nullptr;
  Session* const session = owner != nullptr ? owner : HostOf(call);
  if (session == nullptr) {
    RunBetweenSteps(call);
  } else if (const auto collective = CollectiveBefore(call, *session->step())) {
    Step::Finish(*session->shared_from_this(), collective);
    RouteUnderLock(call, from_step);
  } else if (owner != nullptr) {
    RunOwnOp(*session, call);
  } else {
    RunVisitingOp(*session, call);
  }
}

}  // namespace

Visit::Visit(const Operator* except) : outer_(innermost_visit), except_(except) {
  innermost_visit = this;
}

Visit::~Visit() { innermost_visit = outer_; }

bool Visit::Covers(const Operator& op) {
  return innermost_visit != nullptr && innermost_visit->except_ != &op;
}

void RouteCall(const c10::OperatorHandle& handle, const Route& route, c10::Stack& stack) {
  if (OpLock::held() || Loan::borrowing()) {
    route.Run(handle, stack);
    return;
  }
  const Call call(Operator::Of(handle), route, stack);
  const bool from_step = ComesFromStep(call.op());
  if (call.op().needs_no_care() || (!from_step && !MayUseBlocks(call))) {
    call.Run();
    return;
  }
  if (Session::OfThisThread() == nullptr) {
    // A kernel's helpers in a parallel region work on its operands, which are open.
    if (at::in_parallel_region()) {
      call.Run();
      return;
    }
    if (!from_step && Loan::RunIfLent(call)) return;
  }
  try {
    const OpLock lock;
    RouteUnderLock(call, from_step);
  } catch (const Failure& failure) {
    Raise(failure);
  }
}

}  // namespace spillway::pytorch
