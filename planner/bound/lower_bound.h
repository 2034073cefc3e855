// Step times that no plan can beat under a budget, found without planning. docs/bound.md has the
// proofs.
//
//   const LowerBounds bounds = FindLowerBounds(graph, hardware, {.budget_bytes = 8 * kGiB});

#ifndef SPILLWAY_PLANNER_BOUND_LOWER_BOUND_H_
#define SPILLWAY_PLANNER_BOUND_LOWER_BOUND_H_

#include <optional>
#include <span>

#include "base/bytes.h"
#include "proto/graph.h"
#include "proto/hardware.h"

namespace spillway {

struct BoundOptions {
  Bytes budget_bytes = 0;
  bool recompute = true;  // Ops that are marked recomputable may run again.
  bool use_disk = false;  // The disk's queues may copy beside the host's.
  std::optional<Bytes> host_budget_bytes;
  // Tensors that swap only with the disk, whatever `use_disk` says.
  std::span<const TensorId> in_files;
};

struct LowerBounds {
  double swap_only_us = 0;
  double with_options_us = 0;  // The same, unless some op may run again.
};

// The graph and the hardware are valid. The bounds are for the ops in graph order. The work is
// bounded, and the result is deterministic.
LowerBounds FindLowerBounds(const Graph& graph, const Hardware& hardware,
                            const BoundOptions& options);

}  // namespace spillway

#endif  // SPILLWAY_PLANNER_BOUND_LOWER_BOUND_H_
