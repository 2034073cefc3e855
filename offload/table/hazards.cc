#include "offload/table/hazards.h"

#include <span>
#include <utility>
#include <vector>

#include "base/status_macros.h"

namespace spillway::offload {

void Hazards::NoteWrite(Fence fence) {
  Clear();
  written_ = std::move(fence);
}

void Hazards::NoteRead(Fence fence) {
  if (reads_.size() >= prune_at_) {
    std::erase_if(reads_, [](const Fence& read) { return read.Done().value_or(read.can_fail()); });
    prune_at_ = kFewReads + (2 * reads_.size());
  }
  reads_.push_back(std::move(fence));
}

void Hazards::NoteLastRead(Fence fence) {
  reads_.clear();
  reads_.push_back(std::move(fence));
}

void Hazards::Inherit(const Hazards& previous) {
  if (previous.written_) NoteRead(*previous.written_);
  for (const Fence& read : previous.reads_) NoteRead(read);
}

void Hazards::Collect(Access access, Fences& fences) const {
  if (written_) fences.push_back(*written_);
  if (access == Access::kWrite) fences.insert(fences.end(), reads_.begin(), reads_.end());
}

absl::Status Hazards::Confirm() {
  if (!unconfirmed()) return absl::OkStatus();
  return std::exchange(written_, std::nullopt)->Wait();
}

absl::Status WaitUntilEnded(std::span<const Fence> fences, Stream* stream) {
  for (const Fence& fence : fences) {
    if (fence.can_fail()) {
      fence.Wait().IgnoreError();
    } else {
      SPILLWAY_RETURN_IF_ERROR(stream != nullptr ? fence.OrderBefore(*stream) : fence.Wait());
    }
  }
  return absl::OkStatus();
}

std::optional<Fence> FenceAfter(Stream* stream) {
  if (stream == nullptr) return std::nullopt;
  absl::StatusOr<Fence> fence = stream->Mark();
  return fence.ok() ? std::optional(*std::move(fence)) : std::nullopt;
}

}  // namespace spillway::offload
