#include "offload/plan/input_arrival.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "base/byte_range.h"
#include "base/index.h"
#include "offload/plan/placed_range.h"

namespace spillway::offload {
namespace {

using Ranges = std::vector<ByteRange>;

bool IsClear(ByteRange range, const Ranges& taken) {
  return std::ranges::none_of(taken, [&](ByteRange other) { return other.Overlaps(range); });
}

std::optional<ByteRange> FirstFit(Bytes room, Ranges taken, Bytes arena_bytes) {
  std::ranges::sort(taken, {}, &ByteRange::begin);
  Bytes start = 0;
  for (const ByteRange other : taken) {
    if (other.begin >= start + room) break;
    start = std::max(start, AlignUp(other.end));
  }
  return start + room <= arena_bytes ? std::optional(ByteRange::At(start, room)) : std::nullopt;
}

// The MALLOC of an input that has only one, and that is loaded once, before any op writes it.
std::optional<EventIndex> OnlyStayOf(const Graph& graph, TensorId input, const Plan& plan) {
  std::vector<EventIndex> mallocs;
  int swaps = 0;
  bool loaded = false;
  for (const EventIndex index : plan.events.ids()) {
    const PlanEvent& event = plan.events[index];
    if (event.type == EventType::kCompute) {
      if (!loaded && std::ranges::count(graph.ops[event.op].writes, input) > 0) return std::nullopt;
      continue;
    }
    if (event.tensor != input) continue;
    if (event.type == EventType::kMalloc) mallocs.push_back(index);
    if (IsSwap(event)) ++swaps;
    loaded |= event.type == EventType::kSwapIn;
  }
  return mallocs.size() == 1 && swaps == 1 && loaded ? std::optional(mallocs[0]) : std::nullopt;
}

// What is still on the device as the step ends, other than the residents.
std::map<TensorId, ByteRange> Leftovers(const Graph& graph, const Plan& plan) {
  std::map<TensorId, ByteRange> placed;
  for (const PlanEvent& event : plan.events) {
    if (Places(event)) placed[event.tensor] = RangeOf(graph, event);
    if (event.type == EventType::kFree) placed.erase(event.tensor);
  }
  for (const Resident& resident : plan.resident) placed.erase(resident.tensor);
  return placed;
}

// The events that leave the range free at the step's end, and the input off the device.
std::optional<std::vector<PlanEvent>> Vacate(const Graph& graph, const Plan& plan, TensorId input,
                                             ByteRange range, Bytes arena_bytes) {
  std::vector<PlanEvent> events;
  std::vector<TensorId> in_the_way;
  Ranges taken = {range};
  for (const Resident& resident : plan.resident) taken.push_back(RangeOf(graph, resident));
  for (const auto& [id, left] : Leftovers(graph, plan)) {
    const bool is_output = graph.tensors[id].kind == TensorKind::kOutput;
    if (!is_output && (id == input || left.Overlaps(range))) {
      events.push_back({.type = EventType::kFree, .tensor = id});
      continue;
    }
    taken.push_back(left);
    if (left.Overlaps(range)) in_the_way.push_back(id);
  }
  for (const TensorId output : in_the_way) {
    const std::optional<ByteRange> hole =
        FirstFit(AlignUp(graph.tensors[output].bytes), taken, arena_bytes);
    if (!hole) return std::nullopt;
    taken.push_back(*hole);
    events.push_back({.type = EventType::kMove, .tensor = output, .offset = hole->begin});
  }
  return events;
}

}  // namespace

void LetInputArrive(const Graph& graph, TensorId input, Bytes arena_bytes, Plan& plan) {
  const Tensor& tensor = graph.tensors[input];
  const std::optional<EventIndex> stay = OnlyStayOf(graph, input, plan);
  // A held value may have only its stored copy after its last use.
  if (!stay || tensor.held_until || tensor.bytes == 0) return;

  Ranges used_before;
  for (const Resident& resident : plan.resident) used_before.push_back(RangeOf(graph, resident));
  for (const EventIndex index : IndexRange(*stay)) {
    if (Places(plan.events[index])) used_before.push_back(RangeOf(graph, plan.events[index]));
  }
  const PlanEvent first = plan.events[*stay];
  Resident arrival = {input, first.offset, first.packed_bytes};
  const bool in_place = IsClear(RangeOf(graph, first), used_before);
  if (!in_place) {
    used_before.push_back(RangeOf(graph, first));
    const std::optional<ByteRange> hole = FirstFit(AlignUp(tensor.bytes), used_before, arena_bytes);
    if (!hole) return;
    arrival = {input, hole->begin};
  }
  const std::optional<std::vector<PlanEvent>> vacating =
      Vacate(graph, plan, input, RangeOf(graph, arrival), arena_bytes);
  if (!vacating) return;

  IndexedVector<EventIndex, PlanEvent> events;
  for (const EventIndex index : plan.events.ids()) {
    PlanEvent event = plan.events[index];
    if (index == *stay) event.type = EventType::kMove;
    if ((index != *stay || !in_place) && (!IsSwap(event) || event.tensor != input))
      events.Add(event);
  }
  for (const PlanEvent& event : *vacating) events.Add(event);
  events.Add({.type = EventType::kMalloc,
              .tensor = input,
              .offset = arrival.offset,
              .packed_bytes = arrival.packed_bytes});
  events.Add({.type = EventType::kSwapIn, .tensor = input});
  plan.events = std::move(events);
  plan.resident.push_back(arrival);
  std::erase_if(plan.slots, [&](const PlannedSlot& slot) { return slot.tensor == input; });
  std::erase(plan.starts_on_disk, input);
}

}  // namespace spillway::offload
