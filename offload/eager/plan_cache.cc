#include "offload/eager/plan_cache.h"

#include <memory>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

namespace spillway::offload {

std::optional<PlanCache::Choice> PlanCache::Choose(const Entries& inputs, StepHint hint) {
  std::erase_if(steps_, [](const auto& step) { return step->recording.expired(); });
  const auto rank = [&](const std::shared_ptr<KnownStep>& step) {
    const StepForecast::Precedent precedent = forecast_.For(step->serial);
    return std::tuple(step->hint.size, step->recording.input_bytes(), -precedent.length,
                      -precedent.times);
  };
  std::optional<Choice> best;
  for (const std::shared_ptr<KnownStep>& step : steps_) {
    if (step->hint.kind != hint.kind || step->hint.size < hint.size) continue;
    if (best && rank(step) >= rank(best->step)) continue;
    if (std::optional<Entries> entries = step->recording.Bind(inputs)) {
      best = {.step = step, .entries = *std::move(entries)};
    }
  }
  return best;
}

std::shared_ptr<KnownStep> PlanCache::FindCovering(const Trace& trace, StepHint hint) const {
  for (const std::shared_ptr<KnownStep>& step : steps_) {
    if (step->hint.kind == hint.kind && step->recording.Covers(trace)) return step;
  }
  return nullptr;
}

void PlanCache::NoteEnded(const std::shared_ptr<KnownStep>& step) {
  if (step->serial == 0) step->serial = ++last_serial_;
  forecast_.Note(step->serial);
  std::erase(steps_, step);
  steps_.insert(steps_.begin(), step);
  if (steps_.size() > capacity_) steps_.pop_back();
}

}  // namespace spillway::offload
