#include "pytorch/call.h"

#include <cstdint>

namespace spillway::pytorch {

void ForEachTensorInList(const c10::IValue& list,
                         c10::function_ref<void(const at::Tensor&)> visit) {
  for (const c10::IValue& item : list.toListRef()) ForEachTensor(item, visit);
}

Call::Call(const Operator& op, Route route, c10::Stack& stack)
    : op_(op), route_(route), stack_(stack), first_(stack.size() - op.arguments) {
  const auto& variant = op.description.variant;
  is_variant_ = variant && arguments()[variant->flag_position].toBool() == variant->flag_value;
  traits_ = is_variant_ ? &variant->traits : &op.description.usual;

  const c10::IValue* const layout = Argument(op.layout_argument);
  const c10::IValue* const sparse = Argument(op.sparse_argument);
  concerns_parts_ = op.is_named_for_parts || (sparse != nullptr && sparse->toBool()) ||
                    (layout != nullptr && layout->isInt() && layout->toLayout() != c10::kStrided);
  ForEachOperand([this](const at::Tensor& tensor, uint8_t /*role*/) {
    concerns_parts_ = concerns_parts_ || HasParts(tensor) || tensor.is_mkldnn();
    // Routing needs it soon, and that of a weight or a saved tensor has left the caches.
    __builtin_prefetch(StorageOf(tensor));
  });
}

}  // namespace spillway::pytorch
