#include "planner/search/recompute/recompute_search.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "proto/liveness.h"

namespace spillway::search {
namespace {

// Admits only chains that cannot disturb each other, since each was found as if it were alone.
class ChainBatch {
 public:
  explicit ChainBatch(const Problem& problem)
      : problem_(problem), touched_(problem.graph().tensors.size(), Touch::kNone) {}

  bool TryAdd(const Chain& chain) {
    for (const OpIndex op : chain.ops) {
      for (const TensorUse& operand : problem_.operands(op)) {
        const Touch touch = touched_[operand.tensor];
        if (touch == Touch::kWritten || (touch == Touch::kRead && operand.writes)) return false;
      }
    }
    for (const OpIndex op : chain.ops) {
      for (const TensorUse& operand : problem_.operands(op)) {
        touched_[operand.tensor] =
            std::max(touched_[operand.tensor], operand.writes ? Touch::kWritten : Touch::kRead);
      }
    }
    return true;
  }

 private:
  enum class Touch : uint8_t { kNone, kRead, kWritten };

  const Problem& problem_;
  IndexedVector<TensorId, Touch> touched_;
};

// Positions are those of the sequence as it is given. The result may need pruning.
Sequence Edit(const Sequence& sequence, std::vector<Chain> added, std::vector<Position> removed) {
  std::ranges::stable_sort(added, {}, &Chain::before);
  std::ranges::sort(removed);
  Sequence edited;
  auto chain = added.begin();
  auto skip = removed.begin();
  for (Position position = 0; position < std::ssize(sequence); ++position) {
    for (; chain != added.end() && chain->before == position; ++chain) {
      edited.insert(edited.end(), chain->ops.begin(), chain->ops.end());
    }
    while (skip != removed.end() && *skip < position) ++skip;
    if (skip == removed.end() || *skip != position) edited.push_back(sequence[position]);
  }
  return edited;
}

}  // namespace

RecomputeSearch::RecomputeSearch(const Problem& problem, const Versions& versions, uint64_t seed)
    : problem_(problem),
      parameters_(problem.parameters().recompute),
      costs_(problem.parameters().work),
      versions_(versions),
      random_(seed),
      budget_(problem.budget()) {}

RecomputeSearch::RecomputeSearch(const RecomputeSearch& other, uint64_t seed)
    : RecomputeSearch(other.problem_, other.versions_, seed) {
  Adopt(other);
}

void RecomputeSearch::Adopt(const RecomputeSearch& other) {
  best_ = other.best_;
  budget_ = other.budget_;
  tolerated_ = other.tolerated_;
  // A search that has taken no chain yet has no price of its own.
  if (time_per_byte_ == 0) time_per_byte_ = other.time_per_byte_;
}

void RecomputeSearch::SetBudget(Bytes budget) {
  budget_ = budget;
  best_ = best_ ? Evaluate(best_->liveness.sequence, best_->preference)
                : Evaluate(problem_.GraphOrder(), {});
}

RecomputeSearch::StatePtr RecomputeSearch::Evaluate(Sequence sequence, const Preference& preference,
                                                    double preference_runs) {
  auto state = std::make_shared<State>(State{SequenceLiveness(problem_, std::move(sequence))});
  EvictionSearch search(state->liveness, budget_, preference, random_.Next());
  search.TryPreferences(preference_runs);
  state->preference = search.preference();
  state->timing = search.timing();
  state->stalls = search.stalls();
  state->stalled = state->timing.step - state->liveness.start.back();
  work_left_ -= (costs_.runs_per_sequence + preference_runs) * WorkPerRun(state->liveness);
  // A repeat's operands may not fit beside the tensors that are pinned where it runs.
  if (!best_) tolerated_ = std::max(problem_.budget(), search.peak());
  return search.peak() > tolerated_ ? nullptr : state;
}

bool RecomputeSearch::KeepIfBetter(const StatePtr& state, SearchMove move) {
  tally_.CountTry(move);
  if (!state || state->timing.cost > best_->timing.cost) return false;
  tally_.CountAccepted(move, problem_.ToMicroseconds(best_->timing.step - state->timing.step));
  best_ = state;
  return true;
}

// The best chain for each gap in which room has a price, cheapest per byte first. `noise` blurs
// that order.
std::vector<Chain> RecomputeSearch::ListChains(const State& state, double noise) {
  const RoomPrices prices(state.liveness, state.stalls);
  ChainFinder finder(versions_, state.liveness, prices);
  std::vector<std::pair<double, Chain>> ranked;
  constexpr double kAlmostFree = 1e-6;  // Stands in for the price until there is one.
  const double dear = parameters_.dear_room_factor * (time_per_byte_ + kAlmostFree);
  for (const GapId id : state.liveness.gaps.ids()) {
    const Gap& gap = state.liveness.gaps[id];
    if (gap.end != GapEnd::kRead || prices.Between(gap.after, gap.before) <= 0) continue;
    const Position written = state.liveness.values[gap.value].written;
    if (written == kBeforeStep || !versions_.CanRepeat(state.liveness.sequence[written])) continue;
    const Store store = problem_.DefaultStore();
    const Ticks swapping =
        problem_.SwapInTime(gap.tensor, store) + problem_.SwapOutTime(gap.tensor, store);
    // Where the host budget is missed, even a slow op may be the only way.
    if (static_cast<double>(problem_.OpTime(state.liveness.sequence[written])) >
            parameters_.slowest_op * static_cast<double>(swapping) &&
        state.timing.host_excess == 0) {
      continue;
    }
    std::optional<Chain> best = finder.Find(id, time_per_byte_);
    // The price of room is only a guess, so the chain is also built as if it were dear or free.
    if (!best || best->ops.size() > 1 || finder.keeps_inputs()) {
      std::optional<Chain> other = finder.Find(id, best && !finder.keeps_inputs() ? 0 : dear);
      if (other && (!best || other->TimePerByte() < best->TimePerByte())) best = std::move(other);
    }
    if (!best) continue;
    const double blur = 1 + (noise * random_.Fraction());
    const double rank = best->TimePerByte() * blur * blur;
    ranked.emplace_back(rank, *std::move(best));
  }
  work_left_ -=
      (costs_.per_chain_op * static_cast<double>(finder.work())) + WorkPerRun(state.liveness);
  std::ranges::stable_sort(ranked, {}, &std::pair<double, Chain>::first);
  std::vector<Chain> chains;
  chains.reserve(ranked.size());
  for (auto& [rank, chain] : ranked) chains.push_back(std::move(chain));
  return chains;
}

// Drops about as many bytes as are copied in the given share of the stalled time, and at least one
// value.
RecomputeSearch::StatePtr RecomputeSearch::WithDrops(const State& state, double share,
                                                     double noise) {
  const Hardware& link = problem_.options().hardware;
  const double seconds_per_byte =
      problem_.DefaultStore() == Store::kHost
          ? (1 / link.h2d_bytes_per_s) + (1 / link.d2h_bytes_per_s)
          : (1 / link.disk_read_bytes_per_s) + (1 / link.disk_write_bytes_per_s);
  double wanted = share * ((1e-6 * problem_.ToMicroseconds(state.stalled) / seconds_per_byte) +
                           static_cast<double>(state.timing.host_excess));
  ChainBatch batch(problem_);
  std::vector<Chain> added;
  std::vector<Position> removed;
  for (Chain& chain : ListChains(state, noise)) {
    if (!batch.TryAdd(chain)) continue;
    wanted -= chain.saving;
    time_per_byte_ = chain.TimePerByte();
    removed.insert(removed.end(), chain.replaces.begin(), chain.replaces.end());
    added.push_back(std::move(chain));
    if (wanted <= 0) break;
  }
  if (added.empty()) return nullptr;
  std::optional<Sequence> sequence = versions_.Prune(Edit(state.liveness.sequence, added, removed));
  // A replaced repeat may have been restoring a value that another one overwrites.
  if (!sequence) sequence = versions_.Prune(Edit(state.liveness.sequence, added, {}));
  return sequence ? Evaluate(*std::move(sequence), state.preference) : nullptr;
}

// Takes back a few repeats: mostly those that cost much and save little, sometimes neighbours.
RecomputeSearch::StatePtr RecomputeSearch::WithoutSome(const State& state) {
  const SequenceLiveness& liveness = state.liveness;
  std::vector<Position> repeats = Repeats(liveness.sequence);
  if (repeats.empty()) return nullptr;
  const size_t count = std::min<size_t>(
      repeats.size(), 1 + random_.Below(1 << random_.Below(parameters_.take_back_octaves)));
  if (random_.Chance(parameters_.neighbours_chance)) {
    repeats.erase(
        repeats.begin(),
        repeats.begin() + random_.Below(std::ssize(repeats) - static_cast<ptrdiff_t>(count) + 1));
  } else {
    const RoomPrices prices(liveness, state.stalls);
    const ChainFinder finder(versions_, liveness, prices);
    const bool priced = random_.Chance(parameters_.priced_chance);
    std::vector<std::pair<double, Position>> ranked;
    for (const Position repeat : repeats) {
      double bytes = 1;
      for (const Use& use : liveness.uses(repeat)) {
        if (use.writes) bytes += static_cast<double>(problem_.room(use.tensor));
      }
      if (priced) bytes = (parameters_.unpriced_weight * bytes) + finder.SavingOf(repeat);
      const double blur = random_.Fraction();
      ranked.emplace_back(
          static_cast<double>(liveness.duration(repeat)) / bytes * blur * blur * blur, repeat);
    }
    std::ranges::sort(ranked, std::greater());
    for (size_t index = 0; index < count; ++index) repeats[index] = ranked[index].second;
  }
  repeats.resize(count);
  work_left_ -= WorkPerRun(liveness);
  std::optional<Sequence> sequence = versions_.Prune(Edit(liveness.sequence, {}, repeats));
  return sequence ? Evaluate(*std::move(sequence), state.preference) : nullptr;
}

void RecomputeSearch::Descend(double work) { Descend(best_, work, SearchMove::kAddBatch); }

void RecomputeSearch::DescendFrom(std::span<const Sequence> starts, double work) {
  StatePtr start;
  for (const Sequence& sequence : starts) {
    const StatePtr state = Evaluate(sequence, best_->preference, parameters_.descent_retune_runs);
    if (state && (!start || state->timing.cost < start->timing.cost)) start = state;
  }
  if (!start) return;
  KeepIfBetter(start, SearchMove::kRepeatAcrossCut);
  Descend(start, work, SearchMove::kRepeatAcrossCut);
}

// Each batch builds on the one before, even if that was no gain.
void RecomputeSearch::Descend(StatePtr state, double work, SearchMove move) {
  if (!IsOn(move)) return;
  work_left_ = work;
  // Listing a batch's chains takes about as long as timing its sequence.
  const double batches = work / (2 * costs_.runs_per_sequence * WorkPerRun(best_->liveness));
  const double share =
      std::min(std::max(parameters_.stall_coverage / batches, parameters_.least_batch_share),
               parameters_.largest_batch_share);
  const bool retunes =
      IsOn(SearchMove::kRetunePreference) && batches > parameters_.retune_from_batches;
  double least_cost = state->timing.cost;
  int64_t idle = 0;
  for (int64_t batch = 1; state && idle < parameters_.descent_patience &&
                          (work_left_ > 0 || batch <= parameters_.least_batches);
       ++batch) {
    state = WithDrops(*state, share, parameters_.descent_noise);
    if (state && retunes && batch % parameters_.retune_period == 0) {
      state =
          Evaluate(state->liveness.sequence, state->preference, parameters_.descent_retune_runs);
    }
    KeepIfBetter(state, move);
    idle = state && state->timing.cost <= least_cost ? 0 : idle + 1;
    if (idle == 0) least_cost = state->timing.cost;
  }
  work_left_ = 0;
}

void RecomputeSearch::Exchange(double work) {
  for (work_left_ += work; work_left_ > 0; work_left_ -= WorkPerRun(best_->liveness)) {
    const double draw = random_.Fraction();
    if (draw < parameters_.retune_chance) {
      if (!IsOn(SearchMove::kRetunePreference)) continue;
      KeepIfBetter(
          Evaluate(best_->liveness.sequence, best_->preference, parameters_.exchange_retune_runs),
          SearchMove::kRetunePreference);
    } else if (draw < parameters_.retune_chance + parameters_.take_back_chance) {
      const StatePtr fewer = WithoutSome(*best_);
      if (IsOn(SearchMove::kTakeBackRepeats) && KeepIfBetter(fewer, SearchMove::kTakeBackRepeats)) {
        continue;
      }
      AddWhileItPays(fewer, SearchMove::kReplaceRepeats);
    } else {
      AddWhileItPays(best_, SearchMove::kAddRepeats);
    }
  }
}

// Adds chains for a part of what the state stalls more than the best one, until it has caught up.
void RecomputeSearch::AddWhileItPays(StatePtr state, SearchMove move) {
  if (!IsOn(move)) return;
  const double noise = random_.Chance(parameters_.low_noise_chance)
                           ? parameters_.low_noise
                           : parameters_.highest_noise * random_.Fraction();
  for (int64_t addition = 0; state && addition < parameters_.additions; ++addition) {
    const Ticks before = state->timing.step;
    const Ticks excess = std::max<Ticks>(0, state->stalled - best_->stalled);
    const double new_share = static_cast<double>(excess) / static_cast<double>(state->stalled + 1);
    // Each draw has a statement to itself, since compilers differ on the order of arguments.
    const double large_share = random_.Chance(parameters_.large_addition_chance)
                                   ? parameters_.large_addition_share * random_.Fraction()
                                   : 0;
    const double share = std::max(new_share * random_.Fraction(), large_share);
    state = WithDrops(*state, share, noise);
    if (KeepIfBetter(state, move) || !state || state->timing.step >= before) return;
  }
}

}  // namespace spillway::search
