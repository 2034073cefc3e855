#include "offload/plan/planned_queues.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/status_macros.h"
#include "offload/probe.h"
#include "offload/table/stopwatch.h"
#include "proto/memory_space.h"

namespace spillway::offload {

PlannedQueues::PlannedQueues(Table& table, const Program& program)
    : table_(table), program_(program), fences_(program.instructions.size()) {}

absl::Status PlannedQueues::ReserveEvents() {
  // Dropping the fences leaves their events in the device's pool.
  std::vector<Fence> reserved(2 * kQueues.size());
  for (const Instruction& instruction : program_.instructions) {
    const EventType type = instruction.event.type;
    if (instruction.awaited || (type != EventType::kCompute && QueueOf(instruction.event))) {
      reserved.emplace_back();
    }
  }
  for (Fence& fence : reserved) {
    SPILLWAY_ASSIGN_OR_RETURN(fence, table_.stream(Queue::kCompute).Mark());
  }
  return absl::OkStatus();
}

absl::Status PlannedQueues::EndStep() {
  if (stream_ == nullptr) return absl::OkStatus();
  SPILLWAY_RETURN_IF_ERROR(WaitUntilEnded(before_compute_, stream_));
  SPILLWAY_ASSIGN_OR_RETURN(Fence end, stream_->Mark());
  before_compute_ = {std::move(end)};
  stream_ = nullptr;
  return absl::OkStatus();
}

void PlannedQueues::SendProbe(EventIndex index, bool ends, Stream* stream,
                              std::span<const Fence> after) {
  const ProbeListener& listener = table_.probe_listener();
  if (listener) listener({program_.instructions[index].event, ends, stream, after});
}

absl::Status PlannedQueues::Await(const Fence& fence, Stream* stream) {
  if (stream != nullptr && !fence.can_fail()) return fence.OrderBefore(*stream);
  SPILLWAY_ASSIGN_OR_RETURN(const bool done, fence.Done());
  if (done) return absl::OkStatus();
  const Stopwatch stopwatch;
  absl::Status status = fence.Wait();
  table_.NoteStall(stopwatch.microseconds());
  return status;
}

absl::Status PlannedQueues::AwaitAll(EventIndex index, Stream* stream) {
  for (const Fence& fence : before_compute_) SPILLWAY_RETURN_IF_ERROR(Await(fence, stream));
  for (const Wait& wait : program_.instructions[index].waits) {
    SPILLWAY_RETURN_IF_ERROR(Await(fences_[wait.event], stream));
  }
  if (stream == stream_ && !before_compute_.empty()) before_compute_.clear();
  SendProbe(index, /*ends=*/false, stream);
  return absl::OkStatus();
}

absl::Status PlannedQueues::MarkEnd(EventIndex index) {
  SendProbe(index, /*ends=*/true, stream_);
  if (!program_.instructions[index].awaited) return absl::OkStatus();
  SPILLWAY_ASSIGN_OR_RETURN(fences_[index], stream_ != nullptr ? stream_->Mark() : Fence());
  return absl::OkStatus();
}

absl::Status PlannedQueues::Move(EventIndex index, Entry& entry) {
  Stream& stream = stream_ != nullptr ? *stream_ : table_.stream(Queue::kCompute);
  SPILLWAY_RETURN_IF_ERROR(AwaitAll(index, &stream));
  SPILLWAY_RETURN_IF_ERROR(table_.CopyWithin(entry, program_.instructions[index].range, stream));
  if (stream_ != nullptr) return AfterCompute(index);
  SendProbe(index, /*ends=*/true, &stream);
  SPILLWAY_ASSIGN_OR_RETURN(fences_[index], stream.Mark());
  before_compute_ = {fences_[index]};
  return absl::OkStatus();
}

// Later events count on the waits of this one, even though it has nothing to copy.
absl::StatusOr<Fence> PlannedQueues::SkipCopy(Queue queue, const Fences& after) {
  const bool disk = queue == Queue::kDiskRead || queue == Queue::kDiskWrite;
  for (const Fence& fence : after) {
    SPILLWAY_RETURN_IF_ERROR(Await(fence, disk ? nullptr : &table_.stream(queue)));
  }
  return disk ? Fence() : table_.stream(queue).Mark();
}

absl::Status PlannedQueues::Swap(EventIndex index, Entry& entry) {
  const PlanEvent& event = program_.instructions[index].event;
  const Queue queue = *QueueOf(event);
  const MemorySpace space = SpaceOf(event.store);
  const bool in = event.type == EventType::kSwapIn;
  const MemorySpace from = in ? space : MemorySpace::kDevice;
  const MemorySpace to = in ? MemorySpace::kDevice : space;

  Fences after;
  for (const Wait& wait : program_.instructions[index].waits) after.push_back(fences_[wait.event]);
  if (program_.instructions[index].arrival) {
    SPILLWAY_ASSIGN_OR_RETURN(fences_[index], SkipCopy(queue, after));
    entry.hazards(to).NoteWrite(last_copy_[queue] = fences_[index]);
    return absl::OkStatus();
  }
  // A wait for one copy stands for all before it in its queue, so it must fail if any of them did.
  if (space == MemorySpace::kDisk) after.push_back(last_copy_[queue]);
  Stream* const stream = space == MemorySpace::kDisk ? nullptr : &table_.stream(queue);
  SendProbe(index, /*ends=*/false, stream, after);

  // Writing a value over itself could only destroy it, if the write failed.
  const bool unchanged = queue == Queue::kDiskWrite && entry.version(to) == entry.version(from);
  if (unchanged || entry.tensor.bytes == 0) {
    SPILLWAY_ASSIGN_OR_RETURN(fences_[index], SkipCopy(queue, after));
    SendProbe(index, /*ends=*/true, stream);
    last_copy_[queue] = fences_[index];
    entry.NoteCopy(to, entry.version(from));
    return absl::OkStatus();
  }
  SPILLWAY_ASSIGN_OR_RETURN(const Fence fence, in ? table_.SwapIn(entry, space, after)
                                                  : table_.SwapOut(entry, space, after));
  SendProbe(index, /*ends=*/true, stream, {&fence, stream == nullptr ? 1U : 0U});
  entry.hazards(from).NoteLastRead(fence);
  entry.hazards(to).NoteWrite(fence);
  last_copy_[queue] = fences_[index] = fence;
  if (queue == Queue::kDiskWrite) {
    while (!disk_writes_.empty() && disk_writes_.front().fence.Done().value_or(false)) {
      disk_writes_.pop_front();
    }
    disk_writes_.push_back({event.tensor, entry.version(to), *entry.range(), fence});
  }
  return absl::OkStatus();
}

absl::Status PlannedQueues::OrderAllAfter(const Fence& fence) {
  for (const Queue queue : kQueues) {
    if (queue != Queue::kCompute) SPILLWAY_RETURN_IF_ERROR(fence.OrderBefore(table_.stream(queue)));
  }
  before_compute_.push_back(fence);
  return absl::OkStatus();
}

absl::Status PlannedQueues::ComputeFrontier(Fences& fences) {
  fences.insert(fences.end(), before_compute_.begin(), before_compute_.end());
  if (stream_ != nullptr) {
    SPILLWAY_ASSIGN_OR_RETURN(fences.emplace_back(), stream_->Mark());
  }
  return absl::OkStatus();
}

Fence PlannedQueues::Join() {
  // These fail only once the device is lost, when no order matters any more.
  Fences tails(last_copy_.values.begin(), last_copy_.values.end());
  ComputeFrontier(tails).IgnoreError();
  Stream& stream = table_.stream(Queue::kCompute);
  WaitUntilEnded(tails, &stream).IgnoreError();
  return stream.Mark().value_or(Fence());
}

std::vector<DiskWrite> PlannedQueues::FailedWrites() const {
  std::vector<DiskWrite> failed;
  std::ranges::copy_if(disk_writes_, std::back_inserter(failed),
                       [](const DiskWrite& write) { return !write.fence.Wait().ok(); });
  return failed;
}

}  // namespace spillway::offload
