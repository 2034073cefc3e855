// One call of an op, on its way from the dispatcher to its kernel.

#ifndef SPILLWAY_PYTORCH_CALL_H_
#define SPILLWAY_PYTORCH_CALL_H_

#include <ATen/core/Tensor.h>
#include <ATen/core/boxing/KernelFunction.h>
#include <ATen/core/ivalue.h>
#include <ATen/core/stack.h>
#include <c10/core/DispatchKeySet.h>
#include <c10/util/FunctionRef.h>
#include <c10/util/SmallVector.h>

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
  } else if (value.isList()) [[unlikely]] {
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
    if (selector != nullptr) [[unlikely]] {
      selector->callBoxed(op, keys, &stack);
    } else {
      op.redispatchBoxed(keys & kBelow, &stack);
    }
  }

  c10::DispatchKeySet keys;
  // PyTorch's own kernel for a factory op, which finds the device among the arguments.
  const c10::SafeKernelFunction* selector = nullptr;
};

// Its arguments last as long as it does, so it can run again after a failure.
class Call {
 public:
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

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

  std::span<const c10::IValue> arguments() const { return arguments_; }
  const c10::IValue* Argument(Operator::Position position) const {
    return position ? &arguments_[*position] : nullptr;
  }
  // Visits each tensor among the arguments, with its Role.
  template <typename Visit>
  void ForEachOperand(const Visit& visit) const {
    for (const auto& [tensor, role] : operands_) visit(*tensor, role);
  }

  template <typename Test>
  bool AnyOperand(const Test& test) const {
    for (const TensorWithRole& operand : operands_) {
      if (test(*operand.tensor)) return true;
    }
    return false;
  }
  bool has_operands() const { return !operands_.empty(); }

  // Visits the storage of each operand whose bytes the op may use, with its Role.
  template <typename Visit>
  void ForEachStorage(const Visit& visit) const {
    ForEachOperand([&](const at::Tensor& tensor, uint8_t role) {
      c10::StorageImpl* const storage = StorageOf(tensor);
      if (storage != nullptr && (role & kUnread) == 0) visit(*storage, role);
    });
  }

  virtual void Run() const = 0;
  std::span<const c10::IValue> results() const { return results_; }
  // Puts these in the place of the results, or of whatever a failure has left.
  virtual void SetResults(std::span<const c10::IValue> values) const = 0;
  // Has `run` run a call that differs from this in one argument, and takes its results.
  void RunWithArgument(size_t position, c10::IValue value,
                       c10::function_ref<void(const Call&)> run) const;

 protected:
  Call(const Operator& op, Route route) : op_(op), route_(route) {}
  ~Call() = default;

  // For the constructor of a subclass, which owns what these two point at.
  void NoteArguments(std::span<const c10::IValue> arguments);
  void NoteResults(std::span<const c10::IValue> results) const { results_ = results; }

 private:
  struct TensorWithRole {
    const at::Tensor* tensor;
    uint8_t role;
  };

  void AddOperand(const at::Tensor& tensor, uint8_t role);

  const Operator& op_;
  const Route route_;
  const Traits* traits_ = &op_.description.usual;
  std::span<const c10::IValue> arguments_;
  mutable std::span<const c10::IValue> results_;
  bool concerns_parts_ = false;
  c10::SmallVector<TensorWithRole, 6> operands_;
};

// Any op can be called so. The arguments are the last of the stack, and the results replace them.
class BoxedCall final : public Call {
 public:
  BoxedCall(const Operator& op, Route route, c10::Stack& stack);

  void Run() const override;
  void SetResults(std::span<const c10::IValue> values) const override;

 private:
  c10::Stack& stack_;
  const size_t first_;
  // A kernel consumes those on the stack.
  const c10::SmallVector<c10::IValue, 8> kept_arguments_;
  mutable bool stack_has_arguments_ = true;
};

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_CALL_H_
