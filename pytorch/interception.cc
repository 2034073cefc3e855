#include "pytorch/interception.h"

#include <ATen/core/boxing/KernelFunction.h>
#include <ATen/core/boxing/OperatorKernel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/Exception.h>

#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "pytorch/internals.h"
#include "pytorch/operator.h"
#include "pytorch/routing.h"

namespace spillway::pytorch {
namespace {

void Intercept(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
  RouteCall(op, {keys}, *stack);
}

// A factory has a kernel of its own at the key, which hides the fallback.
class FactoryInterceptor final : public c10::OperatorKernel {
 public:
  explicit FactoryInterceptor(c10::SafeKernelFunction selector) : selector_(std::move(selector)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
    RouteCall(op, {keys, &selector_}, *stack);
  }

 private:
  const c10::SafeKernelFunction selector_;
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

template <typename Wrapper>
void Wrap(const c10::OperatorHandle& op, c10::DispatchKey key) {
  auto wrapper = std::make_unique<Wrapper>(op.getComputedKernelForDispatchKey(key));
  Register(op, key, c10::KernelFunction::makeFromBoxedKernel(
                        c10::BoxedKernel::makeFromFunctor(std::move(wrapper))));
}

void Install() {
  constexpr c10::DispatchKey kKey = c10::DispatchKey::BackendSelect;
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  Silence silence;
  const c10::WarningUtils::WarningHandlerGuard silenced(&silence);
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    // Other libraries' ops come and go.
    const auto op = name.name.starts_with("aten::") ? dispatcher.findSchema(name) : std::nullopt;
    if (!op) continue;
    const bool is_factory = op->hasKernelForDispatchKey(kKey);
    if (Operator::Of(*op).needs_no_care()) {
      if (!is_factory) Register(*op, kKey, c10::KernelFunction::makeFallthrough());
    } else if (is_factory) {
      Wrap<FactoryInterceptor>(*op, kKey);
    }
  }
  const c10::OperatorHandle recurrent = dispatcher.findSchemaOrThrow("aten::_cudnn_rnn", "");
  if (recurrent.hasKernelForDispatchKey(c10::DispatchKey::AutocastCUDA)) {
    Wrap<RecurrentAutocast>(recurrent, c10::DispatchKey::AutocastCUDA);
  }
  ReplaceBackendSelectFallback(c10::KernelFunction::makeFromBoxedFunction<&Intercept>());
}

}  // namespace

void InstallInterception() {
  static std::once_flag installed;
  std::call_once(installed, Install);
}

}  // namespace spillway::pytorch
