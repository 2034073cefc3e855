#include "memory/store/swap_file.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "memory/cpu/cpu_device.h"
#include "memory/device.h"
#include "memory/pool/bfc_allocator.h"
#include "memory/pool/diagnosis.h"
#include "memory/pool/pool_stats.h"
#include "memory/store/disk_file.h"
#include "memory/store/file_channel.h"
#include "memory/store/file_queue.h"
#include "memory/store/store.h"

namespace spillway {
namespace {

enum Direction : uint8_t { kOut, kIn };

class SwapFile final : public BackingStore {
 public:
  SwapFile(const SwapFileOptions& options, std::unique_ptr<DiskFile> file)
      : options_(options), file_(std::move(file)) {
    stats_.limit = AlignDown(options.limit, kSwapFileBlock);
    if (stats_.limit > 0) allocator_.AddRegion(0, stats_.limit);
  }

  absl::Status Start(Device& device);

  std::string_view tier() const override { return "disk"; }
  absl::StatusOr<Slot> Allocate(Bytes bytes, std::string_view owner) override;
  absl::Status Free(Slot slot) override;
  absl::Status Write(Slot to, const void* from) override;
  absl::Status Read(Slot from, void* to) override;
  std::byte* Address(Slot /*slot*/) const override { return nullptr; }
  absl::StatusOr<std::unique_ptr<SlotMapping>> Map(Slot slot) override;
  PoolStats stats() const override {
    const std::lock_guard lock(mutex_);
    return Stats();
  }

 private:
  struct Allocation {
    BfcAllocator::Block block = BfcAllocator::kNoBlock;
    Bytes bytes = 0;
    std::string owner;
    // By direction. Each queue runs in order, so its last copy stands for all.
    std::array<Fence, 2> last_copy;
  };

  absl::StatusOr<Fence> DoCopyOut(Slot to, const void* from, Stream& stream,
                                  absl::Span<const Fence> after) override {
    const ByteRange source = {from, to.bytes};
    return Submit(kOut, to, from, stream, after,
                  {.reads = {&source, 1},
                   .duration_us = options_.write_speed.TimeUs(to.bytes),
                   .name = "write to disk"},
                  [from](FileChannel& channel, FileRange range) {
                    return channel.Write(range, static_cast<const std::byte*>(from));
                  });
  }
  absl::StatusOr<Fence> DoCopyIn(Slot from, void* to, Stream& stream,
                                 absl::Span<const Fence> after) override {
    const ByteRange target = {to, from.bytes};
    return Submit(kIn, from, to, stream, after,
                  {.writes = {&target, 1},
                   .duration_us = options_.read_speed.TimeUs(from.bytes),
                   .name = "read from disk"},
                  [to](FileChannel& channel, FileRange range) {
                    return channel.Read(range, static_cast<std::byte*>(to));
                  });
  }

  template <typename Move>
  absl::StatusOr<Fence> Submit(Direction direction, Slot slot, const void* memory, Stream& stream,
                               absl::Span<const Fence> after, CpuKernel kernel, Move move) {
    std::vector<Fence> conditions(after.begin(), after.end());
    SPILLWAY_ASSIGN_OR_RETURN(conditions.emplace_back(), stream.Mark());
    const std::lock_guard lock(mutex_);
    SPILLWAY_ASSIGN_OR_RETURN(const FileRange range, Locate(slot, memory));
    const auto work = [=, this] { return move(*channels_[direction], range); };
    SPILLWAY_ASSIGN_OR_RETURN(Fence done,
                              queues_[direction]->Submit(conditions, std::move(kernel), work));
    if (slot.allocation != 0) live_[slot.allocation].last_copy[direction] = done;
    return done;
  }

  // These need mutex_.
  absl::StatusOr<FileRange> Locate(Slot slot, const void* memory) const;
  absl::StatusOr<BfcAllocator::Block> Place(Bytes size, bool may_grow);
  void ReleaseFinished();
  void WaitForPending(std::unique_lock<std::mutex>& lock);
  PoolStats Stats() const;
  std::string Usage() const;

  const SwapFileOptions options_;
  const std::unique_ptr<DiskFile> file_;
  // The file's own threads.
  const std::shared_ptr<CpuDevice> helper_ = std::make_shared<CpuDevice>();
  DriverBuffer staging_;
  std::mutex partial_block_mutex_;
  std::array<std::unique_ptr<FileChannel>, 2> channels_;
  std::mutex host_channel_mutex_;
  std::unique_ptr<FileChannel> host_channel_;

  mutable std::mutex mutex_;
  // Its one region is the limit. The file covers the part that was ever used.
  BfcAllocator allocator_;
  // By Slot::allocation, which counts up, so that a stale slot never names a new one.
  std::unordered_map<Bytes, Allocation> live_;
  std::vector<Allocation> pending_;
  PoolStats stats_;

  // Last, so that their work ends before anything that it uses is destroyed.
  std::array<std::unique_ptr<FileQueue>, 2> queues_;
};

absl::Status UnknownSlotError() {
  return absl::FailedPreconditionError(
      "not a live slot of this swap file: it was freed already, or never allocated here");
}

// Where the host can reach device memory, the I/O runs on the device's own streams, in sight of its
// race detector, and the helper copies what is not aligned. Otherwise the two trade places.
absl::Status SwapFile::Start(Device& device) {
  const bool in_place = device.host_addressable() && !options_.always_stage;
  Device& io_device = in_place ? device : *helper_;
  Device& copy_device = in_place ? *helper_ : device;
  const Bytes chunk = options_.staging_bytes;
  SPILLWAY_ASSIGN_OR_RETURN(staging_,
                            device.Allocate(MemoryKind::kPinned, (6 * chunk) + kSwapFileBlock));
  const auto address = reinterpret_cast<intptr_t>(staging_.data());
  std::byte* next = staging_.data() + (AlignUp(address, kSwapFileBlock) - address);
  const auto make_channel = [&](std::unique_ptr<Stream> copier, bool host_reaches_memory) {
    return std::make_unique<FileChannel>(
        FileChannel::Parts{.file = file_.get(),
                           .partial_block_mutex = &partial_block_mutex_,
                           .staging = std::exchange(next, next + (2 * chunk)),
                           .chunk_bytes = chunk,
                           .copier = std::move(copier),
                           .host_reaches_memory = host_reaches_memory});
  };
  host_channel_ = make_channel(nullptr, true);
  for (const Direction direction : {kOut, kIn}) {
    SPILLWAY_ASSIGN_OR_RETURN(std::unique_ptr<Stream> copier, copy_device.CreateStream());
    channels_[direction] = make_channel(std::move(copier), in_place);
    SPILLWAY_ASSIGN_OR_RETURN(std::unique_ptr<Stream> io, io_device.CreateStream());
    queues_[direction] = std::make_unique<FileQueue>(std::move(io), helper_);
  }
  return absl::OkStatus();
}

absl::StatusOr<BfcAllocator::Block> SwapFile::Place(Bytes size, bool may_grow) {
  const BfcAllocator::Block block = allocator_.Allocate(size);
  if (block == BfcAllocator::kNoBlock) return block;
  const Bytes end = allocator_.offset(block) + size;
  const absl::Status grown = may_grow ? file_->GrowTo(end) : absl::OkStatus();
  if (end <= file_->size()) return block;
  allocator_.Free(block);
  SPILLWAY_RETURN_IF_ERROR(grown);
  return BfcAllocator::kNoBlock;
}

absl::StatusOr<Slot> SwapFile::Allocate(Bytes bytes, std::string_view owner) {
  if (bytes < 0 || bytes > kMaxBytes) {
    return absl::InvalidArgumentError(absl::StrCat("cannot allocate ", bytes, " bytes on disk"));
  }
  if (bytes == 0) return Slot{};
  const Bytes size = AlignUp(bytes, kSwapFileBlock);
  std::unique_lock lock(mutex_);
  ReleaseFinished();
  // Pending slots that could make the room come before growth, so that the file's size does not
  // depend on how far ahead the host runs.
  const bool grow_first = stats_.pending < size;
  absl::StatusOr<BfcAllocator::Block> block = Place(size, grow_first);
  if (block.value_or(BfcAllocator::kNoBlock) == BfcAllocator::kNoBlock && !pending_.empty()) {
    WaitForPending(lock);
    block = Place(size, /*may_grow=*/true);
  }
  if (block.value_or(BfcAllocator::kNoBlock) == BfcAllocator::kNoBlock) {
    ++stats_.failed_allocations;
    if (!block.ok() && !absl::IsResourceExhausted(block.status())) return block.status();
    return OutOfMemoryError(tier(), bytes, owner, Usage(), block.status());
  }
  stats_.live += size;
  stats_.peak_live = std::max(stats_.peak_live, stats_.live);
  const Slot slot = {.allocation = ++stats_.allocations, .bytes = bytes};
  live_[slot.allocation] = {.block = *block, .bytes = bytes, .owner = std::string(owner)};
  return slot;
}

absl::Status SwapFile::Free(Slot slot) {
  if (slot.allocation == 0) return absl::OkStatus();
  const std::lock_guard lock(mutex_);
  auto freed = live_.extract(slot.allocation);
  if (freed.empty()) return UnknownSlotError();
  const Bytes size = allocator_.granted(freed.mapped().block);
  stats_.live -= size;
  stats_.pending += size;
  pending_.push_back(std::move(freed.mapped()));
  ReleaseFinished();
  return absl::OkStatus();
}

void SwapFile::ReleaseFinished() {
  std::erase_if(pending_, [&](const Allocation& freed) {
    // A copy that failed has ended too.
    const auto ended = [](const Fence& copy) { return copy.Done().value_or(true); };
    if (!std::ranges::all_of(freed.last_copy, ended)) return false;
    stats_.pending -= allocator_.granted(freed.block);
    allocator_.Free(freed.block);
    return true;
  });
}

void SwapFile::WaitForPending(std::unique_lock<std::mutex>& lock) {
  std::vector<Fence> copies;
  for (const Allocation& freed : pending_) {
    copies.insert(copies.end(), freed.last_copy.begin(), freed.last_copy.end());
  }
  lock.unlock();
  for (const Fence& copy : copies) copy.Wait().IgnoreError();
  lock.lock();
  ReleaseFinished();
}

absl::StatusOr<FileRange> SwapFile::Locate(Slot slot, const void* memory) const {
  if (slot.allocation == 0) {
    SPILLWAY_RETURN_IF_ERROR(CheckAccess(slot, 0, memory));
    return FileRange{};
  }
  const auto found = live_.find(slot.allocation);
  if (found == live_.end()) return UnknownSlotError();
  const Allocation& allocation = found->second;
  SPILLWAY_RETURN_IF_ERROR(CheckAccess(slot, allocation.bytes, memory));
  return FileRange{.position = allocator_.offset(allocation.block) + slot.offset,
                   .bytes = slot.bytes,
                   .ends_slot = slot.offset + slot.bytes == allocation.bytes};
}

absl::Status SwapFile::Write(Slot to, const void* from) {
  std::unique_lock lock(mutex_);
  SPILLWAY_ASSIGN_OR_RETURN(const FileRange range, Locate(to, from));
  lock.unlock();
  const std::lock_guard channel_lock(host_channel_mutex_);
  return host_channel_->Write(range, static_cast<const std::byte*>(from));
}

absl::Status SwapFile::Read(Slot from, void* to) {
  std::unique_lock lock(mutex_);
  SPILLWAY_ASSIGN_OR_RETURN(const FileRange range, Locate(from, to));
  lock.unlock();
  const std::lock_guard channel_lock(host_channel_mutex_);
  return host_channel_->Read(range, static_cast<std::byte*>(to));
}

absl::StatusOr<std::unique_ptr<SlotMapping>> SwapFile::Map(Slot slot) {
  const std::lock_guard lock(mutex_);
  SPILLWAY_ASSIGN_OR_RETURN(const FileRange range, Locate(slot, /*memory=*/this));
  return file_->Map(range.position, range.bytes);
}

PoolStats SwapFile::Stats() const {
  PoolStats stats = stats_;
  stats.reserved = stats.peak_reserved = file_->size();
  stats.free = stats.reserved - stats.live - stats.pending;
  stats.live_blocks = static_cast<int64_t>(live_.size());
  // The hole that runs to the limit counts only as far as the file does.
  allocator_.ForEachChunk([&](BfcAllocator::Block block, Bytes offset, Bytes size) {
    if (block != BfcAllocator::kNoBlock) return;
    stats.largest_hole = std::max(stats.largest_hole, std::min(size, stats.reserved - offset));
  });
  return stats;
}

std::string SwapFile::Usage() const {
  OwnerBytes owners;
  for (const auto& [id, allocation] : live_) {
    if (!allocation.owner.empty()) owners[allocation.owner] += allocator_.granted(allocation.block);
  }
  return DescribeUsage(Stats(), owners);
}

}  // namespace

absl::StatusOr<std::unique_ptr<BackingStore>> CreateSwapFile(Device& device,
                                                             const SwapFileOptions& options) {
  if (options.limit < 0 || options.limit > kMaxBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("a swap file's limit must be from 0 to 2^60 bytes, not ", options.limit));
  }
  if (options.staging_bytes <= 0 || options.staging_bytes > kGiB ||
      options.staging_bytes % kSwapFileBlock != 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a staging buffer must be a multiple of 4 KiB, up to 1 GiB, not ", options.staging_bytes));
  }
  SPILLWAY_ASSIGN_OR_RETURN(std::unique_ptr<DiskFile> file, DiskFile::Create(options));
  auto store = std::make_unique<SwapFile>(options, std::move(file));
  SPILLWAY_RETURN_IF_ERROR(store->Start(device));
  return store;
}

}  // namespace spillway
