// A first choice for a step whose weights stream from the disk, as in decoding.
//
// Belady's rule keeps the first layers, and the disk then idles while they run. It is better to
// keep tensors from all over the step, and to pass the others through a window that is just large
// enough for the disk to read one while the ops use another:
//
//   compute    a b     c d     e f    | a b          b, d and f stay
//   disk       [  c   ][  e   ][  a   ][  c   ]      a is loaded ahead of the boundary

#ifndef SPILLWAY_PLANNER_SEARCH_RESIDENCY_STREAMING_H_
#define SPILLWAY_PLANNER_SEARCH_RESIDENCY_STREAMING_H_

#include <optional>

#include "planner/search/residency/evictions.h"
#include "planner/search/residency/sequence_liveness.h"

namespace spillway::search {

// The best of a few windows, as many as the work pays for. None unless persistent tensors come from
// the disk, and the step's own values can all stay on the device.
std::optional<Preference> ChooseStreaming(const SequenceLiveness& liveness, double work);

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_RESIDENCY_STREAMING_H_
