#include "planner/search/residency/eviction_search.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

namespace spillway::search {

EvictionSearch::EvictionSearch(const SequenceLiveness& liveness, Bytes budget,
                               const Preference& preference, uint64_t seed)
    : liveness_(liveness),
      parameters_(liveness.problem->parameters().eviction),
      budget_(budget),
      preference_(preference),
      random_(seed),
      timeline_(liveness),
      evictions_(EvictByRank(liveness, preference, budget)) {
  Measure();
}

EvictionSearch::EvictionSearch(const EvictionSearch& other, uint64_t seed)
    : liveness_(other.liveness_),
      parameters_(other.parameters_),
      budget_(other.budget_),
      preference_(other.preference_),
      random_(seed),
      timeline_(liveness_),
      evictions_(other.evictions_),
      by_rank_(other.by_rank_),
      timing_(other.timing_),
      stalls_(other.stalls_) {}

// Only this run of the timeline keeps a trace, since most moves are rejected on their cost alone.
void EvictionSearch::Measure() {
  evictions_.Commit();
  timing_ = timeline_.Run(evictions_.evicted(), budget_, &trace_);
  stalls_ = FindStalls(liveness_, trace_);
  if (timing_.wear > 0) stalls_.push_back(StallOfWear(trace_, timing_.wear));
  if (timing_.host_excess > 0) stalls_ = {StallOfEveryCopy(liveness_, trace_)};
}

void EvictionSearch::Accept(SearchMove move) {
  const Ticks before = timing_.step;
  Measure();
  tally_.CountAccepted(move, liveness_.problem->ToMicroseconds(before - timing_.step));
}

void EvictionSearch::Adopt(const EvictionSearch& other) {
  budget_ = other.budget_;
  preference_ = other.preference_;
  evictions_ = other.evictions_;
  by_rank_ = other.by_rank_;
  timing_ = other.timing_;
  stalls_ = other.stalls_;
}

Preference EvictionSearch::MutateStreaming(Preference preference, Streaming streaming) {
  const StreamingParameters& limits = liveness_.problem->parameters().streaming;
  do {
    const double draw = random_.Fraction();
    switch (random_.Below(5)) {
      case 0:
        preference.margin = std::min(1.0, preference.margin * (0.5 + draw));
        break;
      case 1:
        preference.clean_shift = draw * draw * draw;
        break;
      case 2:
        streaming.spread = limits.largest_spread * draw * draw;
        break;
      case 3:
        streaming.phase = draw;
        break;
      default:
        streaming.ahead = random_.Below(limits.most_ahead + 1);
    }
  } while (random_.Chance(parameters_.another_change_chance));
  preference.streaming = streaming;
  return preference;
}

Preference EvictionSearch::Mutate(Preference preference) {
  if (preference.streaming) return MutateStreaming(preference, *preference.streaming);
  // Between minus one and one, and mostly small.
  const auto signed_draw = [&] {
    const double unit = (2 * random_.Fraction()) - 1;
    return unit * random_.Fraction();
  };
  do {
    switch (random_.Below(6)) {
      case 0:
        preference.head_shift += parameters_.largest_shift * signed_draw();
        break;
      case 1:
        preference.persistent_shift += parameters_.largest_shift * signed_draw();
        break;
      case 2:
        preference.clean_shift += parameters_.largest_shift * signed_draw();
        break;
      case 3:
        preference.age_weight += parameters_.largest_age_change * signed_draw();
        break;
      case 4:
        preference.small_copies = 1 << random_.Below(parameters_.small_copy_octaves);
        break;
      default:
        preference.margin = std::max(0.0, parameters_.largest_margin * signed_draw());
    }
  } while (random_.Chance(parameters_.another_change_chance));
  return preference;
}

void EvictionSearch::TryPreferences(double runs) {
  const SearchParameters& all = liveness_.problem->parameters();
  if (!all.IsOn(SearchMove::kChangePreference)) return;
  const double runs_each = all.work.runs_per_preference;
  runs_left_ += runs;
  while (runs_left_ >= runs_each && !stalls_.empty()) {
    runs_left_ -= runs_each;
    tally_.CountTry(SearchMove::kChangePreference);
    const Preference preference = Mutate(preference_);
    Evictions evictions = EvictByRank(liveness_, preference, budget_);
    // Many changes leave the evictions as they are. Accepting those lets several add up to one
    // that does not.
    if (timeline_.Run(evictions.evicted(), budget_).cost > timing_.cost) continue;
    preference_ = preference;
    evictions_ = std::move(evictions);
    by_rank_.clear();
    Accept(SearchMove::kChangePreference);
  }
}

void EvictionSearch::SortByRank() {
  const Ranks ranks = RankGaps(liveness_, preference_);
  for (const GapId id : liveness_.gaps.ids()) {
    const Gap& gap = liveness_.gaps[id];
    if (gap.rule == GapRule::kEither && gap.room > 0) by_rank_.push_back(id);
  }
  std::ranges::stable_sort(by_rank_, std::greater(), [&](GapId id) { return ranks[id]; });
}

void EvictionSearch::LowerBudget(Bytes budget) {
  budget_ = budget;
  evictions_ = EvictByRank(liveness_, preference_, budget_, &evictions_.evicted());
  Measure();
}

void EvictionSearch::Refine(double runs) {
  // A budget with a margin may be less than some op needs. No move may make that worse.
  const Bytes tolerated = std::max(budget_, evictions_.profile().Peak());
  const double patience = std::max(parameters_.patience_share * runs, parameters_.least_patience);
  runs_left_ += runs;
  for (int64_t idle = 0; runs_left_ >= 1; --runs_left_, ++idle) {
    if (static_cast<double>(idle) >= patience || stalls_.empty()) {
      runs_left_ = 0;
      return;
    }
    if (by_rank_.empty()) SortByRank();
    const SearchMove move = Perturb();
    if (!evictions_.changed() || evictions_.profile().Peak() > tolerated) {
      evictions_.Rollback();
      continue;
    }
    const double gain = timing_.cost - timeline_.Run(evictions_.evicted(), budget_).cost;
    if (gain < 0) {
      evictions_.Rollback();
      continue;
    }
    if (gain > parameters_.refine_pace.least_gain * static_cast<double>(timing_.step)) idle = 0;
    Accept(move);
    --runs_left_;
  }
}

// In proportion to the time that each loses.
const Stall& EvictionSearch::PickStall() {
  Ticks total = 0;
  for (const Stall& stall : stalls_) total += stall.lost;
  Ticks draw = random_.Below(total);
  return *std::ranges::find_if(stalls_,
                               [&](const Stall& stall) { return (draw -= stall.lost) < 0; });
}

int64_t EvictionSearch::DrawGapCount() {
  if (random_.Chance(parameters_.single_gap_chance)) return 1;
  return 1 + random_.Below(2 << random_.Below(parameters_.gap_count_octaves));
}

// Changes a few gaps on purpose, evicts others until the budget is met again, and keeps whatever
// then fits. The caller commits the result or rolls it back.
SearchMove EvictionSearch::Perturb() {
  protected_.clear();
  const Stall& stall = PickStall();
  std::optional<Position> tight;
  if (!stall.tight.empty()) tight = stall.tight[random_.Below(stall.tight.size())];
  const SearchMove move = tight && random_.Chance(parameters_.evict_chance)
                              ? SearchMove::kEvictAtStall
                              : SearchMove::kKeepAtStall;
  if (!liveness_.problem->parameters().IsOn(move)) return move;
  tally_.CountTry(move);
  if (move == SearchMove::kEvictAtStall) {
    EvictSome(*tight);
  } else {
    KeepSome(stall);
  }
  if (Repair() && random_.Chance(parameters_.refill_chance)) {
    Fill(random_.Chance(parameters_.local_refill_chance) ? tight : std::nullopt);
  }
  return move;
}

// Spares the critical path a run of its copies, often at one of its ends.
void EvictionSearch::KeepSome(const Stall& stall) {
  const bool swap_ins =
      random_.Below(stall.swap_ins.size() + stall.swap_outs.size()) < stall.swap_ins.size();
  const size_t size = swap_ins ? stall.swap_ins.size() : stall.swap_outs.size();
  const size_t count = std::min<size_t>(DrawGapCount(), size);
  const size_t last_start = size - count;
  const size_t first = random_.Chance(parameters_.stall_end_chance)
                           ? (random_.Chance(0.5) ? 0 : last_start)
                           : random_.Below(last_start + 1);
  const bool both_halves = random_.Chance(parameters_.keep_both_halves_chance);
  const auto keep = [&](GapId id) {
    const Gap& gap = liveness_.gaps[id];
    if (gap.rule != GapRule::kEither) return;
    evictions_.Keep(id);
    protected_.push_back(id);
    if (gap.other_half && both_halves) {
      evictions_.Keep(*gap.other_half);
      protected_.push_back(*gap.other_half);
    }
  };
  if (swap_ins) {
    for (size_t index = first; index < first + count; ++index) keep(stall.swap_ins[index]);
    return;
  }
  // A value needs no swap-out only if all its gaps are kept.
  const auto values = std::span(stall.swap_outs).subspan(first, count);
  for (const GapId id : by_rank_) {
    if (evictions_.evicted(id) &&
        std::ranges::find(values, liveness_.gaps[id].value) != values.end()) {
      keep(id);
    }
  }
}

void EvictionSearch::EvictSome(Position position) {
  for (int64_t count = DrawGapCount(); count > 0; --count) {
    const std::optional<GapId> gap = PickKept(position, 0);
    if (!gap) return;
    evictions_.Evict(*gap);
    protected_.push_back(*gap);
  }
}

bool EvictionSearch::IsProtected(GapId gap) const {
  return std::ranges::find(protected_, gap) != protected_.end();
}

// One of the higher ranks among the kept gaps that cover the position. If bytes are `wanted`, it is
// often the one of those that comes closest to them.
std::optional<GapId> EvictionSearch::PickKept(Position position, Bytes wanted) {
  const bool by_size = wanted > 0 && random_.Chance(parameters_.by_size_chance);
  const int64_t octaves = by_size ? parameters_.by_size_octaves : parameters_.by_rank_octaves;
  int32_t candidates = 1 + random_.Below(1 << random_.Below(octaves));
  // Too small is less bad than too large, since another gap can make up the rest.
  const auto misfit = [&](GapId id) {
    const Bytes room = liveness_.gaps[id].room;
    return room >= wanted ? room - wanted : (wanted - room) / 2;
  };
  const bool at_boundary = position == liveness_.boundary();
  std::optional<GapId> picked;
  for (const GapId id : by_rank_) {
    if (evictions_.evicted(id)) continue;
    const Gap& gap = liveness_.gaps[id];
    if (!(gap.Covers(position) || (at_boundary && gap.is_head())) || IsProtected(id)) continue;
    if (!picked || !by_size || misfit(id) < misfit(*picked)) picked = id;
    if (--candidates == 0) break;
  }
  return picked;
}

// Evicts at the peak until the budget is met, and returns whether it is.
bool EvictionSearch::Repair() {
  const MemoryProfile& profile = evictions_.profile();
  for (int64_t count = 0; count < parameters_.most_repairs && profile.Peak() > budget_; ++count) {
    const std::optional<GapId> id = PickKept(profile.PeakPosition(), profile.Peak() - budget_);
    if (!id) return false;
    evictions_.Evict(*id);
    const std::optional<GapId>& other_half = liveness_.gaps[*id].other_half;
    if (other_half && !IsProtected(*other_half) &&
        random_.Chance(parameters_.evict_both_halves_chance)) {
      evictions_.Evict(*other_half);
    }
  }
  return profile.Peak() <= budget_;
}

// Keeps the evicted gaps that fit, lowest rank first.
void EvictionSearch::Fill(std::optional<Position> covering) {
  const MemoryProfile& profile = evictions_.profile();
  const Position fullest = profile.PeakPosition();
  for (const GapId id : std::views::reverse(by_rank_)) {
    if (!evictions_.evicted(id)) continue;
    const Gap& gap = liveness_.gaps[id];
    // Most evicted gaps cross the peak, which rules them out without a look at the whole profile.
    if (gap.Covers(fullest) && profile.Peak() + gap.room > budget_) continue;
    if ((!covering || gap.Covers(*covering)) && !IsProtected(id)) {
      evictions_.KeepIfFits(id, budget_);
    }
  }
}

}  // namespace spillway::search
