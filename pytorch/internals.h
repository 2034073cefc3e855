// Every use of PyTorch's private interface. internals.cc alone is compiled without access control,
// and names the releases that it is known to be right for.

#ifndef SPILLWAY_PYTORCH_INTERNALS_H_
#define SPILLWAY_PYTORCH_INTERNALS_H_

#include <ATen/core/boxing/KernelFunction.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/DispatchKeySet.h>
#include <c10/core/StorageImpl.h>
#include <c10/core/TensorImpl.h>

#include <cstdint>
#include <vector>

namespace spillway::pytorch {

using Storage = c10::intrusive_ptr<c10::StorageImpl>;
using WeakStorage = c10::weak_intrusive_ptr<c10::StorageImpl>;

// ---- Storages

inline Storage Retain(c10::StorageImpl& storage) { return Storage::reclaim_copy(&storage); }

inline bool Names(const WeakStorage& weak, const c10::StorageImpl& storage) {
  return weak._unsafe_get_target() == &storage;
}

// Null for a tensor that has none, such as a sparse one.
inline c10::StorageImpl* StorageOf(const c10::TensorImpl& tensor) {
  return tensor.unsafe_storage().unsafeGetStorageImpl();
}

// Whatever the guards say, and without counting as a write.
inline c10::DataPtr& MemoryOf(c10::StorageImpl& storage) {
  return storage._mutable_data_ptr_no_checks();
}

// Which requests for a storage's address make PyTorch throw.
enum class Guarded : uint8_t { kNothing, kWrites, kEverything };

Guarded GuardOf(const c10::StorageImpl& storage);
void SetGuard(c10::StorageImpl& storage, Guarded guarded);

// Replaces the storage's memory, and so runs the old one's deleter. This also ends a watch.
void SetMemory(c10::StorageImpl& storage, c10::DataPtr memory, Guarded guarded = Guarded::kNothing);
// The same for memory that keeps its owner, and is not watched.
void SetAddress(c10::StorageImpl& storage, void* address, Guarded guarded);
// What PyTorch says when it throws for Guarded::kEverything.
void SetGuardMessage(c10::StorageImpl& storage, const char* message);

// Points the storage at `address`, which `deleter` is given when the storage lets go of it, and
// notices whether anything asks for that address in order to write.
void WatchForWrites(c10::StorageImpl& storage, void* address, c10::DeleterFnPtr deleter);
bool IsStillWatched(c10::StorageImpl& storage);

// ---- Tensors and threads

// The tensor's Python object, if it has one. Needs no GIL.
PyObject* PythonObjectOf(const c10::TensorImpl& tensor);

// A value that does not count as an owner of its tensor. It must not be destroyed before it has
// been given to EndBorrowing.
c10::IValue Borrow(const at::Tensor& tensor);
void EndBorrowing(c10::IValue& value);

// The storages that a sparse or nested tensor is made of. Any other tensor has none.
struct TensorPart {
  const char* name;
  Storage storage;
};
std::vector<TensorPart> PartsOf(const at::TensorBase& tensor);

// A mark on a thread, which PyTorch hands on to autograd's threads with the rest of its state.
void SetThreadMark(bool marked);
bool HasThreadMark();

// Whether this thread is running a backward pass, as its caller or for it.
bool IsInBackward();

// Whether a profiler that is running asks storages for their addresses, as one does that records
// ops' inputs or Python's stack.
bool ProfilerReadsAddresses();

// ---- The dispatcher

// Whether the op's kernel for the device is one that Python has registered.
bool HasPythonKernel(const c10::OperatorHandle& op, c10::Device device);
// Whether C++ calls the op with this signature.
bool HasSignature(const c10::OperatorHandle& op, const c10::impl::CppSignature& signature);

// Puts `kernel` in the place of the fallthrough of the BackendSelect key, for good. That key is
// on for every thread, and lies just above the devices' kernels: below autograd, autocast, modes
// and tensor subclasses, none of which can tell that it is in use.
void ReplaceBackendSelectFallback(c10::KernelFunction kernel);

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_INTERNALS_H_
