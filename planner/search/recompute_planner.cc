#include "planner/search/recompute_planner.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "planner/search/recompute/cut_sequences.h"
#include "planner/search/recompute/recompute_search.h"
#include "planner/search/recompute/versions.h"
#include "planner/search/residency/timeline.h"
#include "planner/search/swap_planner.h"

namespace spillway::search {
namespace {

size_t Descents(const SearchParameters& parameters) {
  return static_cast<size_t>(std::min(parameters.recompute.descents, parameters.rounds.workers));
}

class RecomputePlanner {
 public:
  RecomputePlanner(const Problem& problem, double scale, Rounds& rounds,
                   SearchStatistics& statistics)
      : problem_(problem),
        parameters_(problem.parameters()),
        scale_(scale),
        rounds_(rounds),
        statistics_(statistics),
        versions_(problem),
        workers_(rounds, RecomputeSearch(problem, versions_, rounds.NewSeed())) {}

  void Improve(std::optional<Candidate>& best) {
    const RecomputeParameters& recompute = parameters_.recompute;
    bool first = true;
    for (const double margin : std::span(recompute.margins).first(recompute.margins_tried)) {
      ChooseRepeats(margin, first);
      // Placement seldom beats the timeline, so a sequence is placed only if its timeline is ahead.
      const RecomputeSearch& search = workers_.best();
      const double promised_us =
          problem_.ToMicroseconds(search.timing().step + search.timing().wear);
      const double least_gain = std::exchange(first, false) ? 0 : recompute.least_margin_gain;
      if (rounds_.cancelled() || search.timing().host_excess > 0 ||
          (best && best->cost_us <= (1 + least_gain) * promised_us)) {
        return;
      }
      if (search.liveness().sequence.size() == problem_.graph().ops.size()) continue;
      absl::StatusOr<Candidate> found =
          PlanSwaps(search.liveness(), search.preference(),
                    scale_ * parameters_.work.swapping_with_repeats, rounds_, statistics_);
      if (!found.ok()) continue;
      std::optional<Candidate> candidate = *std::move(found);
      if (IsBetter(candidate, best)) best = std::move(candidate);
      if (best->cost_us <= (1 + recompute.placement_loss) * promised_us) return;
    }
  }

 private:
  double StepUs() const { return problem_.ToMicroseconds(workers_.best().timing().step); }

  // Each margin adds to the repeats of the one before. Only the first is worth exchanging repeats
  // for, since the later ones add few.
  void ChooseRepeats(double margin, bool exchange) {
    const Bytes budget =
        margin > 0 ? static_cast<Bytes>((1 - margin) * static_cast<double>(problem_.budget()))
                   : problem_.budget();
    const size_t descents = Descents(parameters_);
    const double descent_work = scale_ * parameters_.work.descent;
    workers_.RunRound(descents, [&](RecomputeSearch& search, size_t) { search.SetBudget(budget); });
    const double first_step_us = StepUs();
    // One further worker starts from the cut with fewest repeats, and one from the best of the
    // rest.
    const std::vector<Sequence> cuts = exchange && parameters_.IsOn(SearchMove::kRepeatAcrossCut)
                                           ? CutSequences(problem_, versions_)
                                           : std::vector<Sequence>();
    const size_t count = std::min(descents + std::min<size_t>(cuts.size(), 2), rounds_.workers());
    workers_.RunRound(count, [&](RecomputeSearch& search, size_t worker) {
      if (worker < descents) {
        search.Descend(descent_work);
      } else {
        search.DescendFrom(
            worker == descents ? std::span(cuts).first(1) : std::span(cuts).subspan(1),
            descent_work);
      }
    });
    if (exchange) {
      rounds_.Advance(static_cast<double>(descents) * descent_work);
      workers_.Improve(scale_ * parameters_.work.exchange, WorkPerRun(workers_.best().liveness()),
                       parameters_.recompute.exchange_pace,
                       [](RecomputeSearch& search, double work) { search.Exchange(work); });
    }
    statistics_.push_back({Stage::kRecomputation, budget, first_step_us, StepUs(),
                           workers_.TakeTally(), workers_.best().timing().host_excess});
  }

  const Problem& problem_;
  const SearchParameters& parameters_;
  double scale_;
  Rounds& rounds_;
  SearchStatistics& statistics_;
  Versions versions_;
  Workers<RecomputeSearch> workers_;
};

}  // namespace

double RecomputeWork(const SearchParameters& parameters) {
  const WorkParameters& work = parameters.work;
  return (static_cast<double>(Descents(parameters)) * work.descent) + work.exchange +
         (static_cast<double>(parameters.recompute.margins_tried) * work.swapping_with_repeats);
}

void ImproveByRecomputing(const Problem& problem, double scale, Rounds& rounds,
                          SearchStatistics& statistics, std::optional<Candidate>& best) {
  RecomputePlanner(problem, scale, rounds, statistics).Improve(best);
}

}  // namespace spillway::search
