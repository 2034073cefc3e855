#include "planner/search/residency/sequence_liveness.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "proto/liveness.h"

namespace spillway::search {
namespace {

// A stable counting sort: comparison sorts would dominate the search for recomputations.
std::vector<GapId> SortGaps(const SequenceLiveness& liveness, Position Gap::* key) {
  std::vector<int32_t> next(liveness.sequence.size() + 4);
  for (const Gap& gap : liveness.gaps) ++next[gap.*key + 2];
  std::partial_sum(next.begin(), next.end(), next.begin());
  std::vector<GapId> sorted(liveness.gaps.size());
  for (const GapId id : liveness.gaps.ids()) sorted[next[liveness.gaps[id].*key + 1]++] = id;
  return sorted;
}

// Walks the sequence once. Each use either continues its tensor's live range, with a gap if the
// last use was not right before, or ends that live range and begins another.
class LivenessBuilder {
 public:
  explicit LivenessBuilder(SequenceLiveness& liveness)
      : out_(liveness),
        problem_(*liveness.problem),
        states_(problem_.graph().tensors.size()),
        first_runs_(problem_.graph().ops.size()) {}

  void Build() {
    ListUses();
    out_.gaps.reserve(out_.all_uses.size() + states_.size());
    out_.values.reserve(out_.sequence.size() + states_.size());
    out_.held_through.reserve(states_.size());
    for (const TensorId tensor : states_.ids()) StartTensor(tensor);
    for (Position position = 0; position < out_.boundary(); ++position) {
      for (int32_t use = out_.first_use[position]; use < out_.first_use[position + 1]; ++use) {
        Follow(use, position);
      }
    }
    for (const TensorId tensor : states_.ids()) FinishTensor(tensor);
    // What a persistent tensor starts the step with is what the step before wrote last. That value
    // is known only now.
    for (Gap& gap : out_.gaps) {
      if (IsPersistent(problem_.kind(gap.tensor)) && out_.values[gap.value].written < 0) {
        gap.value = states_[gap.tensor].value;
      }
    }
  }

 private:
  struct TensorState {
    ValueId value;
    bool has_value = false;
    bool pinned = false;
    Position last_position = kBeforeStep;
    int32_t last_use = 0;
    GapId head;
  };

  // A pin starts and ends at the first runs of its ops, so a repeat uses only its operands.
  void ListUses() {
    OpIndex next_new(0);
    for (const OpIndex op : out_.sequence) {
      const auto position = static_cast<Position>(out_.first_use.size());
      out_.first_use.push_back(static_cast<int32_t>(out_.all_uses.size()));
      if (op != next_new) {
        for (const TensorUse& use : problem_.operands(op)) {
          out_.all_uses.push_back({use.tensor, use.reads, use.writes});
        }
        continue;
      }
      ++next_new;
      first_runs_[op] = position;
      for (const TensorUse& use : problem_.graph_liveness().UsesAt(op)) {
        out_.all_uses.push_back({use.tensor, use.reads, use.writes, use.starts_pin, use.ends_pin});
      }
    }
    out_.first_use.resize(out_.sequence.size() + 2, static_cast<int32_t>(out_.all_uses.size()));
  }

  void StartTensor(TensorId tensor) {
    TensorState& state = states_[tensor];
    if (ComesFromOutside(problem_.kind(tensor))) {
      state.value = out_.values.Add({.tensor = tensor});
      state.has_value = true;
    }
    const std::optional<OpIndex>& held = problem_.graph().tensors[tensor].held_until;
    out_.held_through.Add(held ? first_runs_[*held] : kBeforeStep);
  }

  GapId AddGap(TensorId tensor, Position before, GapEnd end) {
    const TensorState& state = states_[tensor];
    const bool persistent = IsPersistent(problem_.kind(tensor));
    GapRule rule = GapRule::kEither;
    if (state.pinned || (persistent && problem_.pinned_throughout(tensor))) {
      rule = GapRule::kKeep;
    } else if (problem_.always_offloaded(tensor) ||
               (state.last_position == kBeforeStep && !persistent)) {
      rule = GapRule::kEvict;
    }
    return out_.gaps.Add(
        {tensor, state.value, state.last_position, before, problem_.room(tensor), end, rule});
  }

  // Whether a hold goes on after the tensor's latest use.
  bool IsHeld(TensorId tensor) const {
    const TensorState& state = states_[tensor];
    return state.has_value && state.last_position < out_.held_through[tensor];
  }

  // Whether the value is kept until the op at `write` overwrites it.
  bool IsKeptUntilWrite(TensorId tensor, Position write) const {
    // The step may be aborted before that op.
    if (IsPersistent(problem_.kind(tensor))) return true;
    if (!IsHeld(tensor)) return false;
    // An op is repeated within a hold only if the hold is restorable.
    return write <= out_.held_through[tensor] && first_runs_[out_.sequence[write]] == write;
  }

  void Follow(int32_t index, Position position) {
    Use& use = out_.all_uses[index];
    TensorState& state = states_[use.tensor];
    // A pinned tensor must have its latest value, just as one that is read.
    if ((use.starts_pin || use.ends_pin) && state.has_value) use.reads = true;
    const GapEnd end = use.reads ? GapEnd::kRead : GapEnd::kOverwrite;
    if (state.last_position == kBeforeStep) {
      if (IsPersistent(problem_.kind(use.tensor)) || use.reads) {
        state.head = AddGap(use.tensor, position, end);
      } else {
        BeginLiveRange(use, position);
      }
    } else if (use.reads || state.pinned || IsKeptUntilWrite(use.tensor, position)) {
      if (position > state.last_position + 1) AddGap(use.tensor, position, end);
    } else {
      if (IsHeld(use.tensor) && out_.held_through[use.tensor] < position) {
        out_.values[state.value].reallocated_at = position;
        KeepForHold(use.tensor);
      } else {
        EndLiveRange(state);
      }
      BeginLiveRange(use, position);
    }
    if (use.writes) {
      state.value = out_.values.Add({use.tensor, position});
      state.has_value = true;
    }
    state.pinned = (state.pinned || use.starts_pin) && !use.ends_pin;
    state.last_position = position;
    state.last_use = index;
  }

  void FinishTensor(TensorId tensor) {
    const TensorState& state = states_[tensor];
    if (state.last_position == kBeforeStep) return;
    const TensorKind kind = problem_.kind(tensor);
    if (IsPersistent(kind)) {
      const GapId tail = AddGap(tensor, out_.boundary(), GapEnd::kBoundary);
      out_.gaps[tail].other_half = state.head;
      out_.gaps[state.head].other_half = tail;
    } else if (kind == TensorKind::kOutput && state.has_value) {
      KeepThrough(tensor, out_.boundary());
    } else if (IsHeld(tensor)) {
      KeepForHold(tensor);
    } else {
      EndLiveRange(state);
    }
  }

  void KeepThrough(TensorId tensor, Position last) {
    AddGap(tensor, last + 1, GapEnd::kRelease);
    out_.freed[last] += problem_.room(tensor);
  }

  void KeepForHold(TensorId tensor) {
    out_.all_uses[states_[tensor].last_use].ends_with_hold = true;
    KeepThrough(tensor, out_.held_through[tensor]);
  }

  void BeginLiveRange(Use& use, Position position) {
    use.begins_live_range = true;
    out_.allocated[position] += problem_.room(use.tensor);
  }

  void EndLiveRange(const TensorState& state) {
    Use& last = out_.all_uses[state.last_use];
    last.ends_live_range = true;
    out_.freed[state.last_position] += problem_.room(last.tensor);
  }

  SequenceLiveness& out_;
  const Problem& problem_;
  IndexedVector<TensorId, TensorState> states_;
  IndexedVector<OpIndex, Position> first_runs_;
};

}  // namespace

SequenceLiveness::SequenceLiveness(const Problem& source, Sequence ops)
    : problem(&source),
      sequence(std::move(ops)),
      allocated(sequence.size() + 1),
      freed(sequence.size() + 1) {
  LivenessBuilder(*this).Build();
  gaps_by_start = SortGaps(*this, &Gap::after);
  gaps_by_end = SortGaps(*this, &Gap::before);

  start.push_back(0);
  for (const OpIndex op : sequence) start.push_back(start.back() + source.OpTime(op));
  // The boundary takes a tick, like the shortest op.
  start.push_back(start.back() + 1);

  Bytes bytes = 0;
  for (const Gap& gap : gaps) bytes += gap.after == kBeforeStep ? gap.room : 0;
  for (Position position = 0; position <= boundary(); ++position) {
    live.push_back(bytes + allocated[position]);
    bytes = live.back() - freed[position];
  }
}

}  // namespace spillway::search
