#include "planner/search/residency/lifetimes.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

namespace spillway::search {
namespace {

// A stable counting sort: comparison sorts would dominate the search for recomputations.
std::vector<GapId> SortGaps(const Lifetimes& lifetimes, Position Gap::* key) {
  std::vector<int32_t> next(lifetimes.sequence.size() + 4);
  for (const Gap& gap : lifetimes.gaps) ++next[gap.*key + 2];
  std::partial_sum(next.begin(), next.end(), next.begin());
  std::vector<GapId> sorted(lifetimes.gaps.size());
  for (const GapId id : lifetimes.gaps.ids()) sorted[next[lifetimes.gaps[id].*key + 1]++] = id;
  return sorted;
}

class Builder {
 public:
  explicit Builder(Lifetimes& lifetimes)
      : out_(lifetimes),
        problem_(*lifetimes.problem),
        tracks_(problem_.graph().tensors.size()),
        first_runs_(problem_.graph().ops.size()) {}

  void Build() {
    ListUses();
    out_.gaps.reserve(out_.all_uses.size() + tracks_.size());
    out_.values.reserve(out_.sequence.size() + tracks_.size());
    out_.held_through.reserve(tracks_.size());
    for (const TensorId tensor : tracks_.ids()) StartTrack(tensor);
    for (Position position = 0; position < out_.boundary(); ++position) {
      for (int32_t use = out_.first_use[position]; use < out_.first_use[position + 1]; ++use) {
        Follow(use, position);
      }
    }
    for (const TensorId tensor : tracks_.ids()) FinishTrack(tensor);
    for (Gap& gap : out_.gaps) {
      if (IsPersistent(problem_.kind(gap.tensor)) && out_.values[gap.value].written < 0) {
        gap.value = tracks_[gap.tensor].value;
      }
    }
  }

 private:
  struct Track {
    ValueId value;
    bool has_value = false;
    bool pinned = false;
    Position last_position = kBeforeStep;
    int32_t last_use = 0;
    GapId head;
  };

  void ListUses() {
    std::vector<Pin> by_end = problem_.pins();
    std::ranges::stable_sort(by_end, {}, &Pin::last_op);
    auto starting = problem_.pins().begin();
    auto ending = by_end.begin();
    IndexedVector<TensorId, int32_t> slots(by_end.empty() ? 0 : tracks_.size(), -1);
    const auto use_of = [&](TensorId tensor) -> Use& {
      if (slots[tensor] < out_.first_use.back()) {
        slots[tensor] = static_cast<int32_t>(out_.all_uses.size());
        out_.all_uses.push_back({.tensor = tensor});
      }
      return out_.all_uses[slots[tensor]];
    };
    OpIndex next_new(0);
    for (const OpIndex op : out_.sequence) {
      out_.first_use.push_back(static_cast<int32_t>(out_.all_uses.size()));
      for (const Operand& operand : problem_.operands(op)) {
        if (!slots.empty()) slots[operand.tensor] = static_cast<int32_t>(out_.all_uses.size());
        out_.all_uses.push_back({operand.tensor, operand.reads, operand.writes});
      }
      if (op != next_new) continue;
      ++next_new;
      first_runs_[op] = static_cast<Position>(out_.first_use.size()) - 1;
      for (; starting != problem_.pins().end() && starting->first_op == op; ++starting) {
        use_of(starting->tensor).starts_pin = true;
      }
      for (; ending != by_end.end() && ending->last_op == op; ++ending) {
        use_of(ending->tensor).ends_pin = true;
      }
    }
    out_.first_use.resize(out_.sequence.size() + 2, static_cast<int32_t>(out_.all_uses.size()));
  }

  void StartTrack(TensorId tensor) {
    Track& track = tracks_[tensor];
    const TensorKind kind = problem_.kind(tensor);
    if (IsPersistent(kind) || kind == TensorKind::kInput) {
      track.value = out_.values.Add({.tensor = tensor});
      track.has_value = true;
    }
    const std::optional<OpIndex>& held = problem_.graph().tensors[tensor].held_until;
    out_.held_through.Add(held ? first_runs_[*held] : kBeforeStep);
  }

  GapId AddGap(TensorId tensor, Position before, GapEnd end) {
    const Track& track = tracks_[tensor];
    const bool persistent = IsPersistent(problem_.kind(tensor));
    GapRule rule = GapRule::kFree;
    if (track.pinned || (persistent && problem_.pinned_throughout(tensor))) {
      rule = GapRule::kKeep;
    } else if (problem_.always_offloaded(tensor) ||
               (track.last_position == kBeforeStep && !persistent)) {
      rule = GapRule::kEvict;
    }
    return out_.gaps.Add(
        {tensor, track.value, track.last_position, before, problem_.room(tensor), end, rule});
  }

  // Whether a hold goes on after the tensor's latest use.
  bool IsHeld(TensorId tensor) const {
    const Track& track = tracks_[tensor];
    return track.has_value && track.last_position < out_.held_through[tensor];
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
    Track& track = tracks_[use.tensor];
    if ((use.starts_pin || use.ends_pin) && track.has_value) use.reads = true;
    const GapEnd end = use.reads ? GapEnd::kRead : GapEnd::kOverwrite;
    if (track.last_position == kBeforeStep) {
      if (IsPersistent(problem_.kind(use.tensor)) || use.reads) {
        track.head = AddGap(use.tensor, position, end);
      } else {
        Bear(use, position);
      }
    } else if (use.reads || track.pinned || IsKeptUntilWrite(use.tensor, position)) {
      if (position > track.last_position + 1) AddGap(use.tensor, position, end);
    } else {
      if (IsHeld(use.tensor) && out_.held_through[use.tensor] < position) {
        out_.values[track.value].reborn = position;
        KeepForHold(use.tensor);
      } else {
        Bury(track);
      }
      Bear(use, position);
    }
    if (use.writes) {
      track.value = out_.values.Add({use.tensor, position});
      track.has_value = true;
    }
    track.pinned = (track.pinned || use.starts_pin) && !use.ends_pin;
    track.last_position = position;
    track.last_use = index;
  }

  void FinishTrack(TensorId tensor) {
    const Track& track = tracks_[tensor];
    if (track.last_position == kBeforeStep) return;
    const TensorKind kind = problem_.kind(tensor);
    if (IsPersistent(kind)) {
      const GapId tail = AddGap(tensor, out_.boundary(), GapEnd::kBoundary);
      out_.gaps[tail].twin = track.head;
      out_.gaps[track.head].twin = tail;
    } else if (kind == TensorKind::kOutput && track.has_value) {
      KeepThrough(tensor, out_.boundary());
    } else if (IsHeld(tensor)) {
      KeepForHold(tensor);
    } else {
      Bury(track);
    }
  }

  void KeepThrough(TensorId tensor, Position last) {
    AddGap(tensor, last + 1, GapEnd::kRelease);
    out_.dying[last] += problem_.room(tensor);
  }

  void KeepForHold(TensorId tensor) {
    out_.all_uses[tracks_[tensor].last_use].dies_with_hold = true;
    KeepThrough(tensor, out_.held_through[tensor]);
  }

  void Bear(Use& use, Position position) {
    use.is_born = true;
    out_.born[position] += problem_.room(use.tensor);
  }

  void Bury(const Track& track) {
    Use& last = out_.all_uses[track.last_use];
    last.dies = true;
    out_.dying[track.last_position] += problem_.room(last.tensor);
  }

  Lifetimes& out_;
  const Problem& problem_;
  IndexedVector<TensorId, Track> tracks_;
  IndexedVector<OpIndex, Position> first_runs_;
};

}  // namespace

Lifetimes::Lifetimes(const Problem& source, Sequence ops)
    : problem(&source),
      sequence(std::move(ops)),
      born(sequence.size() + 1),
      dying(sequence.size() + 1) {
  Builder(*this).Build();
  gaps_by_start = SortGaps(*this, &Gap::after);
  gaps_by_end = SortGaps(*this, &Gap::before);

  start.push_back(0);
  for (const OpIndex op : sequence) start.push_back(start.back() + source.OpTime(op));
  start.push_back(start.back() + 1);

  Bytes bytes = 0;
  for (const Gap& gap : gaps) bytes += gap.after == kBeforeStep ? gap.room : 0;
  for (Position position = 0; position <= boundary(); ++position) {
    live.push_back(bytes + born[position]);
    bytes = live.back() - dying[position];
  }
}

}  // namespace spillway::search
