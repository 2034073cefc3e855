// Spreads the search over logical workers, so that neither the number of threads nor their timing
// can change the plan. In a round, each worker does a counted amount of work with random numbers of
// its own. Only when all have finished are their results compared, in the order of the workers.
//
//   worker 0   |--------|  \         |--------|  \                on any number of threads
//   worker 1   |------|     \ winner |--------|   \ winner
//   worker 2   |--------|   /        |-------|    /
//   worker 3   |-------|   /         |--------|  /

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

  // Different streams get unrelated random numbers.
  uint64_t Seed(size_t stream) const {
    return (static_cast<uint64_t>(parameters_.seed) << 32U) + stream;
  }

  // Calls `job` for each of the first `count` workers, and waits for all of them.
  void Run(size_t count, absl::FunctionRef<void(size_t)> job) const;

  // Reports the work as done.
  void Advance(double work);

  // Spends the work in equal rounds of at most `round_work`, by calling `round` with the work of
  // one. It returns whether it made progress, and the rest is skipped once too many have not.
  void Spend(double work, double round_work, absl::FunctionRef<bool(double)> round);

 private:
  const RoundParameters& parameters_;
  const std::function<bool(double)>& progress_;
  int threads_;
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
  // The first worker's search must have the seed of stream zero.
  Workers(Rounds& rounds, Search first) : rounds_(rounds) {
    searches_.reserve(rounds.workers());
    searches_.push_back(std::move(first));
    for (size_t worker = 1; worker < rounds.workers(); ++worker) {
      searches_.emplace_back(searches_.front(), rounds.Seed(worker));
    }
  }

  const Search& best() const { return searches_.front(); }
  Search TakeBest() && { return std::move(searches_.front()); }

  // The moves of all rounds since the last call.
  MoveTally TakeTally() { return std::exchange(tally_, {}); }

  // One round of the first `count` workers. Among equals the first wins.
  void RunRound(size_t count, absl::FunctionRef<void(Search&)> job) {
    rounds_.Run(count, [&](size_t worker) { job(searches_[worker]); });
    size_t winner = 0;
    for (size_t worker = 1; worker < count; ++worker) {
      if (searches_[worker].timing().cost < searches_[winner].timing().cost) winner = worker;
    }
    for (size_t worker = 0; worker < searches_.size(); ++worker) {
      tally_.Add(searches_[worker].TakeTally(), worker == winner);
      if (worker != winner) searches_[worker].Adopt(searches_[winner]);
    }
  }

  // Spends the work in rounds of all workers, each of which gets `worker_work` at most.
  // `least_gain` is the share by which the cost must fall to count as progress.
  void Improve(double work, double worker_work, double least_gain,
               absl::FunctionRef<void(Search&, double)> improve) {
    const auto count = static_cast<double>(searches_.size());
    rounds_.Spend(work, count * worker_work, [&](double round_work) {
      const double before = best().timing().cost;
      RunRound(searches_.size(), [&](Search& search) { improve(search, round_work / count); });
      return best().timing().cost * (1 + least_gain) < before;
    });
  }

 private:
  Rounds& rounds_;
  std::vector<Search> searches_;
  MoveTally tally_;
};

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_ROUNDS_H_
