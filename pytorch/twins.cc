#include "pytorch/twins.h"

#include <cstddef>
#include <cstdint>
#include <utility>

#include "pytorch/call.h"
#include "pytorch/lead.h"
#include "pytorch/platform.h"

namespace spillway::pytorch {
namespace {

// For an operand whose bytes the op never looks at. PyTorch refuses a null one.
constexpr uintptr_t kNeverRead = 4096;
// No library looks for more.
constexpr int64_t kLargestAlignment = 256;

// The elements of the storage, from the last aligned one before the tensor's first.
std::pair<int64_t, int64_t> ElementsOfView(const at::Tensor& tensor) {
  const int64_t unit = kLargestAlignment / static_cast<int64_t>(tensor.itemsize());
  int64_t last = tensor.storage_offset();
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    last += (tensor.size(axis) - 1) * tensor.stride(axis);
  }
  if (tensor.numel() == 0) return {0, 0};
  return {tensor.storage_offset() / unit * unit, last + 1};
}

}  // namespace

bool CanHaveTwin(const at::Tensor& tensor) {
  return (tensor.is_cpu() || tensor.is_cuda()) && StorageOf(tensor) != nullptr &&
         !tensor.is_quantized() && !tensor._is_zerotensor() &&
         !tensor.unsafeGetTensorImpl()->is_python_dispatch();
}

Storage StorageOver(c10::DataPtr memory, size_t bytes) {
  return c10::make_intrusive<c10::StorageImpl>(c10::StorageImpl::use_byte_size_t(),
                                               static_cast<int64_t>(bytes), std::move(memory),
                                               /*allocator=*/nullptr, /*resizable=*/false);
}

c10::DataPtr CopyOfBytes(c10::Device device, const void* from, size_t bytes, size_t lead) {
  Platform& platform = Platform::Of(device);
  c10::DataPtr copy = AllocateWithLead(platform.ordinary(), bytes, lead);
  platform.Copy(device, copy.get(), from, bytes);
  return copy;
}

at::Tensor ShapedLike(const at::Tensor& model, Storage storage) {
  const c10::DispatchKey key =
      storage->device().is_cpu() ? c10::DispatchKey::CPU : c10::DispatchKey::CUDA;
  at::Tensor twin = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage(std::move(storage)), c10::DispatchKeySet(key), model.dtype());
  twin.unsafeGetTensorImpl()->set_sizes_and_strides(model.sizes(), model.strides(),
                                                    model.storage_offset());
  twin._set_conj(model.is_conj());
  twin._set_neg(model.is_neg());
  // Some kernels choose their method by whether a gradient will be wanted.
  if (model.requires_grad()) twin.set_requires_grad(true);
  return twin;
}

at::Tensor TwinWithCopy(const at::Tensor& tensor, uint8_t role) {
  c10::StorageImpl& storage = *StorageOf(tensor);
  c10::DataPtr memory = (role & kUnread) != 0
                            ? c10::DataPtr(reinterpret_cast<void*>(kNeverRead), tensor.device())
                            : CopyOfBytes(tensor.device(), MemoryOf(storage).get(),
                                          storage.nbytes(), LeadOf(storage));
  return ShapedLike(tensor, StorageOver(std::move(memory), storage.nbytes()));
}

size_t BytesOfView(const at::Tensor& tensor) {
  const auto [begin, end] = ElementsOfView(tensor);
  return (end - begin) * tensor.itemsize();
}

at::Tensor TwinWithCopyOfView(const at::Tensor& tensor) {
  c10::StorageImpl& storage = *StorageOf(tensor);
  const int64_t begin = ElementsOfView(tensor).first;
  const size_t bytes = BytesOfView(tensor);
  const auto* const from = static_cast<std::byte*>(MemoryOf(storage).get());
  at::Tensor twin = ShapedLike(
      tensor, StorageOver(CopyOfBytes(tensor.device(), from + (begin * tensor.itemsize()), bytes,
                                      LeadOf(storage)),
                          bytes));
  twin.unsafeGetTensorImpl()->set_storage_offset(tensor.storage_offset() - begin);
  return twin;
}

}  // namespace spillway::pytorch
