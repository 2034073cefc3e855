#include "offload/engine/graph_stepper.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "offload/engine/gather.h"
#include "offload/engine/host_copies.h"
#include "offload/policy/request.h"
#include "proto/liveness.h"
#include "proto/memory_space.h"

namespace spillway::offload {

absl::StatusOr<std::unique_ptr<GraphStepper>> GraphStepper::Create(
    std::shared_ptr<SharedTensors> shared, Translation translation, std::optional<Plan> plan,
    Kernel recompute) {
  std::unique_ptr<GraphStepper> stepper;  // Destroyed without the lock.
  Engine& engine = shared->engine();
  SPILLWAY_LOCK_OR_RETURN(engine);
  SPILLWAY_ASSIGN_OR_RETURN(Entries entries, shared->Join(*translation.running()));
  stepper = absl::WrapUnique(new GraphStepper(std::move(shared), std::move(translation),
                                              std::move(entries), std::move(recompute)));
  if (!plan) return stepper;
  stepper->plan_.Set(*std::move(plan));
  if (stepper->shared_->graphs() == 1) {
    SPILLWAY_RETURN_IF_ERROR(
        engine.Follow(stepper->plan_.ProgramFor(engine.table(), stepper->entries_),
                      stepper->entries_, /*ahead=*/true));
  }
  return stepper;
}

GraphStepper::GraphStepper(std::shared_ptr<SharedTensors> shared, Translation translation,
                           Entries entries, Kernel recompute)
    : translation_(std::move(translation)),
      graph_(translation_.running()),
      can_recompute_(recompute != nullptr),
      recompute_([this, launch = std::move(recompute)](const Operands& operands) {
        std::vector<void*> addresses;
        return launch(translation_.ForExecutor(operands, addresses));
      }),
      shared_(std::move(shared)),
      entries_(std::move(entries)),
      plan_(graph_),
      parts_(translation_, entries_),
      pins_(graph_->tensors.size()),
      duties_(graph_->ops.size()) {
  const Liveness liveness(*graph_);
  for (const TensorId id : graph_->tensors.ids()) {
    const Tensor& tensor = graph_->tensors[id];
    if (!IsPersistent(tensor.kind)) transient_.Add(entries_[id]);
    if (tensor.kind == TensorKind::kOutput) outputs_.Add(entries_[id]);
    if (tensor.changed_bytes && !entries_[id]->has_value()) entries_[id]->set_filled(0);
    NoteDuties(id, liveness);
  }
  for (const OpIndex place : graph_->ops.ids()) {
    for (const Lookup& lookup : graph_->ops[place].lookups) {
      const auto writes_it_first = [&](const TensorUse& use) {
        return use.writes && use.op < place;
      };
      if (std::ranges::none_of(liveness.UsesOf(lookup.table), writes_it_first)) {
        read_from_outside_.push_back(lookup.table);
      }
    }
  }
}

// The last graph leaves all that to the engine's own end, which tells the observer nothing.
GraphStepper::~GraphStepper() {
  Engine& engine = shared_->engine();
  const Engine::Lock lock(engine);
  pins_.clear();
  if (shared_->graphs() == 1) return;
  if (shared_->last_stepper() == this) {
    shared_->set_last_stepper(nullptr);
    if (engine.in_step()) engine.AbandonStep();
  }
  if (engine.follower() != nullptr && engine.follower()->program().graph == graph_) {
    engine.FallBack("").IgnoreError();
  }
  shared_->Leave(*graph_, entries_);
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

absl::Status GraphStepper::CheckOp(OpIndex op) const {
  const IndexedVector<OpIndex, Op>& ops = translation_.given().ops;
  if (ops.contains(op)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("there is no op ", op, ": the graph has ", ops.size()));
}

absl::Status GraphStepper::CheckNoOtherStep() const {
  if (!engine().in_step() || shared_->last_stepper() == this) return absl::OkStatus();
  return absl::FailedPreconditionError("the step that is running is another graph's");
}

absl::Status GraphStepper::PlanItself(PlanOptions options, bool observes_disk) {
  options.recompute &= can_recompute_;
  for (std::vector<TensorId>* const listed : {&options.always_offload, &options.never_offload}) {
    for (const TensorId id : std::exchange(*listed, {})) {
      for (const TensorId piece : translation_.PiecesOf(id)) listed->push_back(piece);
    }
  }
  SPILLWAY_LOCK_OR_RETURN(engine());
  if (engine().in_step()) return absl::FailedPreconditionError("a step is running");
  self_planner_.emplace(*graph_, std::move(options), observes_disk);
  return absl::OkStatus();
}

absl::Status GraphStepper::SetSize(TensorId tensor, Bytes bytes) {
  SPILLWAY_RETURN_IF_ERROR(EntriesOf(tensor).status());
  SPILLWAY_LOCK_OR_RETURN(engine());
  if (engine().in_step())
    return absl::FailedPreconditionError("a size cannot change during a step");
  return parts_.SetSize(tensor, bytes);
}

absl::Status GraphStepper::SetParts(OpIndex op, TensorId tensor, std::span<const ByteRange> parts) {
  SPILLWAY_RETURN_IF_ERROR(CheckOp(op));
  SPILLWAY_RETURN_IF_ERROR(EntriesOf(tensor).status());
  SPILLWAY_LOCK_OR_RETURN(engine());
  const bool stepping = engine().in_step() && shared_->last_stepper() == this;
  return parts_.SetParts(op, tensor, parts, stepping ? engine().next_op() : OpIndex(0));
}

absl::Status GraphStepper::PrepareValues() {
  for (const TensorId id : read_from_outside_) {
    const bool starts_empty = graph_->tensors[id].changed_bytes || parts_.IsEmpty(id);
    if (entries_[id]->has_value() || starts_empty) continue;
    return absl::FailedPreconditionError(
        absl::StrCat(Describe(*graph_, id), " has no value: write it before the step"));
  }
  for (const TensorId id : read_from_outside_) {
    if (!entries_[id]->has_value()) SPILLWAY_RETURN_IF_ERROR(StartEmpty(engine(), *entries_[id]));
  }
  if (const GraphStepper* const last = shared_->last_stepper()) {
    for (const std::shared_ptr<Entry>& output : last->outputs_) engine().Kill(*output);
  }
  return absl::OkStatus();
}

absl::Status GraphStepper::BeginStep(Stream* stream) {
  SPILLWAY_LOCK_OR_RETURN(engine());
  SPILLWAY_RETURN_IF_ERROR(engine().CheckCanBeginStep(stream));
  SPILLWAY_RETURN_IF_ERROR(PrepareValues());
  parts_.BeginStep();
  Table& table = engine().table();
  if (self_planner_) {
    if (const absl::Status status = self_planner_->PlanIfDue(table, entries_, plan_);
        !status.ok()) {
      engine().NoteFallback(absl::StrCat("there is no new plan: ", status.message()));
    }
    self_planner_->BeginStep(table, entries_, stream);
  }
  SPILLWAY_RETURN_IF_ERROR(
      engine().BeginStep(stream, recompute_, plan_.ProgramFor(table, entries_), entries_));
  shared_->set_last_stepper(this);
  return absl::OkStatus();
}

// This waits for the next call, so that the executor can still read what its last op wrote.
void GraphStepper::KillValuesOfLastOp() {
  const int32_t ops_run = engine().next_op().value();
  if (ops_run == 0) return;
  for (const TensorId id : duties_[OpIndex(ops_run - 1)].dying) engine().Kill(*entries_[id]);
}

void GraphStepper::LookAheadTo(OpIndex place) {
  if (uses_ == nullptr) uses_ = std::make_shared<UseOrder>(graph_, engine().table().arena_bytes());
  if (engine().lookahead() == nullptr) engine().LookAhead(uses_, entries_, place);
  engine().lookahead()->Reach(graph_->ops[place].name, graph_->ops[place], entries_);
}

absl::StatusOr<Operands> GraphStepper::OpenOp(OpIndex op, std::vector<Gathering>& lookups) {
  SPILLWAY_LOCK_OR_RETURN(engine());
  SPILLWAY_RETURN_IF_ERROR(CheckNoOtherStep());
  SPILLWAY_RETURN_IF_ERROR(engine().CheckBetweenOps());
  const OpIndex next = engine().next_op();
  if (!graph_->ops.contains(next)) {
    return absl::FailedPreconditionError("every op has run: end the step");
  }
  if (op != translation_.order()[next]) {
    return absl::FailedPreconditionError(
        absl::StrCat("op ", op, " cannot begin: ", DescribeAt(next), " comes next"));
  }
  SPILLWAY_RETURN_IF_ERROR(engine().Settle());
  KillValuesOfLastOp();
  SPILLWAY_RETURN_IF_ERROR(parts_.BeforeOp(next));
  if (engine().follower() == nullptr && !steered_) LookAheadTo(next);
  const OpDuties& duties = duties_[next];
  SPILLWAY_ASSIGN_OR_RETURN(const Operands operands,
                            engine().BeginOp(graph_->ops[next], entries_, duties.pinned));
  for (const TensorId id : duties.pins_starting) {
    pins_[id] = Claim::OnCopy(*entries_[id], MemorySpace::kDevice);
  }
  lookups = parts_.NoteBegun(next, operands);
  if (self_planner_) self_planner_->BeginOp();
  return translation_.ForExecutor(operands, addresses_);
}

absl::StatusOr<Operands> GraphStepper::BeginOp(OpIndex op) {
  std::vector<Gathering> lookups;
  SPILLWAY_ASSIGN_OR_RETURN(const Operands operands, OpenOp(op, lookups));
  absl::Status status;
  for (const Gathering& lookup : lookups) {
    if (status.ok()) status = Gather(engine(), lookup, operands.stream);
  }
  if (status.ok()) return operands;
  SPILLWAY_LOCK_OR_RETURN(engine());
  if (engine().in_op()) engine().WithdrawOp();
  if (self_planner_) self_planner_->GiveUpTiming();
  return status;
}

absl::Status GraphStepper::EndOp() {
  SPILLWAY_LOCK_OR_RETURN(engine());
  SPILLWAY_RETURN_IF_ERROR(CheckNoOtherStep());
  if (self_planner_ && engine().in_op()) self_planner_->EndOp();
  if (absl::Status status = engine().EndOp(); !status.ok()) {
    if (self_planner_ && engine().in_op()) self_planner_->GiveUpTiming();
    return status;
  }
  const OpDuties& duties = duties_[OpIndex(engine().next_op().value() - 1)];
  for (const TensorId id : duties.pins_ending) pins_[id].End();
  return absl::OkStatus();
}

absl::Status GraphStepper::EndStep() {
  SPILLWAY_LOCK_OR_RETURN(engine());
  SPILLWAY_RETURN_IF_ERROR(CheckNoOtherStep());
  SPILLWAY_RETURN_IF_ERROR(engine().CheckBetweenOps());
  if (graph_->ops.contains(engine().next_op())) {
    return absl::FailedPreconditionError(
        absl::StrCat(DescribeAt(engine().next_op()), " has not run"));
  }
  SPILLWAY_RETURN_IF_ERROR(engine().Settle());
  KillValuesOfLastOp();
  const bool short_of_room = engine().step_was_short_of_room();
  SPILLWAY_RETURN_IF_ERROR(engine().EndStep());
  if (const PlanFollower* const follower = engine().follower()) {
    engine().table().counters().predicted_step_us = follower->program().predicted_step_us;
  }
  if (self_planner_) self_planner_->EndStep(entries_, short_of_room);
  parts_.Clear();
  for (const TensorId id : graph_->tensors.ids()) {
    if (graph_->tensors[id].kind == TensorKind::kInput) engine().Kill(*entries_[id]);
  }
  return absl::OkStatus();
}

absl::Status GraphStepper::AbortStep() {
  SPILLWAY_LOCK_OR_RETURN(engine());
  SPILLWAY_RETURN_IF_ERROR(CheckNoOtherStep());
  for (Claim& pin : pins_) pin.End();
  if (engine().in_step()) parts_.Clear();
  return engine().AbortStep(transient_);
}

absl::Status GraphStepper::PrepareHint(std::span<const OpIndex> ops) {
  if (plan_.plan()) {
    return absl::FailedPreconditionError(
        "this runtime follows a plan, which decides what is loaded");
  }
  SPILLWAY_RETURN_IF_ERROR(CheckNoOtherStep());
  for (const OpIndex op : ops) SPILLWAY_RETURN_IF_ERROR(CheckOp(op));
  // Another graph's plan may still have the arena.
  return engine().FallBack("");
}

absl::Status GraphStepper::Load(OpIndex op) {
  SPILLWAY_LOCK_OR_RETURN(engine());
  SPILLWAY_RETURN_IF_ERROR(PrepareHint({&op, 1}));
  steered_ = true;
  Request request;
  for (const TensorId id : graph_->ops[op].reads) {
    if (entries_[id]->has_value()) request.uses.push_back({entries_[id].get(), /*reads=*/true});
  }
  request.MergeUses();
  return engine().demand().Bring(request);
}

absl::Status GraphStepper::Evict(std::span<const OpIndex> ops, bool their_operands) {
  SPILLWAY_LOCK_OR_RETURN(engine());
  SPILLWAY_RETURN_IF_ERROR(PrepareHint(ops));
  steered_ |= their_operands;
  std::vector<Entry*> operands;
  for (const OpIndex op : ops) {
    for (const TensorId id : graph_->ops[op].reads) operands.push_back(entries_[id].get());
    for (const TensorId id : graph_->ops[op].writes) operands.push_back(entries_[id].get());
  }
  if (engine().in_step() && !engine().in_op()) KillValuesOfLastOp();
  OnDemand& demand = engine().demand();
  if (!their_operands) return demand.EvictAllBut(operands);
  for (Entry* const entry : operands) SPILLWAY_RETURN_IF_ERROR(demand.EvictUnlessClaimed(*entry));
  return absl::OkStatus();
}

}  // namespace spillway::offload
