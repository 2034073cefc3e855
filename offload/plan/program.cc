#include "offload/plan/program.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/status_macros.h"
#include "planner/check/verifier.h"

namespace spillway::offload {
namespace {

// Follows each persistent tensor's copies through a plan, and finds the frees that drop a value
// which the step overwrites without ever bringing it back.
class DroppedValueFinder {
 public:
  DroppedValueFinder(const Graph& graph, const Plan& plan)
      : graph_(graph), tensors_(graph.tensors.size()) {
    // A stored copy counts from the start only if the runtime makes sure of it, by loading it.
    for (const Resident& resident : plan.resident) {
      tensors_[resident.tensor].held[Tier::kDevice] = kAtStart;
    }
    for (const EventIndex index : plan.events.ids()) Visit(index, plan.events[index]);
    std::ranges::sort(drops_);
  }

  const std::vector<EventIndex>& drops() const { return drops_; }

 private:
  static constexpr Version kAtStart = -1;

  struct State {
    Version latest = kAtStart;
    PerTier<Version> held;
    std::optional<EventIndex> dropped_by;
  };

  void Visit(EventIndex index, const PlanEvent& event) {
    if (event.type == EventType::kCompute) {
      VisitOp(event.op);
      return;
    }
    State& state = tensors_[event.tensor];
    Version& device = state.held[Tier::kDevice];
    Version& stored = state.held[TierOf(event.store)];
    if (event.type == EventType::kSwapOut) stored = device;
    if (event.type == EventType::kSwapIn) {
      if (stored == kNoValue) stored = kAtStart;
      device = stored;
      if (device == state.latest) state.dropped_by.reset();
    }
    if (event.type != EventType::kFree) return;
    if (IsPersistent(graph_.tensors[event.tensor].kind) && device == state.latest &&
        std::ranges::count(state.held.values, state.latest) == 1) {
      state.dropped_by = index;
    }
    device = kNoValue;
  }

  void VisitOp(OpIndex op) {
    const bool first_run = op == next_op_;
    if (first_run) ++next_op_;
    for (const TensorId id : graph_.ops[op].writes) {
      State& state = tensors_[id];
      state.held[Tier::kDevice] = op.value() + 1;
      if (first_run) {
        if (state.dropped_by) drops_.push_back(*state.dropped_by);
        state.latest = op.value() + 1;
      }
      if (state.latest == op.value() + 1) state.dropped_by.reset();
    }
  }

  const Graph& graph_;
  IndexedVector<TensorId, State> tensors_;
  OpIndex next_op_;
  std::vector<EventIndex> drops_;
};

std::optional<Plan> WithDroppedValuesStored(const Graph& graph, const Plan& plan) {
  const DroppedValueFinder finder(graph, plan);
  if (finder.drops().empty()) return std::nullopt;
  IndexedVector<TensorId, Store> store(graph.tensors.size(), Store::kHost);
  for (const TensorId id : plan.starts_on_disk) store[id] = Store::kDisk;
  Plan safer = plan;
  safer.host_budget_bytes.reset();
  safer.events.clear();
  for (const EventIndex index : plan.events.ids()) {
    const TensorId id = plan.events[index].tensor;
    if (std::ranges::binary_search(finder.drops(), index)) {
      safer.events.Add({.type = EventType::kSwapOut, .tensor = id, .store = store[id]});
    }
    safer.events.Add(plan.events[index]);
  }
  // The slot may hold an older value that a recomputation needs.
  return VerifyPlan(graph, safer).ok() ? std::optional(std::move(safer)) : std::nullopt;
}

void AddInstructions(const Plan& plan, Program& program) {
  const Graph& graph = *program.graph;
  const Dependencies dependencies(graph, plan);
  OpIndex next_op;
  program.repeated.resize(graph.ops.size());
  program.instructions.reserve(plan.events.size());
  for (const EventIndex index : plan.events.ids()) {
    const PlanEvent& event = plan.events[index];
    const std::span<const Wait> waits = dependencies.WaitsOf(index);
    Instruction instruction = {.event = event,
                               .awaited = dependencies.IsAwaited(index),
                               .waits = {waits.begin(), waits.end()}};
    if (event.type == EventType::kCompute) {
      instruction.repeat = event.op < next_op;
      if (!instruction.repeat) ++next_op;
      program.repeated[event.op] = instruction.repeat;
      program.recomputes |= instruction.repeat;
    } else if (event.type == EventType::kMalloc || event.type == EventType::kMove) {
      instruction.range = {event.offset, RoomFor(graph.tensors[event.tensor], event.packed_bytes)};
      program.arena_bytes = std::max(program.arena_bytes, instruction.range.end());
    } else if (event.type != EventType::kFree) {
      StartState& start = program.start[event.tensor];
      const Tier tier = TierOf(event.store);
      start.value[tier] |= event.type == EventType::kSwapIn && !start.slot[tier];
      start.slot[tier] = true;
      program.uses_disk |= tier == Tier::kDisk;
    }
    program.instructions.Add(std::move(instruction));
  }
}

Program Assemble(std::shared_ptr<const Graph> graph, const Plan& plan) {
  Program program = {.graph = std::move(graph)};
  const IndexedVector<TensorId, Tensor>& tensors = program.graph->tensors;
  program.start.resize(tensors.size());
  for (const Resident& resident : plan.resident) {
    const Range range = {resident.offset, RoomFor(tensors[resident.tensor], resident.packed_bytes)};
    program.start[resident.tensor].resident = range;
    program.arena_bytes = std::max(program.arena_bytes, range.end());
  }
  AddInstructions(plan, program);
  // A value that no event loads still needs somewhere to rest.
  IndexedVector<TensorId, Tier> home(tensors.size(), Tier::kHost);
  for (const TensorId id : plan.starts_on_disk) home[id] = Tier::kDisk;
  for (const TensorId id : tensors.ids()) {
    StartState& start = program.start[id];
    const bool supplied = IsPersistent(tensors[id].kind) || tensors[id].kind == TensorKind::kInput;
    if (supplied && !start.resident && !start.slot[Tier::kHost] && !start.slot[Tier::kDisk]) {
      start.slot[home[id]] = start.value[home[id]] = true;
      program.uses_disk |= home[id] == Tier::kDisk;
    }
    if (start.slot[Tier::kHost]) program.host_bytes += AlignUp(tensors[id].bytes);
  }
  return program;
}

}  // namespace

absl::StatusOr<Program> Compile(std::shared_ptr<const Graph> graph, const Plan& plan) {
  SPILLWAY_RETURN_IF_ERROR(VerifyPlan(*graph, plan));
  const std::optional<Plan> safer = WithDroppedValuesStored(*graph, plan);
  return Assemble(std::move(graph), safer ? *safer : plan);
}

}  // namespace spillway::offload
