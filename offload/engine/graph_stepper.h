// Takes the engine through the steps of a known graph, from which it knows when each value dies
// and when a tensor is pinned. Runtime's calls end up here; each takes the engine's lock.

#ifndef SPILLWAY_OFFLOAD_ENGINE_GRAPH_STEPPER_H_
#define SPILLWAY_OFFLOAD_ENGINE_GRAPH_STEPPER_H_

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/byte_range.h"
#include "base/index.h"
#include "offload/engine/engine.h"
#include "offload/engine/gather.h"
#include "offload/engine/graph_plan.h"
#include "offload/engine/self_planner.h"
#include "offload/engine/shared_tensors.h"
#include "offload/engine/step_parts.h"
#include "offload/engine/translation.h"
#include "offload/operands.h"
#include "planner/plan_options.h"
#include "proto/graph.h"
#include "proto/liveness.h"
#include "proto/plan.h"

namespace spillway::offload {

class GraphStepper {
 public:
  // The plan, if there is one, is as for Compile, and of the graph that the engine runs. The first
  // graph on an engine takes its memory at once.
  static absl::StatusOr<std::unique_ptr<GraphStepper>> Create(std::shared_ptr<SharedTensors> shared,
                                                              Translation translation,
                                                              std::optional<Plan> plan,
                                                              Kernel recompute);
  ~GraphStepper();

  const Translation& translation() const { return translation_; }
  const std::shared_ptr<SharedTensors>& shared() const { return shared_; }
  Engine& engine() const { return shared_->engine(); }
  // The pieces of one of the executor's tensors. Only activations and gradients have several.
  absl::StatusOr<std::vector<Entry*>> EntriesOf(TensorId id) const;

  absl::Status PlanItself(PlanOptions options, bool observes_disk);
  absl::Status SetSize(TensorId tensor, Bytes bytes);
  absl::Status SetParts(OpIndex op, TensorId tensor, std::span<const ByteRange> parts);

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

  GraphStepper(std::shared_ptr<SharedTensors> shared, Translation translation, Entries entries,
               Kernel recompute);

  void NoteDuties(TensorId id, const Liveness& liveness);
  std::string DescribeAt(OpIndex place) const;
  absl::Status CheckOp(OpIndex op) const;
  absl::Status CheckNoOtherStep() const;
  absl::Status PrepareValues();
  void KillValuesOfLastOp();
  void LookAheadTo(OpIndex place);
  absl::StatusOr<Operands> OpenOp(OpIndex op, std::vector<Gathering>& lookups);
  absl::Status PrepareHint(std::span<const OpIndex> ops);

  const Translation translation_;
  const std::shared_ptr<const Graph> graph_;  // The one that the engine runs.
  std::vector<void*> addresses_;              // Of the op that is open.
  const bool can_recompute_;
  const Kernel recompute_;
  const std::shared_ptr<SharedTensors> shared_;
  const Entries entries_;
  GraphPlan plan_;
  std::optional<SelfPlanner> self_planner_;
  StepParts parts_;
  Entries transient_;  // Their values do not outlive an aborted step.
  Entries outputs_;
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
