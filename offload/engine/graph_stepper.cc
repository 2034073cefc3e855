#include "offload/engine/graph_stepper.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "offload/policy/request.h"
#include "proto/memory_space.h"

namespace spillway::offload {

absl::StatusOr<std::unique_ptr<GraphStepper>> GraphStepper::Create(
    Device& device, std::shared_ptr<const Graph> graph, std::shared_ptr<const Program> program,
    MemoryOptions options, Kernel recompute) {
  SPILLWAY_ASSIGN_OR_RETURN(std::shared_ptr<Engine> engine,
                            Engine::Create(device, std::move(options)));
  auto stepper = absl::WrapUnique(
      new GraphStepper(engine, std::move(graph), std::move(program), std::move(recompute)));
  if (stepper->program_ != nullptr) {
    SPILLWAY_LOCK_OR_RETURN(*engine);
    SPILLWAY_RETURN_IF_ERROR(engine->Follow(stepper->program_, stepper->entries_));
  }
  return stepper;
}

GraphStepper::GraphStepper(std::shared_ptr<Engine> engine, std::shared_ptr<const Graph> graph,
                           std::shared_ptr<const Program> program, Kernel recompute)
    : graph_(std::move(graph)),
      program_(std::move(program)),
      recompute_(std::move(recompute)),
      engine_(std::move(engine)),
      pins_(graph_->pins.size()),
      lifespans_(graph_->ops.size()) {
  for (const TensorId id : graph_->tensors.ids()) {
    entries_.Add(engine_->table().Add(graph_->tensors[id], id.value()));
    if (!IsPersistent(graph_->tensors[id].kind)) transient_.Add(entries_[id]);
  }
  FindLifespans();
}

void GraphStepper::FindLifespans() {
  IndexedVector<TensorId, std::optional<OpIndex>> kept_until;
  for (const Tensor& tensor : graph_->tensors) kept_until.Add(tensor.held_until);
  for (size_t place = 0; place < graph_->pins.size(); ++place) {
    const Pin& pin = graph_->pins[place];
    kept_until[pin.tensor] = std::max(kept_until[pin.tensor], std::optional(pin.last_op));
    lifespans_[pin.first_op].pins_starting.push_back(place);
    lifespans_[pin.last_op].pins_ending.push_back(place);
    for (const OpIndex op : {pin.first_op, pin.last_op}) {
      lifespans_[op].pinned.push_back(pin.tensor);
    }
  }

  // Backwards: whether a later op, or the end of the step, needs the value that a tensor has.
  IndexedVector<TensorId, bool> needed;
  for (const Tensor& tensor : graph_->tensors) needed.Add(tensor.kind == TensorKind::kOutput);
  IndexedVector<OpIndex, std::vector<TensorId>> let_go(graph_->ops.size());
  for (const TensorId id : kept_until.ids()) {
    if (kept_until[id]) let_go[*kept_until[id]].push_back(id);
  }
  for (int32_t position = graph_->ops.next_id().value(); position-- > 0;) {
    const OpIndex index(position);
    const Op& op = graph_->ops[index];
    for (const std::vector<TensorId>* used :
         {&op.reads, &op.writes, &std::as_const(let_go[index])}) {
      for (const TensorId id : *used) {
        const bool dies =
            !IsPersistent(graph_->tensors[id].kind) && !needed[id] && kept_until[id] <= index;
        if (dies) lifespans_[index].dying.push_back(id);
      }
    }
    for (const TensorId id : op.writes) needed[id] = false;
    for (const TensorId id : op.reads) needed[id] = true;
  }
  for (const TensorId id : needed.ids()) {
    if (needed[id]) read_from_outside_.push_back(id);
  }
}

absl::StatusOr<Entry*> GraphStepper::EntryOf(TensorId id) const {
  if (entries_.contains(id)) return entries_[id].get();
  return absl::InvalidArgumentError(
      absl::StrCat("there is no tensor ", id, ": the graph has ", entries_.size()));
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
  for (const TensorId id : lifespans_[OpIndex(ops_run - 1)].dying) engine_->Kill(*entries_[id]);
}

absl::StatusOr<Operands> GraphStepper::BeginOp(OpIndex op) {
  SPILLWAY_LOCK_OR_RETURN(*engine_);
  SPILLWAY_RETURN_IF_ERROR(engine_->CheckBetweenOps());
  const OpIndex next = engine_->next_op();
  if (!graph_->ops.contains(next)) {
    return absl::FailedPreconditionError("every op has run: end the step");
  }
  if (op != next) {
    return absl::FailedPreconditionError(
        absl::StrCat("op ", op, " cannot begin: ", Describe(*graph_, next), " comes next"));
  }
  SPILLWAY_RETURN_IF_ERROR(engine_->Settle());
  KillValuesOfLastOp();
  const Lifespans& lifespans = lifespans_[op];
  SPILLWAY_ASSIGN_OR_RETURN(const Operands operands,
                            engine_->BeginOp(graph_->ops[op], entries_, lifespans.pinned));
  for (const size_t pin : lifespans.pins_starting) {
    pins_[pin] = Claim::OnCopy(*entries_[graph_->pins[pin].tensor], MemorySpace::kDevice);
  }
  return operands;
}

absl::Status GraphStepper::EndOp() {
  SPILLWAY_LOCK_OR_RETURN(*engine_);
  SPILLWAY_RETURN_IF_ERROR(engine_->EndOp());
  const Lifespans& lifespans = lifespans_[OpIndex(engine_->next_op().value() - 1)];
  for (const size_t pin : lifespans.pins_ending) pins_[pin].End();
  return absl::OkStatus();
}

absl::Status GraphStepper::EndStep() {
  SPILLWAY_LOCK_OR_RETURN(*engine_);
  SPILLWAY_RETURN_IF_ERROR(engine_->CheckBetweenOps());
  if (graph_->ops.contains(engine_->next_op())) {
    return absl::FailedPreconditionError(
        absl::StrCat(Describe(*graph_, engine_->next_op()), " has not run"));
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
