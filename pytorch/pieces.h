// Splits a foreach or fused op, which may use a whole model's state, into calls that fit a budget.
// Such an op treats each position of its lists by itself, so the results are the same.

#ifndef SPILLWAY_PYTORCH_PIECES_H_
#define SPILLWAY_PYTORCH_PIECES_H_

#include <c10/util/FunctionRef.h>

#include <cstddef>

#include "pytorch/call.h"

namespace spillway::pytorch {

// Has `run` run each piece, and leaves their joined results as the call's. A position that is
// larger than `most_bytes` is a piece alone.
void RunInPieces(const Call& call, size_t most_bytes, c10::function_ref<void(const Call&)> run);

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_PIECES_H_
