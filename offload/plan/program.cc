#include "offload/plan/program.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/byte_range.h"
#include "proto/liveness.h"
#include "proto/memory_space.h"

namespace spillway::offload {
namespace {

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
      instruction.range =
          ByteRange::At(event.offset, RoomFor(graph.tensors[event.tensor], event.packed_bytes));
      program.arena_bytes = std::max(program.arena_bytes, instruction.range.end);
    } else if (event.type != EventType::kFree) {
      StartState& start = program.start[event.tensor];
      const MemorySpace space = SpaceOf(event.store);
      start.value[space] |= event.type == EventType::kSwapIn && !start.slot[space];
      start.slot[space] = true;
      program.uses_disk |= space == MemorySpace::kDisk;
    }
    program.instructions.Add(std::move(instruction));
  }
}

// A plan may free a resident that it will only overwrite, because the last step stored its value.
// No event loads that copy, but an abort goes back to it, so the first step must have it too.
void RequireCopiesOfFreedResidents(const Plan& plan, Program& program) {
  const Graph& graph = *program.graph;
  IndexedVector<TensorId, bool> written_or_stored(graph.tensors.size());
  IndexedVector<TensorId, bool> freed_as_it_came(graph.tensors.size());
  IndexedVector<TensorId, std::optional<MemorySpace>> last_store(graph.tensors.size());
  for (const PlanEvent& event : plan.events) {
    if (event.type == EventType::kCompute) {
      for (const TensorId id : graph.ops[event.op].writes) written_or_stored[id] = true;
    } else if (event.type == EventType::kSwapOut) {
      written_or_stored[event.tensor] = true;
      last_store[event.tensor] = SpaceOf(event.store);
    } else if (event.type == EventType::kFree && !written_or_stored[event.tensor]) {
      freed_as_it_came[event.tensor] = true;
    }
  }
  for (const Resident& resident : plan.resident) {
    const TensorId id = resident.tensor;
    PerSpace<bool>& value = program.start[id].value;
    if (freed_as_it_came[id] && last_store[id] && !value[MemorySpace::kHost] &&
        !value[MemorySpace::kDisk]) {
      value[*last_store[id]] = true;
    }
  }
}

}  // namespace

Program Compile(std::shared_ptr<const Graph> graph, const Plan& plan) {
  Program program = {.graph = std::move(graph)};
  const IndexedVector<TensorId, Tensor>& tensors = program.graph->tensors;
  program.start.resize(tensors.size());
  for (const Resident& resident : plan.resident) {
    const ByteRange range =
        ByteRange::At(resident.offset, RoomFor(tensors[resident.tensor], resident.packed_bytes));
    program.start[resident.tensor].resident = range;
    program.arena_bytes = std::max(program.arena_bytes, range.end);
  }
  AddInstructions(plan, program);
  RequireCopiesOfFreedResidents(plan, program);
  // A value that no event loads still needs somewhere to rest.
  IndexedVector<TensorId, MemorySpace> home(tensors.size(), MemorySpace::kHost);
  for (const TensorId id : plan.starts_on_disk) home[id] = MemorySpace::kDisk;
  for (const TensorId id : tensors.ids()) {
    StartState& start = program.start[id];
    const bool supplied = ComesFromOutside(tensors[id].kind);
    if (supplied && !start.resident && !start.slot[MemorySpace::kHost] &&
        !start.slot[MemorySpace::kDisk]) {
      start.slot[home[id]] = start.value[home[id]] = true;
      program.uses_disk |= home[id] == MemorySpace::kDisk;
    }
    if (start.slot[MemorySpace::kHost]) program.host_bytes += AlignUp(tensors[id].bytes);
  }
  return program;
}

}  // namespace spillway::offload
