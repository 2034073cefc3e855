// Sparse and nested tensors are left to PyTorch. Each is made of strided tensors, its parts, which
// kernels reach without naming them as operands. So a part is kept out of every budget for good.
//
// A jagged nested tensor is none of these: it is a subclass, whose ops arrive as ops on its parts.

#ifndef SPILLWAY_PYTORCH_LAYOUTS_H_
#define SPILLWAY_PYTORCH_LAYOUTS_H_

#include <ATen/core/Tensor.h>

#include <span>

#include "pytorch/call.h"
#include "pytorch/session.h"

namespace spillway::pytorch {

// Before any call: PyTorch also makes such tensors without an op, from storages that are managed.
// It takes the op lock if it needs it.
void LeavePartsAmong(std::span<const c10::IValue> arguments);
// For such a tensor that a step has used or made. Needs the op lock, and may let go of it.
void LeaveAndCountParts(Session& session, const at::Tensor& tensor);

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_LAYOUTS_H_
