// The queues of a CPU device and its peers, and who runs them: threads, or a seeded scheduler.

#ifndef SPILLWAY_MEMORY_CPU_CPU_ENGINE_H_
#define SPILLWAY_MEMORY_CPU_CPU_ENGINE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/random.h"
#include "memory/cpu/cpu_device.h"
#include "memory/cpu/cpu_queue.h"
#include "memory/cpu/race_detector.h"

namespace spillway {

class CpuEngine : public std::enable_shared_from_this<CpuEngine> {
 public:
  explicit CpuEngine(const CpuDeviceOptions& options);
  ~CpuEngine();

  // Null unless races are looked for.
  RaceDetector* detector() const { return detector_.get(); }

  std::shared_ptr<CpuQueue> AddQueue();
  // The open queue at this address, or null.
  std::shared_ptr<CpuQueue> FindQueue(const void* address);

  void Enqueue(CpuQueue& queue, CpuTask&& task);
  // For positions in this engine's queues.
  bool Reached(const CpuPosition& position);
  void Await(const CpuPosition& position);
  void AwaitAll();

 private:
  struct Entry {
    std::shared_ptr<CpuQueue> queue;
    // The queue's share of the scheduler's picks. They differ widely, so that some queues starve.
    uint64_t weight;
  };

  // These need mutex_.
  bool RunOneTask();
  void RunSomeTasks(double chance);

  const std::unique_ptr<RaceDetector> detector_;
  const bool seeded_;

  std::mutex mutex_;
  Random random_;
  // The chance that an enqueue is followed by a task, and that task by another.
  double eagerness_;
  std::vector<Entry> queues_;
  size_t queues_made_ = 0;
};

}  // namespace spillway

#endif  // SPILLWAY_MEMORY_CPU_CPU_ENGINE_H_
