// Guesses which recording comes next from the order in which they came, so that a cycle such as
// three steps that accumulate gradients and one that applies them is learned.

#ifndef SPILLWAY_OFFLOAD_EAGER_STEP_FORECAST_H_
#define SPILLWAY_OFFLOAD_EAGER_STEP_FORECAST_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>

namespace spillway::offload {

class StepForecast {
 public:
  // The longer, and then the more frequent, is the likelier.
  struct Precedent {
    // The most steps that led up to it before and are the same as the latest ones.
    int length = 0;
    int times = 0;
  };

  void Note(int64_t recording) {
    if (history_.size() == kRememberedSteps) history_.pop_front();
    history_.push_back({.recording = recording});
    for (size_t next = history_.size() - 1; next > 0; --next) {
      const Past& before = history_[next - 1];
      history_[next].same_lead = before.recording == recording ? before.same_lead + 1 : 0;
    }
    history_.front().same_lead = 0;
  }

  Precedent For(int64_t recording) const {
    Precedent best;
    for (const Past& past : history_) {
      if (past.recording != recording || past.same_lead < std::max(best.length, 1)) continue;
      best = {past.same_lead, past.same_lead == best.length ? best.times + 1 : 1};
    }
    return best;
  }

 private:
  static constexpr size_t kRememberedSteps = 256;

  struct Past {
    int64_t recording = 0;
    // How many of the steps just before it equal the latest ones.
    int same_lead = 0;
  };

  std::deque<Past> history_;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_EAGER_STEP_FORECAST_H_
