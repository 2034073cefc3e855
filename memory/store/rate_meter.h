// The rate of the copies that a queue has made, so that nobody has to write a file to learn it.

#ifndef SPILLWAY_MEMORY_STORE_RATE_METER_H_
#define SPILLWAY_MEMORY_STORE_RATE_METER_H_

#include <chrono>
#include <mutex>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "base/bytes.h"

namespace spillway {

// Safe from several threads.
class RateMeter {
 public:
  absl::Status Time(Bytes bytes, absl::FunctionRef<absl::Status()> copy) {
    const Clock::time_point start = Clock::now();
    absl::Status status = copy();
    if (!status.ok() || bytes < kLeastBytes) return status;
    const std::lock_guard lock(mutex_);
    bytes_ += static_cast<double>(bytes);
    time_ += Clock::now() - start;
    return status;
  }

  std::optional<double> bytes_per_s() const {
    const std::lock_guard lock(mutex_);
    return time_.count() > 0 ? std::optional(bytes_ / time_.count()) : std::nullopt;
  }

 private:
  using Clock = std::chrono::steady_clock;

  // A smaller copy shows the latency instead.
  static constexpr Bytes kLeastBytes = 256 * kKiB;

  mutable std::mutex mutex_;
  double bytes_ = 0;
  std::chrono::duration<double> time_{};
};

}  // namespace spillway

#endif  // SPILLWAY_MEMORY_STORE_RATE_METER_H_
