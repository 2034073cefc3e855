#include "proto/plan.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "base/bytes.h"
#include "base/index.h"
#include "proto/graph.h"

namespace spillway {

Bytes StoreBytes(const Graph& graph, const Plan& plan, Store store) {
  Bytes end = 0;
  for (const PlannedSlot& slot : plan.slots) {
    if (slot.store != store) continue;
    end = std::max(end, slot.offset + AlignUp(graph.tensors[slot.tensor].bytes));
  }
  return end;
}

Plan WithRepeatsAndSlots(const Graph& graph, Plan plan) {
  IndexedVector<OpIndex, uint8_t> has_run(graph.ops.size());
  IndexedVector<TensorId, std::array<bool, kStores.size()>> has_slot(graph.tensors.size());
  std::array<Bytes, kStores.size()> taken = {};
  plan.slots.clear();
  for (PlanEvent& event : plan.events) {
    event.repeat = event.type == EventType::kCompute && graph.ops.contains(event.op) &&
                   std::exchange(has_run[event.op], 1) != 0;
    const auto store = static_cast<size_t>(event.store);
    if (!IsSwap(event) || !graph.tensors.contains(event.tensor) || store >= kStores.size() ||
        std::exchange(has_slot[event.tensor][store], true)) {
      continue;
    }
    plan.slots.push_back({event.tensor, event.store, taken[store]});
    taken[store] += AlignUp(graph.tensors[event.tensor].bytes);
  }
  return plan;
}

}  // namespace spillway
