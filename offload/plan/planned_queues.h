// Enqueues a program's work, with exactly the waits that its dependencies give.
//
// The plan's waits assume that everything which touches its bytes is one of its events. Anything
// else is ordered through OrderAllAfter and ComputeFrontier.

#ifndef SPILLWAY_OFFLOAD_PLAN_PLANNED_QUEUES_H_
#define SPILLWAY_OFFLOAD_PLAN_PLANNED_QUEUES_H_

#include <deque>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/byte_range.h"
#include "base/index.h"
#include "memory/device.h"
#include "offload/plan/program.h"
#include "offload/table/entry.h"
#include "offload/table/hazards.h"
#include "offload/table/table.h"

namespace spillway::offload {

// A write to the disk whose outcome is not known yet. Nothing overwrites its source until it is.
struct DiskWrite {
  TensorId tensor;
  Version version = kNoValue;
  ByteRange source;
  Fence fence;
};

class PlannedQueues {
 public:
  PlannedQueues(Table& table, const Program& program);

  // Makes the events that a step needs, so that no step has to.
  absl::Status ReserveEvents();

  // Without a stream, ops run on the executor's thread.
  void BeginStep(Stream* stream) { stream_ = stream; }
  absl::Status EndStep();
  Stream* stream() const { return stream_; }

  // Around each run of an op. Most wait for nothing, and nothing waits for them.
  absl::Status BeforeCompute(EventIndex index) {
    const bool is_free = before_compute_.empty() && program_.instructions[index].waits.empty();
    return is_free && !table_.probe_listener() ? absl::OkStatus() : AwaitAll(index, stream_);
  }
  absl::Status AfterCompute(EventIndex index) {
    const bool is_watched = program_.instructions[index].awaited || table_.probe_listener();
    return is_watched ? MarkEnd(index) : absl::OkStatus();
  }
  absl::Status Move(EventIndex index, Entry& entry);
  absl::Status Swap(EventIndex index, Entry& entry);

  absl::Status OrderAllAfter(const Fence& fence);
  // Appends the end of the compute queue's work so far.
  absl::Status ComputeFrontier(Fences& fences);
  // The end of all work so far. The host waits for file I/O.
  Fence Join();
  std::vector<DiskWrite> FailedWrites() const;

 private:
  void SendProbe(EventIndex index, bool ends, Stream* stream, std::span<const Fence> after = {});
  absl::Status Await(const Fence& fence, Stream* stream);
  absl::Status AwaitAll(EventIndex index, Stream* stream);
  absl::Status MarkEnd(EventIndex index);
  absl::StatusOr<Fence> SkipCopy(Queue queue, const Fences& after);

  Table& table_;
  const Program& program_;
  Stream* stream_ = nullptr;
  // Each event's latest run. A wait on the step before finds its event not yet replaced.
  IndexedVector<EventIndex, Fence> fences_;
  PerQueue<Fence> last_copy_;
  // Compute-queue work that the step's stream, or the host, is not yet behind.
  Fences before_compute_;
  std::deque<DiskWrite> disk_writes_;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_PLAN_PLANNED_QUEUES_H_
