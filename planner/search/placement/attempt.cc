#include "planner/search/placement/attempt.h"

#include <optional>
#include <tuple>
#include <utility>

#include "planner/search/disk_wear.h"
#include "planner/search/parameters.h"
#include "planner/search/placement/placer.h"
#include "planner/search/placement/schedule.h"
#include "planner/search/residency/timeline.h"

namespace spillway::search {

bool IsBetter(const std::optional<Candidate>& one, const std::optional<Candidate>& other) {
  if (!one || !other) return one.has_value();
  const auto key = [](const Candidate& candidate) {
    const Prediction& prediction = candidate.prediction;
    return std::tuple(candidate.cost_us, prediction.h2d_bytes + prediction.d2h_bytes,
                      prediction.arena_bytes);
  };
  return key(*one) < key(*other);
}

Attempt TryPlacement(const SequenceLiveness& liveness, const Evicted& evicted,
                     const PlacementOptions& options) {
  const Problem& problem = *liveness.problem;
  Timeline timeline(liveness);
  TimelineTrace trace;
  timeline.Run(evicted, options.timeline_budget, &trace);
  UnplacedPlan unplaced = OrderEvents(liveness, evicted,
                                      problem.options().strategy == Strategy::kSpan
                                          ? SynchronousSchedule(liveness, evicted)
                                          : RelaxedSchedule(liveness, trace, options.delay));
  const Bytes height = AddHints(liveness, options.cut, options.pack, unplaced);
  int64_t visits = 0;
  std::optional<Plan> plan =
      PlaceTensors(liveness, unplaced, timeline.stores(), options.pin_locations, visits);
  const WorkParameters& costs = problem.parameters().work;
  Attempt attempt{.work = (costs.runs_per_placement * WorkPerPlacementRun(liveness)) +
                          (costs.per_room_visit * static_cast<double>(visits))};
  // Pack stops as soon as it is within the budget, which is mostly at once.
  if (height > problem.budget()) attempt.work += options.pack.effort * costs.per_pack_effort;
  if (plan) {
    const Prediction prediction = Simulate(problem.graph(), *plan, problem.options().hardware);
    DiskWear wear(problem.options().hardware, problem.parameters().stores);
    wear.AddWrites(problem.graph(), *plan);
    attempt.candidate = {*std::move(plan), prediction,
                         prediction.step_us + wear.CostUs(prediction.step_us)};
  }
  return attempt;
}

}  // namespace spillway::search
