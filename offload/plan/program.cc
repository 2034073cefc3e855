#include "offload/plan/program.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/byte_range.h"
#include "offload/plan/placed_range.h"
#include "proto/liveness.h"
#include "proto/memory_space.h"

namespace spillway::offload {
namespace {

void AddInstructions(const Plan& plan, Program& program) {
  const Graph& graph = *program.graph;
  const Dependencies dependencies(graph, plan);
  program.repeated.resize(graph.ops.size());
  program.instructions.reserve(plan.events.size());
  for (const EventIndex index : plan.events.ids()) {
    const PlanEvent& event = plan.events[index];
    const std::span<const Wait> waits = dependencies.WaitsOf(index);
    Instruction instruction = {.event = event,
                               .awaited = dependencies.IsAwaited(index),
                               .waits = {waits.begin(), waits.end()}};
    if (event.type == EventType::kCompute) {
      program.repeated[event.op] = event.repeat;
      program.recomputes |= event.repeat;
    } else if (event.type == EventType::kMalloc || event.type == EventType::kMove) {
      instruction.range = RangeOf(graph, event);
      program.arena_bytes = std::max(program.arena_bytes, instruction.range.end);
    } else if (event.type == EventType::kSwapIn && program.start[event.tensor].resident &&
               graph.tensors[event.tensor].kind == TensorKind::kInput) {
      instruction.arrival = true;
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

// Each run of overlapping slots takes its own stretch of the block, without the gaps between runs.
void FindSharedSlots(const Plan& plan, Program& program) {
  std::vector<std::pair<ByteRange, TensorId>> slots;
  for (const PlannedSlot& slot : plan.slots) {
    const Bytes room = AlignUp(program.graph->tensors[slot.tensor].bytes);
    if (slot.store == Store::kHost && room > 0) {
      slots.emplace_back(ByteRange::At(slot.offset, room), slot.tensor);
    }
  }
  std::ranges::sort(slots, {}, [](const auto& slot) { return slot.first.begin; });
  program.shared_slots.resize(program.graph->tensors.size());
  for (size_t first = 0, last = 0; first < slots.size(); first = last) {
    ByteRange run = slots[first].first;
    for (; last < slots.size() && slots[last].first.begin < run.end; ++last) {
      run.end = std::max(run.end, slots[last].first.end);
    }
    if (last == first + 1) continue;
    for (const auto& [range, id] : std::span(slots).subspan(first, last - first)) {
      program.shared_slots[id] =
          ByteRange::At(program.shared_bytes + range.begin - run.begin, range.bytes());
      program.start[id].slot[MemorySpace::kHost] = false;
    }
    program.shared_bytes += run.bytes();
  }
  program.host_bytes = program.shared_bytes;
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
    const ByteRange range = RangeOf(*program.graph, resident);
    program.start[resident.tensor].resident = range;
    program.arena_bytes = std::max(program.arena_bytes, range.end);
  }
  AddInstructions(plan, program);
  FindSharedSlots(plan, program);
  RequireCopiesOfFreedResidents(plan, program);
  // A value that no event loads still needs somewhere to rest.
  IndexedVector<TensorId, MemorySpace> home(tensors.size(), MemorySpace::kHost);
  for (const TensorId id : plan.starts_on_disk) home[id] = MemorySpace::kDisk;
  for (const TensorId id : tensors.ids()) {
    StartState& start = program.start[id];
    const bool supplied = ComesFromOutside(tensors[id].kind);
    if (supplied && !start.resident && !start.slot[MemorySpace::kHost] &&
        !start.slot[MemorySpace::kDisk]) {
      start.slot[home[id]] = start.value[home[id]] = start.rests = true;
      program.uses_disk |= home[id] == MemorySpace::kDisk;
    }
    if (start.slot[MemorySpace::kHost]) program.host_bytes += AlignUp(tensors[id].bytes);
  }
  return program;
}

}  // namespace spillway::offload
