#include "pytorch/interception.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/boxing/KernelFunction.h>
#include <ATen/core/boxing/OperatorKernel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_to_copy_ops.h>
#include <ATen/ops/empty_ops.h>
#include <ATen/ops/empty_strided_ops.h>
#include <c10/util/Exception.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <type_traits>
#include <unordered_set>
#include <utility>
#include <vector>

#include "pytorch/block.h"
#include "pytorch/direct_access.h"
#include "pytorch/errors.h"
#include "pytorch/internals.h"
#include "pytorch/interpreter.h"
#include "pytorch/layouts.h"
#include "pytorch/limit.h"
#include "pytorch/operator.h"
#include "pytorch/routing.h"
#include "pytorch/session.h"
#include "pytorch/typed_call.h"

namespace spillway::pytorch {
namespace {

constexpr c10::DispatchKey kKey = c10::DispatchKey::BackendSelect;

[[gnu::hot]] void RouteBoxed(const c10::OperatorHandle& handle, const Route& route,
                             c10::Stack& stack) {
  const Operator* const op = CallsGoStraightOn() ? nullptr : &Operator::Of(handle);
  if (op == nullptr || op->needs_no_care) {
    route.Run(handle, stack);
  } else {
    RouteCall(BoxedCall(*op, route, stack));
  }
}

void Intercept(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
  RouteBoxed(op, {keys}, *stack);
}

// A factory has a kernel of its own at the key, which hides the fallback.
class FactoryInterceptor final : public c10::OperatorKernel {
 public:
  explicit FactoryInterceptor(c10::SafeKernelFunction selector) : selector_(std::move(selector)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
    RouteBoxed(op, {keys, &selector_}, *stack);
  }

 private:
  const c10::SafeKernelFunction selector_;
};

c10::BoxedKernel FactoryInterceptorOf(const c10::OperatorHandle& op) {
  return c10::BoxedKernel::makeFromFunctor(
      std::make_unique<FactoryInterceptor>(op.getComputedKernelForDispatchKey(kKey)));
}

// For all ops of one signature.
template <typename Signature>
class TypedInterceptor;

template <typename Result, typename... Arguments>
class TypedInterceptor<Result(Arguments...)> final : public c10::OperatorKernel {
 public:
  explicit TypedInterceptor(const c10::OperatorHandle& op)
      : handle_(op.typed<Result(Arguments...)>()) {}

  [[gnu::hot]] Result operator()(c10::DispatchKeySet keys, Arguments... arguments) {
    if (CallsGoStraightOn()) return handle_.redispatch(keys & Route::kBelow, arguments...);
    TypedCall<Result, Arguments...> call(op(), handle_, keys, arguments...);
    RouteCall(call);
    return call.TakeResult();
  }

 private:
  const Operator& op() {
    const Operator* known = op_.load(std::memory_order_acquire);
    if (known == nullptr) [[unlikely]]
      op_ = known = &Operator::Of(handle_);
    return *known;
  }

  const c10::TypedOperatorHandle<Result(Arguments...)> handle_;
  // Only the ops that are called are worth remembering.
  std::atomic<const Operator*> op_ = nullptr;
};

// Kernels call a few factories so often that boxing their arguments, only to pass them on, would
// cost as much as the rest of a step's bookkeeping. Those have a typed way through.
// NOLINTNEXTLINE(readability-redundant-typename): Clang before 16 needs it.
template <typename Op, typename Signature = typename Op::schema>
class FactoryShortcut;

template <typename Op, typename... Arguments>
class FactoryShortcut<Op, at::Tensor(Arguments...)> final : public c10::OperatorKernel {
 public:
  explicit FactoryShortcut(const c10::OperatorHandle& op)
      : op_(op), boxed_(FactoryInterceptorOf(op)) {}

  [[gnu::hot]] at::Tensor operator()(c10::DispatchKeySet keys, Arguments... arguments) {
    // The compiler traces with Python's dispatcher, which a factory's own kernel leaves behind.
    if (IsInKernel() && !keys.has(c10::DispatchKey::PythonDispatcher)) [[likely]] {
      c10::TensorOptions options;
      (Note(arguments, options), ...);
      return Op::redispatch((keys & Route::kBelow).add(options.computeDispatchKey()),
                            std::forward<Arguments>(arguments)...);
    }
    return c10::impl::BoxedKernelWrapper<at::Tensor(Arguments...)>::call(
        boxed_, op_, keys, std::forward<Arguments>(arguments)...);
  }

 private:
  // What a factory chooses its back end by.
  template <typename Argument>
  static void Note(const Argument& argument, c10::TensorOptions& options) {
    if constexpr (std::is_same_v<Argument, std::optional<c10::Device>>) {
      options = options.device(argument);
    } else if constexpr (std::is_same_v<Argument, std::optional<c10::Layout>>) {
      options = options.layout(argument);
    } else if constexpr (std::is_same_v<Argument, std::optional<c10::ScalarType>>) {
      options = options.dtype(argument);
    }
  }

  const c10::OperatorHandle op_;
  const c10::BoxedKernel boxed_;
};

// Autocast gives cuDNN's recurrent layers a new buffer of weights, and takes its address.
class RecurrentAutocast final : public c10::OperatorKernel {
 public:
  explicit RecurrentAutocast(c10::SafeKernelFunction original) : original_(std::move(original)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
    const Visit visit(/*except=*/&Operator::Of(op));
    original_.callBoxed(op, keys, stack);
  }

 private:
  const c10::SafeKernelFunction original_;
};

class DirectlyAccessing final : public c10::OperatorKernel {
 public:
  explicit DirectlyAccessing(c10::SafeKernelFunction original) : original_(std::move(original)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
    DirectAccess access;
    try {
      if (!IsInKernel())
        access.AllowToIntegers(std::span(*stack).last(op.schema().arguments().size()));
    } catch (const Failure& failure) {
      Raise(failure);
    }
    original_.callBoxed(op, keys, stack);
  }

 private:
  const c10::SafeKernelFunction original_;
};

// A view or a composite op goes straight to its kernel. One for nested tensors fills the sizes of
// its result through their addresses.
class NestedKernel final : public c10::OperatorKernel {
 public:
  explicit NestedKernel(c10::SafeKernelFunction original) : original_(std::move(original)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
    const Visit visit;
    try {
      if (!IsInKernel()) LeavePartsAmong(std::span(*stack).last(op.schema().arguments().size()));
    } catch (const Failure& failure) {
      Raise(failure);
    }
    original_.callBoxed(op, keys, stack);
  }

 private:
  const c10::SafeKernelFunction original_;
};

// A lazy clone would share memory that is the runtime's to move, so it is made at once. That goes
// for every tensor in a step, since this very op could take its operand over.
void CloneAtOnceIfManaged(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                          c10::Stack* stack) {
  const at::Tensor source = stack->back().toTensor();
  const c10::StorageImpl* const storage = source.is_meta() ? nullptr : StorageOf(source);
  const bool in_a_step = Session::ThisThreadWorksForAStep() || Limit::session() != nullptr;
  if (storage == nullptr || !(Block::MayHaveOne(*storage) || in_a_step)) {
    Intercept(op, keys, stack);
    return;
  }
  const at::AutoDispatchBelowADInplaceOrView untracked;
  const auto elements = static_cast<int64_t>(storage->nbytes() / source.itemsize());
  stack->back() = source.as_strided({elements}, {1}, 0)
                      .clone()
                      .as_strided(source.sizes(), source.strides(), source.storage_offset());
}

// PyTorch warns of a kernel that takes the place of another.
class Silence final : public c10::WarningHandler {
 public:
  void process(const c10::Warning& /*warning*/) override {}
};

void Register(const c10::OperatorHandle& op, c10::DispatchKey key, c10::KernelFunction kernel) {
  static auto* const registrations = new std::vector<c10::RegistrationHandleRAII>();
  registrations->push_back(c10::Dispatcher::singleton().registerImpl(
      op.operator_name(), key, std::move(kernel), std::nullopt, nullptr, "Spillway"));
}

// Returns the op's name.
template <typename Op>
c10::OperatorName RegisterShortcut() {
  const c10::OperatorHandle op =
      c10::Dispatcher::singleton().findSchemaOrThrow(Op::name, Op::overload_name);
  Register(op, kKey,
           c10::KernelFunction::makeFromUnboxedFunctor<false, FactoryShortcut<Op>>(
               std::make_unique<FactoryShortcut<Op>>(op)));
  return op.operator_name();
}

template <typename Signature>
void RegisterTypedIfItFits(const c10::OperatorHandle& op) {
  if (!HasSignature(op, c10::impl::CppSignature::make<Signature>())) return;
  using Interceptor = TypedInterceptor<Signature>;
  Register(op, kKey,
           c10::KernelFunction::makeFromUnboxedFunctor<false, Interceptor>(
               std::make_unique<Interceptor>(op)));
}

// Those of elementwise ops, products and copies, which are most of any step.
void RegisterTypedIfUsual(const c10::OperatorHandle& op) {
  using In = const at::Tensor&;
  using InOut = at::Tensor&;
  using Number = const c10::Scalar&;
  RegisterTypedIfItFits<at::Tensor(In)>(op);
  RegisterTypedIfItFits<at::Tensor(In, In)>(op);
  RegisterTypedIfItFits<at::Tensor(In, Number)>(op);
  RegisterTypedIfItFits<at::Tensor(In, In, Number)>(op);
  RegisterTypedIfItFits<at::Tensor(In, In, In, Number, Number)>(op);
  RegisterTypedIfItFits<InOut(InOut)>(op);
  RegisterTypedIfItFits<InOut(InOut, In)>(op);
  RegisterTypedIfItFits<InOut(InOut, Number)>(op);
  RegisterTypedIfItFits<InOut(InOut, In, bool)>(op);
  RegisterTypedIfItFits<InOut(InOut, In, Number)>(op);
  RegisterTypedIfItFits<InOut(InOut, In, In, Number)>(op);
  RegisterTypedIfItFits<c10::Scalar(In)>(op);
}

void WrapRecurrentAutocast() {
  constexpr c10::DispatchKey kAutocast = c10::DispatchKey::AutocastCUDA;
  const c10::OperatorHandle op =
      c10::Dispatcher::singleton().findSchemaOrThrow("aten::_cudnn_rnn", "");
  if (!op.hasKernelForDispatchKey(kAutocast)) return;
  Register(op, kAutocast,
           c10::KernelFunction::makeFromBoxedFunctor(
               std::make_unique<RecurrentAutocast>(op.getComputedKernelForDispatchKey(kAutocast))));
}

void WrapDirectAccesses() {
  constexpr c10::DispatchKey kParts = c10::DispatchKey::CompositeImplicitAutograd;
  for (const auto& [name, overload] : kDirectlyAccessingOps) {
    const c10::OperatorHandle op = c10::Dispatcher::singleton().findSchemaOrThrow(name, overload);
    if (!op.hasKernelForDispatchKey(kParts)) continue;
    Register(op, kParts,
             c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<DirectlyAccessing>(
                 op.getComputedKernelForDispatchKey(c10::DispatchKey::CPU))));
  }
}

void WrapNestedKernels(const c10::OperatorHandle& op) {
  using Key = c10::DispatchKey;
  const auto wrap = [&](Key registered, Key computed) {
    if (!op.hasKernelForDispatchKey(registered)) return;
    Register(op, registered,
             c10::KernelFunction::makeFromBoxedFunctor(
                 std::make_unique<NestedKernel>(op.getComputedKernelForDispatchKey(computed))));
  };
  wrap(Key::CompositeImplicitAutogradNestedTensor, Key::NestedTensorCPU);
  wrap(Key::NestedTensorCPU, Key::NestedTensorCPU);
  wrap(Key::NestedTensorCUDA, Key::NestedTensorCUDA);
}

void Install() {
  Silence silence;
  const c10::WarningUtils::WarningHandlerGuard silenced(&silence);
  const std::unordered_set<c10::OperatorName> shortcuts = {
      RegisterShortcut<at::_ops::_to_copy>(), RegisterShortcut<at::_ops::empty_strided>(),
      RegisterShortcut<at::_ops::empty_memory_format>()};
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    // Other libraries' ops come and go.
    const auto op = name.name.starts_with("aten::") ? dispatcher.findSchema(name) : std::nullopt;
    if (!op || shortcuts.contains(name)) continue;
    const bool is_factory = op->hasKernelForDispatchKey(kKey);
    if (Operator(*op, /*number=*/0).needs_no_care) {
      if (!is_factory) Register(*op, kKey, c10::KernelFunction::makeFallthrough());
      WrapNestedKernels(*op);
    } else if (is_factory) {
      Register(*op, kKey, c10::KernelFunction::makeFromBoxedKernel(FactoryInterceptorOf(*op)));
    } else {
      RegisterTypedIfUsual(*op);
    }
  }
  WrapRecurrentAutocast();
  WrapDirectAccesses();
  Register(dispatcher.findSchemaOrThrow("aten::_lazy_clone", ""), kKey,
           c10::KernelFunction::makeFromBoxedFunction<&CloneAtOnceIfManaged>());
  ReplaceBackendSelectFallback(c10::KernelFunction::makeFromBoxedFunction<&Intercept>());
}

}  // namespace

void InstallInterception() {
  static std::once_flag installed;
  std::call_once(installed, Install);
}

}  // namespace spillway::pytorch
