// The steps that are known, and the guess at which of them comes next.

#ifndef SPILLWAY_OFFLOAD_EAGER_PLAN_CACHE_H_
#define SPILLWAY_OFFLOAD_EAGER_PLAN_CACHE_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "offload/eager/known_step.h"
#include "offload/eager/lasting_tensors.h"
#include "offload/eager/step_forecast.h"
#include "offload/eager_op.h"
#include "offload/table/entry.h"

namespace spillway::offload {

class PlanCache {
 public:
  struct Guess {
    std::shared_ptr<KnownStep> step;
    // Null for the tensors that the step makes, and for lasting ones that cannot be guessed.
    Entries entries;
    // Why its plan should not be tried, if so. Its order of uses is still the best guide.
    const char* doubt = nullptr;
  };

  PlanCache(size_t capacity, Bytes arena_bytes);

  size_t capacity() const { return capacity_; }
  // A plan takes in this much of lasting tensors that were not guessed. Each holds the step up
  // while it is loaded, and more of them are likelier to be another model, which deserves its own
  // plan.
  Bytes most_unforeseen_bytes() const { return most_unforeseen_bytes_; }
  // The last step that ended, and the one that has taken the most time. Null if none is kept.
  const KnownStep* last() const { return steps_.empty() ? nullptr : steps_.front().get(); }
  const KnownStep* main() const;

  // Its step is null if none of this kind is known.
  Guess GuessNext(const Entries& inputs, StepHint hint);
  std::shared_ptr<KnownStep> FindSame(const Trace& trace, StepHint hint);
  std::shared_ptr<KnownStep> Add(Recording recording, const Trace& trace, StepHint hint);
  // For the step that was guessed last. A new one takes the place of the one that has gone unused
  // for longest.
  void NoteEnded(const std::shared_ptr<KnownStep>& step, const Trace& trace);
  // For every step, after NoteEnded if that is called.
  void NoteSurvivors(const Trace& trace, bool ended);
  void Clear();

 private:
  // What the steps of one kind have shown. Some take turns, as in accumulation, and in others the
  // size decides. So there are two guesses, and the one that has been right lately is taken.
  struct Habits {
    int size_over_order = 1;
    // Below zero, guesses have been wrong too often to be worth a plan.
    int trust = 3;
    std::deque<std::pair<int64_t, int64_t>> sizes_and_serials;  // The newest first.
  };
  struct Guesses {
    int64_t size = 0;
    int64_t by_size = 0;
    int64_t by_order = 0;
    int64_t taken = 0;
  };

  const Guess* ByOrder(const std::vector<Guess>& candidates) const;
  const Guess* BySize(const std::vector<Guess>& candidates, const Habits& habits) const;

  const size_t capacity_;
  const Bytes most_unforeseen_bytes_;
  std::vector<std::shared_ptr<KnownStep>> steps_;  // The most recent first.
  int64_t last_serial_ = 0;
  StepForecast forecast_;
  std::map<int64_t, Habits> habits_;
  Guesses guesses_;  // Serials, or zero.
  YoungEntries young_;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_EAGER_PLAN_CACHE_H_
