// One try at giving addresses to a choice of evictions, judged by the simulator. It takes them
// through the stages of this folder: schedule.h, unplaced_plan.h, hints.h and placer.h.

#ifndef SPILLWAY_PLANNER_SEARCH_PLACEMENT_ATTEMPT_H_
#define SPILLWAY_PLANNER_SEARCH_PLACEMENT_ATTEMPT_H_

#include <optional>
#include <span>

#include "base/bytes.h"
#include "planner/check/simulator.h"
#include "planner/pack/pack.h"
#include "planner/search/placement/hints.h"
#include "planner/search/placement/unplaced_plan.h"
#include "planner/search/residency/evictions.h"
#include "planner/search/residency/sequence_liveness.h"
#include "proto/plan.h"

namespace spillway::search {

struct Candidate {
  Plan plan;
  Prediction prediction;
  double cost_us = 0;  // The step and its wear (disk_wear.h).
};

// By cost, then by bytes copied, then by the size of the arena. Any candidate is better than
// none.
bool IsBetter(const std::optional<Candidate>& one, const std::optional<Candidate>& other);

struct PlacementOptions {
  Bytes timeline_budget = 0;  // Below the real one, it leaves room for fragmentation.
  double delay = 0.5;         // As for RelaxedSchedule.
  Cut cut = Cut::kAtPeak;
  PackOptions pack;
  std::span<const Location> pin_locations;  // As for PlaceTensors.
};

struct Attempt {
  std::optional<Candidate> candidate;
  double work = 0;  // As for WorkPerRun.
};

Attempt TryPlacement(const SequenceLiveness& liveness, const Evicted& evicted,
                     const PlacementOptions& options);

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_PLACEMENT_ATTEMPT_H_
