#include "memory/pool/pool.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "memory/device.h"
#include "memory/pool/bfc_allocator.h"
#include "memory/pool/diagnosis.h"
#include "memory/pool/pending_frees.h"
#include "memory/pool/pool_stats.h"
#include "memory/pool/regions.h"

namespace spillway {
namespace {

using Block = BfcAllocator::Block;
constexpr Block kNoBlock = BfcAllocator::kNoBlock;
using Lock = std::unique_lock<std::mutex>;

absl::Status CheckSize(std::string_view what, Bytes bytes) {
  if (bytes >= 0 && bytes <= kMaxBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(what, " must be from 0 to 2^60 bytes, not ", bytes));
}

absl::Status CheckRequest(Bytes bytes, const AllocateOptions& options) {
  SPILLWAY_RETURN_IF_ERROR(CheckSize("a request", bytes));
  if (options.alignment > 0 && options.alignment <= kMaxBytes &&
      std::has_single_bit(static_cast<uint64_t>(options.alignment))) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("an alignment must be a power of two, not ", options.alignment));
}

// What only some blocks need, kept apart so that the others stay cheap. A block's tag indexes it.
struct Detail {
  Block block = kNoBlock;
  std::string owner;
  StreamRefs users;
};
constexpr uint32_t kPlainTag = 0;
constexpr uint32_t kPendingTag = 1;
constexpr uint32_t kFirstDetailTag = 2;

}  // namespace

// Every method needs the lock. Those that are given it may drop it for a while.
class Pool::Impl {
  friend class Pool;

 public:
  Impl(Device& device, PoolOptions options, std::unique_ptr<Stream> side_stream)
      : device_(device),
        options_(std::move(options)),
        regions_(device, options_, allocator_),
        pending_([this](Bytes offset) { allocator_.Free(allocator_.Find(offset)); },
                 options_.release == ReleasePolicy::kBatched ? options_.batch_bytes : 0,
                 std::move(side_stream)) {}

 private:
  // Takes the lock, and runs the release callbacks that fell due once it has dropped it.
  class Call {
   public:
    explicit Call(Impl& pool) : pool_(pool), lock_(pool.mutex_) {}
    ~Call() {
      if (pool_.callbacks_.empty()) return;
      std::vector<PendingFrees::Callback> due = std::exchange(pool_.callbacks_, {});
      lock_.unlock();
      for (PendingFrees::Callback& callback : due) callback();
    }
    Lock& lock() { return lock_; }

   private:
    Impl& pool_;
    Lock lock_;
  };

  Bytes live() const { return allocator_.used_bytes() - pending_.set_aside_bytes(); }

  void CountAllocation() {
    ++allocations_;
    peak_live_ = std::max(peak_live_, live());
  }

  void WakeWaiters() {
    if (waiters_ > 0) freed_.notify_all();
  }

  absl::StatusOr<Block> FindLive(const void* pointer) const {
    const Block block = allocator_.Find(ToOffset(pointer));
    if (block != kNoBlock && allocator_.tag(block) != kPendingTag) return block;
    return absl::FailedPreconditionError(absl::StrCat(
        "0x", absl::Hex(ToOffset(pointer)), " is not a live block of this ",
        MemoryKindName(options_.kind), " pool: it was freed already, or never allocated here"));
  }

  Detail& DetailOf(Block block) {
    uint32_t& tag = allocator_.tag(block);
    if (tag == kPlainTag) {
      if (spare_details_.empty()) {
        spare_details_.push_back(static_cast<uint32_t>(details_.size()));
        details_.emplace_back();
      }
      tag = spare_details_.back();
      spare_details_.pop_back();
      details_[tag].block = block;
    }
    return details_[tag];
  }

  void AddUser(Block block, const Stream* stream) {
    if (stream == nullptr || options_.release == ReleasePolicy::kImmediate) return;
    StreamRefs& users = DetailOf(block).users;
    if (std::ranges::none_of(users, [&](const StreamRef& user) { return user.Is(stream); })) {
      users.emplace_back(*stream);
    }
  }

  void* HandOut(Block block, const AllocateOptions& options) {
    if (!options.owner.empty()) DetailOf(block).owner = options.owner;
    AddUser(block, options.stream);
    CountAllocation();
    return ToPointer(allocator_.offset(block));
  }

  void Free(Block block, PendingFrees::Callback on_release) {
    StreamRefs users;
    if (const uint32_t tag = allocator_.tag(block); tag != kPlainTag) {
      Detail& detail = details_[tag];
      users.swap(detail.users);
      detail.owner.clear();
      spare_details_.push_back(tag);
    }
    if (users.empty()) {
      allocator_.Free(block);
      if (on_release) callbacks_.push_back(std::move(on_release));
    } else {
      allocator_.tag(block) = kPendingTag;
      pending_.Add(allocator_.offset(block), allocator_.granted(block), std::move(users),
                   std::move(on_release));
    }
    // The block is safe in any case. A lost device shows in the next call that needs a fence.
    Poll().IgnoreError();
    WakeWaiters();
  }

  absl::Status Poll() { return pending_.empty() ? absl::OkStatus() : pending_.Poll(callbacks_); }

  // Orders the fences before the stream or, without one, waits for them.
  static absl::Status Await(Lock& lock, const std::vector<Fence>& fences, Stream* stream) {
    if (fences.empty()) return absl::OkStatus();
    lock.unlock();
    absl::Status status;
    for (const Fence& fence : fences) {
      status.Update(stream != nullptr ? fence.OrderBefore(*stream) : fence.Wait());
    }
    lock.lock();
    return status;
  }

  absl::Status WaitForPending(Lock& lock) {
    SPILLWAY_ASSIGN_OR_RETURN(const std::vector<Fence> fences, pending_.AllFences());
    SPILLWAY_RETURN_IF_ERROR(Await(lock, fences, nullptr));
    return Poll();
  }

  Bytes Trim() {
    return regions_.Trim(
        [&](Bytes offset, Bytes size) { return pending_.HasHazard(offset, size); });
  }

  // Tries free memory, then pending blocks, then the driver, without waiting. Pending blocks come
  // before growth so that the pool's size does not depend on how far ahead the host runs.
  Block Place(Bytes bytes, const AllocateOptions& options, absl::Status& growth) {
    if (options.stream != nullptr) pending_.MergeOwn(*options.stream);
    Block block = allocator_.Allocate(bytes, options.alignment);
    if (block != kNoBlock) return block;
    pending_.MergeAll();
    block = allocator_.Allocate(bytes, options.alignment);
    if (block != kNoBlock) return block;
    absl::StatusOr<bool> grown = regions_.GrowFor(bytes, options.alignment);
    if (!grown.value_or(false) && Trim() > 0) grown = regions_.GrowFor(bytes, options.alignment);
    growth = grown.status();
    return allocator_.Allocate(bytes, options.alignment);
  }

  absl::StatusOr<Block> PlaceOrWait(Lock& lock, Bytes bytes, const AllocateOptions& options) {
    absl::Status growth;
    Block block = Place(bytes, options, growth);
    if (block != kNoBlock) return block;
    // Clamped, so that "for ever" does not overflow the clock.
    const auto deadline =
        std::chrono::steady_clock::now() +
        std::clamp<std::chrono::milliseconds>(options.max_wait, {}, std::chrono::years(1));
    while (bytes <= options_.limit) {
      // Regions with hazards can be traded for a larger one only once their work has ended.
      if (options_.region_bytes && !pending_.empty() && bytes <= options_.limit - live()) {
        SPILLWAY_RETURN_IF_ERROR(WaitForPending(lock));
        block = Place(bytes, options, growth);
        if (block != kNoBlock) return block;
      }
      if (std::chrono::steady_clock::now() >= deadline) break;
      ++waiters_;
      freed_.wait_until(lock, deadline);
      --waiters_;
      block = Place(bytes, options, growth);
      if (block != kNoBlock) return block;
    }
    ++failed_allocations_;
    if (!growth.ok() && !absl::IsResourceExhausted(growth)) return growth;
    return OutOfMemoryError(MemoryKindName(options_.kind), bytes, options.owner, Usage(), growth);
  }

  // A block that is ready for the options' stream.
  absl::StatusOr<Block> Take(Lock& lock, Bytes bytes, const AllocateOptions& options) {
    Poll().IgnoreError();
    SPILLWAY_ASSIGN_OR_RETURN(const Block block, PlaceOrWait(lock, bytes, options));
    if (pending_.empty()) return block;
    // Until it is handed out, a stale pointer to the same address must not free it.
    allocator_.tag(block) = kPendingTag;
    const absl::StatusOr<std::vector<Fence>> fences =
        pending_.FencesOver(allocator_.offset(block), allocator_.granted(block), options.stream);
    absl::Status ready = fences.ok() ? Await(lock, *fences, options.stream) : fences.status();
    allocator_.tag(block) = kPlainTag;
    if (ready.ok()) return block;
    allocator_.Free(block);
    WakeWaiters();
    return ready;
  }

  PoolStats Stats() const {
    return {.limit = options_.limit,
            .reserved = regions_.reserved(),
            .live = live(),
            .pending = pending_.set_aside_bytes(),
            .free = regions_.reserved() - allocator_.used_bytes(),
            .largest_hole = allocator_.LargestHole(),
            .peak_live = peak_live_,
            .peak_reserved = regions_.peak(),
            .live_blocks = allocator_.block_count() - pending_.set_aside_blocks(),
            .allocations = allocations_,
            .failed_allocations = failed_allocations_};
  }

  std::string Usage() const {
    OwnerBytes owners;
    for (const Detail& detail : details_) {
      if (!detail.owner.empty()) owners[detail.owner] += allocator_.granted(detail.block);
    }
    return DescribeUsage(Stats(), owners);
  }

  Device& device_;
  const PoolOptions options_;

  std::mutex mutex_;
  std::condition_variable freed_;
  int waiters_ = 0;
  Bytes peak_live_ = 0;
  int64_t allocations_ = 0;
  int64_t failed_allocations_ = 0;
  BfcAllocator allocator_;
  Regions regions_;
  PendingFrees pending_;
  std::vector<Detail> details_{kFirstDetailTag};
  std::vector<uint32_t> spare_details_;
  std::vector<PendingFrees::Callback> callbacks_;
};

absl::StatusOr<std::unique_ptr<Pool>> Pool::Create(Device& device, PoolOptions options) {
  SPILLWAY_RETURN_IF_ERROR(CheckSize("a pool's limit", options.limit));
  SPILLWAY_RETURN_IF_ERROR(CheckSize("a pool's region size", options.region_bytes.value_or(0)));
  SPILLWAY_RETURN_IF_ERROR(CheckSize("a pool's batch size", options.batch_bytes));
  options.limit = AlignDown(options.limit);
  const Bytes arena = options.region_bytes ? 0 : options.limit;
  std::unique_ptr<Stream> side_stream;
  if (options.release == ReleasePolicy::kBatched) {
    SPILLWAY_ASSIGN_OR_RETURN(side_stream, device.CreateStream());
  }
  auto impl = std::make_unique<Impl>(device, std::move(options), std::move(side_stream));
  if (arena > 0) SPILLWAY_RETURN_IF_ERROR(impl->regions_.Add(arena));
  return std::unique_ptr<Pool>(new Pool(std::move(impl)));
}

Pool::Pool(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

// Live blocks are freed first, so that the work on their streams is waited for too.
Pool::~Pool() {
  Impl::Call call(*impl_);
  for (const Detail& detail : impl_->details_) {
    if (!detail.users.empty()) impl_->Free(detail.block, nullptr);
  }
  impl_->WaitForPending(call.lock()).IgnoreError();
}

absl::StatusOr<void*> Pool::Allocate(Bytes bytes) {
  if (bytes > 0 && bytes <= kMaxBytes) [[likely]] {
    Impl& pool = *impl_;
    const std::lock_guard lock(pool.mutex_);
    const Block block = pool.pending_.empty() ? pool.allocator_.Allocate(bytes) : kNoBlock;
    if (block != kNoBlock) [[likely]] {
      pool.CountAllocation();
      return ToPointer(pool.allocator_.offset(block));
    }
  }
  return Allocate(bytes, {});
}

absl::StatusOr<void*> Pool::Allocate(Bytes bytes, const AllocateOptions& options) {
  SPILLWAY_RETURN_IF_ERROR(CheckRequest(bytes, options));
  if (bytes == 0) return nullptr;
  Impl::Call call(*impl_);
  SPILLWAY_ASSIGN_OR_RETURN(const Block block, impl_->Take(call.lock(), bytes, options));
  return impl_->HandOut(block, options);
}

absl::StatusOr<std::vector<void*>> Pool::AllocateContiguous(absl::Span<const Bytes> sizes,
                                                            const AllocateOptions& options) {
  Bytes total = 0;
  for (const Bytes size : sizes) {
    SPILLWAY_RETURN_IF_ERROR(CheckSize("a request", size));
    if (size > 0) total = AlignUp(total) + size;
    SPILLWAY_RETURN_IF_ERROR(CheckRequest(total, options));
  }
  std::vector<void*> blocks(sizes.size());
  if (total == 0) return blocks;
  Impl::Call call(*impl_);
  SPILLWAY_ASSIGN_OR_RETURN(Block rest, impl_->Take(call.lock(), total, options));
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] == 0) continue;
    const Block block = rest;
    if (impl_->allocator_.requested(block) > sizes[i]) {
      rest = impl_->allocator_.Split(block, sizes[i]);
    }
    blocks[i] = impl_->HandOut(block, options);
  }
  return blocks;
}

absl::StatusOr<void*> Pool::Split(void* block, Bytes offset) {
  Impl& pool = *impl_;
  const std::lock_guard lock(pool.mutex_);
  SPILLWAY_ASSIGN_OR_RETURN(const Block first, pool.FindLive(block));
  if (offset <= 0 || offset >= pool.allocator_.requested(first) || offset % kAlignment != 0) {
    return absl::InvalidArgumentError(absl::StrCat("a block of ", pool.allocator_.requested(first),
                                                   " bytes cannot be split at ", offset));
  }
  const Block second = pool.allocator_.Split(first, offset);
  Detail detail = pool.DetailOf(first);
  detail.block = second;
  pool.DetailOf(second) = std::move(detail);
  return ToPointer(pool.allocator_.offset(second));
}

absl::Status Pool::RecordUse(void* block, Stream& stream) {
  if (block == nullptr) return absl::OkStatus();
  const std::lock_guard lock(impl_->mutex_);
  SPILLWAY_ASSIGN_OR_RETURN(const Block found, impl_->FindLive(block));
  impl_->AddUser(found, &stream);
  return absl::OkStatus();
}

absl::Status Pool::Free(void* block) {
  {
    Impl& pool = *impl_;
    const std::lock_guard lock(pool.mutex_);
    const Block found = pool.allocator_.Find(ToOffset(block));
    if (found != kNoBlock && pool.allocator_.tag(found) == kPlainTag && pool.pending_.empty())
        [[likely]] {
      pool.allocator_.Free(found);
      pool.WakeWaiters();
      return absl::OkStatus();
    }
  }
  return Free(block, {});
}

absl::Status Pool::Free(void* block, FreeOptions options) {
  if (block == nullptr) {
    if (options.on_release) options.on_release();
    return absl::OkStatus();
  }
  const Impl::Call call(*impl_);
  SPILLWAY_ASSIGN_OR_RETURN(const Block found, impl_->FindLive(block));
  impl_->AddUser(found, options.stream);
  impl_->Free(found, std::move(options.on_release));
  return absl::OkStatus();
}

absl::Status Pool::Poll() {
  const Impl::Call call(*impl_);
  return impl_->Poll();
}

bool Pool::HasPending() const {
  const std::lock_guard lock(impl_->mutex_);
  return !impl_->pending_.empty();
}

absl::Status Pool::WaitForPending() {
  Impl::Call call(*impl_);
  return impl_->WaitForPending(call.lock());
}

absl::StatusOr<Bytes> Pool::Trim() {
  const Impl::Call call(*impl_);
  SPILLWAY_RETURN_IF_ERROR(impl_->Poll());
  return impl_->Trim();
}

absl::StatusOr<BlockSize> Pool::SizeOf(const void* block) const {
  if (block == nullptr) return BlockSize{};
  const std::lock_guard lock(impl_->mutex_);
  SPILLWAY_ASSIGN_OR_RETURN(const Block found, impl_->FindLive(block));
  return BlockSize{.requested = impl_->allocator_.requested(found),
                   .granted = impl_->allocator_.granted(found)};
}

PoolStats Pool::stats() const {
  const std::lock_guard lock(impl_->mutex_);
  return impl_->Stats();
}

void Pool::ResetPeaks() {
  const std::lock_guard lock(impl_->mutex_);
  impl_->peak_live_ = impl_->live();
  impl_->regions_.ResetPeak();
}

std::string Pool::Dump() const {
  const std::lock_guard lock(impl_->mutex_);
  return absl::StrCat(MemoryKindName(kind()), " pool: ", impl_->Usage(), "\n",
                      impl_->regions_.Describe(), DescribeBins(impl_->allocator_));
}

Device& Pool::device() const { return impl_->device_; }
MemoryKind Pool::kind() const { return impl_->options_.kind; }
ReleasePolicy Pool::release_policy() const { return impl_->options_.release; }

}  // namespace spillway
