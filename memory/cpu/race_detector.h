// Finds unordered accesses to the same bytes with vector clocks, from what is enqueued alone.

#ifndef SPILLWAY_MEMORY_CPU_RACE_DETECTOR_H_
#define SPILLWAY_MEMORY_CPU_RACE_DETECTOR_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "memory/cpu/cpu_device.h"
#include "memory/device.h"

namespace spillway {

// For each stream, by its number, how many of its tasks are known to have ended.
using VectorClock = std::vector<int64_t>;

// Safe to call from several threads. Host accesses are checked but not remembered, since they
// precede whatever is enqueued later.
class RaceDetector {
 public:
  void OnTask(size_t stream, std::string_view name, absl::Span<const AccessedBytes> reads,
              absl::Span<const AccessedBytes> writes);
  void OnHostAccess(std::string_view name, Access access, AccessedBytes range);

  // What is known to have ended once the stream's present work has.
  VectorClock Snapshot(size_t stream);
  void OnStreamWait(size_t stream, const VectorClock& clock);
  void OnHostWait(const VectorClock& clock);

  absl::Status Check() const;

 private:
  struct Task {
    size_t stream;
    int64_t number;
    std::string name;
  };
  // Bytes with one history: the last write, and each stream's last read since.
  struct Segment {
    intptr_t end = 0;
    std::shared_ptr<const Task> writer;
    std::vector<std::shared_ptr<const Task>> readers;
  };
  using Segments = std::map<intptr_t, Segment>;

  VectorClock& ClockOf(size_t stream);
  Segments::iterator SplitAt(intptr_t address);
  // A null task is the host, under `name`.
  void Touch(const std::shared_ptr<const Task>& task, std::string_view name,
             const VectorClock& clock, Access access, AccessedBytes range);
  void Remember(const std::shared_ptr<const Task>& task, Access access, intptr_t begin,
                intptr_t end);

  mutable std::mutex mutex_;
  VectorClock host_;
  std::vector<VectorClock> streams_;
  Segments segments_;
  std::string first_race_;
  int64_t races_ = 0;
};

}  // namespace spillway

#endif  // SPILLWAY_MEMORY_CPU_RACE_DETECTOR_H_
