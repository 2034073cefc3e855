// How an executor describes an op, and a step, to an EagerRuntime.

#ifndef SPILLWAY_OFFLOAD_EAGER_OP_H_
#define SPILLWAY_OFFLOAD_EAGER_OP_H_

#include <cstdint>
#include <string>
#include <vector>

#include "offload/managed_tensor.h"

namespace spillway {

struct EagerOp {
  // Two steps are the same only if their ops have the same names.
  std::string name;
  // A tensor in both lists is updated in place; one in `writes` alone is overwritten whole.
  std::vector<ManagedTensor> reads;
  std::vector<ManagedTensor> writes;
  // Its kernel can run again and write the same bytes.
  bool recomputable = false;
  std::vector<TensorGroup> contiguous;
  // Its kernel takes memory with Allocate.
  bool allocates = false;
  // Operands that work which outlasts the op, such as a collective, goes on using. Each stays where
  // it is until the end of a later op of this step that unpins it. That op waits for the work, and
  // lists the tensor as written if the work wrote it.
  std::vector<ManagedTensor> pins;
  std::vector<ManagedTensor> unpins;
};

// What an executor knows of a step before it runs, beyond its inputs.
struct StepHint {
  // A step starts only on the plan of a step of the same kind,
  int64_t kind = 0;
  // and of at least its size, in any unit, or else on one that has the headroom for it.
  int64_t size = 0;
};

}  // namespace spillway

#endif  // SPILLWAY_OFFLOAD_EAGER_OP_H_
