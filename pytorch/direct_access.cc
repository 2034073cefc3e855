#include "pytorch/direct_access.h"

#include <span>

#include "pytorch/bars.h"
#include "pytorch/block.h"
#include "pytorch/call.h"
#include "pytorch/op_lock.h"
#include "pytorch/takeover.h"

namespace spillway::pytorch {

DirectAccess::~DirectAccess() {
  innermost = outer_;
  for (const Storage& storage : barred_) Unbar(*storage);
}

void DirectAccess::Allow(std::span<const c10::IValue> values, bool any_type) {
  const auto allow = [&](const at::Tensor& tensor) {
    c10::StorageImpl* const storage = StorageOf(tensor);
    if (storage == nullptr || !tensor.is_cpu()) return;
    if (!any_type && !c10::isIntegralType(tensor.scalar_type(), false)) return;
    barred_.push_back(Retain(*storage));
    Bar(*storage);
    if (!Block::MayHaveOne(*storage)) return;
    const OpLock lock;
    MoveOut(*storage);
  };
  for (const c10::IValue& value : values) ForEachTensor(value, allow);
}

}  // namespace spillway::pytorch
