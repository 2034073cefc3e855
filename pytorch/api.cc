// What python/spillway/torch/_offload/_library.py calls. A tensor is given as its TensorImpl.

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "pytorch/errors.h"
#include "pytorch/interception.h"
#include "pytorch/interpreter.h"
#include "pytorch/loan.h"
#include "pytorch/op_lock.h"
#include "pytorch/routing.h"
#include "pytorch/session.h"
#include "pytorch/takeover.h"

namespace spillway::pytorch {
namespace {

using Handle = std::shared_ptr<Session>;

// What code that bypasses the dispatcher finds at a tensor's address.
enum class Standing : uint8_t {
  kOrdinary,  // Its bytes, for as long as that code needs them.
  kBarred,    // The same, since it has been moved out of a budget.
  kExposed,   // Its bytes, until the next step.
  kSealed,    // Nothing.
};

template <typename Body>
spillway_error* Locked(Body body) {
  return Guard([&] {
    const OpLock lock;
    body();
  });
}

template <typename Body>
spillway_error* LockedWithStorage(const c10::TensorImpl* tensor, Body body) {
  c10::StorageImpl* const storage = StorageOf(*tensor);
  return storage != nullptr ? Locked([&] { body(*storage); }) : nullptr;
}

Standing StandingOf(c10::StorageImpl& storage) {
  // A kernel, and a thread that works for it, find its operands open.
  if (OpLock::held() || (Session::OfThisThread() == nullptr && Loan::IsLent(storage))) {
    return Standing::kOrdinary;
  }
  if (!Block::MayHaveOne(storage)) {
    return IsBarred(storage) ? Standing::kBarred : Standing::kOrdinary;
  }
  const OpLock lock;
  const Block* const block = Block::Of(storage);
  if (block == nullptr) return IsBarred(storage) ? Standing::kBarred : Standing::kOrdinary;
  return Session::Of(*block).step() != nullptr ? Standing::kSealed : Standing::kExposed;
}

Claim ClaimOf(bool forced) { return forced ? Claim::kForced : Claim::kUnsharedOrMapped; }

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// NOLINTBEGIN(readability-identifier-naming): they are C functions.

spillway_error* spillway_pytorch_install(void* parameter_type, size_t type_offset) {
  return Guard([&] {
    SetParameterType(parameter_type, type_offset);
    InstallInterception();
  });
}

void spillway_pytorch_after_fork() {
  OpLock::AfterFork();
  Loan::AfterFork();
  Session::AfterFork();
  Block::AfterFork();
}

#ifdef SPILLWAY_CUDA
void spillway_pytorch_answer_for_pools(PoolStatsGetter get_stats) { AnswerForCudaPools(get_stats); }
#endif

// ---- Sessions

spillway_error* spillway_pytorch_create(const SessionOptions* options, Handle** session) {
  return Locked([&] { *session = new Handle(std::make_shared<Session>(*options)); });
}

// Its blocks keep the session itself for as long as they need it.
void spillway_pytorch_destroy(const Handle* session) {
  if ((*session)->inherited()) return;
  (*session)->parameters() = {};
  delete session;
}

spillway_error* spillway_pytorch_usage(const Handle* session, Usage* usage) {
  return Locked([&] { *usage = (*session)->usage(); });
}

const char* spillway_pytorch_fallback(const Handle* session) {
  return (*session)->fallback().c_str();
}

spillway_error* spillway_pytorch_save_graph(const Handle* session, const char* path) {
  return Locked([&] {
    spillway_graph* graph = nullptr;
    Check(spillway_eager_get_graph((*session)->eager(), &graph));
    const Owned<spillway_graph, spillway_graph_destroy> owned(graph);
    Check(spillway_graph_save(graph, path));
  });
}

// ---- Steps

// Whether the caller is a part of the session's step. Fails if it is a part of another's.
spillway_error* spillway_pytorch_is_inside(const Handle* session, bool* inside) {
  const bool in_kernel = OpLock::held();
  return Locked([&] {
    const Session* const entered = Session::OfThisThread();
    const bool helps = (in_kernel || HasThreadMark()) && !Session::Running().empty();
    *inside = entered != nullptr ? entered == session->get() : helps && (*session)->step();
    if (!*inside && (entered != nullptr || helps)) {
      Refuse("a step cannot run inside one that was offloaded with other options");
    }
  });
}

spillway_error* spillway_pytorch_enter(const Handle* session, const c10::TensorImpl* const* inputs,
                                       size_t count, int64_t kind, int64_t size, bool strictly) {
  return Locked([&] {
    if ((*session)->inherited()) Refuse("a forked process cannot run its parent's offloaded step");
    (*session)->Enter({{inputs, inputs + count}, kind, size, strictly});
  });
}

// Does nothing if this thread has not entered.
spillway_error* spillway_pytorch_leave(const Handle* session, bool abort) {
  return Locked([&] { (*session)->Leave(abort); });
}

// ---- Tensors

spillway_error* spillway_pytorch_note_parameter(const Handle* session, c10::TensorImpl* tensor) {
  return Locked([&] {
    using Pointer = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
    (*session)->parameters().Add(at::Tensor(Pointer::reclaim_copy(tensor)));
  });
}

spillway_error* spillway_pytorch_can_adopt(const Handle* session, const c10::TensorImpl* tensor,
                                           bool forced, bool* can) {
  return LockedWithStorage(tensor, [&](c10::StorageImpl& storage) {
    *can = CanAdopt(**session, storage, ClaimOf(forced));
  });
}

// Inside the session's step, and only if it can.
spillway_error* spillway_pytorch_adopt(const Handle* session, const c10::TensorImpl* tensor,
                                       bool forced, const char* name) {
  return LockedWithStorage(tensor, [&](c10::StorageImpl& storage) {
    if (CanAdopt(**session, storage, ClaimOf(forced))) AdoptAndTrim(**session, storage, name);
  });
}

spillway_error* spillway_pytorch_move_all_out(const Handle* session) {
  return Locked([&] {
    for (const auto& [storage, block] : (*session)->Blocks()) MoveOut(*storage);
    (*session)->parameters() = {};
  });
}

spillway_error* spillway_pytorch_move_out(const c10::TensorImpl* tensor) {
  return LockedWithStorage(tensor, MoveOut);
}

spillway_error* spillway_pytorch_leave_to_pytorch(const c10::TensorImpl* tensor) {
  return LockedWithStorage(tensor, LeaveToPyTorch);
}

// Undoes one call of the above. It never waits, so a finalizer can call it.
void spillway_pytorch_let_back(const c10::TensorImpl* tensor) {
  if (c10::StorageImpl* const storage = StorageOf(*tensor)) Unbar(*storage);
}

Standing spillway_pytorch_standing(const c10::TensorImpl* tensor) {
  c10::StorageImpl* const storage = StorageOf(*tensor);
  return storage != nullptr ? StandingOf(*storage) : Standing::kOrdinary;
}

// Between these two, what the thread's ops allocate is PyTorch's.
Visit* spillway_pytorch_begin_visit() { return new Visit(); }
void spillway_pytorch_end_visit(const Visit* visit) { delete visit; }

// NOLINTEND(readability-identifier-naming)
}
#pragma GCC visibility pop

}  // namespace spillway::pytorch
