#include "planner/search/placement/script.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace spillway::search {
namespace {

Ticks EndOf(const Lifetimes& lifetimes, const Schedule& schedule, Position position) {
  return schedule.ops[position].start + lifetimes.duration(position);
}

void AddOps(const Lifetimes& lifetimes, const Schedule& schedule, std::vector<Cue>& cues) {
  for (Position position = 0; position < lifetimes.boundary(); ++position) {
    const Schedule::Op& op = schedule.ops[position];
    const Ticks end = EndOf(lifetimes, schedule, position);
    cues.push_back({Cue::Type::kCompute, end, end, position});
    for (const Use& use : lifetimes.uses(position)) {
      if (use.is_born)
        cues.push_back({Cue::Type::kReserve, op.start, op.latest, position, use.tensor});
      if (use.dies) cues.push_back({Cue::Type::kRelease, end, end, position, use.tensor});
    }
  }
}

void AddGaps(const Lifetimes& lifetimes, const Evicted& evicted, const Schedule& schedule,
             std::vector<Cue>& cues) {
  IndexedVector<ValueId, Ticks> stored_at(lifetimes.values.size());
  IndexedVector<ValueId, Ticks> last_step_stored_at(lifetimes.values.size());
  for (const Schedule::Store& store : schedule.stores) {
    (store.from_last_step ? last_step_stored_at : stored_at)[store.value] = store.end;
    if (store.from_last_step) continue;
    cues.push_back(
        {Cue::Type::kStore, store.start, store.start, 0, lifetimes.values[store.value].tensor});
  }
  for (const Schedule::Load& load : schedule.loads) {
    const Gap& gap = lifetimes.gaps[load.gap];
    cues.push_back({gap.end == GapEnd::kOverwrite ? Cue::Type::kReserve : Cue::Type::kLoad,
                    load.start, load.latest, gap.before, gap.tensor});
  }
  for (const GapId id : lifetimes.gaps.ids()) {
    const Gap& gap = lifetimes.gaps[id];
    if (evicted[id] != 0 && gap.after != kBeforeStep) {
      const bool from_last_step = gap.after < lifetimes.values[gap.value].written;
      const Ticks time = std::max(EndOf(lifetimes, schedule, gap.after),
                                  (from_last_step ? last_step_stored_at : stored_at)[gap.value]);
      cues.push_back({Cue::Type::kRelease, time, time, gap.after, gap.tensor, true});
    } else if (gap.end == GapEnd::kRelease && gap.before <= lifetimes.boundary()) {
      const Ticks time = EndOf(lifetimes, schedule, gap.before - 1);
      cues.push_back({Cue::Type::kRelease, time, time, gap.before - 1, gap.tensor});
    }
  }
}

void FindStays(const Lifetimes& lifetimes, const Evicted& evicted, Script& script) {
  IndexedVector<TensorId, StayId> current(lifetimes.problem->graph().tensors.size());
  const CueIndex last = script.cues.next_id();
  const auto begin = [&](TensorId tensor, Ticks time) {
    return current[tensor] = script.stays.Add({tensor, time, script.period, last, last});
  };
  for (const GapId id : lifetimes.gaps.ids()) {
    if (lifetimes.gaps[id].is_head() && evicted[id] == 0) begin(lifetimes.gaps[id].tensor, 0);
  }
  script.resident_count = script.stays.next_id().value();

  for (const CueIndex index : script.cues.ids()) {
    Cue& cue = script.cues[index];
    if (cue.type == Cue::Type::kCompute) script.computes.push_back(index);
    if (cue.type == Cue::Type::kLoad || cue.type == Cue::Type::kReserve) {
      cue.stay = begin(cue.tensor, cue.time);
    }
    if (cue.type == Cue::Type::kRelease) {
      cue.stay = current[cue.tensor];
      Stay& stay = script.stays[cue.stay];
      stay.to = cue.time;
      stay.idle = CueIndex(script.computes[cue.position].value() + 1);
      stay.end = index;
      stay.ends_stored = cue.ends_stored;
    }
  }
  script.computes.push_back(last);
  for (StayId first(0); first.value() < script.resident_count; ++first) {
    script.stays[current[script.stays[first].tensor]].resumes = first;
  }
}

}  // namespace

Script WriteScript(const Lifetimes& lifetimes, const Evicted& evicted, const Schedule& schedule) {
  Script script{.period = schedule.period};
  AddOps(lifetimes, schedule, script.cues);
  AddGaps(lifetimes, evicted, schedule, script.cues);
  std::ranges::stable_sort(script.cues, {},
                           [](const Cue& cue) { return std::pair(cue.time, cue.type); });
  FindStays(lifetimes, evicted, script);
  return script;
}

}  // namespace spillway::search
