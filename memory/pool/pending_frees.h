// Blocks that were freed while streams may still use them.
//
// Such a block is first set aside: it stays allocated, so that other streams take other memory and
// do not wait. When its own stream allocates, or when nothing else fits, it is merged: given back
// to the allocator, where it coalesces, while its range is remembered as a hazard. Whoever is then
// given bytes under another stream's hazard waits for that hazard's fences. When the fences
// complete, the block is released from whichever state it is in.
//
// Not thread-safe.

#ifndef SPILLWAY_MEMORY_POOL_PENDING_FREES_H_
#define SPILLWAY_MEMORY_POOL_PENDING_FREES_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "memory/device.h"

namespace spillway {

using StreamRefs = absl::InlinedVector<StreamRef, 2>;

class PendingFrees {
 public:
  using Callback = absl::AnyInvocable<void()>;

  // `give_back` returns the block at an offset to the allocator. Frees share their fences until
  // they add up to `batch_bytes`; `side_stream`, if any, joins a batch's fences into one.
  PendingFrees(absl::AnyInvocable<void(Bytes offset)> give_back, Bytes batch_bytes,
               std::unique_ptr<Stream> side_stream);
  ~PendingFrees();

  bool empty() const { return unreleased_ == 0; }
  Bytes set_aside_bytes() const { return set_aside_bytes_; }
  int64_t set_aside_blocks() const { return set_aside_blocks_; }

  // `users` is not empty, and has no stream twice.
  void Add(Bytes offset, Bytes size, StreamRefs users, Callback on_release);
  // Releases the blocks whose work has ended, and appends their callbacks for the caller to run.
  absl::Status Poll(std::vector<Callback>& callbacks);

  // Merges the blocks that only this stream uses.
  void MergeOwn(const Stream& stream);
  void MergeAll();

  // What must end before `stream` uses the range; with no stream, before anyone does.
  absl::StatusOr<std::vector<Fence>> FencesOver(Bytes offset, Bytes size, const Stream* stream);
  bool HasHazard(Bytes offset, Bytes size) const;
  // Once these have ended, Poll releases every block freed so far.
  absl::StatusOr<std::vector<Fence>> AllFences();

 private:
  struct Batch {
    // Empty until the batch is sealed. Then they cover every user of its blocks.
    absl::InlinedVector<Fence, 2> fences;
    StreamRefs streams;
    Bytes bytes = 0;
  };
  struct Freed {
    Bytes offset;
    Bytes size;
    StreamRefs users;
    Callback on_release;
    std::shared_ptr<Batch> batch;
    bool set_aside = true;
  };
  struct Hazard {
    Bytes end;
    const Freed* block;
  };
  // One stream's part. Later work on a stream ends later, so a new hazard replaces those under it.
  struct Lane {
    StreamRef stream;
    // The blocks of which it is the first user, oldest first. A deque keeps them in place.
    std::deque<Freed> blocks;
    // So many of the newest blocks have not been seen by MergeOwn, and by MergeAll.
    size_t unseen_by_own = 0;
    size_t unseen_by_all = 0;
    std::map<Bytes, Hazard> hazards;
  };

  Lane& LaneOf(const StreamRef& stream);
  absl::Status Seal();
  absl::Status PollLane(Lane& lane, std::vector<Callback>& callbacks);
  void GiveBack(Freed& block);
  void Merge(Freed& block);
  void ForgetHazards(const Freed& block);

  absl::AnyInvocable<void(Bytes)> give_back_;
  const Bytes batch_bytes_;
  const std::unique_ptr<Stream> side_stream_;
  std::shared_ptr<Batch> open_batch_;
  std::list<Lane> lanes_;
  int64_t unreleased_ = 0;
  Bytes set_aside_bytes_ = 0;
  int64_t set_aside_blocks_ = 0;
};

}  // namespace spillway

#endif  // SPILLWAY_MEMORY_POOL_PENDING_FREES_H_
