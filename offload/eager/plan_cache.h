// The recordings that are kept, with their plans, and the guess at which of them comes next.

#ifndef SPILLWAY_OFFLOAD_EAGER_PLAN_CACHE_H_
#define SPILLWAY_OFFLOAD_EAGER_PLAN_CACHE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "offload/eager/recording.h"
#include "offload/eager/step_forecast.h"
#include "offload/eager_op.h"
#include "offload/plan/program.h"
#include "offload/table/entry.h"

namespace spillway::offload {

struct KnownStep {
  Recording recording;
  StepHint hint;  // With the largest size that it is known to cover.
  // Made when a step first needs it. A failure is kept too, so that it is not tried at every step.
  std::optional<absl::StatusOr<std::shared_ptr<const Program>>> program;
  int64_t serial = 0;  // From 1, once the cache has it.
  bool retimed = false;
};

class PlanCache {
 public:
  struct Choice {
    std::shared_ptr<KnownStep> step;
    Entries entries;
  };

  explicit PlanCache(size_t capacity) : capacity_(capacity) {}

  size_t capacity() const { return capacity_; }
  // The last step that ended. Null if none is kept.
  const KnownStep* last() const { return steps_.empty() ? nullptr : steps_.front().get(); }

  // Of those that the inputs and the hint fit, the one that they fit most tightly. Among equals it
  // is the one that the forecast favours, and then the most recent.
  std::optional<Choice> Choose(const Entries& inputs, StepHint hint);
  std::shared_ptr<KnownStep> FindCovering(const Trace& trace, StepHint hint) const;
  // A new one takes the place of the one that has gone unused for longest.
  void NoteEnded(const std::shared_ptr<KnownStep>& step);
  void Clear() { steps_.clear(); }

 private:
  const size_t capacity_;
  std::vector<std::shared_ptr<KnownStep>> steps_;  // The most recent first.
  int64_t last_serial_ = 0;
  StepForecast forecast_;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_EAGER_PLAN_CACHE_H_
