// A mixture of experts keeps all of a layer's weights in one stack: a parameter with three axes,
// the first of which counts the experts. A token is routed to only a few. Needs the op lock.

#ifndef SPILLWAY_PYTORCH_EXPERTS_H_
#define SPILLWAY_PYTORCH_EXPERTS_H_

#include <optional>

#include "pytorch/call.h"
#include "pytorch/session.h"

namespace spillway::pytorch {

// For a product of inference on the CPU with too few tokens to use all of an evicted stack.
// Returns a tensor for its place, which has the same shape and alignment but only those experts'
// bytes. Any other product gets none.
std::optional<at::Tensor> LoadOnlyRoutedExperts(Session& session, const Call& call);

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_EXPERTS_H_
