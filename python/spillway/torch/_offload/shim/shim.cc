// What _shim.py calls. This is the only code that depends on PyTorch's C++ ABI, so it is compiled
// for the PyTorch that is installed. It is one translation unit because that is the quickest.

#include <cstddef>
#include <cstdint>
#include <memory>

#include "autocast_watch.h"
#include "session_ops.h"
#include "session_steps.h"

#ifdef SPILLWAY_CUDA
#include "cuda_platform.h"
#endif

namespace spillway::shim {
namespace {

using Handle = std::shared_ptr<Session>;

Platform& PlatformOf([[maybe_unused]] c10::Device device) {
#ifdef SPILLWAY_CUDA
  if (device.is_cuda()) return CudaPlatform::Get();
#endif
  return CpuPlatform::Get();
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// NOLINTBEGIN(readability-identifier-naming): they are C functions.

spillway_error* shim_create(const SessionOptions* options, Handle** session) {
  return Guard([&] {
    Platform& platform = PlatformOf(c10::Device(options->device));
    *session = new Handle(std::make_shared<Session>(*options, platform));
  });
}

void shim_destroy(const Handle* session) {
  if (!(*session)->inherited()) delete session;
}

void shim_after_fork() {
  OpMemory::current = nullptr;
  Block::SealUnmapped();
}

const char* shim_fallback(const Handle* session) { return (*session)->fallback().c_str(); }

const BlockOwner* shim_identity(const Handle* session) { return session->get(); }

spillway_error* shim_save_graph(const Handle* session, const char* path) {
  return Guard([&] {
    spillway_graph* graph = nullptr;
    Check(spillway_eager_get_graph((*session)->eager(), &graph));
    const Owned<spillway_graph, spillway_graph_destroy> owned(graph);
    Check(spillway_graph_save(graph, path));
  });
}

spillway_error* shim_flush(const Handle* session) {
  return spillway_eager_flush((*session)->eager());
}

spillway_error* shim_usage(const Handle* session, Usage* usage) {
  return Guard([&] { *usage = (*session)->usage(); });
}

spillway_error* shim_enter(const Handle* session, bool strictly) {
  return Guard([&] {
    (*session)->Enter(strictly);
    AutocastWatch::Begin();
  });
}

spillway_error* shim_begin_step(const Handle* session, c10::TensorImpl* const* inputs, size_t count,
                                int64_t kind, int64_t size) {
  return Guard([&] { (*session)->BeginStep({inputs, count}, kind, size); });
}

spillway_error* shim_abort_step(const Handle* session) {
  return Guard([&] { (*session)->EndStep(/*abort=*/true); });
}

spillway_error* shim_leave(const Handle* session, bool abort) {
  return Guard([&] {
    AutocastWatch::End();
    (*session)->Leave(abort);
  });
}

spillway_error* shim_begin_op(const Handle* session, const char* name,
                              c10::TensorImpl* const* operands, const uint8_t* operand_flags,
                              size_t count, uint32_t flags, int32_t* places, OpenedOp* opened) {
  return Guard([&] {
    *opened = (*session)->BeginOp(name, {operands, count}, operand_flags, flags, places);
    // The guard under which the mode was called puts these back.
    c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
    keys.excluded_ = keys.excluded_ - kLazyValueKeys;
    c10::impl::_force_tls_local_dispatch_key_set(keys);
  });
}

uint8_t shim_autocast_as_called() { return AutocastWatch::AsCalled(); }

void shim_pause(bool paused) { OpMemory::current->paused = paused; }

spillway_error* shim_end_op(const Handle* session, c10::TensorImpl* const* results, size_t count,
                            int32_t* places) {
  return Guard([&] { (*session)->EndOp({results, count}, places); });
}

spillway_error* shim_fail_op(const Handle* session) {
  return Guard([&] { (*session)->FailOp(); });
}

bool shim_can_adopt(const Handle* session, const c10::TensorImpl* tensor, bool forced) {
  const Storage storage = StorageOf(tensor);
  return storage && (*session)->CanAdopt(*storage, forced);
}

spillway_error* shim_adopt(const Handle* session, const c10::TensorImpl* tensor, const char* name) {
  return Guard([&] { (*session)->Adopt(StorageOf(tensor), name); });
}

// The identity of the session that manages the tensor, or null.
const BlockOwner* shim_owner(const c10::TensorImpl* tensor) {
  const Storage storage = StorageOf(tensor);
  const Block* const block = storage ? Block::Of(*storage) : nullptr;
  return block != nullptr ? block->owner() : nullptr;
}

spillway_error* shim_release(const c10::TensorImpl* tensor) {
  return Guard([&] {
    const Storage storage = StorageOf(tensor);
    if (const Block* const block = storage ? Block::Of(*storage) : nullptr) {
      std::static_pointer_cast<Session>(block->shared_owner())->Release(storage);
    }
  });
}

spillway_error* shim_release_all(const Handle* session) {
  return Guard([&] {
    for (const auto& [storage, block] : Block::AllOf(**session)) (*session)->Release(storage);
  });
}

int shim_hold(const c10::TensorImpl* tensor, int change) {
  const Storage storage = StorageOf(tensor);
  return storage ? Session::Hold(storage, change) : 0;
}

// NOLINTEND(readability-identifier-naming)
}
#pragma GCC visibility pop

}  // namespace spillway::shim
