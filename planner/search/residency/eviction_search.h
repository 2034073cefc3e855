// Looks for the evictions that give the shortest step on the timeline. It is a local search that
// accepts a change unless it costs more, so it can drift across solutions that are equally good.
//
// In the example (search.h) no move gains anything. Position 3 is tight, and evicting `w` there too
// frees only one of the two MiB that an earlier swap-in of `a` would need.

#ifndef SPILLWAY_PLANNER_SEARCH_RESIDENCY_EVICTION_SEARCH_H_
#define SPILLWAY_PLANNER_SEARCH_RESIDENCY_EVICTION_SEARCH_H_

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/random.h"
#include "planner/search/moves.h"
#include "planner/search/parameters.h"
#include "planner/search/residency/evictions.h"
#include "planner/search/residency/sequence_liveness.h"
#include "planner/search/residency/stalls.h"
#include "planner/search/residency/timeline.h"
#include "planner/search/statistics.h"

namespace spillway::search {

class EvictionSearch {
 public:
  // Starts from Belady's rule.
  EvictionSearch(const SequenceLiveness& liveness, Bytes budget, const Preference& preference,
                 uint64_t seed);

  // Starts from the state of another search, with its own random numbers.
  EvictionSearch(const EvictionSearch& other, uint64_t seed);

  // Applies Belady's rule under other preferences, which changes whole classes of gaps at once.
  void TryPreferences(double runs);

  // Exchanges a few gaps at a time, around the stalls of the critical path. Both do about as much
  // work as so many runs of the timeline, and leave what is too little for a move to the next call.
  void Refine(double runs);

  // Evicts what a lower budget asks for, on top of what is evicted now.
  void LowerBudget(Bytes budget);

  // Goes on from the state of another search over the same sequence, with its own random numbers.
  void Adopt(const EvictionSearch& other);

  // The moves since the last call.
  MoveTally TakeTally() { return std::exchange(tally_, {}); }

  const Evicted& evicted() const { return evictions_.evicted(); }
  const Preference& preference() const { return preference_; }
  const Timing& timing() const { return timing_; }
  Bytes peak() const { return evictions_.profile().Peak(); }
  const std::vector<Stall>& stalls() const { return stalls_; }

 private:
  Preference Mutate(Preference preference);
  Preference MutateStreaming(Preference preference, Streaming streaming);
  void SortByRank();
  void Measure();
  void Accept(SearchMove move);

  const Stall& PickStall();
  SearchMove Perturb();
  void KeepSome(const Stall& stall);
  void EvictSome(Position position);
  std::optional<GapId> PickKept(Position position, Bytes wanted);
  bool Repair();
  void Fill(std::optional<Position> covering);
  bool IsProtected(GapId gap) const;
  int64_t DrawGapCount();

  const SequenceLiveness& liveness_;
  const EvictionParameters& parameters_;
  Bytes budget_;
  Preference preference_;
  Random random_;
  Timeline timeline_;
  Evictions evictions_;
  std::vector<GapId> by_rank_;    // The gaps that may go either way, first to evict first.
  std::vector<GapId> protected_;  // Changed on purpose by the move in hand.
  // Between moves, the timing and the stalls are those of `evictions_`.
  Timing timing_;
  TimelineTrace trace_;
  std::vector<Stall> stalls_;
  MoveTally tally_;
  double runs_left_ = 0;
};

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_RESIDENCY_EVICTION_SEARCH_H_
