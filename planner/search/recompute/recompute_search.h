// Looks for the repeats that give the shortest step, with swapping planned for whatever remains.
//
// Each stall of the timeline names positions where room is short. Values that are idle there are
// dropped, cheapest per byte first, until the copies no longer delay the ops: what is left to swap
// is then what would be dearest to compute again. Repeats are afterwards exchanged at random.
//
// In the example (search.h), one chain removes the only stall, and the step takes 120 us:
//
//   op      0  1  2  3  0  4  5
//   a       #  #        #  #         two live ranges, and no gap
//   live    3  4  4  5  4  5  2

#ifndef SPILLWAY_PLANNER_SEARCH_RECOMPUTE_RECOMPUTE_SEARCH_H_
#define SPILLWAY_PLANNER_SEARCH_RECOMPUTE_RECOMPUTE_SEARCH_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/random.h"
#include "planner/search/moves.h"
#include "planner/search/parameters.h"
#include "planner/search/problem.h"
#include "planner/search/recompute/chains.h"
#include "planner/search/recompute/versions.h"
#include "planner/search/residency/eviction_search.h"
#include "planner/search/residency/sequence_liveness.h"
#include "planner/search/statistics.h"

namespace spillway::search {

class RecomputeSearch {
 public:
  // SetBudget or Adopt must be called first.
  RecomputeSearch(const Problem& problem, const Versions& versions, uint64_t seed);

  // Starts from the state of another search, with its own random numbers.
  RecomputeSearch(const RecomputeSearch& other, uint64_t seed);

  // Times the best sequence so far, at first the graph's order, under a budget that then applies.
  void SetBudget(Bytes budget);

  // Drops values in batches for as long as that pays. Less `work` makes for larger batches.
  void Descend(double work);
  // The same from the best of these sequences, whose result counts only if it is better.
  void DescendFrom(std::span<const Sequence> starts, double work);

  // Takes repeats back and adds others, a few at a time. What it overspends is taken from the next
  // call.
  void Exchange(double work);

  // Goes on from the state of another search, with its own random numbers.
  void Adopt(const RecomputeSearch& other);

  // The moves since the last call.
  MoveTally TakeTally() { return std::exchange(tally_, {}); }

  const SequenceLiveness& liveness() const { return best_->liveness; }
  const Preference& preference() const { return best_->preference; }
  const Timing& timing() const { return best_->timing; }

 private:
  // A sequence, with its swaps planned by Belady's rule. It never changes, so searches share it.
  struct State {
    SequenceLiveness liveness;
    Preference preference;
    Timing timing;
    std::vector<Stall> stalls;
    Ticks stalled = 0;
  };
  using StatePtr = std::shared_ptr<const State>;

  // These three return null if they find no valid sequence that fits.
  StatePtr Evaluate(Sequence sequence, const Preference& preference, double preference_runs = 0);
  StatePtr WithDrops(const State& state, double share, double noise);
  StatePtr WithoutSome(const State& state);
  std::vector<Chain> ListChains(const State& state, double noise);
  void Descend(StatePtr state, double work, SearchMove move);
  void AddWhileItPays(StatePtr state, SearchMove move);
  bool KeepIfBetter(const StatePtr& state, SearchMove move);
  bool IsOn(SearchMove move) const { return problem_.parameters().IsOn(move); }

  const Problem& problem_;
  const RecomputeParameters& parameters_;
  const WorkParameters& costs_;
  const Versions& versions_;
  Random random_;
  Bytes budget_;
  Bytes tolerated_ = 0;  // The most that any op may need.
  double work_left_ = 0;
  double time_per_byte_ = 0;  // Of the dearest chain taken lately.
  StatePtr best_;
  MoveTally tally_;
};

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_RECOMPUTE_RECOMPUTE_SEARCH_H_
