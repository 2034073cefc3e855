// What python/spillway/torch/_offload/_library.py calls. A tensor is given as its TensorImpl.

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <thread>

#include "pytorch/bars.h"
#include "pytorch/bystanders.h"
#include "pytorch/errors.h"
#include "pytorch/forks.h"
#include "pytorch/interception.h"
#include "pytorch/internals.h"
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
  if (IsInKernel() || (Session::OfThisThread() == nullptr && Loan::IsLent(storage))) {
    return Standing::kOrdinary;
  }
  if (!Block::MayHaveOne(storage)) return Standing::kOrdinary;
  const OpLock lock;
  const Block* const block = Block::Of(storage);
  if (block == nullptr) return Standing::kOrdinary;
  // The running step may wake a block that is exposed at any op.
  const bool steady = block->owner()->inherited() || Session::Of(*block).step() == nullptr;
  return steady && block->exposed_at() != nullptr ? Standing::kExposed : Standing::kSealed;
}

AdoptionRule RuleOf(bool forced) {
  return forced ? AdoptionRule::kForced : AdoptionRule::kUnsharedOrMapped;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// NOLINTBEGIN(readability-identifier-naming): they are C functions.

// With the GIL. An op that another thread has begun would meet the dispatcher while it changes, and
// could not be waited for later.
spillway_error* spillway_pytorch_install(void* parameter_type, size_t type_offset, bool threaded) {
  return Guard([&] {
    if (threaded) WaitUntilOthersIdle();
    SetParameterType(parameter_type, type_offset);
    InstallInterception();
  });
}

void spillway_pytorch_before_fork() { BeforeFork(); }
void spillway_pytorch_after_fork_in_parent() { AfterForkInParent(); }
void spillway_pytorch_after_fork_in_child() { AfterForkInChild(); }

spillway_error* spillway_pytorch_relax_seals() {
  return Locked([] {
    for (Session* const session : Session::Running()) session->RelaxSeals();
  });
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
  return Locked([&] {
    if (!(*session)->inherited()) (*session)->EndOrphanedExposures();
    *usage = (*session)->usage();
  });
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
  const bool in_kernel = OpLock::owned();
  return Locked([&] {
    const bool in_a_step =
        (in_kernel || Session::ThisThreadWorksForAStep()) && !Session::Running().empty();
    *inside = in_a_step && (*session)->step() != nullptr && !(*session)->ThisThreadIsAnothers();
    if (in_a_step && !*inside) {
      Refuse("a step cannot run inside one that was offloaded with other options");
    }
  });
}

bool spillway_pytorch_is_helping() { return Session::ThisThreadWorksForAStep(); }

// Without `strictly`, and while a profiler needs it, seals are relaxed. See Block::Seal.
spillway_error* spillway_pytorch_enter(const Handle* session, CallerId caller,
                                       const c10::TensorImpl* const* inputs, size_t count,
                                       int64_t kind, int64_t size, bool strictly) {
  return Locked([&] {
    if ((*session)->inherited()) Refuse("a forked process cannot run its parent's offloaded step");
    Visit::Set(false);
    (*session)->Enter(
        caller, {{inputs, inputs + count}, kind, size, strictly && !ProfilerReadsAddresses()});
  });
}

// `fallback` gets Session::fallback, which lasts until this thread leaves a step again.
spillway_error* spillway_pytorch_leave(const Handle* session, CallerId caller, bool abort,
                                       const char** fallback) {
  thread_local std::string cause;
  return Locked([&] {
    (*session)->Leave(caller, abort);
    cause = (*session)->fallback();
    *fallback = cause.c_str();
  });
}

// ---- Tensors

spillway_error* spillway_pytorch_note_parameter(const Handle* session, c10::TensorImpl* tensor) {
  return Locked([&] {
    using Pointer = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
    (*session)->parameters().Add(at::Tensor(Pointer::reclaim_copy(tensor)),
                                 std::this_thread::get_id());
  });
}

spillway_error* spillway_pytorch_can_adopt(const Handle* session, const c10::TensorImpl* tensor,
                                           bool forced, bool* can) {
  return LockedWithStorage(tensor, [&](c10::StorageImpl& storage) {
    *can = CanAdopt(**session, storage, RuleOf(forced));
  });
}

// Inside the session's step, and only if it can.
spillway_error* spillway_pytorch_adopt(const Handle* session, const c10::TensorImpl* tensor,
                                       bool forced, const char* name) {
  return LockedWithStorage(tensor, [&](c10::StorageImpl& storage) {
    if (CanAdopt(**session, storage, RuleOf(forced))) AdoptAndTrim(**session, storage, name);
  });
}

spillway_error* spillway_pytorch_move_all_out(const Handle* session) {
  return Locked([&] {
    for (const auto& blocks : {(*session)->AwakeBlocks(), (*session)->RestingBlocks()}) {
      for (const auto& [storage, block] : blocks) {
        if (block->state().has_value) MoveOut(*storage);
      }
    }
    (*session)->EndOrphanedExposures();
    (*session)->parameters() = {};
  });
}

// ---- Storages. These take null too.

// Null if the tensor has none that is, or could become, managed.
c10::StorageImpl* spillway_pytorch_storage_of(const c10::TensorImpl* tensor,
                                              size_t smallest_bytes) {
  c10::StorageImpl* const storage = StorageOf(*tensor);
  if (storage == nullptr) return nullptr;
  return storage->nbytes() >= smallest_bytes || Block::MayHaveOne(*storage) ? storage : nullptr;
}

// Keeps an ordinary storage out of every budget. These two never wait, so a finalizer can call
// them.
void spillway_pytorch_bar(c10::StorageImpl* storage) {
  if (storage != nullptr) Bar(*storage);
}

void spillway_pytorch_unbar(c10::StorageImpl* storage) {
  if (storage != nullptr) Unbar(*storage);
}

void spillway_pytorch_make_resizable_once_unbarred(c10::StorageImpl* storage) {
  if (storage != nullptr) MakeResizableOnceUnbarred(*storage);
}

Standing spillway_pytorch_standing(c10::StorageImpl* storage) {
  return storage != nullptr ? StandingOf(*storage) : Standing::kOrdinary;
}

spillway_error* spillway_pytorch_move_out(c10::StorageImpl* storage) {
  return storage != nullptr ? Locked([&] { MoveOut(*storage); }) : nullptr;
}

// While this is set, what the thread's ops allocate is PyTorch's.
void spillway_pytorch_set_visiting(bool visiting) { Visit::Set(visiting); }

// NOLINTEND(readability-identifier-naming)
}
#pragma GCC visibility pop

}  // namespace spillway::pytorch
