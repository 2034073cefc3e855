#include "planner/bound/cut_bound.h"

#include <algorithm>
#include <numbers>
#include <optional>
#include <utility>

#include "base/index.h"
#include "planner/cut/step_cut.h"

namespace spillway::bound {
namespace {

// Each narrows the search for the best weight to 0.62 of its range.
constexpr int kWeightsTried = 6;

// Where the ops that are left take little time, little can be computed again for free. So a second
// cut is made where the link would still be the limit if it were this many times as fast.
constexpr double kFasterLink = 3;

double ExtraUs(const Graph& graph, const StepCut& cut, Bytes budget_bytes, double us_per_byte) {
  IndexedVector<OpIndex, bool> repeatable;
  for (const Op& op : graph.ops) repeatable.push_back(op.recomputable);
  // What the rest of the step takes beyond its ops, if the link has this weight and the ops the
  // rest.
  const auto extra_us = [&](double weight) {
    return cut.Choose(repeatable, weight * us_per_byte, 1 - weight).cost -
           (weight * (cut.time_after_us() + (us_per_byte * static_cast<double>(budget_bytes))));
  };
  // Every weight gives a bound, and they are concave, so a golden-section search finds the best.
  constexpr double kSection = std::numbers::phi - 1;
  double far_end = 0;
  double near_end = 1;
  double best = kSection;
  double best_us = extra_us(best);
  for (int step = 0; step < kWeightsTried; ++step) {
    const double tried = far_end + (kSection * (best - far_end));
    if (const double tried_us = extra_us(tried); tried_us > best_us) {
      near_end = std::exchange(best, tried);
      best_us = tried_us;
    } else {
      far_end = std::exchange(near_end, tried);
    }
  }
  return std::max({0.0, best_us, extra_us(1)});
}

}  // namespace

double CutBoundUs(const Graph& graph, Bytes budget_bytes, const Links& links) {
  const double us_per_byte = links.load.us_per_byte;
  const std::optional<StepCut> cut = StepCut::AtHardestOp(graph, budget_bytes, us_per_byte);
  if (!cut) return 0;
  double bound_us = ExtraUs(graph, *cut, budget_bytes, us_per_byte);
  const std::optional<StepCut> later =
      StepCut::AtHardestOp(graph, budget_bytes, us_per_byte / kFasterLink);
  if (later && later->last_op() != cut->last_op()) {
    bound_us = std::max(bound_us, ExtraUs(graph, *later, budget_bytes, us_per_byte));
  }
  for (const Op& op : graph.ops) bound_us += op.time_us;
  return bound_us;
}

}  // namespace spillway::bound
