#include "planner/search/swap_planner.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "base/bytes.h"
#include "base/random.h"
#include "base/status_macros.h"
#include "planner/search/moves.h"
#include "planner/search/parameters.h"
#include "planner/search/placement/pin_layout.h"
#include "planner/search/residency/eviction_search.h"
#include "planner/search/residency/timeline.h"

namespace spillway::search {
namespace {

// Only the winner outlives this, since every search owns a timeline as large as the graph.
EvictionSearch ChooseEvictions(const SequenceLiveness& liveness, const Preference& preference,
                               double work, Rounds& rounds, SearchStatistics& statistics) {
  const Problem& problem = *liveness.problem;
  const EvictionParameters& parameters = problem.parameters().eviction;
  Workers workers(rounds, EvictionSearch(liveness, problem.budget(), preference, rounds.NewSeed()));
  const auto step_us = [&] { return problem.ToMicroseconds(workers.best().timing().step); };
  const double first_step_us = step_us();
  const double run = WorkPerRun(liveness);
  workers.Improve(parameters.preference_share * work, run, parameters.preference_pace,
                  [&](EvictionSearch& search, double part) { search.TryPreferences(part / run); });
  workers.Improve(parameters.refine_share * work, run, parameters.refine_pace,
                  [&](EvictionSearch& search, double part) { search.Refine(part / run); });
  statistics.push_back({Stage::kEviction, problem.budget(), first_step_us, step_us(),
                        workers.TakeTally(), workers.best().timing().host_excess});
  return std::move(workers).TakeBest();
}

// Variants do not build on each other, so the workers share only the best plan, which tells them
// what is still worth placing.
class PlacementSearch {
 public:
  PlacementSearch(const SequenceLiveness& liveness, const EvictionSearch& chosen, Rounds& rounds)
      : liveness_(liveness),
        problem_(*liveness.problem),
        parameters_(problem_.parameters().placement),
        costs_(problem_.parameters().work),
        chosen_(chosen),
        rounds_(rounds),
        statistics_{.stage = Stage::kPlacement, .budget = problem_.budget()} {}

  // `evicted` is placed first. The variants start from the chosen search.
  absl::StatusOr<Candidate> Run(const Evicted& evicted, double work) {
    PlaceWithBothCuts(evicted, work);
    if (!best_ && !problem_.pins().empty()) {
      SPILLWAY_ASSIGN_OR_RETURN(pin_locations_, LayOutPins(problem_));
      PlaceWithBothCuts(evicted, 0);
    }
    AddWorkers(work);
    rounds_.Spend(work, problem_.parameters().rounds.most_work, /*idle_share=*/0,
                  [&](double round_work) { return PlaceVariants(round_work); });
    if (best_) return *std::move(best_);
    return absl::ResourceExhaustedError("found no place for every tensor");
  }

  const StageStatistics& statistics() const { return statistics_; }

 private:
  struct Worker {
    Random random;
    double work_left = 0;  // What a variant overspends is taken from the next round.
    // Of the round in hand.
    std::optional<Candidate> best;
    SearchMove best_move = SearchMove::kPlaceAgain;
    MoveTally tally;
  };

  void AddWorkers(double work) {
    const double affordable = work / (costs_.runs_per_placement * WorkPerPlacementRun(liveness_));
    const size_t count = std::min(
        rounds_.workers(),
        std::max(static_cast<size_t>(affordable), static_cast<size_t>(parameters_.least_workers)));
    for (size_t worker = 0; worker < count; ++worker) {
      workers_.push_back({Random(rounds_.NewSeed())});
    }
  }

  void PlaceWithBothCuts(const Evicted& evicted, double work) {
    PackOptions pack = {.capacity = problem_.budget(), .effort = 0};
    if (std::ranges::max(liveness_.live) <= problem_.budget()) {
      pack = {.effort = parameters_.fitting_pack_share * work / costs_.per_pack_effort};
    }
    constexpr std::array kCuts = {Cut::kAtPeak, Cut::kAtBoundary};
    std::array<Attempt, kCuts.size()> attempts;
    rounds_.Run(kCuts.size(), [&](size_t index) {
      attempts[index] = TryPlacement(
          liveness_, evicted,
          {problem_.budget(), parameters_.first_delay, kCuts[index], pack, pin_locations_});
    });
    for (Attempt& attempt : attempts) {
      statistics_.first_work += attempt.work;
      if (IsBetter(attempt.candidate, best_)) best_ = std::move(attempt.candidate);
    }
    if (best_) statistics_.first_step_us = statistics_.last_step_us = best_->prediction.step_us;
  }

  // Returns whether there was anything to gain.
  bool PlaceVariants(double round_work) {
    if (!CouldGain(best_, chosen_.timing())) return false;
    rounds_.Run(workers_.size(), [&](size_t index) {
      Worker& worker = workers_[index];
      worker.work_left += round_work / static_cast<double>(workers_.size());
      while (worker.work_left > 0 && CouldGain(worker.best, chosen_.timing())) {
        PlaceVariant(worker, round_work);
      }
    });
    Worker* winner = nullptr;
    for (Worker& worker : workers_) {
      statistics_.moves.Add(std::exchange(worker.tally, {}), /*won=*/false);
      if (IsBetter(worker.best, winner != nullptr ? winner->best : best_)) winner = &worker;
    }
    if (winner != nullptr) {
      const double step_us = winner->best->prediction.step_us;
      if (!best_) statistics_.first_step_us = statistics_.last_step_us = step_us;
      statistics_.moves.CountAccepted(winner->best_move, statistics_.last_step_us - step_us);
      statistics_.last_step_us = step_us;
      best_ = std::move(winner->best);
    }
    for (Worker& worker : workers_) worker.best.reset();
    return true;
  }

  // Whether placing evictions with this timing might beat the candidate.
  bool CouldGain(const std::optional<Candidate>& candidate, const Timing& timing) const {
    return timing.host_excess == 0 &&
           (!candidate ||
            candidate->cost_us > (1 + parameters_.close_enough) *
                                     problem_.ToMicroseconds(timing.step + timing.wear));
  }

  double DrawMargin(Random& random) const {
    if (random.Chance(parameters_.no_margin_chance)) return 0;
    const double largest = parameters_.largest_margin * (1 + random.Fraction()) / 2;
    return std::ldexp(largest, -static_cast<int>(random.Below(parameters_.margin_octaves)));
  }

  PlacementOptions DrawOptions(Random& random, Bytes timeline_budget, double round_work) const {
    PlacementOptions options = {.timeline_budget = timeline_budget};
    options.delay = parameters_.delays[random.Below(parameters_.delays.size())];
    options.cut = random.Chance(parameters_.cut_at_peak_chance) ? Cut::kAtPeak : Cut::kAtBoundary;
    options.pack = {problem_.budget(), random.Fraction() * parameters_.pack_share * round_work /
                                           costs_.per_pack_effort};
    if (random.Chance(parameters_.fixed_pins_chance)) options.pin_locations = pin_locations_;
    return options;
  }

  void PlaceVariant(Worker& worker, double round_work) const {
    const double margin = DrawMargin(worker.random);
    const uint64_t seed = worker.random.Next();
    const bool from_chosen = worker.random.Chance(parameters_.best_evictions_chance);
    const SearchMove move = !from_chosen ? SearchMove::kPlaceOtherEvictions
                            : margin > 0 ? SearchMove::kPlaceWithMargin
                                         : SearchMove::kPlaceAgain;
    if (!problem_.parameters().IsOn(move)) {
      worker.work_left -= WorkPerRun(liveness_);
      return;
    }
    worker.tally.CountTry(move);

    const Bytes budget =
        problem_.budget() - static_cast<Bytes>(margin * static_cast<double>(problem_.budget()));
    EvictionSearch search = from_chosen
                                ? EvictionSearch(chosen_, seed)
                                : EvictionSearch(liveness_, budget, chosen_.preference(), seed);
    if (from_chosen) search.LowerBudget(budget);
    const double runs =
        move == SearchMove::kPlaceAgain
            ? 0
            : std::min(parameters_.refine_share * round_work / WorkPerRun(liveness_),
                       parameters_.most_refine_runs);
    search.Refine(runs);
    worker.work_left -=
        (runs * WorkPerRun(liveness_)) + (costs_.runs_per_variant * WorkPerPlacementRun(liveness_));
    if (!CouldGain(IsBetter(worker.best, best_) ? worker.best : best_, search.timing())) return;

    Attempt attempt =
        TryPlacement(liveness_, search.evicted(), DrawOptions(worker.random, budget, round_work));
    worker.work_left -= attempt.work;
    if (!IsBetter(attempt.candidate, worker.best)) return;
    worker.best = std::move(attempt.candidate);
    worker.best_move = move;
  }

  const SequenceLiveness& liveness_;
  const Problem& problem_;
  const PlacementParameters& parameters_;
  const WorkParameters& costs_;
  const EvictionSearch& chosen_;
  Rounds& rounds_;
  std::vector<Location> pin_locations_;  // Empty unless placement failed without them.
  std::vector<Worker> workers_;
  std::optional<Candidate> best_;
  StageStatistics statistics_;
};

}  // namespace

absl::StatusOr<Candidate> PlanSwaps(const SequenceLiveness& liveness, const Preference& preference,
                                    double work, Rounds& rounds, SearchStatistics& statistics) {
  const Problem& problem = *liveness.problem;
  std::optional<Evicted> by_span;
  if (problem.options().strategy == Strategy::kSpan) {
    by_span = EvictBySpan(liveness, problem.budget()).evicted();
    work = 0;
  }
  const EvictionSearch chosen = ChooseEvictions(liveness, preference, work, rounds, statistics);
  const EvictionParameters& shares = problem.parameters().eviction;
  PlacementSearch placement(liveness, chosen, rounds);
  absl::StatusOr<Candidate> best =
      placement.Run(by_span ? *by_span : chosen.evicted(),
                    std::max(0.0, 1 - shares.preference_share - shares.refine_share) * work);
  statistics.push_back(placement.statistics());
  return best;
}

}  // namespace spillway::search
