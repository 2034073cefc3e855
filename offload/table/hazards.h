// The enqueued work that still touches some bytes.

#ifndef SPILLWAY_OFFLOAD_TABLE_HAZARDS_H_
#define SPILLWAY_OFFLOAD_TABLE_HAZARDS_H_

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "memory/device.h"

namespace spillway::offload {

using Fences = absl::InlinedVector<Fence, 4>;

class Hazards {
 public:
  // The work was ordered after what Collect gave for it.
  void NoteWrite(Fence fence);
  void NoteRead(Fence fence);
  // For a read that is known to end after all those before it.
  void NoteLastRead(Fence fence);
  // The bytes were `previous`'s, so the first write waits for all of its work.
  void Inherit(const Hazards& previous);
  void Clear() {
    written_.reset();
    reads_.clear();
    prune_at_ = kFewReads;
  }

  // Appends what a read, or a write, has to wait for.
  void Collect(Access access, Fences& fences) const;

  // Whether the last write was file I/O, whose outcome nobody has looked at yet.
  bool unconfirmed() const { return written_ && written_->can_fail(); }
  bool file_is_busy() const { return unconfirmed() && !written_->Done().value_or(true); }
  // Waits for such a write, and returns its error.
  absl::Status Confirm();

 private:
  static constexpr size_t kFewReads = 4;

  std::optional<Fence> written_;
  std::vector<Fence> reads_;
  // Finished reads are dropped when there are this many, so each costs one look on average.
  size_t prune_at_ = kFewReads;
};

// Makes `stream`, or the host if that is null, wait until the work has ended. Failed file I/O has
// ended too: this is for work that was in the way, and not for work whose result is needed.
absl::Status WaitUntilEnded(std::span<const Fence> fences, Stream* stream);

// For ending an access, which must not fail. None if there is no stream, or the device is lost.
std::optional<Fence> FenceAfter(Stream* stream);

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_TABLE_HAZARDS_H_
