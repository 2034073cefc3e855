#include "memory/pool/pending_frees.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <memory>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "memory/device.h"

namespace spillway {
namespace {

// Idle lanes are kept up to this many, since making one costs more than a free.
constexpr size_t kLanesKept = 8;

template <typename Hazards>
auto FirstEndingAfter(Hazards& hazards, Bytes offset) {
  auto next = hazards.upper_bound(offset);
  if (next != hazards.begin() && std::prev(next)->second.end > offset) --next;
  return next;
}

}  // namespace

PendingFrees::PendingFrees(absl::AnyInvocable<void(Bytes)> give_back, Bytes batch_bytes,
                           std::unique_ptr<Stream> side_stream)
    : give_back_(std::move(give_back)),
      batch_bytes_(batch_bytes),
      side_stream_(std::move(side_stream)) {}

PendingFrees::~PendingFrees() = default;

PendingFrees::Lane& PendingFrees::LaneOf(const StreamRef& stream) {
  const auto lane = std::ranges::find(lanes_, stream, &Lane::stream);
  return lane != lanes_.end() ? *lane : lanes_.emplace_back(Lane{.stream = stream});
}

void PendingFrees::Add(Bytes offset, Bytes size, StreamRefs users, Callback on_release) {
  if (open_batch_ == nullptr) open_batch_ = std::make_shared<Batch>();
  open_batch_->bytes += size;
  for (const StreamRef& user : users) {
    StreamRefs& streams = open_batch_->streams;
    if (std::ranges::find(streams, user) == streams.end()) streams.push_back(user);
  }
  Lane& lane = LaneOf(users.front());
  lane.blocks.push_back({.offset = offset,
                         .size = size,
                         .users = std::move(users),
                         .on_release = std::move(on_release),
                         .batch = open_batch_});
  ++lane.unseen_by_own;
  ++lane.unseen_by_all;
  ++unreleased_;
  ++set_aside_blocks_;
  set_aside_bytes_ += size;
}

// On failure the batch stays open, and the next caller that needs its fences tries again.
absl::Status PendingFrees::Seal() {
  if (open_batch_ == nullptr) return absl::OkStatus();
  absl::InlinedVector<Fence, 2> fences;
  for (const StreamRef& stream : open_batch_->streams) {
    SPILLWAY_ASSIGN_OR_RETURN(fences.emplace_back(), stream.Mark());
  }
  if (side_stream_ != nullptr) {
    for (const Fence& fence : fences) SPILLWAY_RETURN_IF_ERROR(fence.OrderBefore(*side_stream_));
    fences.resize(1);
    SPILLWAY_ASSIGN_OR_RETURN(fences.front(), side_stream_->Mark());
  }
  open_batch_->fences = std::move(fences);
  open_batch_ = nullptr;
  return absl::OkStatus();
}

absl::Status PendingFrees::Poll(std::vector<Callback>& callbacks) {
  if (open_batch_ != nullptr && open_batch_->bytes >= batch_bytes_) {
    SPILLWAY_RETURN_IF_ERROR(Seal());
  }
  for (Lane& lane : lanes_) SPILLWAY_RETURN_IF_ERROR(PollLane(lane, callbacks));
  if (lanes_.size() > kLanesKept) {
    lanes_.remove_if([](const Lane& lane) { return lane.blocks.empty() && lane.hazards.empty(); });
  }
  return absl::OkStatus();
}

// Stops at the first unfinished block, so the cost does not grow with how far ahead the host is.
absl::Status PendingFrees::PollLane(Lane& lane, std::vector<Callback>& callbacks) {
  for (; !lane.blocks.empty(); lane.blocks.pop_front()) {
    Freed& block = lane.blocks.front();
    if (block.batch == open_batch_) break;
    // Finished fences are dropped, so that the rest of the batch does not ask again.
    for (auto& fences = block.batch->fences; !fences.empty(); fences.pop_back()) {
      SPILLWAY_ASSIGN_OR_RETURN(const bool done, fences.back().Done());
      if (!done) return absl::OkStatus();
    }
    if (block.set_aside) {
      GiveBack(block);
    } else {
      ForgetHazards(block);
    }
    if (block.on_release) callbacks.push_back(std::move(block.on_release));
    --unreleased_;
  }
  return absl::OkStatus();
}

void PendingFrees::GiveBack(Freed& block) {
  block.set_aside = false;
  set_aside_bytes_ -= block.size;
  --set_aside_blocks_;
  give_back_(block.offset);
}

void PendingFrees::Merge(Freed& block) {
  GiveBack(block);
  const Bytes end = block.offset + block.size;
  for (const StreamRef& user : block.users) {
    auto& hazards = LaneOf(user).hazards;
    auto old = FirstEndingAfter(hazards, block.offset);
    while (old != hazards.end() && old->first < end) {
      if (old->second.end > end) hazards.emplace_hint(std::next(old), end, old->second);
      if (old->first > block.offset) {
        old = hazards.erase(old);
      } else {
        // One that starts with the block is left empty here, and overwritten below.
        (old++)->second.end = block.offset;
      }
    }
    hazards.insert_or_assign(block.offset, Hazard{.end = end, .block = &block});
  }
}

void PendingFrees::ForgetHazards(const Freed& block) {
  for (Lane& lane : lanes_) {
    auto it = lane.hazards.lower_bound(block.offset);
    while (it != lane.hazards.end() && it->first < block.offset + block.size) {
      it = it->second.block == &block ? lane.hazards.erase(it) : std::next(it);
    }
  }
}

void PendingFrees::MergeOwn(const Stream& stream) {
  for (Lane& lane : lanes_) {
    if (!lane.stream.Is(&stream)) continue;
    const size_t count = lane.blocks.size();
    for (size_t i = count - std::min(count, std::exchange(lane.unseen_by_own, 0)); i < count; ++i) {
      if (lane.blocks[i].set_aside && lane.blocks[i].users.size() == 1) Merge(lane.blocks[i]);
    }
  }
}

void PendingFrees::MergeAll() {
  for (Lane& lane : lanes_) {
    const size_t count = lane.blocks.size();
    for (size_t i = count - std::min(count, std::exchange(lane.unseen_by_all, 0)); i < count; ++i) {
      if (lane.blocks[i].set_aside) Merge(lane.blocks[i]);
    }
  }
}

absl::StatusOr<std::vector<Fence>> PendingFrees::FencesOver(Bytes offset, Bytes size,
                                                            const Stream* stream) {
  std::vector<Fence> fences;
  const Batch* last = nullptr;
  for (const Lane& lane : lanes_) {
    if (lane.stream.Is(stream)) continue;
    for (auto it = FirstEndingAfter(lane.hazards, offset);
         it != lane.hazards.end() && it->first < offset + size; ++it) {
      const Batch* const batch = it->second.block->batch.get();
      if (std::exchange(last, batch) == batch) continue;
      if (batch == open_batch_.get()) SPILLWAY_RETURN_IF_ERROR(Seal());
      fences.insert(fences.end(), batch->fences.begin(), batch->fences.end());
    }
  }
  return fences;
}

bool PendingFrees::HasHazard(Bytes offset, Bytes size) const {
  return std::ranges::any_of(lanes_, [&](const Lane& lane) {
    const auto first = FirstEndingAfter(lane.hazards, offset);
    return first != lane.hazards.end() && first->first < offset + size;
  });
}

absl::StatusOr<std::vector<Fence>> PendingFrees::AllFences() {
  SPILLWAY_RETURN_IF_ERROR(Seal());
  std::vector<Fence> fences;
  const Batch* last = nullptr;
  for (const Lane& lane : lanes_) {
    for (const Freed& block : lane.blocks) {
      if (std::exchange(last, block.batch.get()) == block.batch.get()) continue;
      fences.insert(fences.end(), last->fences.begin(), last->fences.end());
    }
  }
  return fences;
}

}  // namespace spillway
