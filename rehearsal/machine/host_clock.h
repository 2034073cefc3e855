// The host's rehearsed time: real time, less what the stand-in spends on its own books.

#ifndef SPILLWAY_REHEARSAL_MACHINE_HOST_CLOCK_H_
#define SPILLWAY_REHEARSAL_MACHINE_HOST_CLOCK_H_

#include <chrono>
#include <mutex>

namespace spillway::rehearsal {

// It is also the machine's mutex. The clock stands still while it is locked and is read only then,
// so it never runs backwards for any thread.
class HostClock {
 public:
  void lock() {
    mutex_.lock();
    locked_at_ = Real::now();
  }
  void unlock() {
    stopped_ += Real::now() - locked_at_;
    mutex_.unlock();
  }

  double now_s() const { return Seconds(locked_at_ - start_ - stopped_).count(); }
  double stopped_s() const { return Seconds(stopped_).count(); }

 private:
  using Real = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;

  std::mutex mutex_;
  const Real::time_point start_ = Real::now();
  Real::time_point locked_at_;
  Real::duration stopped_ = {};
};

}  // namespace spillway::rehearsal

#endif  // SPILLWAY_REHEARSAL_MACHINE_HOST_CLOCK_H_
