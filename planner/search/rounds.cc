#include "planner/search/rounds.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "absl/functional/function_ref.h"
#include "base/parallel.h"
#include "planner/search/parameters.h"

namespace spillway::search {

Rounds::Rounds(const RoundParameters& parameters, const std::function<bool(double)>& progress,
               double total_work)
    : parameters_(parameters),
      progress_(progress),
      threads_(parameters.threads > 0 ? static_cast<int>(parameters.threads) : AvailableCores()),
      first_seed_(static_cast<uint64_t>(parameters.seed) << 32U),
      total_work_(total_work) {}

void Rounds::Run(size_t count, absl::FunctionRef<void(size_t)> job) const {
  ParallelFor(count, threads_, job);
}

void Rounds::Advance(double work) {
  work_done_ += work;
  if (!progress_ || cancelled_) return;
  cancelled_ = !progress_(work_done_ < total_work_ ? work_done_ / total_work_ : 1);
}

void Rounds::Spend(double work, double round_work, double idle_share,
                   absl::FunctionRef<bool(double)> round) {
  const double count = std::ceil(work / std::min(round_work, parameters_.most_work));
  const double patience = std::max(1.0, idle_share * count);
  auto left = static_cast<int64_t>(count);
  for (int64_t idle = 0; left > 0 && static_cast<double>(idle) < patience && !cancelled_; --left) {
    idle = round(work / count) ? 0 : idle + 1;
    Advance(work / count);
  }
  if (left > 0) Advance(static_cast<double>(left) * work / count);
}

}  // namespace spillway::search
