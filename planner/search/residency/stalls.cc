#include "planner/search/residency/stalls.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace spillway::search {

std::vector<Stall> FindStalls(const SequenceLiveness& liveness, const TimelineTrace& trace) {
  using Type = Activity::Type;
  std::vector<Stall> stalls;
  for (ActivityId id = trace.ops.back(); id != kNoActivity;) {
    const Activity& op = trace.activities[id];
    Stall stall{.lost = op.start - liveness.start[op.position]};
    const Activity* later = &op;
    for (id = op.cause; id != kNoActivity; id = later->cause) {
      const Activity& earlier = trace.activities[id];
      // Only room makes an op or a swap-in wait for a swap-out, or a swap-in for an op, unless both
      // are about the same value.
      if (earlier.type == Type::kSwapOut && later->type != Type::kSwapOut) {
        stall.tight.push_back(later->position);
      }
      if (earlier.type == Type::kOp) {
        if (later->type == Type::kSwapIn) stall.tight.push_back(earlier.position);
        stall.lost -= earlier.end - liveness.start[earlier.position + 1];
        break;
      }
      if (earlier.type == Type::kSwapIn) stall.swap_ins.push_back(earlier.gap);
      if (earlier.type == Type::kSwapOut) stall.swap_outs.push_back(earlier.value);
      later = &earlier;
    }
    if (stall.lost > 0) stalls.push_back(std::move(stall));
  }
  return stalls;
}

Stall StallOfEveryCopy(const SequenceLiveness& liveness, const TimelineTrace& trace) {
  const auto peak = std::ranges::max_element(liveness.live) - liveness.live.begin();
  Stall stall{.lost = trace.period, .tight = {static_cast<Position>(peak)}};
  for (const Activity& activity : trace.activities) {
    if (activity.type == Activity::Type::kSwapIn) stall.swap_ins.push_back(activity.gap);
    if (activity.type == Activity::Type::kSwapOut) stall.swap_outs.push_back(activity.value);
  }
  return stall;
}

Stall StallOfWear(const TimelineTrace& trace, Ticks wear) {
  Stall stall{.lost = wear};
  for (const Activity& activity : trace.activities) {
    if (activity.type == Activity::Type::kSwapOut && activity.store == Store::kDisk) {
      stall.swap_outs.push_back(activity.value);
    }
  }
  return stall;
}

}  // namespace spillway::search
