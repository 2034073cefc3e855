// What the executor has said of one step beyond its graph: the parts that ops look up or change,
// and the tensors that are smaller than they were recorded. Tensors and ops have the executor's
// numbers.

#ifndef SPILLWAY_OFFLOAD_ENGINE_STEP_PARTS_H_
#define SPILLWAY_OFFLOAD_ENGINE_STEP_PARTS_H_

#include <map>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "base/byte_range.h"
#include "base/bytes.h"
#include "proto/graph.h"

namespace spillway::offload {

class StepParts {
 public:
  // The graph outlives it. The calls' tensors and ops are in range.
  explicit StepParts(const Graph& graph) : graph_(graph) {}

  absl::Status SetParts(OpIndex op, TensorId tensor, std::span<const ByteRange> parts);
  // Null if none were given.
  const std::vector<ByteRange>* PartsOf(OpIndex op, TensorId tensor) const;
  // FailedPrecondition if one of the op's lookups has not been given its parts.
  absl::Status CheckLookups(OpIndex op) const;

  absl::Status CheckSize(TensorId tensor, Bytes bytes) const;
  absl::Status SetSize(TensorId tensor, Bytes bytes);
  const std::map<TensorId, Bytes>& sizes() const { return sizes_; }

  void Clear();

 private:
  const Graph& graph_;
  std::map<std::pair<OpIndex, TensorId>, std::vector<ByteRange>> parts_;
  std::map<TensorId, Bytes> sizes_;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_ENGINE_STEP_PARTS_H_
