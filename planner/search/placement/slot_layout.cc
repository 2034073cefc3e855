#include "planner/search/placement/slot_layout.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/index.h"
#include "planner/pack/pack.h"
#include "proto/liveness.h"

namespace spillway::search {
namespace {

// For each tensor that swaps with the host, the events over which it needs its slot.
IndexedVector<TensorId, Buffer> HostLifetimes(const Graph& graph, const Plan& plan) {
  IndexedVector<TensorId, Buffer> lifetimes(graph.tensors.size());
  IndexedVector<TensorId, uint8_t> returning(graph.tensors.size());
  IndexedVector<OpIndex, int64_t> first_run(graph.ops.size());
  for (const EventIndex index : plan.events.ids()) {
    const PlanEvent& event = plan.events[index];
    if (IsFirstRun(event)) first_run[event.op] = index.value();
    if (event.type == EventType::kCompute) {
      for (const TensorId id : graph.ops[event.op].reads) {
        if (std::exchange(returning[id], 0) != 0) lifetimes[id].upper = index.value();
      }
    } else if (IsSwap(event) && event.store == Store::kHost) {
      Buffer& lifetime = lifetimes[event.tensor];
      if (lifetime.upper == 0) lifetime.lower = index.value();
      lifetime.upper = index.value() + 1;
      lifetime.size = AlignUp(graph.tensors[event.tensor].bytes);
      returning[event.tensor] = event.type == EventType::kSwapIn ? 1 : 0;
    }
  }
  for (const TensorId id : graph.tensors.ids()) {
    if (const std::optional<OpIndex> end = graph.tensors[id].held_until) {
      lifetimes[id].upper = std::max(lifetimes[id].upper, first_run[*end]);
    }
  }
  return lifetimes;
}

void ShareHostRoom(const Graph& graph, Plan& plan, const StoreParameters& parameters) {
  const IndexedVector<TensorId, Buffer> lifetimes = HostLifetimes(graph, plan);
  Bytes floor = 0;
  std::vector<PlannedSlot*> sharing;
  std::vector<Buffer> buffers;
  for (PlannedSlot& slot : plan.slots) {
    if (slot.store != Store::kHost) continue;
    if (MayShareSlot(graph.tensors[slot.tensor].kind)) {
      sharing.push_back(&slot);
      buffers.push_back(lifetimes[slot.tensor]);
    } else {
      slot.offset = std::exchange(floor, floor + lifetimes[slot.tensor].size);
    }
  }
  const Bytes capacity = std::max<Bytes>(*plan.host_budget_bytes - floor, 0);
  const Packing packing = Pack(buffers, {.capacity = capacity, .effort = parameters.pack_effort});
  for (size_t index = 0; index < sharing.size(); ++index) {
    sharing[index]->offset = floor + packing.offsets[index];
  }
}

void SendExcessToDisk(const Graph& graph, Plan& plan) {
  IndexedVector<TensorId, bool> sent(graph.tensors.size());
  Bytes disk_bytes = StoreBytes(graph, plan, Store::kDisk);
  for (PlannedSlot& slot : plan.slots) {
    const Bytes room = AlignUp(graph.tensors[slot.tensor].bytes);
    if (slot.store != Store::kHost || slot.offset + room <= *plan.host_budget_bytes) continue;
    slot = {slot.tensor, Store::kDisk, std::exchange(disk_bytes, disk_bytes + room)};
    sent[slot.tensor] = true;
  }
  for (PlanEvent& event : plan.events) {
    if (IsSwap(event) && sent[event.tensor]) event.store = Store::kDisk;
  }
}

void PutFilesLast(const Graph& graph, const IndexedVector<TensorId, bool>& in_file, Plan& plan) {
  Bytes end = 0;
  for (const bool files : {false, true}) {
    for (PlannedSlot& slot : plan.slots) {
      if (slot.store != Store::kDisk || in_file[slot.tensor] != files) continue;
      slot.offset = std::exchange(end, end + AlignUp(graph.tensors[slot.tensor].bytes));
    }
  }
}

// If the host `spills`, a tensor that is never swapped takes no room there either.
std::vector<TensorId> StartingOnDisk(const Graph& graph, const Plan& plan, bool spills,
                                     const IndexedVector<TensorId, bool>& in_file) {
  IndexedVector<TensorId, bool> on_host(graph.tensors.size());
  for (const PlannedSlot& slot : plan.slots) on_host[slot.tensor] = slot.store == Store::kHost;
  std::vector<TensorId> starting;
  for (const TensorId id : graph.tensors.ids()) {
    if (in_file[id] || (spills && ComesFromOutside(graph.tensors[id].kind) && !on_host[id])) {
      starting.push_back(id);
    }
  }
  return starting;
}

}  // namespace

Plan LayOutSlots(const Graph& graph, Plan plan, bool use_disk, const StoreParameters& parameters,
                 std::span<const TensorId> in_files) {
  plan = WithRepeatsAndSlots(graph, std::move(plan));
  plan.version = kPlanVersion;
  if (plan.host_budget_bytes && StoreBytes(graph, plan, Store::kHost) > *plan.host_budget_bytes) {
    ShareHostRoom(graph, plan, parameters);
  }
  const bool spills = use_disk && plan.host_budget_bytes;
  if (!spills && in_files.empty()) return plan;
  if (spills) SendExcessToDisk(graph, plan);
  IndexedVector<TensorId, bool> in_file(graph.tensors.size());
  for (const TensorId id : in_files) in_file[id] = true;
  if (!in_files.empty()) PutFilesLast(graph, in_file, plan);
  plan.starts_on_disk = StartingOnDisk(graph, plan, spills, in_file);
  return plan;
}

}  // namespace spillway::search
