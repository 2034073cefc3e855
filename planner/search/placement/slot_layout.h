// Gives each swapped tensor an offset in its store.
//
// Slots lie one after another where the host budget allows it, and always on the disk. Otherwise
// activations and gradients share the room above the other tensors' slots. Each has its slot from
// its first swap-out until the op for which it last returns. No later swap can start before that op
// has ended, so sharing never delays a copy.

#ifndef SPILLWAY_PLANNER_SEARCH_PLACEMENT_SLOT_LAYOUT_H_
#define SPILLWAY_PLANNER_SEARCH_PLACEMENT_SLOT_LAYOUT_H_

#include <span>

#include "planner/search/parameters.h"
#include "proto/graph.h"
#include "proto/plan.h"

namespace spillway::search {

// Completes a plan whose ops are in graph order, with its repeats, slots and `starts_on_disk`. What
// does not fit on the host goes to the disk if `use_disk`, and otherwise ends past the host budget.
// The tensors `in_files` start on the disk, and their slots lie above all that are ever written.
Plan LayOutSlots(const Graph& graph, Plan plan, bool use_disk, const StoreParameters& parameters,
                 std::span<const TensorId> in_files = {});

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_PLACEMENT_SLOT_LAYOUT_H_
