#include "offload/plan/fitted_plan.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <tuple>
#include <utility>
#include <vector>

#include "base/index.h"
#include "offload/plan/input_arrival.h"
#include "offload/plan/placed_range.h"
#include "proto/liveness.h"

namespace spillway::offload {
namespace {

// Each takes a few passes over the plan, so only the largest inputs get one.
constexpr size_t kMostArrivals = 64;

using Flags = IndexedVector<TensorId, bool>;

void SendToDisk(const Graph& graph, const Flags& sent, Plan& plan) {
  for (PlanEvent& event : plan.events) {
    if (IsSwap(event) && sent[event.tensor]) event.store = Store::kDisk;
  }
  Flags swapped(sent.size());
  Bytes end = StoreBytes(graph, plan, Store::kDisk);
  std::erase_if(plan.slots, [&](const PlannedSlot& slot) {
    swapped[slot.tensor] = true;
    return sent[slot.tensor];
  });
  std::erase_if(plan.starts_on_disk, [&](TensorId id) { return sent[id]; });
  for (const TensorId id : graph.tensors.ids()) {
    if (!sent[id]) continue;
    if (ComesFromOutside(graph.tensors[id].kind)) plan.starts_on_disk.push_back(id);
    if (!swapped[id]) continue;
    plan.slots.push_back({id, Store::kDisk, end});
    end += AlignUp(graph.tensors[id].bytes);
  }
}

Bytes EndOfUsedRoom(const Graph& graph, const Plan& plan) {
  Bytes end = 0;
  for (const Resident& resident : plan.resident) end = std::max(end, RangeOf(graph, resident).end);
  for (const PlanEvent& event : plan.events) {
    if (Places(event)) end = std::max(end, RangeOf(graph, event).end);
  }
  return AlignUp(end);
}

// Inputs come first, since they are written in every step, and small ones before large.
std::vector<TensorId> NeedlesslyOnDisk(const Graph& graph, const Plan& plan,
                                       const Flags& borrowed) {
  Flags bound = borrowed;
  for (const Resident& resident : plan.resident) bound[resident.tensor] = true;
  for (const PlanEvent& event : plan.events) {
    if (event.type == EventType::kMalloc && IsPersistent(graph.tensors[event.tensor].kind)) {
      bound[event.tensor] = true;
    }
  }
  for (const Op& op : graph.ops) {
    // The plan may load the old value again, for a recomputation.
    for (const TensorId id : op.writes) bound[id] = true;
    for (const ContiguousGroup& group : op.contiguous) {
      for (const TensorId id : group.tensors) bound[id] = true;
    }
  }
  std::vector<TensorId> found = plan.starts_on_disk;
  std::erase_if(found, [&](TensorId id) { return bound[id]; });
  std::ranges::sort(found, {}, [&](TensorId id) {
    return std::tuple(IsPersistent(graph.tensors[id].kind), graph.tensors[id].bytes, id);
  });
  found.erase(std::ranges::unique(found).begin(), found.end());
  return found;
}

void UseSpareRoom(const Graph& graph, const Flags& borrowed, Bytes arena_bytes, Plan& plan) {
  Flags settled(graph.tensors.size());
  Bytes end = EndOfUsedRoom(graph, plan);
  for (const TensorId id : NeedlesslyOnDisk(graph, plan, borrowed)) {
    const Bytes room = AlignUp(graph.tensors[id].bytes);
    if (room > arena_bytes - end) continue;
    plan.resident.push_back({id, std::exchange(end, end + room)});
    settled[id] = true;
  }
  IndexedVector<EventIndex, PlanEvent> events;
  for (const PlanEvent& event : plan.events) {
    if (event.type == EventType::kCompute || !settled[event.tensor]) events.Add(event);
  }
  plan.events = std::move(events);
  std::erase_if(plan.slots, [&](const PlannedSlot& slot) { return settled[slot.tensor]; });
  std::erase_if(plan.starts_on_disk, [&](TensorId id) { return settled[id]; });
}

}  // namespace

Plan FitPlan(const Graph& graph, Plan plan, const Circumstances& circumstances) {
  Flags borrowed(graph.tensors.size());
  for (const TensorId id : circumstances.borrowed) borrowed[id] = true;
  // A plan that uses both stores may keep two values of a tensor.
  const bool sends_all = circumstances.disk_only &&
                         std::ranges::count(plan.slots, Store::kDisk, &PlannedSlot::store) == 0;
  SendToDisk(graph, sends_all ? Flags(graph.tensors.size(), true) : borrowed, plan);
  UseSpareRoom(graph, borrowed, circumstances.arena_bytes, plan);
  std::vector<TensorId> inputs = plan.starts_on_disk;
  std::erase_if(inputs, [&](TensorId id) { return IsPersistent(graph.tensors[id].kind); });
  std::ranges::stable_sort(inputs, std::greater(),
                           [&](TensorId id) { return graph.tensors[id].bytes; });
  inputs.resize(std::min(inputs.size(), kMostArrivals));
  for (const TensorId id : inputs) LetInputArrive(graph, id, circumstances.arena_bytes, plan);
  return plan;
}

}  // namespace spillway::offload
