// One step of an eager executor as a graph, and the test of whether another step is the same. It
// names no entry, and never changes, so any thread may read it.

#ifndef SPILLWAY_OFFLOAD_EAGER_RECORDING_H_
#define SPILLWAY_OFFLOAD_EAGER_RECORDING_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "base/index.h"
#include "offload/eager/trace.h"
#include "offload/table/entry.h"
#include "offload/table/warm.h"
#include "proto/graph.h"

namespace spillway::offload {

using Sizes = IndexedVector<TensorId, Bytes>;
using OpTimes = IndexedVector<OpIndex, double>;

std::string NotAsRecorded(const Entry& entry);

class Recording {
 public:
  // Records a step that has ended, and is written out. The graph keeps every value for as long as
  // it had a handle. Fails if the step is past the limits of a graph.
  static absl::StatusOr<Recording> Of(const Trace& trace, const OpTimes& times_us);
  Recording WithSizes(const Sizes& sizes) const;
  Recording WithTimes(const OpTimes& times_us) const;

  const std::shared_ptr<const Graph>& graph() const { return graph_; }
  const TracedOps& ops() const { return ops_; }
  const TracedOp& op(OpIndex index) const { return ops_[index]; }
  double time_us(OpIndex index) const { return ops_[index].time_us; }
  Bytes bytes(TensorId id) const { return sizes_[id]; }
  Origin origin(TensorId id) const { return origins_[id]; }
  size_t inputs() const { return inputs_; }
  // False for a member of a group, whose layout depends on its size.
  bool MayGrow(TensorId id) const { return !grouped_[id]; }
  // Smaller tensors fit, unless they would leave a gap in a group.
  bool Fits(const Entry& entry, TensorId id) const;

  void WarmAfter(OpIndex op) const {
    offload::WarmAfter<offsetof(TracedOp, pins)>(ops_, op);
    offload::WarmAfter<sizeof(TensorIds)>(released_before_, op);
  }

  // How the trace's op departs from a plan of this, if all before it were the same. What the op
  // allocates is not compared, and neither is which entry a lasting tensor is. If the trace has a
  // model, that is this recording's ops.
  std::optional<std::string> DepartureAt(const Trace& trace, OpIndex op) const;
  std::optional<std::string> DepartureAtEnd(const Trace& trace) const;
  // Whether a step that is written out differs at most in sizes, and in its lasting tensors.
  bool HasShapeOf(const Trace& trace) const;

 private:
  Recording(const Trace& trace, Graph graph, IndexedVector<OpIndex, TensorIds> released_before);

  void SetGraph(Graph graph);
  std::optional<std::string> DifferenceAt(const Trace& trace, OpIndex op) const;
  bool HasSameOperands(const Trace& trace, OpIndex op) const;
  std::optional<TensorId> StillHeld(const Trace& trace, OpIndex before) const;

  std::shared_ptr<const Graph> graph_;
  // The graph's own sizes and times lie too far apart for a step to read them as it goes.
  Sizes sizes_;
  IndexedVector<TensorId, Origin> origins_;
  TracedOps ops_;
  size_t inputs_ = 0;
  IndexedVector<TensorId, bool> grouped_;
  // In a group that is not packed, where a smaller one would leave a gap.
  IndexedVector<TensorId, bool> exact_size_;
  // The written tensors whose last handle went before each op began, and before the step ended.
  IndexedVector<OpIndex, TensorIds> released_before_;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_EAGER_RECORDING_H_
