#include "pytorch/layouts.h"

#include <c10/util/StringUtil.h>

#include <span>
#include <string>

#include "pytorch/bars.h"
#include "pytorch/block.h"
#include "pytorch/internals.h"
#include "pytorch/op_lock.h"
#include "pytorch/takeover.h"

namespace spillway::pytorch {
namespace {

const char* ReasonToLeave(const at::Tensor& whole) {
  return whole.is_nested() ? "nested tensors are left to PyTorch"
                           : "sparse tensors are left to PyTorch";
}

void LeavePart(c10::StorageImpl& part, const char* reason) {
  BarForGood(part, reason);
  if (!Block::MayHaveOne(part)) return;
  const OpLock lock;
  MoveOut(part);
}

std::string NameOfPart(const TensorPart& part, const at::Tensor& whole) {
  const std::string kind =
      whole.is_nested() ? " nested tensor" : c10::str(" sparse tensor of ", whole.sizes());
  return c10::str("the ", part.name, " of a ", whole.scalar_type(), kind);
}

}  // namespace

[[gnu::cold, gnu::noinline]] void LeavePartsAmong(std::span<const c10::IValue> arguments) {
  const auto leave = [](const at::Tensor& tensor) {
    if (!HasParts(tensor)) return;
    for (const TensorPart& part : PartsOf(tensor)) LeavePart(*part.storage, ReasonToLeave(tensor));
  };
  for (const c10::IValue& argument : arguments) ForEachTensor(argument, leave);
}

void LeaveAndCountParts(Session& session, const at::Tensor& tensor) {
  for (const TensorPart& part : PartsOf(tensor)) {
    if (session.IsLarge(*part.storage)) {
      // Moving it out would note it under a name that says less.
      session.outsiders().GiveName(*part.storage, NameOfPart(part, tensor));
    }
    LeavePart(*part.storage, ReasonToLeave(tensor));
    if (!session.IsLarge(*part.storage)) continue;
    session.outsiders().Note(*part.storage,
                             [&] { return Outsider{.reason = ReasonToLeave(tensor)}; });
  }
}

}  // namespace spillway::pytorch
