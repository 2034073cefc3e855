#include "offload/engine/graph_stepper.h"

#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "offload/policy/request.h"
#include "proto/liveness.h"
#include "proto/memory_space.h"

namespace spillway::offload {

absl::StatusOr<std::unique_ptr<GraphStepper>> GraphStepper::Create(
    Device& device, Translation translation, std::shared_ptr<const Program> program,
    MemoryOptions options, Kernel recompute) {
  SPILLWAY_ASSIGN_OR_RETURN(std::shared_ptr<Engine> engine,
                            Engine::Create(device, std::move(options)));
  auto stepper = absl::WrapUnique(
      new GraphStepper(engine, std::move(translation), std::move(program), std::move(recompute)));
  if (stepper->program_ != nullptr) {
    SPILLWAY_LOCK_OR_RETURN(*engine);
    SPILLWAY_RETURN_IF_ERROR(engine->Follow(stepper->program_, stepper->entries_));
  }
  return stepper;
}

GraphStepper::GraphStepper(std::shared_ptr<Engine> engine, Translation translation,
                           std::shared_ptr<const Program> program, Kernel recompute)
    : translation_(std::move(translation)),
      graph_(translation_.running()),
      program_(std::move(program)),
      recompute_([this, launch = std::move(recompute)](const Operands& operands) {
        std::vector<void*> addresses;
        return launch(translation_.ForExecutor(operands, addresses));
      }),
      engine_(std::move(engine)),
      pins_(graph_->tensors.size()),
      duties_(graph_->ops.size()) {
  const Liveness liveness(*graph_);
  for (const TensorId id : graph_->tensors.ids()) {
    entries_.Add(engine_->table().Add(graph_->tensors[id], id.value()));
    if (!IsPersistent(graph_->tensors[id].kind)) transient_.Add(entries_[id]);
    NoteDuties(id, liveness);
  }
}

void GraphStepper::NoteDuties(TensorId id, const Liveness& liveness) {
  std::span<const LiveRange> ending = liveness.RangesOf(id);
  if (ending.empty()) return;
  if (OutlivesStep(graph_->tensors[id].kind)) ending = ending.first(ending.size() - 1);
  for (const LiveRange& range : ending) duties_[range.last].dying.push_back(id);

  bool written = false;
  bool reads_from_outside = false;
  for (const TensorUse& use : liveness.UsesOf(id)) {
    reads_from_outside |= use.reads && !written;
    written |= use.writes;
    OpDuties& duties = duties_[use.op];
    if (use.starts_pin) duties.pins_starting.push_back(id);
    if (use.ends_pin) duties.pins_ending.push_back(id);
    if (use.starts_pin || use.ends_pin) duties.pinned.push_back(id);
  }
  if (reads_from_outside) read_from_outside_.push_back(id);
}

absl::StatusOr<std::vector<Entry*>> GraphStepper::EntriesOf(TensorId id) const {
  const IndexedVector<TensorId, Tensor>& tensors = translation_.given().tensors;
  if (!tensors.contains(id)) {
    return absl::InvalidArgumentError(
        absl::StrCat("there is no tensor ", id, ": the graph has ", tensors.size()));
  }
  std::vector<Entry*> pieces;
  for (const TensorId piece : translation_.PiecesOf(id)) pieces.push_back(entries_[piece].get());
  return pieces;
}

std::string GraphStepper::DescribeAt(OpIndex place) const {
  return Describe(translation_.given(), translation_.order()[place]);
}

absl::Status GraphStepper::BeginStep(Stream* stream) {
  SPILLWAY_LOCK_OR_RETURN(*engine_);
  SPILLWAY_RETURN_IF_ERROR(engine_->CheckCanBeginStep(stream));
  for (const TensorId id : read_from_outside_) {
    if (entries_[id]->has_value()) continue;
    return absl::FailedPreconditionError(
        absl::StrCat(Describe(*graph_, id), " has no value: write it before the step"));
  }
  for (const TensorId id : graph_->tensors.ids()) {
    if (graph_->tensors[id].kind == TensorKind::kOutput) engine_->Kill(*entries_[id]);
  }
  return engine_->BeginStep(stream, recompute_, program_, entries_);
}

// This waits for the next call, so that the executor can still read what its last op wrote.
void GraphStepper::KillValuesOfLastOp() {
  const int32_t ops_run = engine_->next_op().value();
  if (ops_run == 0) return;
  for (const TensorId id : duties_[OpIndex(ops_run - 1)].dying) engine_->Kill(*entries_[id]);
}

void GraphStepper::LookAheadTo(OpIndex place) {
  if (uses_ == nullptr) uses_ = std::make_shared<UseOrder>(graph_, engine_->table().arena_bytes());
  if (engine_->lookahead() == nullptr) engine_->LookAhead(uses_, entries_, place);
  engine_->lookahead()->Reach(graph_->ops[place].name, graph_->ops[place], entries_);
}

absl::StatusOr<Operands> GraphStepper::BeginOp(OpIndex op) {
  SPILLWAY_LOCK_OR_RETURN(*engine_);
  SPILLWAY_RETURN_IF_ERROR(engine_->CheckBetweenOps());
  const OpIndex next = engine_->next_op();
  if (!graph_->ops.contains(next)) {
    return absl::FailedPreconditionError("every op has run: end the step");
  }
  if (op != translation_.order()[next]) {
    return absl::FailedPreconditionError(
        absl::StrCat("op ", op, " cannot begin: ", DescribeAt(next), " comes next"));
  }
  SPILLWAY_RETURN_IF_ERROR(engine_->Settle());
  KillValuesOfLastOp();
  if (engine_->follower() == nullptr && !steered_) LookAheadTo(next);
  const OpDuties& duties = duties_[next];
  SPILLWAY_ASSIGN_OR_RETURN(const Operands operands,
                            engine_->BeginOp(graph_->ops[next], entries_, duties.pinned));
  for (const TensorId id : duties.pins_starting) {
    pins_[id] = Claim::OnCopy(*entries_[id], MemorySpace::kDevice);
  }
  return translation_.ForExecutor(operands, addresses_);
}

absl::Status GraphStepper::EndOp() {
  SPILLWAY_LOCK_OR_RETURN(*engine_);
  SPILLWAY_RETURN_IF_ERROR(engine_->EndOp());
  const OpDuties& duties = duties_[OpIndex(engine_->next_op().value() - 1)];
  for (const TensorId id : duties.pins_ending) pins_[id].End();
  return absl::OkStatus();
}

absl::Status GraphStepper::EndStep() {
  SPILLWAY_LOCK_OR_RETURN(*engine_);
  SPILLWAY_RETURN_IF_ERROR(engine_->CheckBetweenOps());
  if (graph_->ops.contains(engine_->next_op())) {
    return absl::FailedPreconditionError(
        absl::StrCat(DescribeAt(engine_->next_op()), " has not run"));
  }
  SPILLWAY_RETURN_IF_ERROR(engine_->Settle());
  KillValuesOfLastOp();
  SPILLWAY_RETURN_IF_ERROR(engine_->EndStep());
  for (const TensorId id : graph_->tensors.ids()) {
    if (graph_->tensors[id].kind == TensorKind::kInput) engine_->Kill(*entries_[id]);
  }
  return absl::OkStatus();
}

absl::Status GraphStepper::AbortStep() {
  SPILLWAY_LOCK_OR_RETURN(*engine_);
  for (Claim& pin : pins_) pin.End();
  return engine_->AbortStep(transient_);
}

absl::Status GraphStepper::CheckHint(std::span<const OpIndex> ops) const {
  if (program_ != nullptr) {
    return absl::FailedPreconditionError(
        "this runtime follows a plan, which decides what is loaded");
  }
  for (const OpIndex op : ops) {
    if (graph_->ops.contains(op)) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("there is no op ", op, ": the graph has ", graph_->ops.size()));
  }
  return absl::OkStatus();
}

absl::Status GraphStepper::Load(OpIndex op) {
  SPILLWAY_LOCK_OR_RETURN(*engine_);
  SPILLWAY_RETURN_IF_ERROR(CheckHint({&op, 1}));
  steered_ = true;
  Request request;
  for (const TensorId id : graph_->ops[op].reads) {
    if (entries_[id]->has_value()) request.uses.push_back({entries_[id].get(), /*reads=*/true});
  }
  request.MergeUses();
  return engine_->demand().Bring(request);
}

absl::Status GraphStepper::Evict(std::span<const OpIndex> ops, bool their_operands) {
  SPILLWAY_LOCK_OR_RETURN(*engine_);
  SPILLWAY_RETURN_IF_ERROR(CheckHint(ops));
  steered_ |= their_operands;
  std::vector<Entry*> operands;
  for (const OpIndex op : ops) {
    for (const TensorId id : graph_->ops[op].reads) operands.push_back(entries_[id].get());
    for (const TensorId id : graph_->ops[op].writes) operands.push_back(entries_[id].get());
  }
  if (engine_->in_step() && !engine_->in_op()) KillValuesOfLastOp();
  OnDemand& demand = engine_->demand();
  if (!their_operands) return demand.EvictAllBut(operands);
  for (Entry* const entry : operands) SPILLWAY_RETURN_IF_ERROR(demand.EvictUnlessClaimed(*entry));
  return absl::OkStatus();
}

}  // namespace spillway::offload
