#include "pytorch/call.h"

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

namespace spillway::pytorch {

[[gnu::noinline]] void ForEachTensorInList(const c10::IValue& list,
                                           c10::function_ref<void(const at::Tensor&)> visit) {
  for (const c10::IValue& item : list.toListRef()) ForEachTensor(item, visit);
}

void Call::AddOperand(const at::Tensor& tensor, uint8_t role) {
  operands_.push_back({&tensor, role});
  concerns_parts_ |= HasParts(tensor) || tensor.is_mkldnn();
  // Routing needs it soon, and that of a weight or a saved tensor has left the caches.
  __builtin_prefetch(StorageOf(tensor));
}

[[gnu::hot, gnu::flatten, gnu::noinline]] void Call::NoteArguments(
    std::span<const c10::IValue> arguments) {
  arguments_ = arguments;
  const auto& variant = op_.description.variant;
  const bool is_variant =
      variant && arguments[variant->flag_position].toBool() == variant->flag_value;
  if (is_variant) traits_ = &variant->traits;

  const c10::IValue* const layout = Argument(op_.layout_argument);
  const c10::IValue* const sparse = Argument(op_.sparse_argument);
  concerns_parts_ = op_.is_named_for_parts || (sparse != nullptr && sparse->toBool()) ||
                    (layout != nullptr && layout->isInt() && layout->toLayout() != c10::kStrided);
  for (const auto& [position, roles] : op_.tensor_arguments) {
    const uint8_t role = roles[is_variant ? 1 : 0];
    ForEachTensor(arguments[position], [&](const at::Tensor& tensor) { AddOperand(tensor, role); });
  }
}

[[gnu::noinline]] void Call::RunWithArgument(size_t position, c10::IValue value,
                                             c10::function_ref<void(const Call&)> run) const {
  c10::Stack stack(arguments_.begin(), arguments_.end());
  stack[position] = std::move(value);
  run(BoxedCall(op_, route_, stack));
  SetResults(stack);
}

BoxedCall::BoxedCall(const Operator& op, Route route, c10::Stack& stack)
    : Call(op, route),
      stack_(stack),
      first_(stack.size() - op.arguments),
      kept_arguments_(stack.end() - op.arguments, stack.end()) {
  NoteArguments(kept_arguments_);
}

[[gnu::hot, gnu::noinline]] void BoxedCall::Run() const {
  if (!stack_has_arguments_) [[unlikely]]
    SetResults(arguments());
  stack_has_arguments_ = false;
  NoteResults({});
  route().Run(op().handle, stack_);
  NoteResults(std::span(stack_).subspan(first_));
}

[[gnu::noinline]] void BoxedCall::SetResults(std::span<const c10::IValue> values) const {
  stack_has_arguments_ = false;
  stack_.resize(first_);
  stack_.insert(stack_.end(), values.begin(), values.end());
  NoteResults(std::span(stack_).subspan(first_));
}

}  // namespace spillway::pytorch
