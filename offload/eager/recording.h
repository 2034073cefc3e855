// One step of an eager executor as a graph, and the test of whether another step is the same.
//
// Tensors are numbered in the order in which a step first names them, its inputs first. Two steps
// that do the same thing therefore have equal ops, whatever handles they use.

#ifndef SPILLWAY_OFFLOAD_EAGER_RECORDING_H_
#define SPILLWAY_OFFLOAD_EAGER_RECORDING_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/index.h"
#include "offload/eager/allocation_pattern.h"
#include "offload/eager_runtime.h"
#include "offload/managed/handle.h"
#include "offload/table/entry.h"
#include "proto/graph.h"

namespace spillway::offload {

enum class Origin : uint8_t {
  kInput,    // Given to BeginStep, and known by its position there.
  kLasting,  // Had a value from before, and is known by its identity.
  kMade,     // Gets its first value from an op.
};

// What a graph's op does not say.
struct OpDetails {
  bool allocates = false;
  std::vector<TensorId> pins;
  std::vector<TensorId> unpins;
  // Known once the op has ended.
  AllocationPattern pattern;
};

// The step that is running.
class Trace {
 public:
  void Begin(const Entries& inputs);
  // Numbers the op's new tensors, and appends it.
  const Op& AddOp(const EagerOp& eager);
  // Appends what the last op allocated to its writes.
  void AddParts(AllocationPattern pattern, std::span<const std::shared_ptr<Entry>> parts);
  // For an op that could not begin, or was cancelled.
  void RemoveLastOp();
  void Clear();

  const Entries& entries() const { return entries_; }
  const IndexedVector<TensorId, Origin>& origins() const { return origins_; }
  const IndexedVector<OpIndex, Op>& ops() const { return ops_; }
  const IndexedVector<OpIndex, OpDetails>& details() const { return details_; }
  // The tensors that the op is the first to name are those from the first of these to the second.
  std::pair<TensorId, TensorId> NewIn(OpIndex op) const;

 private:
  TensorId Number(const std::shared_ptr<Entry>& entry, Origin origin);

  int64_t serial_ = 0;
  Entries entries_;
  IndexedVector<TensorId, Origin> origins_;
  IndexedVector<OpIndex, Op> ops_;
  IndexedVector<OpIndex, OpDetails> details_;
  IndexedVector<OpIndex, TensorId> first_new_;
};

class Recording {
 public:
  // Of a step that has ended. The graph keeps every value for as long as it had a handle.
  Recording(const Trace& trace, const IndexedVector<OpIndex, double>& times_us);

  const std::shared_ptr<const Graph>& graph() const { return graph_; }
  void SetTimes(const IndexedVector<OpIndex, double>& times_us);
  const AllocationPattern& PatternOf(OpIndex op) const { return details_[op].pattern; }
  std::span<const TensorId> PartsOf(OpIndex op) const {
    return std::span(graph_->ops[op].writes).last(PatternOf(op).parts());
  }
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
  bool Fits(const Entry& entry, TensorId id) const;
  std::optional<std::string> DifferenceIn(const Trace& trace, TensorId id) const;
  std::optional<std::string> StillHeld(const Trace& trace, OpIndex before) const;

  std::shared_ptr<const Graph> graph_;
  IndexedVector<TensorId, Origin> origins_;
  IndexedVector<OpIndex, OpDetails> details_;
  Entries lasting_;  // Null for the others.
  size_t inputs_ = 0;
  Bytes input_bytes_ = 0;
  // In a group that is not packed, where a smaller one would leave a gap.
  IndexedVector<TensorId, bool> exact_size_;
  // Tensors whose last handle went before each op began, and before the end of the step.
  IndexedVector<OpIndex, std::vector<TensorId>> released_before_;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_EAGER_RECORDING_H_
