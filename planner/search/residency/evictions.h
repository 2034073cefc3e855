// Which gaps are spent off the device, and the rules that make a first choice.
//
// In the example (search.h), Belady's rule evicts `w` at position 2, since it is needed last. That
// is not enough at position 3, so `a` goes too. Now `w` fits again, and is kept after all.
//
//   position           0  1  2  3  4  5  boundary
//   live               3  4  6  7  5  2  1
//   without w and a    3  3  3  4  4  2  1
//   without a          3  4  4  5  5  2  1           the budget is 5

#ifndef SPILLWAY_PLANNER_SEARCH_RESIDENCY_EVICTIONS_H_
#define SPILLWAY_PLANNER_SEARCH_RESIDENCY_EVICTIONS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "base/bytes.h"
#include "base/index.h"
#include "planner/search/residency/memory_profile.h"
#include "planner/search/residency/sequence_liveness.h"

namespace spillway::search {

// Nonzero for each gap that is evicted.
using Evicted = IndexedVector<GapId, uint8_t>;

// Whether the tensor is away during the gap, and comes back at its end.
inline bool EndsInSwapIn(const SequenceLiveness& liveness, const Evicted& evicted, GapId id) {
  if (evicted[id] == 0) return false;
  const Gap& gap = liveness.gaps[id];
  return gap.is_tail() ? gap.other_half && evicted[*gap.other_half] == 0
                       : gap.end != GapEnd::kRelease;
}

// Bytes on the device at each position, if every copy took no time.
std::vector<Bytes> BytesInUse(const SequenceLiveness& liveness, const Evicted& evicted);

// A choice of gaps that knows its memory profile, and can take back its latest changes.
class Evictions {
 public:
  Evictions(const SequenceLiveness& liveness, Evicted evicted);

  const Evicted& evicted() const { return evicted_; }
  bool evicted(GapId gap) const { return evicted_[gap] != 0; }
  const MemoryProfile& profile() const { return profile_; }

  // Each also changes the gap's other half where the invariant of Gap asks for it.
  void Evict(GapId gap);
  void Keep(GapId gap);

  // Keeps the gap, and its other half, if that stays within the budget.
  bool KeepIfFits(GapId gap, Bytes budget);

  bool changed() const { return !journal_.empty(); }
  void Commit() { journal_.clear(); }
  void Rollback();

 private:
  void Set(GapId gap, bool evicted);
  void Flip(GapId id);

  const SequenceLiveness* liveness_;
  Evicted evicted_;
  MemoryProfile profile_;
  std::vector<GapId> journal_;
};

// Ranks persistent tensors before all other values, and by the copying that their room saves
// instead of by their next use. See streaming.h.
struct Streaming {
  Bytes largest = 0;  // Larger tensors stay if they can, since they would widen the window.
  // Ranks vary by this much, in a pattern that spreads the tensors that stay evenly over the step.
  double spread = 1e-3;
  double phase = 0;   // Shifts that pattern.
  int64_t ahead = 1;  // So many of the first that leave are loaded ahead of the boundary.
};

// What makes a gap a better one to evict than its next use alone says. A gap's rank starts as the
// time of that use, as a share of the step, so shifts are in steps too. The search varies these.
struct Preference {
  double head_shift = 0;  // Persistent tensors that the step rewrites, before their first use.
  double persistent_shift = 0;  // Their other gaps.
  double clean_shift = 0;       // Values that need no swap-out.
  double age_weight = 0;        // How much it counts that a value was written early.
  double small_copies = 4;      // Copies shorter than this many latencies come last.
  double margin = 0;            // The share of the budget left free for copies under way.
  std::optional<Streaming> streaming;
};

// Higher is evicted first.
using Ranks = IndexedVector<GapId, float>;
Ranks RankGaps(const SequenceLiveness& liveness, const Preference& preference);

// Belady's rule: wherever the budget is exceeded, the idle value of highest rank leaves. Evictions
// that later ones made needless are then taken back, but for those in `given`.
Evictions EvictByRank(const SequenceLiveness& liveness, const Preference& preference, Bytes budget,
                      const Evicted* given = nullptr);

// MindSpore's rule: in ascending length times bytes, each gap is kept if it fits throughout.
Evictions EvictBySpan(const SequenceLiveness& liveness, Bytes budget);

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_RESIDENCY_EVICTIONS_H_
