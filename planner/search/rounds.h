// Spreads the search over logical workers, so that neither the number of threads nor their timing
// can change the plan. In a round, each worker does a counted amount of work with random numbers of
// its own. Only when all have finished are their results compared, in the order of the workers.
//
//   worker 0   |--------|  |              |--------|  |
//   worker 1   |------|    |  all adopt   |--------|  |  all adopt
//   worker 2   |--------|  |  the winner  |-------|   |  the winner
//   worker 3   |-------|   |              |--------|  |

#ifndef SPILLWAY_PLANNER_SEARCH_ROUNDS_H_
#define SPILLWAY_PLANNER_SEARCH_ROUNDS_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "planner/search/parameters.h"
#include "planner/search/statistics.h"

namespace spillway::search {

// Runs the rounds of one plan, and tells the user's callback how much of the work is done.
class Rounds {
 public:
  // The parameters and the callback must outlive this.
  Rounds(const RoundParameters& parameters, const std::function<bool(double)>& progress,
         double total_work);

  size_t workers() const { return static_cast<size_t>(parameters_.workers); }
  bool cancelled() const { return cancelled_; }

  // Seeds differ from call to call, so a stage that runs twice on the same input tries new things.
  // Only the thread that runs the rounds may ask, which keeps their order fixed.
  uint64_t NewSeed() { return next_seed_++; }

  // Starts the seeds again, so that what follows does not depend on what ran before.
  void RestartSeeds() { next_seed_ = first_seed_; }

  // Calls `job` for each of the first `count` workers, and waits for all of them.
  void Run(size_t count, absl::FunctionRef<void(size_t)> job) const;

  // Reports the work as done.
  void Advance(double work);

  // Spends the work in equal rounds of at most `round_work`, by calling `round` with the work of
  // one. It returns whether it made progress, and the rest is skipped once `idle_share` of
  // the rounds, in a row, have not.
  void Spend(double work, double round_work, double idle_share,
             absl::FunctionRef<bool(double)> round);

 private:
  const RoundParameters& parameters_;
  const std::function<bool(double)>& progress_;
  int threads_;
  uint64_t first_seed_;
  uint64_t next_seed_ = first_seed_;
  double total_work_;
  double work_done_ = 0;
  bool cancelled_ = false;
};

// One local search for each worker. After every round, all go on from the state of the best.
//
// A Search has timing(), Adopt(const Search&) and TakeTally(), and can be made from another Search
// and a seed.
template <typename Search>
class Workers {
 public:
  Workers(Rounds& rounds, Search first) : rounds_(rounds) {
    searches_.reserve(rounds.workers());
    searches_.push_back(std::move(first));
    for (size_t worker = 1; worker < rounds.workers(); ++worker) {
      searches_.emplace_back(searches_.front(), rounds.NewSeed());
    }
  }

  const Search& best() const { return searches_.front(); }
  Search TakeBest() && { return std::move(searches_.front()); }

  // The moves of all rounds since the last call.
  MoveTally TakeTally() { return std::exchange(tally_, {}); }

  // One round of the first `count` workers, each of which is told its number. Among equals the
  // first wins.
  void RunRound(size_t count, absl::FunctionRef<void(Search&, size_t)> job) {
    rounds_.Run(count, [&](size_t worker) { job(searches_[worker], worker); });
    size_t winner = 0;
    for (size_t worker = 1; worker < count; ++worker) {
      if (searches_[worker].timing().cost < searches_[winner].timing().cost) winner = worker;
    }
    for (size_t worker = 0; worker < searches_.size(); ++worker) {
      tally_.Add(searches_[worker].TakeTally(), worker == winner);
      if (worker != winner) searches_[worker].Adopt(searches_[winner]);
    }
  }

  // Spends the work in rounds of all workers, each of which is told its part.
  void Improve(double work, double work_per_run, const Pace& pace,
               absl::FunctionRef<void(Search&, double)> improve) {
    const auto count = static_cast<double>(searches_.size());
    double cost_at_progress = best().timing().cost;
    const double most_work = count * pace.runs_per_round * work_per_run;
    rounds_.Spend(work, most_work, pace.idle_share, [&](double round_work) {
      RunRound(searches_.size(),
               [&](Search& search, size_t) { improve(search, round_work / count); });
      if (best().timing().cost * (1 + pace.least_gain) >= cost_at_progress) return false;
      cost_at_progress = best().timing().cost;
      return true;
    });
  }

 private:
  Rounds& rounds_;
  std::vector<Search> searches_;
  MoveTally tally_;
};

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_ROUNDS_H_
