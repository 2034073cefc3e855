// One call of an op, on its way from the dispatcher to its kernel.

#ifndef SPILLWAY_PYTORCH_CALL_H_
#define SPILLWAY_PYTORCH_CALL_H_

#include <ATen/core/Tensor.h>
#include <ATen/core/boxing/KernelFunction.h>
#include <ATen/core/ivalue.h>
#include <ATen/core/stack.h>
#include <c10/core/DispatchKeySet.h>
#include <c10/util/FunctionRef.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "pytorch/internals.h"
#include "pytorch/operator.h"
#include "pytorch/traits/traits.h"

namespace spillway::pytorch {

void ForEachTensorInList(const c10::IValue& list, c10::function_ref<void(const at::Tensor&)> visit);

// Visits the defined tensors of an argument or a result: a tensor, or a list of them.
template <typename Visit>
inline void ForEachTensor(const c10::IValue& value, const Visit& visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) visit(value.toTensor());
  } else if (value.isList()) {
    ForEachTensorInList(value, [&](const at::Tensor& tensor) { visit(tensor); });
  }
}

// See layouts.h.
inline bool HasParts(const at::Tensor& tensor) {
  return tensor.key_set().has_any(c10::DispatchKeySet(
      {c10::DispatchKey::Sparse, c10::DispatchKey::SparseCsr, c10::DispatchKey::NestedTensor}));
}

inline c10::StorageImpl* StorageOf(const at::Tensor& tensor) {
  return StorageOf(*tensor.unsafeGetTensorImpl());
}

// How a call goes on to its kernel.
struct Route {
  static constexpr c10::DispatchKeySet kBelow = {c10::DispatchKeySet::FULL_AFTER,
                                                 c10::DispatchKey::BackendSelect};

  void Run(const c10::OperatorHandle& op, c10::Stack& stack) const {
    if (selector != nullptr) {
      selector->callBoxed(op, keys, &stack);
    } else {
      op.redispatchBoxed(keys & kBelow, &stack);
    }
  }

  c10::DispatchKeySet keys;
  // PyTorch's own kernel for a factory op, which finds the device among the arguments.
  const c10::SafeKernelFunction* selector = nullptr;
};

class Call {
 public:
  // The op's arguments are the last of the stack.
  Call(const Operator& op, Route route, c10::Stack& stack);

  const Operator& op() const { return op_; }
  const Route& route() const { return route_; }
  const Traits& traits() const { return *traits_; }

  // Whether it takes a sparse or nested tensor, or may make one. An mkldnn tensor counts too: its
  // memory is as far out of reach, although it has no storage.
  bool concerns_parts() const { return concerns_parts_; }

  // Attention is tagged as random whether or not it has dropout.
  bool draws_numbers() const {
    if (!traits().has(kRandom)) return false;
    const c10::IValue* const dropout = Argument(op_.dropout_argument);
    return dropout == nullptr || !dropout->isDouble() || dropout->toDouble() != 0;
  }

  // Whether it is a collective that the program may leave running.
  bool may_outlast_call() const {
    if (!traits().has(kCollective)) return false;
    const c10::IValue* const async = Argument(op_.async_argument);
    return async == nullptr || async->toBool();
  }

  // Until the call has run.
  std::span<c10::IValue> arguments() const { return std::span(stack_).subspan(first_); }
  const c10::IValue* Argument(Operator::Position position) const {
    return position ? &arguments()[*position] : nullptr;
  }
  // Visits each tensor among the arguments, with its Role.
  template <typename Visit>
  void ForEachOperand(const Visit& visit) const {
    for (const auto& [position, roles] : op_.tensor_arguments) {
      const uint8_t role = roles[is_variant_ ? 1 : 0];
      ForEachTensor(arguments()[position], [&](const at::Tensor& tensor) { visit(tensor, role); });
    }
  }

  // Visits the storage of each operand whose bytes the op may use, with its Role.
  template <typename Visit>
  void ForEachStorage(const Visit& visit) const {
    ForEachOperand([&](const at::Tensor& tensor, uint8_t role) {
      c10::StorageImpl* const storage = StorageOf(tensor);
      if (storage != nullptr && (role & kUnread) == 0) visit(*storage, role);
    });
  }

  // Replaces the arguments by the results.
  void Run() const { route_.Run(op_.handle, stack_); }
  std::span<c10::IValue> results() const { return arguments(); }
  // Puts these in the place of the arguments, the results or whatever a failure has left.
  void Reset(std::span<const c10::IValue> values) const {
    stack_.resize(first_);
    stack_.insert(stack_.end(), values.begin(), values.end());
  }

 private:
  const Operator& op_;
  const Route route_;
  c10::Stack& stack_;
  const size_t first_;
  const Traits* traits_;
  bool is_variant_ = false;
  bool concerns_parts_ = false;
};

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_CALL_H_
