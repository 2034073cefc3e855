// Takes the engine through the steps of a known graph, from which it knows when each value dies
// and when a tensor is pinned. Runtime's calls end up here; each takes the engine's lock.

#ifndef SPILLWAY_OFFLOAD_ENGINE_GRAPH_STEPPER_H_
#define SPILLWAY_OFFLOAD_ENGINE_GRAPH_STEPPER_H_

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/index.h"
#include "offload/engine/engine.h"
#include "offload/engine/translation.h"
#include "offload/operands.h"
#include "offload/plan/program.h"
#include "proto/graph.h"
#include "proto/liveness.h"

namespace spillway::offload {

class GraphStepper {
 public:
  // `program` is null, or of the graph that the engine runs.
  static absl::StatusOr<std::unique_ptr<GraphStepper>> Create(
      Device& device, Translation translation, std::shared_ptr<const Program> program,
      MemoryOptions options, Kernel recompute);

  const Translation& translation() const { return translation_; }
  Engine& engine() const { return *engine_; }
  // The pieces of one of the executor's tensors. Only activations and gradients have several.
  absl::StatusOr<std::vector<Entry*>> EntriesOf(TensorId id) const;

  absl::Status BeginStep(Stream* stream);
  absl::StatusOr<Operands> BeginOp(OpIndex op);
  absl::Status EndOp();
  absl::Status EndStep();
  absl::Status AbortStep();

  absl::Status Load(OpIndex op);
  // Evicts the operands of these ops, or everything else.
  absl::Status Evict(std::span<const OpIndex> ops, bool their_operands);

 private:
  // What the graph asks for around one op.
  struct OpDuties {
    // Values that nothing needs once the op has run.
    absl::InlinedVector<TensorId, 4> dying;
    // The tensors whose pins start with the op, those whose pins end with it, and both together.
    std::vector<TensorId> pins_starting;
    std::vector<TensorId> pins_ending;
    std::vector<TensorId> pinned;
  };

  GraphStepper(std::shared_ptr<Engine> engine, Translation translation,
               std::shared_ptr<const Program> program, Kernel recompute);

  void NoteDuties(TensorId id, const Liveness& liveness);
  std::string DescribeAt(OpIndex place) const;
  void KillValuesOfLastOp();
  void LookAheadTo(OpIndex place);
  absl::Status CheckHint(std::span<const OpIndex> ops) const;

  const Translation translation_;
  const std::shared_ptr<const Graph> graph_;  // The one that the engine runs.
  std::vector<void*> addresses_;              // Of the op that is open.
  const std::shared_ptr<const Program> program_;
  const Kernel recompute_;
  const std::shared_ptr<Engine> engine_;
  Entries entries_;
  Entries transient_;  // Their values do not outlive an aborted step.
  IndexedVector<TensorId, Claim> pins_;
  IndexedVector<OpIndex, OpDuties> duties_;
  std::vector<TensorId> read_from_outside_;
  // Made when a step first runs without a plan.
  std::shared_ptr<const UseOrder> uses_;
  // The executor has loaded or unloaded an op's operands itself, and so decides what comes when.
  bool steered_ = false;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_ENGINE_GRAPH_STEPPER_H_
