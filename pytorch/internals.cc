#include "pytorch/internals.h"

#include <ATen/NestedTensorImpl.h>
#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <ATen/record_function.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/csrc/profiler/orchestration/observer.h>
#include <torch/version.h>

#include <mutex>
#include <string_view>
#include <typeinfo>
#include <utility>
#include <vector>

// python/spillway/torch/_offload/_internals.py gives users the same range in words.
#if TORCH_VERSION_MAJOR != 2 || TORCH_VERSION_MINOR < 10 || TORCH_VERSION_MINOR > 16
#error "Spillway knows the private interface of PyTorch 2.10 to 2.16 only"
#endif

#if __has_include(<c10/core/StorageMaterializer.h>)
#define SPILLWAY_HAS_MATERIALIZER
#else
#include <c10/core/impl/COWDeleter.h>
#endif

namespace spillway::pytorch {
namespace {

// No tensor on Linux has this key, so to exclude it changes nothing. It lies below the Python key,
// all above which a dispatch mode excludes.
constexpr c10::DispatchKey kThreadMark = c10::DispatchKey::Metal;

// No header declares its class.
[[gnu::noinline]] bool IsOfPython(const c10::KernelFunction& kernel) {
  const c10::OperatorKernel* const functor = kernel.boxed_kernel_func_.getFunctor();
  return functor != nullptr &&
         std::string_view(typeid(*functor).name()).ends_with("PythonKernelHolderE");
}

}  // namespace

Guarded GuardOf(const c10::StorageImpl& storage) {
  if (storage.throw_on_immutable_data_ptr_) return Guarded::kEverything;
  return storage.throw_on_mutable_data_ptr_ ? Guarded::kWrites : Guarded::kNothing;
}

// PyTorch has setters for the guards, but nothing that clears them.
void SetGuard(c10::StorageImpl& storage, Guarded guarded) {
  storage.throw_on_mutable_data_ptr_ = guarded != Guarded::kNothing;
  storage.throw_on_immutable_data_ptr_ = guarded == Guarded::kEverything;
  storage.refresh_has_data_ptr_check();
}

void SetMemory(c10::StorageImpl& storage, c10::DataPtr memory, Guarded guarded) {
#ifdef SPILLWAY_HAS_MATERIALIZER
  storage.clear_materializer();
#endif
  storage.throw_on_mutable_data_ptr_ = guarded != Guarded::kNothing;
  storage.throw_on_immutable_data_ptr_ = guarded == Guarded::kEverything;
  storage.set_data_ptr_noswap(std::move(memory));
}

void SetAddress(c10::StorageImpl& storage, void* address, Guarded guarded) {
  MemoryOf(storage).ptr_.data_ = address;
  SetGuard(storage, guarded);
}

void SetGuardMessage(c10::StorageImpl& storage, const char* message) {
  storage.get_extra_meta().custom_data_ptr_error_msg_ = message;
}

// PyTorch tells only the machinery of copy-on-write about writes.
#ifdef SPILLWAY_HAS_MATERIALIZER

void WatchForWrites(c10::StorageImpl& storage, void* address, c10::DeleterFnPtr deleter) {
  SetMemory(storage, {address, address, deleter, storage.device()});
  storage.set_materializer([](c10::StorageImpl* /*storage*/) {});
}

bool IsStillWatched(c10::StorageImpl& storage) { return storage.has_materializer(); }

#else

// It poses as the last owner of a shared buffer, which becomes an ordinary one without a copy.
void WatchForWrites(c10::StorageImpl& storage, void* address, c10::DeleterFnPtr deleter) {
  auto* const context = new c10::impl::cow::COWDeleterContext({address, deleter});
  SetMemory(storage, {address, context, &c10::impl::cow::cow_deleter, storage.device()});
}

bool IsStillWatched(c10::StorageImpl& storage) {
  return MemoryOf(storage).get_deleter() == &c10::impl::cow::cow_deleter;
}

#endif

PyObject* PythonObjectOf(const c10::TensorImpl& tensor) {
  return tensor.pyobj_slot()->load_pyobj();
}

c10::IValue Borrow(const at::Tensor& tensor) {
  return at::Tensor(at::Tensor::unsafe_borrow_t(), tensor);
}

void EndBorrowing(c10::IValue& value) {
  value.payload.as_tensor.unsafeReleaseTensorImpl();
  value.clearToNone();
}

// A subclass may have the keys of such a tensor without being one.
std::vector<TensorPart> PartsOf(const at::TensorBase& tensor) {
  std::vector<TensorPart> parts;
  const auto add = [&](const char* name, const at::TensorBase& part) {
    c10::StorageImpl* const storage = StorageOf(*part.unsafeGetTensorImpl());
    if (storage != nullptr) parts.push_back({name, Retain(*storage)});
  };
  const c10::TensorImpl* const whole = tensor.unsafeGetTensorImpl();
  if (const auto* const sparse = dynamic_cast<const at::SparseTensorImpl*>(whole)) {
    add("values", sparse->values());
    add("indices", sparse->indices());
  } else if (const auto* const compressed = dynamic_cast<const at::SparseCsrTensorImpl*>(whole)) {
    add("values", compressed->values());
    add("indices", compressed->plain_indices());
    add("compressed indices", compressed->compressed_indices());
  } else if (const auto* const nested = dynamic_cast<const at::native::NestedTensorImpl*>(whole)) {
    add("values", tensor);
    add("sizes", nested->get_nested_sizes());
    add("strides", nested->get_nested_strides());
    add("offsets", nested->get_storage_offsets());
  }
  return parts;
}

void SetThreadMark(bool marked) { c10::impl::tls_set_dispatch_key_excluded(kThreadMark, marked); }

bool HasThreadMark() { return c10::impl::tls_local_dispatch_key_set().excluded_.has(kThreadMark); }

bool IsInBackward() { return torch::autograd::get_current_graph_task_id() != -1; }

bool ProfilerReadsAddresses() {
  namespace profiler = torch::profiler::impl;
  return at::getStepCallbacks(at::RecordScope::FUNCTION).needs_inputs_ ||
         (profiler::profilerEnabled() && profiler::getProfilerConfig().with_stack);
}

// Those are boxed, and PyTorch's own are not, which is quick to see.
bool HasPythonKernel(const c10::OperatorHandle& op, c10::Device device) {
  const int index = device.is_cpu()
                        ? c10::getDispatchTableIndexForDispatchKey(c10::DispatchKey::CPU)
                        : c10::getDispatchTableIndexForDispatchKey(c10::DispatchKey::CUDA);
  const c10::KernelFunction& kernel = op.operatorDef_->op.dispatchTable_[index];
  return !kernel.isValidUnboxed() && !kernel.isValidSymUnboxed() && IsOfPython(kernel);
}

bool HasSignature(const c10::OperatorHandle& op, const c10::impl::CppSignature& signature) {
  const auto& known = op.operatorDef_->op.cpp_signature_;
  return known && known->signature == signature;
}

// Deregistering the old one first would leave other threads' ops without any for a moment.
void ReplaceBackendSelectFallback(c10::KernelFunction kernel) {
  constexpr c10::DispatchKey kKey = c10::DispatchKey::BackendSelect;
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  const std::lock_guard lock(dispatcher.guard_->mutex);
  c10::impl::AnnotatedKernel& fallback =
      dispatcher.backendFallbackKernels_[c10::getDispatchTableIndexForDispatchKey(kKey)];
  TORCH_CHECK(fallback.kernel.isFallthrough(),
              "another library already intercepts PyTorch's ops: ", fallback.debug);
  fallback = c10::impl::AnnotatedKernel(std::move(kernel), nullptr, "Spillway");
  for (auto& definition : dispatcher.operators_) definition.op.updateFallback(dispatcher, kKey);
}

}  // namespace spillway::pytorch
