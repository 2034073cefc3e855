// One step of an eager executor as a graph, and the test of whether another step is the same.

#ifndef SPILLWAY_OFFLOAD_EAGER_RECORDING_H_
#define SPILLWAY_OFFLOAD_EAGER_RECORDING_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/index.h"
#include "offload/eager/trace.h"
#include "offload/table/claim.h"
#include "offload/table/entry.h"
#include "proto/graph.h"

namespace spillway::offload {

class Recording {
 public:
  // Records a step that has ended. The graph keeps every value for as long as it had a handle.
  // Fails if the step is past the limits of a graph.
  static absl::StatusOr<Recording> Of(const Trace& trace,
                                      const IndexedVector<OpIndex, double>& times_us);

  const std::shared_ptr<const Graph>& graph() const { return graph_; }
  void SetTimes(const IndexedVector<OpIndex, double>& times_us);
  const TracedOp& op(OpIndex index) const { return ops_[index]; }
  // A lasting tensor is gone, so no step can be like this one again.
  bool expired() const;
  // Each tensor's entry at the start of a step with these inputs, and null for those that it makes.
  // None if the inputs do not fit.
  std::optional<Entries> Bind(const Entries& inputs) const;
  Bytes input_bytes() const { return input_bytes_; }

  // How the trace's op differs, if all before it were the same. Smaller tensors make no difference,
  // and what the op allocates is not compared.
  std::optional<std::string> DepartureAt(const Trace& trace, OpIndex op) const;
  std::optional<std::string> DepartureAtEnd(const Trace& trace) const;
  // For a step that has ended.
  bool Covers(const Trace& trace) const;

 private:
  Recording(const Trace& trace, Graph graph, IndexedVector<OpIndex, TensorIds> released_before);

  bool Fits(const Entry& entry, TensorId id) const;
  std::optional<std::string> DifferenceIn(const Trace& trace, TensorId id) const;
  std::optional<std::string> StillHeld(const Trace& trace, OpIndex before) const;

  std::shared_ptr<const Graph> graph_;
  IndexedVector<TensorId, Origin> origins_;
  IndexedVector<OpIndex, TracedOp> ops_;
  Entries lasting_;  // Null for the others.
  std::vector<Claim> expected_;
  size_t inputs_ = 0;
  Bytes input_bytes_ = 0;
  // In a group that is not packed, where a smaller one would leave a gap.
  IndexedVector<TensorId, bool> exact_size_;
  // The written tensors whose last handle went before each op began, and before the step ended.
  IndexedVector<OpIndex, TensorIds> released_before_;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_EAGER_RECORDING_H_
