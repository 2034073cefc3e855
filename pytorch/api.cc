// What python/spillway/torch/_offload/_library.py calls. A tensor is given as its TensorImpl.

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <utility>

#include "pytorch/bars.h"
#include "pytorch/between_steps.h"
#include "pytorch/bystanders.h"
#include "pytorch/errors.h"
#include "pytorch/forks.h"
#include "pytorch/gradient_buckets.h"
#include "pytorch/graphs.h"
#include "pytorch/interception.h"
#include "pytorch/internals.h"
#include "pytorch/interpreter.h"
#include "pytorch/lead.h"
#include "pytorch/limit.h"
#include "pytorch/loan.h"
#include "pytorch/op_lock.h"
#include "pytorch/resizing.h"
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

// Without `strictly`, and while a profiler needs it, seals are relaxed. See Block::Seal.
StepOptions StepOptionsOf(std::span<const c10::TensorImpl* const> inputs, int64_t kind,
                          int64_t size, bool strictly) {
  StepOptions options = {
      .kind = kind, .size = size, .seals_strictly = strictly && !ProfilerReadsAddresses()};
  for (const c10::TensorImpl* const input : inputs) {
    if (c10::StorageImpl* const storage = StorageOf(*input))
      options.inputs.emplace_back(Retain(*storage));
  }
  return options;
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

spillway_error* spillway_pytorch_trim() {
  return Locked([] {
    for (Session* const session : Session::Running()) Check(spillway_eager_trim(session->eager()));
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

// Whether more than this has been updated outside the budget since the last step, and is still
// there.
bool spillway_pytorch_has_updated_outside(const Handle* session, size_t bytes) {
  const OpLock lock;
  return (*session)->outsiders().TakeMoreThan(bytes, kUpdatedOutside);
}

// Null past the last. The strings last until this thread calls it again.
const char* spillway_pytorch_outsider(const Handle* session, size_t rank, const char** reason,
                                      size_t* bytes) {
  thread_local Outsider copy;
  const OpLock lock;
  const std::span<const Outsider> largest = (*session)->outsiders().largest();
  if (rank >= largest.size()) return nullptr;
  copy = largest[rank];
  *reason = copy.reason.c_str();
  *bytes = copy.bytes;
  return copy.name.c_str();
}

// Session::TakeFallback, which lasts until this thread calls it again.
const char* spillway_pytorch_fallback(const Handle* session) {
  thread_local std::string cause;
  const OpLock lock;
  cause = (*session)->TakeFallback();
  return cause.c_str();
}

// That of the last step, or of the `main` one.
spillway_error* spillway_pytorch_save_graph(const Handle* session, bool main, const char* path) {
  return Locked([&] {
    spillway_graph* graph = nullptr;
    Check((main ? spillway_eager_get_main_graph : spillway_eager_get_graph)((*session)->eager(),
                                                                            &graph));
    const Owned<spillway_graph, spillway_graph_destroy> owned(graph);
    Check(spillway_graph_save(graph, path));
  });
}

spillway_error* spillway_pytorch_save_hardware(const Handle* session, const char* path) {
  return Locked([&] {
    spillway_hardware* hardware = nullptr;
    Check(spillway_eager_get_hardware((*session)->eager(), &hardware));
    const Owned<spillway_hardware, spillway_hardware_destroy> owned(hardware);
    Check(spillway_hardware_save(hardware, path));
  });
}

// ---- Steps

// Whether the caller is a part of the session's step. Fails if it is a part of another's.
spillway_error* spillway_pytorch_is_inside(const Handle* session, bool* inside) {
  const bool in_kernel = OpLock::owned();
  return Locked([&] {
    *inside = Limit::session() == session->get() && (*session)->is_for_whole_program();
    if (*inside) return;
    const bool in_a_step =
        (in_kernel || Session::ThisThreadWorksForAStep()) && !Session::Running().empty();
    *inside = in_a_step && (*session)->step() != nullptr && !(*session)->ThisThreadIsAnothers();
    if (in_a_step && !*inside) {
      Refuse("a step cannot run inside one that was offloaded with other options");
    }
  });
}

bool spillway_pytorch_is_helping() { return Session::ThisThreadWorksForAStep(); }

spillway_error* spillway_pytorch_enter(const Handle* session, CallerId caller,
                                       const c10::TensorImpl* const* inputs, size_t count,
                                       int64_t kind, int64_t size, bool strictly) {
  return Locked([&] {
    if ((*session)->inherited()) Refuse("a forked process cannot run its parent's offloaded step");
    Visit::Set(false);
    (*session)->Enter(caller, StepOptionsOf({inputs, count}, kind, size, strictly));
  });
}

spillway_error* spillway_pytorch_take_in_threads(const Handle* session, CallerId caller) {
  return Locked([&] { (*session)->TakeInOtherThreads(caller); });
}

spillway_error* spillway_pytorch_leave(const Handle* session, CallerId caller) {
  return Locked([&] { (*session)->Leave(caller, /*abort=*/false); });
}

spillway_error* spillway_pytorch_abort(const Handle* session, CallerId caller) {
  return Locked([&] { (*session)->Leave(caller, /*abort=*/true); });
}

spillway_error* spillway_pytorch_begin_limit(const Handle* session, CallerId caller,
                                             bool strictly) {
  return Locked([&] { (*session)->BeginLimit(caller, strictly && !ProfilerReadsAddresses()); });
}

spillway_error* spillway_pytorch_end_limit(const Handle* session) {
  return Locked([&] { (*session)->EndLimit(); });
}

// See Session::Cut. A kernel is a part of its op's step, so these three do nothing inside one.
spillway_error* spillway_pytorch_cut(const Handle* session, const c10::TensorImpl* const* inputs,
                                     size_t count, int64_t kind, int64_t size, bool strictly) {
  if (IsInKernel()) return nullptr;
  return Locked([&] { (*session)->Cut(StepOptionsOf({inputs, count}, kind, size, strictly)); });
}

spillway_error* spillway_pytorch_take_cut(const Handle* session) {
  return IsInKernel() ? nullptr : Locked([&] { (*session)->TakeCut(); });
}

bool spillway_pytorch_take_back_cut(const Handle* session) {
  if (IsInKernel()) return false;
  const OpLock lock;
  return (*session)->Cut(std::nullopt);
}

void spillway_pytorch_set_in_model(const Handle* session, bool inside) {
  (*session)->set_in_model(inside);
}

// The running step has raised, and so is no model for others.
void spillway_pytorch_forget_step(const Handle* session) {
  if (IsInKernel()) return;
  const OpLock lock;
  if (Step* const step = (*session)->step()) step->StopRecording();
}

// ---- Tensors

spillway_error* spillway_pytorch_note_parameter(const Handle* session, c10::TensorImpl* tensor) {
  return Locked([&] {
    using Pointer = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
    (*session)->parameters().Add(at::Tensor(Pointer::reclaim_copy(tensor)),
                                 std::this_thread::get_id());
  });
}

spillway_error* spillway_pytorch_name(const Handle* session, const c10::TensorImpl* tensor,
                                      const char* name) {
  return LockedWithStorage(tensor, [&](c10::StorageImpl& storage) {
    if ((*session)->IsLarge(storage)) (*session)->outsiders().GiveName(storage, name);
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
  if (IsInKernel()) return nullptr;
  return LockedWithStorage(tensor, [&](c10::StorageImpl& storage) {
    (*session)->TakeCut();
    if ((*session)->step() == nullptr || !CanAdopt(**session, storage, RuleOf(forced))) return;
    if (Limit::session() == session->get()) (*session)->step()->NoteOpsThread();
    AdoptAndTrim(**session, storage, name);
  });
}

spillway_error* spillway_pytorch_move_all_out(const Handle* session) {
  return Locked([&] {
    (*session)->CatchUp();
    for (const auto& blocks : {(*session)->AwakeBlocks(), (*session)->RestingBlocks()}) {
      for (const auto& [storage, block] : blocks) {
        if (block->state().has_value) GiveBack(*storage);
      }
    }
    (*session)->EndOrphanedExposures();
    (*session)->parameters() = {};
  });
}

// ---- CUDA graphs

// A small tensor is managed for as long as a deferred op has yet to write it.
spillway_error* spillway_pytorch_prepare_for_capture() {
  if (IsInKernel()) return nullptr;
  return Locked([] {
    for (Session* const session : Session::Running()) session->CatchUp();
  });
}

spillway_error* spillway_pytorch_begin_capture(std::shared_ptr<CapturedGraph>** graph) {
  return Guard([&] { *graph = new std::shared_ptr(CapturedGraph::Begin()); });
}

spillway_error* spillway_pytorch_end_capture(const std::shared_ptr<CapturedGraph>* graph,
                                             bool* all_seen) {
  return Guard([&] { *all_seen = (*graph)->End(); });
}

// It never waits, so a finalizer can call it.
void spillway_pytorch_forget_capture(const std::shared_ptr<CapturedGraph>* graph) { delete graph; }

spillway_error* spillway_pytorch_refuse_graph(const char* cause) {
  return Guard([&] { RefuseGraph(cause); });
}

// ---- Storages. These take null too.

// Null if the tensor has none.
c10::StorageImpl* spillway_pytorch_storage_of(const c10::TensorImpl* tensor) {
  return StorageOf(*tensor);
}

// Keeps an ordinary storage out of every budget. These two never wait, so a finalizer can call
// them.
void spillway_pytorch_bar(c10::StorageImpl* storage, const char* reason) {
  if (storage != nullptr) Bar(*storage, reason);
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

spillway_error* spillway_pytorch_begin_lease(c10::StorageImpl* storage, bool* begun) {
  return storage != nullptr ? Locked([&] { *begun = BeginLease(*storage); }) : nullptr;
}

// A finalizer may call this inside a kernel, and the lease then lasts as long as its step.
spillway_error* spillway_pytorch_end_lease(c10::StorageImpl* storage) {
  return storage != nullptr && !IsInKernel() ? Locked([&] { EndLease(*storage); }) : nullptr;
}

// Whether it has a block that is older than the running step.
bool spillway_pytorch_is_old(c10::StorageImpl* storage) {
  const OpLock lock;
  const Block* const block = storage != nullptr ? Block::Of(*storage) : nullptr;
  return block != nullptr && block->has_outlived_a_step();
}

// See lead.h.
size_t spillway_pytorch_lead(c10::StorageImpl* storage) {
  if (storage == nullptr) return 0;
  const OpLock lock;
  const Block* const block = Block::Of(*storage);
  return block != nullptr ? block->lead() : LeadOf(*storage);
}

// That of its block, or zero.
size_t spillway_pytorch_budget_bytes(c10::StorageImpl* storage) {
  const OpLock lock;
  const Block* const block = storage != nullptr ? Block::Of(*storage) : nullptr;
  return block != nullptr ? Session::Of(*block).budget_bytes() : 0;
}

bool spillway_pytorch_is_in_kernel() { return IsInKernel() || Loan::borrowing(); }

// Adopts what was read from a file, or has been outside, if this thread's ops would be in a budget.
spillway_error* spillway_pytorch_take_in(c10::StorageImpl* given) {
  const bool in_a_budget = Session::OfThisThread() != nullptr ||
                           (Limit::session() != nullptr && !Limit::AnotherThreadLeads());
  if (given == nullptr || IsInKernel() || !in_a_budget) return nullptr;
  return Locked([&] {
    c10::StorageImpl& storage = *given;
    Session* const entered = Session::OfThisThread();
    Session* const session = entered != nullptr ? entered : Limit::session();
    if (session == nullptr) return;
    session->shared_from_this()->TakeCut();
    if (session->step() != nullptr && storage.nbytes() <= session->budget_bytes() / 2 &&
        CanAdopt(*session, storage, AdoptionRule::kUnshared)) {
      AdoptAndTrim(*session, storage, "taken in");
    }
  });
}

// Gives an empty storage the bytes of a managed one, outside the budget.
spillway_error* spillway_pytorch_copy_outside(c10::StorageImpl* storage, c10::StorageImpl* empty) {
  return Locked([&] {
    c10::DataPtr copy = CopyOutside(*storage);
    if (!copy) return;
    SetMemory(*empty, std::move(copy));
    empty->set_nbytes(storage->nbytes());
  });
}

spillway_error* spillway_pytorch_drop_memory(c10::StorageImpl* storage, bool* done) {
  if (IsInKernel() || !Block::MayHaveOne(*storage)) return nullptr;
  return Locked([&] { *done = DropMemory(*storage); });
}

spillway_error* spillway_pytorch_take_memory(c10::StorageImpl* empty, const c10::TensorImpl* fresh,
                                             bool* done) {
  if (IsInKernel()) return nullptr;
  return LockedWithStorage(fresh,
                           [&](c10::StorageImpl& from) { *done = TakeMemory(*empty, from); });
}

void spillway_pytorch_set_making_buckets(bool making) { SetMakingBuckets(making); }

void spillway_pytorch_expect_bucket(const Handle* session, size_t bytes) {
  const OpLock lock;
  (*session)->bucket_sizes().insert(bytes);
}

// While this is set, what the thread's ops allocate is PyTorch's.
void spillway_pytorch_set_visiting(bool visiting) { Visit::Set(visiting); }

// NOLINTEND(readability-identifier-naming)
}
#pragma GCC visibility pop

}  // namespace spillway::pytorch
