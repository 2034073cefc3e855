// What a step does with memory, per compute index. It is the planner's input, and comes from a
// graph or from an executor's profiling pass.
//
//   GraphMemStatistic statistic;
//   statistic.Init(weight_key, {"w", 4096, TensorKind::kParameter});
//   statistic.Malloc(result_key, {"y", 1024, TensorKind::kOutput});
//   statistic.Get(weight_key, GraphMemStatistic::Access::kRead);
//   statistic.Get(result_key, GraphMemStatistic::Access::kWrite);
//   statistic.Compute({.name = "matmul", .time_us = 12.5});
//   SPILLWAY_ASSIGN_OR_RETURN(const Graph graph, statistic.ToGraph());
//
// A call that fails changes nothing: FailedPrecondition for calls in the wrong order or on an
// unknown key, InvalidArgument for a bad size, time or group. Not thread-safe.

#ifndef SPILLWAY_PLANNER_GRAPH_MEM_STATISTIC_H_
#define SPILLWAY_PLANNER_GRAPH_MEM_STATISTIC_H_

#include <concepts>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "base/index.h"
#include "proto/graph.h"

namespace spillway {

// The executor's own name for a storage: a number, or an address. It may name another storage
// after a Free.
class MemKey {
 public:
  // NOLINTBEGIN(google-explicit-constructor): a key is whatever the executor already has.
  template <std::integral Integer>
  constexpr MemKey(Integer number) : value_(static_cast<uint64_t>(number)) {}
  MemKey(const void* address) : value_(reinterpret_cast<uintptr_t>(address)) {}
  // NOLINTEND(google-explicit-constructor)

  constexpr uint64_t value() const { return value_; }

 private:
  uint64_t value_;
};

enum class MemPriority : uint8_t { kLow, kHigh };  // High: persistent.

enum class MemEventType : uint8_t {
  kInit,    // The tensor has a value from outside the step: it is persistent, or an input.
  kMalloc,  // The step makes the tensor.
  kGet,     // The op uses it.
  kFree,    // Nothing needs it after the op.
};

struct MemEvent {
  MemEventType type = MemEventType::kGet;
  TensorId tensor;

  friend bool operator==(const MemEvent&, const MemEvent&) = default;
};

class GraphMemStatistic {
 public:
  enum class Access : uint8_t { kRead, kWrite, kUpdate };  // kWrite overwrites the whole tensor.

  // What a free that comes later than the tensor's last use means.
  enum class LateFree : uint8_t {
    kIgnore,          // The executor was merely slow to let go.
    kHold,            // It may look at the value until then.
    kRestorableHold,  // It may too, but can wait for the value to be computed again.
  };

  GraphMemStatistic() = default;

  // Fails for an ill-formed graph. No key is bound, and ToGraph() gives the same graph back.
  static absl::StatusOr<GraphMemStatistic> FromGraph(Graph graph);

  // Recording. Tensors and ops are numbered in the order in which they are recorded.

  void SetName(std::string name) { graph_.name = std::move(name); }
  void SetDescription(std::string description) { graph_.description = std::move(description); }
  // The executor may also ask for a value that an op later overwrites whole, and can wait for it to
  // be computed again. From now on, such an op gives the tensor a restorable hold, which lasts
  // until its Free or the end of the step.
  void HoldOverwrittenValues() { holds_overwritten_values_ = true; }

  // Init or Malloc, as the tensor's kind asks.
  absl::StatusOr<TensorId> Add(MemKey key, Tensor tensor);
  // A persistent tensor or an input.
  absl::StatusOr<TensorId> Init(MemKey key, Tensor tensor);
  // A tensor of any other kind.
  absl::StatusOr<TensorId> Malloc(MemKey key, Tensor tensor);
  // The next op uses the tensor.
  absl::Status Get(MemKey key, Access access);
  // The next op writes about this much of the tensor, and leaves the rest as it is. If the tensor
  // has a value by then it is also read, after those that Get lists.
  absl::Status WritePart(MemKey key, Bytes bytes);
  // The next op finds parts of a persistent tensor in `into`, which counts as its next write. It is
  // then not recomputable, whatever Compute is told. See Lookup.
  absl::Status LookUp(MemKey table, MemKey into);
  // These operands of the next op lie back to back. See ContiguousGroup for `padded_bytes`.
  absl::Status Contiguous(std::span<const MemKey> keys, std::span<const Bytes> padded_bytes = {});
  // The tensor keeps its address on the device from the next op to the last op before Unpin, or to
  // the end of the step.
  absl::Status Pin(MemKey key);
  absl::Status Unpin(MemKey key);
  // A pin over ops that have been recorded, for an executor that learns of it only afterwards. It
  // may overlap others.
  absl::Status AddPin(const spillway::Pin& pin);
  // Ends the next op. Its operands and groups are those recorded since the last call, so `op` has
  // none of its own.
  absl::StatusOr<OpIndex> Compute(Op op);
  // The same as giving Compute an op with these fields. ToGraph checks the rows.
  absl::Status SetMovable(OpIndex op);
  absl::Status SetRows(OpIndex op, int64_t rows, std::vector<TensorId> whole_reads);
  // For times that are known only once the device has caught up.
  absl::Status SetComputeTime(OpIndex op, double time_us);
  // Unbinds the key. The tensor is neither pinned nor an operand of an op that has not ended.
  absl::Status Free(MemKey key, LateFree late_free = LateFree::kIgnore);

  // Reading.

  // The tensor that the key names now.
  absl::StatusOr<TensorId> Find(MemKey key) const;
  MemPriority priority(TensorId tensor) const;
  int32_t compute_count() const { return graph_.ops.next_id().value(); }
  double compute_time_us(OpIndex op) const { return graph_.ops[op].time_us; }
  std::span<const ContiguousGroup> contiguous(OpIndex op) const {
    return graph_.ops[op].contiguous;
  }

  // For each compute index: inits and mallocs of the tensors that it is the first to need, a get of
  // each operand, and frees of the low-priority tensors that it is the last to need.
  IndexedVector<OpIndex, std::vector<MemEvent>> Events() const;

  // Fails while an op has not ended, or if the recording is ill formed.
  absl::StatusOr<Graph> ToGraph() const&;
  absl::StatusOr<Graph> ToGraph() &&;

 private:
  struct Binding {
    TensorId tensor;
    bool has_value = false;
    bool held_for_overwrite = false;
    bool written_whole = false;
    // The compute counts at its latest read and write, or -1.
    int32_t read_at = -1;
    int32_t written_at = -1;
    std::optional<OpIndex> pinned_from;
  };

  absl::StatusOr<Binding*> BindingOf(MemKey key);
  // Ends the pins and holds that are still open in `graph`, which is `graph_` or a copy of it.
  absl::Status Complete(Graph& graph) const;
  bool IsPendingOperand(const Binding& binding) const;
  void AddPinSoFar(const Binding& binding, std::vector<spillway::Pin>& pins) const;

  Graph graph_;
  Op next_op_;
  std::vector<TensorId> written_in_part_;  // By the next op, and with a value that it must keep.
  bool holds_overwritten_values_ = false;
  // The keys that the next op writes and that have a value, if overwritten values are held.
  std::vector<MemKey> rewritten_;
  absl::flat_hash_map<uint64_t, Binding> bindings_;
};

}  // namespace spillway

#endif  // SPILLWAY_PLANNER_GRAPH_MEM_STATISTIC_H_
