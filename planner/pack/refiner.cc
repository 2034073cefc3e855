#include "planner/pack/refiner.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>
#include <vector>

namespace spillway::pack {
namespace {

constexpr int64_t kDeadEndsInShortestAttempt = 40;
constexpr int64_t kWorkPerWindowItem = 50;
// The search's work for each unit of the greedy passes', once it has started.
constexpr int64_t kSearchShare = 3;

// Term `n` of Luby's sequence 1, 1, 2, 1, 1, 2, 4, ...: mostly short attempts, but unboundedly long
// ones too, which keeps the search complete.
int64_t Luby(uint64_t n) {
  while (!std::has_single_bit(n + 1)) n -= std::bit_floor(n) - 1;
  return static_cast<int64_t>((n + 1) / 2);
}

}  // namespace

Refiner::Refiner(const Problem& problem, Bytes goal) : problem_(problem), greedy_(problem) {
  best_.lower_bound = SimpleLowerBound(problem);
  Pass(goal);
}

void Refiner::Step(Bytes goal, int64_t work_left) {
  // A descent of the search takes quadratic time, so the passes first get as much as one costs.
  const int64_t descent =
      int64_t{problem_.item_count()} * (problem_.item_count() + problem_.section_count());
  const bool can_start = search_.has_value() || descent < work_left;
  if (can_start && search_work() + descent < kSearchShare * greedy_.work()) {
    Attempt(goal, work_left);
  } else {
    Pass(goal);
  }
}

void Refiner::Pass(Bytes goal) {
  if (Offer(greedy_.NextPass(goal))) {
    best_priorities_.assign(greedy_.priorities().begin(), greedy_.priorities().end());
  }
}

// Every other attempt settles for part of the way, so that a goal out of reach still leaves a low
// packing, and in the end a proof that it is the lowest.
void Refiner::Attempt(Bytes goal, int64_t work_left) {
  if (!search_.has_value()) {
    search_.emplace(problem_);
    for (const Item& item : problem_.items) {
      unit_ = std::gcd(std::gcd(unit_, item.size), std::max<Bytes>(item.fixed_offset, 0));
    }
  }
  Bytes target = goal;
  if (attempts_ % 2 == 1) {
    const Bytes gap = best_.height - 1 - goal;
    const int halvings = 1 + random_.Below(5);
    target = best_.height - 1 - (halvings == 5 ? 0 : gap / (Bytes{1} << halvings));
  }
  target = AlignDown(target, unit_);
  const int64_t dead_ends = kDeadEndsInShortestAttempt * Luby(1 + attempts_ / 2);
  ++attempts_;
  const int64_t work_limit = work() + work_left;
  const Search::Outcome outcome =
      search_->Attempt(target, best_priorities_, {dead_ends, work_left});
  if (outcome == Search::Outcome::kFound) Offer(search_->offsets());
  if (outcome == Search::Outcome::kImpossible) best_.lower_bound = target + unit_;
  work_left = work_limit - work();
  if (outcome == Search::Outcome::kUndecided && work_left > 0 && random_.Chance(0.5)) {
    AttemptWindow(target, {dead_ends, work_left});
  }
}

// What makes a target impossible usually lies within a few sections. The proof is far shorter
// there, since no choices elsewhere multiply it, and cut lifetimes often become equal.
void Refiner::AttemptWindow(Bytes target, Search::Limits limits) {
  const int middle = search_->TroubledSection();
  const int reach = 2 << random_.Below(3);
  // Each draw has a statement to itself, since compilers differ on the order of arguments.
  const int end = middle + 1 + random_.Below(reach);
  const int begin = middle - random_.Below(reach);
  const Problem window = Window(problem_, begin, end);
  Search search(window);
  if (search.Attempt(target, {}, limits) == Search::Outcome::kImpossible) {
    best_.lower_bound = target + unit_;
  }
  window_work_ += search.work() + problem_.item_count() + kWorkPerWindowItem * window.item_count();
}

bool Refiner::Offer(const std::vector<Bytes>& offsets) {
  const Bytes height = Height(problem_, offsets);
  if (height >= best_.height) return false;
  best_.offsets = offsets;
  best_.height = height;
  return true;
}

}  // namespace spillway::pack
