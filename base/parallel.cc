#include "base/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <future>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"

namespace spillway {

int AvailableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) == 0) return CPU_COUNT(&cores);
  // The call fails on a machine with more cores than the set has bits.
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

void ParallelFor(size_t count, int threads, absl::FunctionRef<void(size_t)> job) {
  std::atomic<size_t> next = 0;
  const auto take_jobs = [&] {
    for (size_t index = next++; index < count; index = next++) job(index);
  };
  // These futures wait for their threads when an exception destroys them. With both launch
  // policies, a thread that cannot be started is no error.
  std::vector<std::future<void>> others;
  for (size_t running = 1; running < std::min<size_t>(count, std::max(threads, 1)); ++running) {
    others.push_back(std::async(std::launch::async | std::launch::deferred, take_jobs));
  }
  take_jobs();
  for (std::future<void>& other : others) other.get();
}

}  // namespace spillway
