// Runs the search on two threads in a way that cannot depend on their timing: each does a counted
// amount of work on its own, and they compare results only when both have finished.

#ifndef SPILLWAY_PLANNER_SEARCH_ROUNDS_H_
#define SPILLWAY_PLANNER_SEARCH_ROUNDS_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <future>

namespace spillway::search {

// What either job throws, such as std::bad_alloc, reaches the caller. If no thread can be started,
// the caller runs both.
template <typename Job>
void OnBothThreads(const Job& job) {
  std::future<void> second = std::async(std::launch::async | std::launch::deferred, job, size_t{1});
  job(size_t{0});
  second.get();
}

// Keeps count of the work done, and passes it on to the user's callback.
class Progress {
 public:
  Progress(const std::function<bool(double)>& callback, double total_work)
      : callback_(callback), total_(total_work) {}

  bool cancelled() const { return cancelled_; }

  void Advance(double work) {
    done_ += work;
    if (callback_ && !cancelled_) cancelled_ = !callback_(done_ < total_ ? done_ / total_ : 1);
  }

  // Spends the work in rounds that are short enough to report on, by calling `round` with the work
  // of one. It ends early when `round` has returned false, for no gain, a third of the time in a
  // row.
  template <typename Round>
  void Spend(double work, const Round& round) {
    const auto rounds = static_cast<int32_t>(std::ceil(work / kWorkPerRound));
    int32_t left = rounds;
    for (int32_t idle = 0; left > 0 && 3 * idle < rounds && !cancelled_; --left) {
      idle = round(work / rounds) ? 0 : idle + 1;
      Advance(work / rounds);
    }
    if (left > 0) Advance(left * work / rounds);
  }

 private:
  static constexpr double kWorkPerRound = 6e6;

  const std::function<bool(double)>& callback_;
  double total_;
  double done_ = 0;
  bool cancelled_ = false;
};

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_ROUNDS_H_
