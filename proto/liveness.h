// When each tensor of a graph is used, and over which ops its values are needed. Everything that
// reasons about this reads it from here, except the verifier, which must not share a mistake with
// the planner.
//
// In this graph the op reads (R), overwrites (W) or updates (U) the tensor, which is live along the
// dashes. A pin is in brackets, and h is the last op of a hold.
//
//   op              0   1   2   3   4   5     live ranges     extent
//   w  parameter    ----R-----------U----     [0, 5]          [0, 5]
//   x  input        R-------h                 [0, 2]          [0, 2]
//   a  activation   W---R       W---R         [0, 1] [3, 4]   [0, 4]
//   b  activation       W--[R=======]         [1, 4]          [1, 4]
//   y  output               W------------     [2, 5]          [2, 5]
//
//   const Liveness liveness(graph);
//   liveness.UsesOf(b);           // Ops 1, 2 and 4. The last only ends the pin.
//   liveness.UsesAt(OpIndex(4));  // The operands w and a, and then b.
//   liveness.RangesOf(a);         // Op 3 overwrites a, so nothing needs its first value at op 2.

#ifndef SPILLWAY_PROTO_LIVENESS_H_
#define SPILLWAY_PROTO_LIVENESS_H_

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "base/index.h"
#include "proto/graph.h"

namespace spillway {

// Whether the tensor has a value when the step starts.
constexpr bool ComesFromOutside(TensorKind kind) {
  return IsPersistent(kind) || kind == TensorKind::kInput;
}

// Whether the tensor's last value is needed when the step has ended.
constexpr bool OutlivesStep(TensorKind kind) {
  return IsPersistent(kind) || kind == TensorKind::kOutput;
}

// The tensor must be on the device at the op, because it is an operand or a merged pin of it
// starts or ends there.
struct TensorUse {
  // Whether the op has no need of the value that the tensor had.
  bool overwrites() const { return writes && !reads; }
  friend bool operator==(const TensorUse&, const TensorUse&) = default;

  TensorId tensor;
  OpIndex op;
  bool reads = false;
  bool writes = false;
  bool starts_pin = false;
  bool ends_pin = false;
  bool pinned_since_last_use = false;
};

// The ops from `first` to `last`, both included.
struct LiveRange {
  bool contains(OpIndex op) const { return first <= op && op <= last; }
  friend bool operator==(LiveRange, LiveRange) = default;

  OpIndex first;
  OpIndex last;
};

// The graph's pins in order of first op. Those of a tensor that share an op are merged into one.
std::vector<Pin> MergedPins(const Graph& graph);

class Liveness {
 public:
  // The graph's indexes must be in range. It need not outlive the result.
  explicit Liveness(const Graph& graph);

  // The op's operands, each once and in order of index.
  std::span<const TensorUse> OperandsOf(OpIndex op) const {
    return UsesAt(op).first(operand_counts_[op]);
  }
  // The op's operands, and then the other tensors whose pins start or end there.
  std::span<const TensorUse> UsesAt(OpIndex op) const { return by_op_[op]; }
  // The tensor's uses, in order of op.
  std::span<const TensorUse> UsesOf(TensorId tensor) const { return by_tensor_[tensor]; }

  // The tensor's live ranges, in order. A range runs from a use to the last use, or the end of the
  // hold, before the tensor is overwritten. Overwriting does not end it within a pin or a hold. An
  // output's last range runs to the end of the step. A persistent tensor is live throughout, since
  // the step may be aborted at any op. A tensor without uses has no range.
  std::span<const LiveRange> RangesOf(TensorId tensor) const { return ranges_[tensor]; }
  // From the start of the tensor's first live range to the end of its last. This is when it would
  // take room on the device if memory were unlimited.
  std::optional<LiveRange> ExtentOf(TensorId tensor) const;

 private:
  // A list for each index. They lie end to end, because a graph may have millions.
  template <typename Id, typename Item>
  struct Lists {
    std::span<const Item> operator[](Id id) const {
      const auto row = static_cast<size_t>(id.value());
      return {items.data() + starts[row], items.data() + starts[row + 1]};
    }
    void EndList() { starts.push_back(items.size()); }

    std::vector<Item> items;
    std::vector<size_t> starts = {0};
  };

  void ListUsesByOp(const Graph& graph);
  void ListUsesByTensor(size_t tensor_count);
  void AddRanges(const Tensor& tensor, std::span<const TensorUse> uses, OpIndex last_op);

  Lists<OpIndex, TensorUse> by_op_;
  IndexedVector<OpIndex, size_t> operand_counts_;
  Lists<TensorId, TensorUse> by_tensor_;
  Lists<TensorId, LiveRange> ranges_;
};

// For each op, the aligned sizes of the tensors whose extents contain it. The sum of all the
// graph's sizes must fit in Bytes, as it does after ValidateGraph.
IndexedVector<OpIndex, Bytes> LiveBytes(const Graph& graph);

}  // namespace spillway

#endif  // SPILLWAY_PROTO_LIVENESS_H_
