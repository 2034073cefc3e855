#include "memory/store/swap_file.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "memory/cpu/cpu_device.h"
#include "memory/device.h"
#include "memory/pool/diagnosis.h"
#include "memory/pool/pool_stats.h"
#include "memory/store/disk_file.h"
#include "memory/store/file_channel.h"
#include "memory/store/file_queue.h"
#include "memory/store/rate_meter.h"
#include "memory/store/source.h"
#include "memory/store/store.h"
#include "memory/store/swap_space.h"

namespace spillway {
namespace {

enum Direction : uint8_t { kOut, kIn };

// Replacing a part up to this size keeps its old bytes in memory, instead of copying the whole
// slot.
constexpr Bytes kMostUndoBytes = 64 * kMiB;

class SwapFile final : public BackingStore {
 public:
  SwapFile(const SwapFileOptions& options, std::unique_ptr<DiskFile> file)
      : options_(options), file_(std::move(file)), space_(*file_, options.limit) {}

  absl::Status Start(Device& device);

  std::string_view tier() const override { return "disk"; }
  absl::StatusOr<Slot> Allocate(Bytes bytes, std::string_view owner) override;
  absl::StatusOr<Slot> Borrow(const CallersBytes& lent, Bytes bytes,
                              std::string_view owner) override;
  Lender LenderOf(Slot slot) const override;
  Bytes borrowed_bytes() const override {
    const std::lock_guard lock(mutex_);
    return borrowed_bytes_;
  }
  absl::Status Free(Slot slot) override;
  absl::Status Write(Slot to, const void* from) override;
  absl::Status Read(Slot from, void* to) override;
  absl::Status Replace(Slot to, const void* from) override;
  std::byte* Address(Slot /*slot*/) const override { return nullptr; }
  absl::StatusOr<std::unique_ptr<SlotMapping>> Map(Slot slot) override;
  PoolStats stats() const override {
    const std::lock_guard lock(mutex_);
    return Stats();
  }
  ObservedRates observed_rates() const override {
    return {meters_[kIn].bytes_per_s(), meters_[kOut].bytes_per_s()};
  }

 private:
  class Mapping;
  class BorrowedMapping;
  using Lock = std::unique_lock<std::mutex>;

  // Bytes that a failed Replace could not put back, or a failed Commit could not save. They are the
  // slot's, whatever the file has.
  struct Patch {
    Slot part;
    std::vector<std::byte> bytes;
  };
  struct Allocation {
    bool CanBeWrittenInPlace() const { return extent != nullptr && !extent->SeenByChild(); }

    std::shared_ptr<Extent> extent;  // Null while it is borrowed.
    Bytes bytes = 0;
    std::string owner;
    std::unique_ptr<Patch> patch;
    FileRange borrowed;
  };

  static FileRange RangeIn(const Extent& extent, const Allocation& allocation, Slot part) {
    return {.position = extent.position + part.offset,
            .bytes = part.bytes,
            .ends_slot = part.offset + part.bytes == allocation.bytes};
  }

  // Where the part's bytes are read from. A borrowed slot has none past those of its file.
  static FileRange RangeToRead(const Allocation& allocation, Slot part) {
    if (allocation.extent != nullptr) return RangeIn(*allocation.extent, allocation, part);
    const FileRange& whole = allocation.borrowed;
    return {.position = whole.position + part.offset,
            .bytes = std::clamp<Bytes>(whole.bytes - part.offset, 0, part.bytes),
            .source = whole.source};
  }

  absl::StatusOr<Fence> DoCopyOut(Slot to, const void* from, Stream& stream,
                                  absl::Span<const Fence> after) override {
    const AccessedBytes source = {from, to.bytes};
    return Submit(kOut, to, from, stream, after,
                  {.reads = {&source, 1},
                   .duration_us = options_.write_speed.TimeUs(to.bytes),
                   .name = "write to disk"},
                  [from](FileChannel& channel, const FileRange& range) {
                    return channel.Write(range, static_cast<const std::byte*>(from));
                  });
  }
  absl::StatusOr<Fence> DoCopyIn(Slot from, void* to, Stream& stream,
                                 absl::Span<const Fence> after) override {
    const AccessedBytes target = {to, from.bytes};
    return Submit(kIn, from, to, stream, after,
                  {.writes = {&target, 1},
                   .duration_us = options_.read_speed.TimeUs(from.bytes),
                   .name = "read from disk"},
                  [to](FileChannel& channel, const FileRange& range) {
                    return channel.Read(range, static_cast<std::byte*>(to));
                  });
  }

  template <typename Move>
  absl::StatusOr<Fence> Submit(Direction direction, Slot slot, const void* memory, Stream& stream,
                               absl::Span<const Fence> after, CpuKernel kernel, Move move) {
    std::vector<Fence> conditions(after.begin(), after.end());
    SPILLWAY_ASSIGN_OR_RETURN(conditions.emplace_back(), stream.Mark());
    Lock lock(mutex_);
    SPILLWAY_ASSIGN_OR_RETURN(const FileRange range, Prepare(direction, slot, memory, lock));
    const auto work = [=, this] {
      return meters_[direction].Time(range.bytes,
                                     [&] { return move(*channels_[direction], range); });
    };
    SPILLWAY_ASSIGN_OR_RETURN(Fence done,
                              queues_[direction]->Submit(conditions, std::move(kernel), work));
    if (slot.allocation != 0 && range.source == nullptr) {
      live_[slot.allocation].extent->last_copy[direction] = done;
    }
    return done;
  }

  absl::StatusOr<FileRange> OpenPart(const FilePart& part);
  absl::Status WriteRange(const FileRange& range, const void* from);
  absl::Status ReadRange(const FileRange& range, void* to);

  // These need mutex_, and those that are given the lock may let go of it for a while.
  // Null for the empty slot.
  absl::StatusOr<Allocation*> Find(Slot slot, const void* memory);
  // Makes the file contain the slot's bytes, and for a write, in an extent that no child sees.
  absl::StatusOr<FileRange> Prepare(Direction direction, Slot slot, const void* memory, Lock& lock);
  absl::Status Repair(Allocation& allocation, Lock& lock);
  absl::Status Commit(Slot slot, std::byte* mapped, const Extent* mapped_extent);
  absl::StatusOr<std::shared_ptr<Extent>> TakeExtent(Bytes bytes, std::string_view owner,
                                                     Lock& lock);
  // Gives the allocation a new extent with the same bytes, except in `part`, where they are those
  // at `from`, or unspecified if that is null.
  absl::Status Relocate(Allocation& allocation, Slot part, const void* from, Lock& lock);
  absl::Status ReplaceInPlace(Allocation& allocation, Slot part, const void* from, Lock& lock);
  void GiveBack(Allocation& allocation);
  PoolStats Stats() const;
  std::string Usage() const;

  const SwapFileOptions options_;
  const std::unique_ptr<DiskFile> file_;
  // The file's own threads.
  const std::shared_ptr<CpuDevice> helper_ = std::make_shared<CpuDevice>();
  DriverBuffer staging_;
  std::mutex partial_block_mutex_;
  std::array<std::unique_ptr<FileChannel>, 2> channels_;
  std::array<RateMeter, 2> meters_;
  std::mutex host_channel_mutex_;
  std::unique_ptr<FileChannel> host_channel_;

  mutable std::mutex mutex_;
  SwapSpace space_;
  // By Slot::allocation, which counts up, so that a stale slot never names a new one.
  std::unordered_map<Bytes, Allocation> live_;
  int64_t allocations_ = 0;
  int64_t failed_allocations_ = 0;
  // Each is open once, however many slots it has.
  std::vector<std::weak_ptr<const SourceFile>> sources_;
  Bytes borrowed_bytes_ = 0;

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

absl::StatusOr<std::shared_ptr<Extent>> SwapFile::TakeExtent(Bytes bytes, std::string_view owner,
                                                             Lock& lock) {
  absl::StatusOr<std::shared_ptr<Extent>> extent = space_.Take(bytes, lock);
  if (extent.ok() && *extent != nullptr) return extent;
  ++failed_allocations_;
  if (!extent.ok() && !absl::IsResourceExhausted(extent.status())) return extent;
  return OutOfMemoryError(tier(), bytes, owner, Usage(), extent.status());
}

absl::StatusOr<Slot> SwapFile::Allocate(Bytes bytes, std::string_view owner) {
  if (bytes < 0 || bytes > kMaxBytes) {
    return absl::InvalidArgumentError(absl::StrCat("cannot allocate ", bytes, " bytes on disk"));
  }
  if (bytes == 0) return Slot{};
  Lock lock(mutex_);
  SPILLWAY_ASSIGN_OR_RETURN(std::shared_ptr<Extent> extent, TakeExtent(bytes, owner, lock));
  const Slot slot = {.allocation = ++allocations_, .bytes = bytes};
  live_[slot.allocation] = {
      .extent = std::move(extent), .bytes = bytes, .owner = std::string(owner)};
  return slot;
}

absl::StatusOr<FileRange> SwapFile::OpenPart(const FilePart& part) {
  SPILLWAY_ASSIGN_OR_RETURN(
      std::shared_ptr<const SourceFile> source,
      SourceFile::Open(part.path, options_.direct_io && !options_.cache_files));
  if (part.offset < 0 || part.offset > source->size() - part.bytes) {
    return absl::InvalidArgumentError(absl::StrCat("\"", Printable(part.path), "\" has ",
                                                   source->size(), " bytes, and so no ", part.bytes,
                                                   " at offset ", part.offset));
  }
  const std::lock_guard lock(mutex_);
  std::erase_if(sources_, [&](const std::weak_ptr<const SourceFile>& weak) {
    const std::shared_ptr<const SourceFile> open = weak.lock();
    if (open != nullptr && open->IsSameAs(*source)) source = open;
    return open == nullptr || open == source;
  });
  sources_.push_back(source);
  return FileRange{.position = part.offset, .bytes = part.bytes, .source = std::move(source)};
}

absl::StatusOr<Slot> SwapFile::Borrow(const CallersBytes& lent, Bytes bytes,
                                      std::string_view owner) {
  const auto* const part = std::get_if<FilePart>(&lent);
  FileRange range = {.bytes = SizeOf(lent)};
  if (range.bytes <= 0 || range.bytes > bytes || bytes > kMaxBytes) {
    return absl::InvalidArgumentError(absl::StrCat("cannot take ", range.bytes, " bytes of ",
                                                   part != nullptr ? "a file" : "memory", " for ",
                                                   bytes, " bytes"));
  }
  if (part != nullptr) {
    SPILLWAY_ASSIGN_OR_RETURN(range, OpenPart(*part));
  } else {
    range.source =
        std::make_shared<SourceMemory>(std::get<std::span<const std::byte>>(lent).data());
  }
  const std::lock_guard lock(mutex_);
  const Slot slot = {.allocation = ++allocations_, .bytes = bytes};
  live_[slot.allocation] = {
      .bytes = bytes, .owner = std::string(owner), .borrowed = std::move(range)};
  borrowed_bytes_ += AlignUp(bytes);
  return slot;
}

Lender SwapFile::LenderOf(Slot slot) const {
  const std::lock_guard lock(mutex_);
  const auto found = live_.find(slot.allocation);
  if (found == live_.end() || found->second.extent != nullptr) return Lender::kNone;
  return found->second.borrowed.source->lender();
}

void SwapFile::GiveBack(Allocation& allocation) {
  if (allocation.extent != nullptr) {
    space_.GiveBack(allocation.extent);
    return;
  }
  allocation.borrowed = {};
  borrowed_bytes_ -= AlignUp(allocation.bytes);
}

absl::Status SwapFile::Free(Slot slot) {
  if (slot.allocation == 0) return absl::OkStatus();
  const std::lock_guard lock(mutex_);
  const auto freed = live_.extract(slot.allocation);
  if (freed.empty()) return UnknownSlotError();
  GiveBack(freed.mapped());
  return absl::OkStatus();
}

absl::StatusOr<SwapFile::Allocation*> SwapFile::Find(Slot slot, const void* memory) {
  if (slot.allocation == 0) {
    SPILLWAY_RETURN_IF_ERROR(CheckAccess(slot, 0, memory));
    return nullptr;
  }
  const auto found = live_.find(slot.allocation);
  if (found == live_.end()) return UnknownSlotError();
  SPILLWAY_RETURN_IF_ERROR(CheckAccess(slot, found->second.bytes, memory));
  return &found->second;
}

absl::Status SwapFile::WriteRange(const FileRange& range, const void* from) {
  const std::lock_guard lock(host_channel_mutex_);
  return host_channel_->Write(range, static_cast<const std::byte*>(from));
}

absl::Status SwapFile::ReadRange(const FileRange& range, void* to) {
  const std::lock_guard lock(host_channel_mutex_);
  return host_channel_->Read(range, static_cast<std::byte*>(to));
}

absl::Status SwapFile::Repair(Allocation& allocation, Lock& lock) {
  const Patch* const patch = allocation.patch.get();
  if (patch == nullptr) return absl::OkStatus();
  SPILLWAY_RETURN_IF_ERROR(
      !allocation.CanBeWrittenInPlace()
          ? Relocate(allocation, patch->part, patch->bytes.data(), lock)
          : WriteRange(RangeIn(*allocation.extent, allocation, patch->part), patch->bytes.data()));
  allocation.patch.reset();
  return absl::OkStatus();
}

absl::StatusOr<FileRange> SwapFile::Prepare(Direction direction, Slot slot, const void* memory,
                                            Lock& lock) {
  SPILLWAY_ASSIGN_OR_RETURN(Allocation* const allocation, Find(slot, memory));
  if (allocation == nullptr) return FileRange{};
  SPILLWAY_RETURN_IF_ERROR(Repair(*allocation, lock));
  if (direction == kOut && !allocation->CanBeWrittenInPlace()) {
    SPILLWAY_RETURN_IF_ERROR(Relocate(*allocation, slot, nullptr, lock));
  }
  return RangeToRead(*allocation, slot);
}

absl::Status SwapFile::Relocate(Allocation& allocation, Slot part, const void* from, Lock& lock) {
  SPILLWAY_ASSIGN_OR_RETURN(std::shared_ptr<Extent> fresh,
                            TakeExtent(allocation.bytes, allocation.owner, lock));
  absl::Status status;
  const Bytes old_bytes = RangeToRead(allocation, {.bytes = allocation.bytes}).bytes;
  if (part.offset > 0 || part.bytes < old_bytes) {
    std::vector<std::byte> buffer(static_cast<size_t>(options_.staging_bytes));
    for (Bytes done = 0; status.ok() && done < allocation.bytes; done += std::ssize(buffer)) {
      const Slot piece = {.offset = done,
                          .bytes = std::min(std::ssize(buffer), allocation.bytes - done)};
      status = ReadRange(RangeToRead(allocation, piece), buffer.data());
      if (status.ok()) status = WriteRange(RangeIn(*fresh, allocation, piece), buffer.data());
    }
  }
  if (status.ok() && from != nullptr) {
    const FileRange range = RangeIn(*fresh, allocation, part);
    lock.unlock();
    status = WriteRange(range, from);
    lock.lock();
  }
  if (status.ok()) {
    GiveBack(allocation);
    allocation.extent = std::move(fresh);
  } else {
    space_.GiveBack(fresh);
  }
  return status;
}

absl::Status SwapFile::ReplaceInPlace(Allocation& allocation, Slot part, const void* from,
                                      Lock& lock) {
  const FileRange range = RangeIn(*allocation.extent, allocation, part);
  lock.unlock();
  auto old =
      std::make_unique<Patch>(Patch{part, std::vector<std::byte>(static_cast<size_t>(part.bytes))});
  SPILLWAY_RETURN_IF_ERROR(ReadRange(range, old->bytes.data()));
  absl::Status status = WriteRange(range, from);
  if (status.ok() || WriteRange(range, old->bytes.data()).ok()) return status;
  // A disk that refuses a range has most likely refused both writes at the same place.
  std::vector<std::byte> now(old->bytes.size());
  if (ReadRange(range, now.data()).ok() && now == old->bytes) return status;
  lock.lock();
  allocation.patch = std::move(old);
  return status;
}

absl::Status SwapFile::Replace(Slot to, const void* from) {
  Lock lock(mutex_);
  SPILLWAY_ASSIGN_OR_RETURN(Allocation* const allocation, Find(to, from));
  if (allocation == nullptr || to.bytes == 0) return absl::OkStatus();
  SPILLWAY_RETURN_IF_ERROR(Repair(*allocation, lock));
  if (!allocation->CanBeWrittenInPlace() || to.bytes == allocation->bytes ||
      to.bytes > kMostUndoBytes) {
    return Relocate(*allocation, to, from, lock);
  }
  return ReplaceInPlace(*allocation, to, from, lock);
}

absl::Status SwapFile::Write(Slot to, const void* from) {
  Lock lock(mutex_);
  SPILLWAY_ASSIGN_OR_RETURN(const FileRange range, Prepare(kOut, to, from, lock));
  lock.unlock();
  return WriteRange(range, from);
}

absl::Status SwapFile::Read(Slot from, void* to) {
  Lock lock(mutex_);
  SPILLWAY_ASSIGN_OR_RETURN(const Allocation* const allocation, Find(from, to));
  if (allocation == nullptr) return absl::OkStatus();
  const FileRange range = RangeToRead(*allocation, from);
  const Patch* const patch = allocation->patch.get();
  if (patch == nullptr) lock.unlock();
  SPILLWAY_RETURN_IF_ERROR(ReadRange(range, to));
  if (patch == nullptr) return absl::OkStatus();
  const Bytes begin = std::max(from.offset, patch->part.offset);
  const Bytes end = std::min(from.offset + from.bytes, patch->part.offset + patch->part.bytes);
  if (begin >= end) return absl::OkStatus();
  std::copy_n(patch->bytes.begin() + (begin - patch->part.offset), end - begin,
              static_cast<std::byte*>(to) + (begin - from.offset));
  return absl::OkStatus();
}

// In place, so that a full disk is no obstacle and the mapping's own pages can go.
absl::Status SwapFile::Commit(Slot slot, std::byte* mapped, const Extent* mapped_extent) {
  Lock lock(mutex_);
  SPILLWAY_ASSIGN_OR_RETURN(Allocation* const allocation, Find(slot, mapped));
  allocation->patch.reset();
  absl::Status status;
  if (!allocation->CanBeWrittenInPlace()) {
    status = Relocate(*allocation, slot, mapped, lock);
  } else {
    // Direct I/O must not be given pages of the very range that it writes.
    std::vector<std::byte> buffer(
        static_cast<size_t>(std::min(options_.staging_bytes, slot.bytes)));
    for (Bytes done = 0; status.ok() && done < slot.bytes; done += std::ssize(buffer)) {
      const Slot piece = slot.Part(done, std::min(std::ssize(buffer), slot.bytes - done));
      std::copy_n(mapped + done, piece.bytes, buffer.begin());
      status = WriteRange(RangeIn(*allocation->extent, *allocation, piece), buffer.data());
    }
  }
  if (!status.ok()) {
    allocation->patch = std::make_unique<Patch>(Patch{slot, {mapped, mapped + slot.bytes}});
  } else if (allocation->extent.get() == mapped_extent) {
    madvise(mapped - slot.offset, static_cast<size_t>(mapped_extent->size), MADV_DONTNEED);
  }
  return status;
}

class SwapFile::Mapping final : public SlotMapping {
 public:
  Mapping(SwapFile& store, Slot slot, std::shared_ptr<Extent> extent,
          std::shared_ptr<std::byte> whole_file)
      : store_(store), slot_(slot), extent_(std::move(extent)), whole_file_(std::move(whole_file)) {
    SwapSpace::NoteMapped(*extent_);
  }
  ~Mapping() override {
    madvise(whole_file_.get() + extent_->position, static_cast<size_t>(extent_->size),
            MADV_DONTNEED);
    const std::lock_guard lock(store_.mutex_);
    store_.space_.NoteUnmapped(extent_);
  }

  std::byte* data() const override { return whole_file_.get() + extent_->position + slot_.offset; }
  absl::Status Commit() override { return store_.Commit(slot_, data(), extent_.get()); }

 private:
  SwapFile& store_;
  const Slot slot_;
  const std::shared_ptr<Extent> extent_;
  const std::shared_ptr<std::byte> whole_file_;
};

// Each has pages of its own, since neighbours in the caller's file share some.
class SwapFile::BorrowedMapping final : public SlotMapping {
 public:
  BorrowedMapping(SwapFile& store, Slot in_file, std::shared_ptr<std::byte> data)
      : store_(store), in_file_(in_file), data_(std::move(data)) {}

  std::byte* data() const override { return data_.get(); }
  absl::Status Commit() override { return store_.Commit(in_file_, data(), nullptr); }

 private:
  SwapFile& store_;
  const Slot in_file_;
  const std::shared_ptr<std::byte> data_;
};

absl::StatusOr<std::unique_ptr<SlotMapping>> SwapFile::Map(Slot slot) {
  Lock lock(mutex_);
  SPILLWAY_ASSIGN_OR_RETURN(Allocation* const allocation, Find(slot, /*memory=*/this));
  if (allocation == nullptr) return absl::InvalidArgumentError("the empty slot cannot be mapped");
  SPILLWAY_RETURN_IF_ERROR(Repair(*allocation, lock));
  if (const FileRange range = RangeToRead(*allocation, slot); range.source != nullptr) {
    SPILLWAY_ASSIGN_OR_RETURN(std::shared_ptr<std::byte> data,
                              range.source->Map(range.position, range.bytes));
    return std::make_unique<BorrowedMapping>(*this, slot.Part(0, range.bytes), std::move(data));
  }
  SPILLWAY_ASSIGN_OR_RETURN(std::shared_ptr<std::byte> whole_file, file_->Map());
  return std::make_unique<Mapping>(*this, slot, allocation->extent, std::move(whole_file));
}

PoolStats SwapFile::Stats() const {
  PoolStats stats = space_.stats();
  stats.live_blocks = static_cast<int64_t>(live_.size());
  stats.allocations = allocations_;
  stats.failed_allocations = failed_allocations_;
  return stats;
}

std::string SwapFile::Usage() const {
  OwnerBytes owners;
  for (const auto& [id, allocation] : live_) {
    if (allocation.owner.empty() || allocation.extent == nullptr) continue;
    owners[allocation.owner] += allocation.extent->size;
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

absl::StatusOr<std::unique_ptr<BackingStore>> CreateBorrowingStore(Device& device,
                                                                   bool cache_files) {
  auto store = std::make_unique<SwapFile>(SwapFileOptions{.limit = 0, .cache_files = cache_files},
                                          DiskFile::None());
  SPILLWAY_RETURN_IF_ERROR(store->Start(device));
  return store;
}

}  // namespace spillway
