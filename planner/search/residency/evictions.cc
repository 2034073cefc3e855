#include "planner/search/residency/evictions.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numbers>
#include <queue>
#include <ranges>
#include <utility>
#include <vector>

namespace spillway::search {
namespace {

// Evicts gaps in one pass over the positions. It keeps only a running sum of the room saved, which
// is much faster than updating a MemoryProfile for each.
class BeladyPass {
 public:
  explicit BeladyPass(const SequenceLiveness& liveness)
      : liveness_(liveness),
        evicted_(liveness.gaps.size()),
        change_(liveness.sequence.size() + 2) {}

  Evicted Run(const Ranks& ranks, Bytes budget, const Evicted* given) {
    for (const GapId id : liveness_.gaps.ids()) {
      if (liveness_.gaps[id].rule == GapRule::kEvict || (given != nullptr && (*given)[id] != 0)) {
        Evict(id, kBeforeStep);
      }
    }
    std::priority_queue<std::pair<float, GapId>> idle;
    auto next = liveness_.gaps_by_start.begin();
    for (Position position = 0; position < liveness_.boundary(); ++position) {
      saved_ += change_[position];
      for (; next != liveness_.gaps_by_start.end() && liveness_.gaps[*next].after < position;
           ++next) {
        const Gap& gap = liveness_.gaps[*next];
        if (gap.rule == GapRule::kEither && gap.room > 0) idle.emplace(ranks[*next], *next);
      }
      for (; liveness_.live[position] - saved_ > budget && !idle.empty(); idle.pop()) {
        const GapId id = idle.top().second;
        const Gap& gap = liveness_.gaps[id];
        if (!gap.Covers(position)) continue;
        Evict(id, position);
        if (gap.other_half) Evict(*gap.other_half, position);
      }
    }
    return std::move(evicted_);
  }

 private:
  void Evict(GapId id, Position now) {
    const Gap& gap = liveness_.gaps[id];
    if (std::exchange(evicted_[id], 1) != 0 || gap.before <= now) return;
    (gap.Covers(now) ? saved_ : change_[gap.after + 1]) += gap.room;
    change_[gap.before] -= gap.room;
  }

  const SequenceLiveness& liveness_;
  Evicted evicted_;
  std::vector<Bytes> change_;  // By how much `saved_` changes on reaching each position.
  Bytes saved_ = 0;
};

// Takes evictions back in ascending order of the key, but for those in `given`.
template <typename Key>
void KeepWhatFits(const SequenceLiveness& liveness, Bytes budget, const Key& key,
                  Evictions& evictions, const Evicted* given = nullptr) {
  std::vector<std::pair<double, GapId>> order;
  for (const GapId id : liveness.gaps.ids()) {
    if (evictions.evicted(id) && (given == nullptr || (*given)[id] == 0)) {
      order.emplace_back(key(id), id);
    }
  }
  std::ranges::sort(order);
  for (const auto& [unused, id] : order) evictions.KeepIfFits(id, budget);
  evictions.Commit();
}

void RankForStreaming(const SequenceLiveness& liveness, const Preference& preference,
                      const Streaming& streaming, Ranks& ranks) {
  // Above the ranks of all other gaps, unless a shift carries those past.
  constexpr double kOversizedRank = 4;
  constexpr double kStreamedRank = 5;
  const Problem& problem = *liveness.problem;
  const double us_per_byte = 1e6 / problem.options().hardware.disk_read_bytes_per_s;
  double pattern = streaming.phase;
  for (const GapId id : liveness.gaps_by_end) {
    const Gap& gap = liveness.gaps[id];
    if (!gap.is_head() || !gap.other_half || gap.room == 0) continue;
    const bool clean = liveness.values[gap.value].written == kBeforeStep;
    const Ticks copying = problem.SwapInTime(gap.tensor, Store::kDisk) +
                          (clean ? 0 : problem.SwapOutTime(gap.tensor, Store::kDisk));
    // About one for a large weight, and more where the latency or a write adds to its load.
    const double worth =
        problem.ToMicroseconds(copying) / (us_per_byte * static_cast<double>(gap.room));
    // Multiples of the golden ratio fall below any threshold at nearly even intervals.
    pattern += std::numbers::phi;
    pattern -= std::floor(pattern);
    const double rank = gap.room > streaming.largest ? kOversizedRank
                                                     : kStreamedRank + (1 / (1 + worth)) -
                                                           (clean ? 0 : preference.clean_shift / 2);
    ranks[id] = ranks[*gap.other_half] = static_cast<float>(rank + (streaming.spread * pattern));
  }
}

void LoadAhead(const SequenceLiveness& liveness, int64_t count, Bytes budget,
               Evictions& evictions) {
  for (const GapId id : liveness.gaps_by_end) {
    const Gap& gap = liveness.gaps[id];
    if (!gap.is_head() || gap.rule != GapRule::kEither || !evictions.evicted(id)) continue;
    if (count-- == 0) return;
    evictions.Keep(id);
    if (evictions.profile().Peak() > budget) {
      evictions.Rollback();
      return;
    }
    evictions.Commit();
  }
}

}  // namespace

std::vector<Bytes> BytesInUse(const SequenceLiveness& liveness, const Evicted& evicted) {
  std::vector<Bytes> bytes(liveness.sequence.size() + 2);
  for (const GapId id : evicted.ids()) {
    if (evicted[id] == 0) continue;
    const Gap& gap = liveness.gaps[id];
    bytes[gap.after + 1] += gap.room;
    bytes[gap.before] -= gap.room;
    // A tensor whose head is evicted is not resident, so it is away at the boundary too.
    if (gap.is_head()) bytes[liveness.boundary()] += gap.room;
  }
  bytes.pop_back();
  Bytes saved = 0;
  for (size_t position = 0; position < bytes.size(); ++position) {
    saved += bytes[position];
    bytes[position] = liveness.live[position] - saved;
  }
  return bytes;
}

Evictions::Evictions(const SequenceLiveness& liveness, Evicted evicted)
    : liveness_(&liveness),
      evicted_(std::move(evicted)),
      profile_(BytesInUse(liveness, evicted_)) {}

void Evictions::Evict(GapId gap) {
  Set(gap, true);
  const Gap& changed = liveness_->gaps[gap];
  if (changed.other_half && changed.is_head()) Set(*changed.other_half, true);
}

void Evictions::Keep(GapId gap) {
  Set(gap, false);
  const Gap& changed = liveness_->gaps[gap];
  if (changed.other_half && changed.is_tail()) Set(*changed.other_half, false);
}

bool Evictions::KeepIfFits(GapId gap, Bytes budget) {
  const Gap& wanted = liveness_->gaps[gap];
  if (!evicted(gap) || wanted.rule != GapRule::kEither) return false;
  const auto fits = [&](GapId id) {
    const Gap& part = liveness_->gaps[id];
    const Position boundary = liveness_->boundary();
    return !evicted(id) ||
           (profile_.Max(part.after, part.before) + part.room <= budget &&
            (!part.is_head() || profile_.Max(boundary - 1, boundary + 1) + part.room <= budget));
  };
  if (!fits(gap) || (wanted.other_half && !fits(*wanted.other_half))) return false;
  Set(gap, false);
  if (wanted.other_half) Set(*wanted.other_half, false);
  return true;
}

void Evictions::Rollback() {
  for (const GapId gap : std::views::reverse(journal_)) Flip(gap);
  journal_.clear();
}

void Evictions::Set(GapId gap, bool evicted) {
  if (this->evicted(gap) == evicted) return;
  Flip(gap);
  journal_.push_back(gap);
}

void Evictions::Flip(GapId id) {
  const Gap& gap = liveness_->gaps[id];
  const Bytes change = evicted(id) ? gap.room : -gap.room;
  evicted_[id] = evicted(id) ? 0 : 1;
  profile_.Add(gap.after, gap.before, change);
  if (gap.is_head()) profile_.Add(liveness_->boundary() - 1, liveness_->boundary() + 1, change);
}

Ranks RankGaps(const SequenceLiveness& liveness, const Preference& preference) {
  const Problem& problem = *liveness.problem;
  const Hardware& link = problem.options().hardware;
  const double host_latency_bytes = 1e-6 * (link.copy_latency_us * link.h2d_bytes_per_s);
  const double disk_latency_bytes = 1e-6 * (link.disk_latency_us * link.disk_read_bytes_per_s);
  const double small_copy_penalty = problem.parameters().eviction.small_copy_penalty;
  const auto when = [&](Position position) {
    return static_cast<double>(liveness.start[position]) /
           static_cast<double>(liveness.start.back());
  };
  Ranks ranks;
  ranks.reserve(liveness.gaps.size());
  for (const Gap& gap : liveness.gaps) {
    // A value that never comes back ranks above all that do, in this step or in the next.
    double rank = gap.end == GapEnd::kRead ? when(gap.before) : 2;
    const bool on_disk = problem.DefaultStore(gap.tensor) == Store::kDisk;
    // The executor would have to read an output back.
    if (on_disk && problem.kind(gap.tensor) == TensorKind::kOutput) rank = 0;
    if (gap.other_half && gap.is_tail()) rank = 1 + when(liveness.gaps[*gap.other_half].before);
    const Position written = liveness.values[gap.value].written;
    if (written == kBeforeStep) {
      rank += preference.clean_shift;
    } else if (IsPersistent(problem.kind(gap.tensor))) {
      rank += gap.is_head() ? preference.head_shift : preference.persistent_shift;
    } else {
      rank -= preference.age_weight * when(written);
    }
    // Below every larger copy, but still in order of size where the latency leaves little else.
    const auto room = static_cast<double>(gap.room);
    const double small_bytes =
        preference.small_copies * (on_disk ? disk_latency_bytes : host_latency_bytes);
    if (room < small_bytes) rank -= small_copy_penalty * (1 - (room / small_bytes));
    ranks.push_back(static_cast<float>(rank));
  }
  if (preference.streaming) RankForStreaming(liveness, preference, *preference.streaming, ranks);
  return ranks;
}

Evictions EvictByRank(const SequenceLiveness& liveness, const Preference& preference, Bytes budget,
                      const Evicted* given) {
  const Ranks ranks = RankGaps(liveness, preference);
  const double margin = given == nullptr ? preference.margin : 0;
  const Bytes filled = budget - static_cast<Bytes>(margin * static_cast<double>(budget));
  Evictions evictions(liveness, BeladyPass(liveness).Run(ranks, filled, given));
  KeepWhatFits(liveness, filled, [&](GapId id) { return ranks[id]; }, evictions, given);
  if (preference.streaming && given == nullptr) {
    LoadAhead(liveness, preference.streaming->ahead, budget, evictions);
  }
  return evictions;
}

Evictions EvictBySpan(const SequenceLiveness& liveness, Bytes budget) {
  Evicted evicted;
  for (const Gap& gap : liveness.gaps) evicted.push_back(gap.rule == GapRule::kKeep ? 0 : 1);
  Evictions evictions(liveness, std::move(evicted));
  const auto length = [&](GapId id) {
    return liveness.gaps[id].before - liveness.gaps[id].after - 1;
  };
  const auto span = [&](GapId id) {
    const Gap& gap = liveness.gaps[id];
    return static_cast<double>(gap.room) *
           (length(id) + (gap.other_half ? length(*gap.other_half) : 0));
  };
  KeepWhatFits(liveness, budget, span, evictions);
  return evictions;
}

}  // namespace spillway::search
