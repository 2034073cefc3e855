#include "pytorch/repeat.h"

#include <ATen/Context.h>
#include <ATen/core/List.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

#include "pytorch/bystanders.h"
#include "pytorch/errors.h"
#include "pytorch/lead.h"
#include "pytorch/platform.h"

namespace spillway::pytorch {
namespace {

// For an operand whose bytes the op never looks at. PyTorch refuses a null one.
constexpr uintptr_t kNeverRead = 4096;

Storage StorageOver(c10::DataPtr memory, size_t bytes) {
  return c10::make_intrusive<c10::StorageImpl>(c10::StorageImpl::use_byte_size_t(),
                                               static_cast<int64_t>(bytes), std::move(memory),
                                               /*allocator=*/nullptr, /*resizable=*/false);
}

c10::DataPtr CopyOfBytes(c10::Device device, const void* from, size_t bytes, size_t lead = 0) {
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

at::Generator GeneratorOf(const Call& call, c10::Device device) {
  const c10::IValue* const given = call.Argument(call.op().generator_argument);
  if (given != nullptr && given->isGenerator()) return given->toGenerator();
  return at::globalContext().defaultGenerator(device);
}

}  // namespace

bool Repeat::CanMirror(const at::Tensor& tensor) {
  return (tensor.is_cpu() || tensor.is_cuda()) && tensor.has_storage() && !tensor.is_quantized() &&
         !tensor._is_zerotensor() && !tensor.unsafeGetTensorImpl()->is_python_dispatch();
}

Repeat::Repeat(const Call& call, const OperandList& managed, c10::Device device, const Site& site)
    : op_(call.op()),
      route_(call.route()),
      device_(device),
      large_allocations_(site.large_allocations) {
  for (const Operand& operand : managed) {
    Storage twin = StorageOver({nullptr, device}, operand.storage->nbytes());
    leads_.push_back(static_cast<uint8_t>(LeadOf(*operand.storage)));
    twins_.push_back({std::move(twin), operand.read, operand.written});
  }
  arguments_.assign(call.arguments().begin(), call.arguments().end());
  for (const size_t position : op_.tensor_arguments) {
    arguments_[position] = TwinOf(arguments_[position], call.traits().roles[position], managed);
  }
  if (call.draws_numbers()) {
    at::Generator generator = GeneratorOf(call, device);
    const std::lock_guard lock(generator.mutex());
    generator_ = generator.clone();
  }
}

c10::IValue Repeat::TwinOf(const c10::IValue& value, uint8_t role,
                           const OperandList& managed) const {
  if (value.isList()) {
    c10::impl::GenericList twins(value.toList().elementType());
    for (const c10::IValue& item : value.toListRef()) twins.push_back(TwinOf(item, role, managed));
    return twins;
  }
  if (!value.isTensor() || !value.toTensor().defined()) return value;
  const at::Tensor& tensor = value.toTensor();
  // It stands for a Python number, so nothing else can reach it.
  if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) return value;
  c10::StorageImpl& storage = *StorageOf(tensor);
  for (size_t place = 0; place < managed.size(); ++place) {
    if (managed[place].storage.get() == &storage) return ShapedLike(tensor, twins_[place].storage);
  }
  c10::DataPtr memory = (role & kUnread) != 0
                            ? c10::DataPtr(reinterpret_cast<void*>(kNeverRead), tensor.device())
                            : CopyOfBytes(tensor.device(), MemoryOf(storage).get(),
                                          storage.nbytes(), LeadOf(storage));
  return ShapedLike(tensor, StorageOver(std::move(memory), storage.nbytes()));
}

void Repeat::NoteResult(size_t position, size_t place, size_t bytes) {
  results_.push_back({position, place, bytes});
}

void Repeat::Run(const spillway_operands& operands, OpMemory::Options memory) {
  // A kernel that failed halfway through an update has spoilt what a further run would read.
  const bool updates =
      std::ranges::any_of(twins_, [](const Operand& twin) { return twin.read && twin.written; });
  if (std::exchange(unfinished_, true) && updates) {
    throw Failure(SPILLWAY_INTERNAL, op_.name + " failed when it was recomputed");
  }
  const uint8_t* lead = leads_.data();
  ForEachAddress(twins_, operands, [&](c10::StorageImpl& twin, void* address) {
    SetMemory(twin, {PastLead(address, *lead++), device_});
  });
  // No other thread may see the settings or the generator's state that are borrowed here.
  std::optional<Solitude> alone;
  if (!settings_.AgreesWithProcess()) {
    alone.emplace(Solitude::From::kAllOps);
  } else if (generator_ && !op_.generator_argument) {
    alone.emplace(Solitude::From::kRandomOps);
  }
  const Settings::Scope as_at_first(settings_);
  c10::Stack stack = arguments_;
  // An op that takes a generator gets its own. Any other draws from the device's default one.
  std::optional<at::Generator> borrowed;
  at::Tensor state_of_borrowed;
  if (generator_ && op_.generator_argument) {
    stack[*op_.generator_argument] = generator_->clone();
  } else if (generator_) {
    borrowed = at::globalContext().defaultGenerator(device_);
    const std::lock_guard lock(borrowed->mutex());
    state_of_borrowed = borrowed->get_state();
    borrowed->set_state(generator_->get_state());
  }
  const auto give_back = c10::make_scope_exit([&] {
    if (!borrowed) return;
    const std::lock_guard lock(borrowed->mutex());
    borrowed->set_state(state_of_borrowed);
  });
  memory.large_allocations = &large_allocations_;
  const OpMemory serving(memory);
  // What it returns must be freed while that still serves.
  const auto drop_results = c10::make_scope_exit([&] { stack.clear(); });
  route_.Run(op_.handle, stack);
  Deliver(stack, operands);
  unfinished_ = false;
}

// A kernel that allocated in another order has its results in the wrong places.
void Repeat::Deliver(const c10::Stack& returned, const spillway_operands& operands) const {
  std::vector<c10::StorageImpl*> storages;
  for (const c10::IValue& value : returned) {
    ForEachTensor(value, [&](const at::Tensor& tensor) { storages.push_back(StorageOf(tensor)); });
  }
  std::vector<std::pair<Result, c10::DataPtr>> misplaced;
  for (const Result& result : results_) {
    if (result.position >= storages.size() || storages[result.position]->nbytes() != result.bytes) {
      throw Failure(SPILLWAY_INTERNAL, op_.name + " gave other results when it was recomputed");
    }
    // It may lie where another belongs, so all are copied before any is written.
    const void* const address = MemoryOf(*storages[result.position]).get();
    if (address == operands.writes[result.place]) continue;
    misplaced.emplace_back(result, CopyOfBytes(device_, address, result.bytes));
  }
  for (const auto& [result, copy] : misplaced) {
    Platform::Of(device_).Copy(device_, operands.writes[result.place], copy.get(), result.bytes);
  }
}

}  // namespace spillway::pytorch
