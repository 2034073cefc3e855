// One step of work, which repeats: tensors, and the ops that use them in order.
//
//   Graph graph;
//   const TensorId w = graph.tensors.Add({"w", 4096, TensorKind::kParameter});
//   const TensorId y = graph.tensors.Add({"y", 1024, TensorKind::kOutput});
//   graph.ops.Add({.name = "matmul", .reads = {w}, .writes = {y}, .time_us = 12.5});
//
// These are plain values, so that only the code that reads and writes files sees Protocol Buffers.

#ifndef SPILLWAY_PROTO_GRAPH_H_
#define SPILLWAY_PROTO_GRAPH_H_

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/index.h"
#include "proto/hardware.h"
#include "proto/work.h"

namespace spillway {

using TensorId = Index<struct TensorTag>;
using OpIndex = Index<struct OpTag>;

enum class TensorKind : uint8_t {
  kActivation,
  kGradient,
  kInput,   // New on the host at the start of each step.
  kOutput,  // Must survive to the end of the step.
  kParameter,
  kOptimizerState,
  kBuffer,
};

// Whether the tensor carries its value from one step to the next.
constexpr bool IsPersistent(TensorKind kind) {
  return kind == TensorKind::kParameter || kind == TensorKind::kOptimizerState ||
         kind == TensorKind::kBuffer;
}

// A storage: views share one entry.
struct Tensor {
  std::string name;
  Bytes bytes = 0;
  TensorKind kind = TensorKind::kActivation;
  // The executor may still look at the tensor, so its latest value is kept, on the device or in a
  // store, from when it first has one until this op has run.
  std::optional<OpIndex> held_until;
  // The executor can wait for a held value to be computed again. A plan may then drop the value, if
  // it has it back, on the device or in a store, by the first run of the op that replaces the value
  // or ends the hold.
  bool restorable_hold = false;
  // Only for a persistent tensor that ops write in parts, such as a cache. It starts empty, and a
  // step changes about this much of it. A store that has the rest is given only those parts.
  std::optional<Bytes> changed_bytes;
  // How far such a tensor is expected to be filled, if not to its end. No more than that is loaded.
  std::optional<Bytes> filled_bytes;

  friend bool operator==(const Tensor&, const Tensor&) = default;
};

// What a swap copies in a steady step. A plan is timed by these two, and is right whatever they
// are.
inline Bytes SwapInBytes(const Tensor& tensor) {
  return tensor.filled_bytes.value_or(tensor.bytes);
}
inline Bytes SwapOutBytes(const Tensor& tensor) {
  return std::min(tensor.changed_bytes.value_or(tensor.bytes), SwapInBytes(tensor));
}

// Operands that lie back to back, in this order, while their op runs. The first starts at a
// multiple of kAlignment. A tensor is in at most one group of an op.
struct ContiguousGroup {
  std::vector<TensorId> tensors;
  // If not empty, the group is packed: each member takes this much room, at least its own size,
  // instead of its size rounded up to kAlignment.
  std::vector<Bytes> padded_bytes;

  friend bool operator==(const ContiguousGroup&, const ContiguousGroup&) = default;
};

// As the op begins, the runtime copies parts of a persistent tensor, back to back, into one that
// the op overwrites. The executor chooses them in each step. The table stays wherever it is, so to
// a plan it is no operand.
struct Lookup {
  TensorId table;
  TensorId into;

  friend bool operator==(const Lookup&, const Lookup&) = default;
};

struct Op {
  std::string name;
  // A tensor in both lists is updated in place; one in `writes` alone is overwritten whole.
  // One listed twice counts once.
  std::vector<TensorId> reads;
  std::vector<TensorId> writes;
  double time_us = 0;
  double flops = 0;
  // The executor can run the op again and get the same bytes.
  bool recomputable = false;
  std::vector<ContiguousGroup> contiguous;
  // The executor can first run the op earlier or later in the step. An op that a pin names keeps
  // its place all the same, and so does one that a hold names, unless the hold is restorable.
  bool movable = false;
  // If not zero, the op works row by row: each operand is this many equal rows, one after another,
  // and the executor can run the op on any range of them and get the same bytes. Only the operands
  // in `whole_reads`, such as weights, are not divided.
  int64_t rows = 0;
  std::vector<TensorId> whole_reads;
  // Its kernels, from which the cost model can time it for any card.
  std::vector<Work> work;
  // Each of another table. Such an op is neither recomputable nor row-wise.
  std::vector<Lookup> lookups;

  friend bool operator==(const Op&, const Op&) = default;
};

// The tensor is on the device, with its latest value if it has one, and keeps one offset from the
// first run of `first_op` to the first run of `last_op`, both included.
struct Pin {
  TensorId tensor;
  OpIndex first_op;
  OpIndex last_op;

  friend bool operator==(const Pin&, const Pin&) = default;
};

struct Graph {
  std::string name;
  std::string description;
  IndexedVector<TensorId, Tensor> tensors;
  IndexedVector<OpIndex, Op> ops;
  std::vector<Pin> pins;
  // Where the ops' times come from, if that is known. At most one of these is set.
  std::optional<Hardware> modelled_for;
  std::string measured_on;  // A device's own name, such as "NVIDIA L4" or "cpu".

  friend bool operator==(const Graph&, const Graph&) = default;
};

// "tensor 7 (layer1.weight)" and "op 3 (matmul)", safe to print.
std::string Describe(const Graph& graph, TensorId tensor);
std::string Describe(const Graph& graph, OpIndex op);

}  // namespace spillway

#endif  // SPILLWAY_PROTO_GRAPH_H_
