#include "memory/store/swap_space.h"

#include <unistd.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "base/status_macros.h"
#include "memory/store/fork_watch.h"
#include "memory/store/swap_file.h"

namespace spillway {

bool Extent::SeenByChild() const {
  return AnyChildLives(mapped_from, mappings > 0 ? ForksSoFar() : mapped_until);
}

SwapSpace::SwapSpace(DiskFile& file, Bytes limit) : file_(file) {
  stats_.limit = AlignDown(limit, kSwapFileBlock);
  if (stats_.limit > 0) allocator_.AddRegion(0, stats_.limit);
}

absl::StatusOr<BfcAllocator::Block> SwapSpace::Place(Bytes size, bool may_grow) {
  const BfcAllocator::Block block = allocator_.Allocate(size);
  if (block == BfcAllocator::kNoBlock) return block;
  const Bytes end = allocator_.offset(block) + size;
  const absl::Status grown = may_grow ? file_.GrowTo(end) : absl::OkStatus();
  if (end <= file_.size()) return block;
  allocator_.Free(block);
  SPILLWAY_RETURN_IF_ERROR(grown);
  return BfcAllocator::kNoBlock;
}

absl::StatusOr<std::shared_ptr<Extent>> SwapSpace::Take(Bytes bytes,
                                                        std::unique_lock<std::mutex>& lock) {
  // Mappings are dropped a page at a time, so no two extents may share one.
  const Bytes size = AlignUp(bytes, std::max<Bytes>(kSwapFileBlock, getpagesize()));
  ReleaseFinished();
  // Pending slots that could make the room come before growth, so that the file's size does not
  // depend on how far ahead the host runs.
  const bool grow_first = in_copies_.empty() || stats_.pending < size;
  absl::StatusOr<BfcAllocator::Block> block = Place(size, grow_first);
  if (block.value_or(BfcAllocator::kNoBlock) == BfcAllocator::kNoBlock && !in_copies_.empty()) {
    WaitForCopies(lock);
    block = Place(size, /*may_grow=*/true);
  }
  SPILLWAY_RETURN_IF_ERROR(block.status());
  if (*block == BfcAllocator::kNoBlock) return nullptr;
  stats_.live += size;
  stats_.peak_live = std::max(stats_.peak_live, stats_.live);
  return std::make_shared<Extent>(
      Extent{.block = *block, .position = allocator_.offset(*block), .size = size});
}

void SwapSpace::GiveBack(const std::shared_ptr<Extent>& extent) {
  stats_.live -= extent->size;
  stats_.pending += extent->size;
  extent->given_back = true;
  if (extent->mappings == 0) Retire(extent);
  ReleaseFinished();
}

void SwapSpace::NoteMapped(Extent& extent) {
  if (!extent.SeenByChild()) extent.mapped_from = ForksSoFar();
  ++extent.mappings;
}

void SwapSpace::NoteUnmapped(const std::shared_ptr<Extent>& extent) {
  extent->mapped_until = ForksSoFar();
  if (--extent->mappings == 0 && extent->given_back) Retire(extent);
}

void SwapSpace::Retire(std::shared_ptr<Extent> extent) {
  auto& waiting = extent->SeenByChild() ? in_children_ : in_copies_;
  waiting.push_back(std::move(extent));
}

void SwapSpace::ReleaseFinished() {
  if (!in_children_.empty()) {
    const int64_t ended = ChildrenEnded();
    if (std::exchange(children_ended_, ended) != ended) {
      for (std::shared_ptr<Extent>& each : std::exchange(in_children_, {})) Retire(std::move(each));
    }
  }
  std::erase_if(in_copies_, [&](const std::shared_ptr<Extent>& extent) {
    // A copy that failed has ended too.
    const auto ended = [](const Fence& copy) { return copy.Done().value_or(true); };
    if (!std::ranges::all_of(extent->last_copy, ended)) return false;
    stats_.pending -= extent->size;
    allocator_.Free(extent->block);
    return true;
  });
}

void SwapSpace::WaitForCopies(std::unique_lock<std::mutex>& lock) {
  std::vector<Fence> copies;
  for (const std::shared_ptr<Extent>& extent : in_copies_) {
    copies.insert(copies.end(), extent->last_copy.begin(), extent->last_copy.end());
  }
  lock.unlock();
  for (const Fence& copy : copies) copy.Wait().IgnoreError();
  lock.lock();
  ReleaseFinished();
}

PoolStats SwapSpace::stats() const {
  PoolStats stats = stats_;
  stats.reserved = stats.peak_reserved = file_.size();
  stats.free = stats.reserved - stats.live - stats.pending;
  // The hole that runs to the limit counts only as far as the file does.
  allocator_.ForEachChunk([&](BfcAllocator::Block block, Bytes offset, Bytes size) {
    if (block != BfcAllocator::kNoBlock) return;
    stats.largest_hole = std::max(stats.largest_hole, std::min(size, stats.reserved - offset));
  });
  return stats;
}

}  // namespace spillway
