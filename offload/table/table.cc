#include "offload/table/table.h"

#include <algorithm>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "base/byte_range.h"
#include "base/status_macros.h"
#include "memory/store/pinned_store.h"
#include "memory/store/swap_file.h"
#include "proto/memory_space.h"

namespace spillway::offload {
namespace {

// Small tensors share regions of this size. Larger ones get their own, so little is wasted.
constexpr Bytes kHostRegionBytes = 4 * kMiB;

absl::Status CheckSize(std::string_view name, Bytes bytes) {
  if (bytes >= 0 && bytes <= kMaxBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(name, " is ", bytes, ", but must be from 0 to ", kMaxBytes));
}

absl::Status CheckOptions(const Device& device, const MemoryOptions& options) {
  if (!options.budget_bytes) return absl::InvalidArgumentError("budget_bytes is not set");
  SPILLWAY_RETURN_IF_ERROR(CheckSize("budget_bytes", *options.budget_bytes));
  SPILLWAY_RETURN_IF_ERROR(CheckSize("host_budget_bytes", options.host_budget_bytes.value_or(0)));
  SPILLWAY_RETURN_IF_ERROR(CheckSize("read_in_place_bytes", options.read_in_place_bytes));
  const Pool* const pool = options.device_pool;
  if (pool != nullptr && (pool->kind() != MemoryKind::kDevice || &pool->device() != &device)) {
    return absl::InvalidArgumentError("device_pool is not a pool of this device's memory");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Table>> Table::Create(Device& device, MemoryOptions options) {
  SPILLWAY_RETURN_IF_ERROR(CheckOptions(device, options));
  auto table = absl::WrapUnique(new Table(device, std::move(options)));
  SPILLWAY_RETURN_IF_ERROR(table->OpenArena());
  SPILLWAY_RETURN_IF_ERROR(table->OpenStores());
  SPILLWAY_RETURN_IF_ERROR(table->OpenStreams());
  return table;
}

Table::Table(Device& device, MemoryOptions options)
    : device_(device), options_(std::move(options)) {}

absl::Status Table::OpenArena() {
  const Bytes bytes = AlignUp(arena_bytes());
  if (options_.device_pool == nullptr) {
    SPILLWAY_ASSIGN_OR_RETURN(own_device_pool_, Pool::Create(device_, {.limit = bytes}));
    options_.device_pool = own_device_pool_.get();
  }
  SPILLWAY_ASSIGN_OR_RETURN(void* const arena,
                            options_.device_pool->Allocate(bytes, {.owner = "offload arena"}));
  arena_ = static_cast<std::byte*>(arena);
  return absl::OkStatus();
}

absl::Status Table::OpenStores() {
  if (options_.pinned_pool == nullptr) {
    // The host's memory is the CPU's own, so a copy there would only pass the budget.
    const bool disk_only = device_.host_addressable() && has_swap_file();
    const PoolOptions pinned = {
        .kind = MemoryKind::kPinned,
        .limit = options_.host_budget_bytes.value_or(disk_only ? 0 : kMaxBytes),
        .region_bytes = kHostRegionBytes};
    SPILLWAY_ASSIGN_OR_RETURN(own_pinned_pool_, Pool::Create(device_, pinned));
    options_.pinned_pool = own_pinned_pool_.get();
  }
  options_.host_budget_bytes = options_.pinned_pool->stats().limit;
  SPILLWAY_ASSIGN_OR_RETURN(stores_[MemorySpace::kHost], CreatePinnedStore(*options_.pinned_pool));
  if (options_.swap_file) {
    options_.swap_file->cache_files |= options_.cache_files;
    SPILLWAY_ASSIGN_OR_RETURN(stores_[MemorySpace::kDisk],
                              CreateSwapFile(device_, *options_.swap_file));
  }
  return absl::OkStatus();
}

absl::Status Table::OpenStreams() {
  for (const Queue queue : kQueues) {
    SPILLWAY_ASSIGN_OR_RETURN(streams_[queue], device_.CreateStream());
  }
  SPILLWAY_ASSIGN_OR_RETURN(direct_stream_, device_.CreateStream());
  return absl::OkStatus();
}

Table::~Table() {
  for (const std::shared_ptr<Entry>& entry : rows_) {
    if (entry != nullptr) Remove(*entry);
  }
  for (const std::unique_ptr<Stream>& stream : streams_.values) {
    if (stream != nullptr) stream->Synchronize().IgnoreError();
  }
  if (direct_stream_ != nullptr) direct_stream_->Synchronize().IgnoreError();
  stores_ = {};
  if (arena_ != nullptr) options_.device_pool->Free(arena_).IgnoreError();
}

std::shared_ptr<Entry> Table::Add(Tensor tensor, int64_t id) {
  auto entry = std::make_shared<Entry>(std::move(tensor));
  if (free_rows_.empty()) {
    free_rows_.push_back(rows_.size());
    rows_.emplace_back();
  }
  entry->table_ = this;
  entry->row_ = free_rows_.back();
  entry->id_ = id;
  entry->serial_ = rows_made_++;
  entry->released_ = id == kNoTensor;
  free_rows_.pop_back();
  return rows_[entry->row_] = entry;
}

[[gnu::hot, gnu::flatten]] void Table::Release(Entry& entry) {
  entry.released_ = true;
  if (entry.unwanted()) NoteUnwanted(entry);
}

[[gnu::noinline]] void Table::NoteUnwanted(const Entry& entry) {
  unwanted_.push_back(Share(entry));
}

std::shared_ptr<Entry> Table::TakeUnwanted() {
  std::shared_ptr<Entry> entry = std::move(unwanted_.back());
  unwanted_.pop_back();
  return entry;
}

[[gnu::hot, gnu::flatten]] void Table::Renew(Entry& entry) {
  entry.id_ = entry.serial_ = rows_made_++;
  entry.released_ = false;
  entry.latest_ = kNoValue;
  entry.uses_ = 0;
  NoteAddress(entry);
}

void Table::Remove(Entry& entry) {
  for (const MemorySpace space : kStoreSpaces) FreeSlot(entry, space);
  // A recording may keep the entry for longer than the stores that its fences belong to.
  entry.copies_ = {};
  entry.table_ = nullptr;
  const size_t row = entry.row_;
  free_rows_.push_back(row);
  rows_[row].reset();
}

std::byte* Table::Address(const Entry& entry, MemorySpace space) const {
  if (space == MemorySpace::kDevice) return Address(*entry.range_);
  return entry.tensor.bytes == 0 ? nullptr : store(space).Address(*entry.copies_[space].slot);
}

void Table::NoteAddress(const Entry& entry) const {
  if (!options_.observer || entry.released_) return;
  Notify({.kind = Notice::Kind::kAddress,
          .tensor = entry.id_,
          .name = entry.tensor.name,
          .bytes = entry.tensor.bytes,
          .address = entry.range_ ? Address(*entry.range_) : nullptr});
}

[[gnu::hot, gnu::flatten]] void Table::SetRange(Entry& entry, std::optional<ByteRange> range) {
  if (entry.range_) counters_.device_bytes -= entry.range_->bytes();
  if (range) {
    counters_.device_bytes += range->bytes();
    counters_.peak_device_bytes = std::max(counters_.peak_device_bytes, counters_.device_bytes);
    ++counters_.allocations;
    entry.reads_on_host_ = 0;
  } else {
    entry.copies_[MemorySpace::kDevice].version = kNoValue;
    entry.copies_[MemorySpace::kDevice].hazards.Clear();
  }
  entry.range_ = range;
  NoteAddress(entry);
}

Bytes& Table::slot_bytes(MemorySpace space) {
  return space == MemorySpace::kHost ? counters_.host_bytes : counters_.disk_bytes;
}

absl::Status Table::AllocateSlot(Entry& entry, MemorySpace space, Bytes bytes) {
  Slot slot;
  if (bytes > 0 && space == MemorySpace::kHost && options_.pinned_pool->HasPending()) {
    // The slot's first user waits for the last one's copies, so that the host need not.
    Stream& first_user = stream(Queue::kDeviceToHost);
    SPILLWAY_ASSIGN_OR_RETURN(
        slot, AllocatePinnedSlot(*options_.pinned_pool, bytes, entry.tensor.name, first_user));
    entry.copies_[space].hazards.NoteWrite(FenceAfter(&first_user).value_or(Fence()));
  } else if (bytes > 0) {
    SPILLWAY_ASSIGN_OR_RETURN(slot, store(space).Allocate(bytes, entry.tensor.name));
  }
  BookSlot(entry, space, slot);
  return absl::OkStatus();
}

void Table::BookSlot(Entry& entry, MemorySpace space, Slot slot) {
  entry.copies_[space].slot = slot;
  if (space == MemorySpace::kHost) {
    entry.place_on_host_ = on_host_.size();
    on_host_.push_back(&entry);
  }
  slot_bytes(space) += entry.room_taken(space);
}

void Table::GivePartOfSlot(Entry& entry, const Entry& whole, ByteRange part) {
  entry.host_slot_is_part_ = true;
  BookSlot(entry, MemorySpace::kHost,
           whole.slot(MemorySpace::kHost)->Part(part.begin, part.bytes()));
}

// From the end, so that what is left of the whole keeps its address.
void Table::CutOutParts(Entry& whole, std::span<Entry* const> holders) {
  constexpr MemorySpace kHost = MemorySpace::kHost;
  Slot& rest = *whole.copies_[kHost].slot;
  const auto cut_at = [&](Bytes offset) {
    counters_.host_bytes -= rest.bytes - offset;
    if (offset == 0) return std::exchange(rest, Slot());
    // This fails only if the table's books are wrong.
    return SplitPinnedSlot(*options_.pinned_pool, rest, offset).value();
  };
  for (Entry* const holder : std::views::reverse(holders)) {
    Slot& part = *holder->copies_[kHost].slot;
    const Bytes end = part.offset + part.bytes;
    if (end < rest.bytes) store(kHost).Free(cut_at(end)).IgnoreError();
    part = cut_at(part.offset);
    holder->host_slot_is_part_ = false;
    counters_.host_bytes += part.bytes;
  }
  FreeSlot(whole, kHost);
}

void Table::FreeSlot(Entry& entry, MemorySpace space) {
  Entry::Copy& copy = entry.copies_[space];
  if (!copy.slot) return;
  if (space == MemorySpace::kHost && std::exchange(entry.host_slot_lent_, false)) {
    Fences users;
    copy.hazards.Collect(Access::kWrite, users);
    // The pool sets the block aside for a stream that follows those users, so nobody waits here.
    Stream& behind = stream(Queue::kCompute);
    absl::Status deferred = WaitUntilEnded(users, &behind);
    deferred.Update(
        options_.pinned_pool->RecordUse(store(space).Address({copy.slot->allocation}), behind));
    if (!deferred.ok()) WaitUntilEnded(users, nullptr).IgnoreError();
  }
  if (space == MemorySpace::kHost) {
    on_host_.back()->place_on_host_ = entry.place_on_host_;
    on_host_[entry.place_on_host_] = on_host_.back();
    on_host_.pop_back();
  }
  slot_bytes(space) -= entry.room_taken(space);
  if (entry.room_taken(space) > 0) store(space).Free(*copy.slot).IgnoreError();
  if (space == MemorySpace::kHost) entry.host_slot_is_part_ = false;
  copy = {};
}

absl::Status Table::BorrowSlot(Entry& entry, const CallersBytes& lent) {
  constexpr MemorySpace kDisk = MemorySpace::kDisk;
  if (stores_[kDisk] == nullptr) {
    SPILLWAY_ASSIGN_OR_RETURN(stores_[kDisk], CreateBorrowingStore(device_, options_.cache_files));
  }
  SPILLWAY_ASSIGN_OR_RETURN(const Slot slot,
                            store(kDisk).Borrow(lent, entry.tensor.bytes, entry.tensor.name));
  FreeSlot(entry, kDisk);
  entry.copies_[kDisk].slot = slot;
  slot_bytes(kDisk) += AlignUp(slot.bytes);
  return absl::OkStatus();
}

Lender Table::LenderOf(const Entry& entry) const {
  const std::optional<Slot>& slot = entry.slot(MemorySpace::kDisk);
  return slot ? store(MemorySpace::kDisk).LenderOf(*slot) : Lender::kNone;
}

ObservedRates Table::disk_rates() const {
  const std::unique_ptr<BackingStore>& disk = stores_[MemorySpace::kDisk];
  return disk != nullptr ? disk->observed_rates() : ObservedRates();
}

Counters Table::CountersForCaller() const {
  Counters counters = counters_;
  if (stores_[MemorySpace::kDisk] != nullptr)
    counters.file_bytes = store(MemorySpace::kDisk).borrowed_bytes();
  counters.disk_bytes -= counters.file_bytes;
  return counters;
}

bool Table::HostPoolHasRoomFor(Bytes wanted) const {
  options_.pinned_pool->WaitForPending().IgnoreError();
  return options_.pinned_pool->stats().largest_hole >= wanted;
}

void Table::ReshapeHostPool(Bytes wanted) {
  if (own_pinned_pool_ == nullptr) return;
  own_pinned_pool_->WaitForPending().IgnoreError();
  own_pinned_pool_->Trim().IgnoreError();
  // If this fails, the slots may still fit one by one.
  if (const absl::StatusOr<void*> region = own_pinned_pool_->Allocate(wanted); region.ok()) {
    own_pinned_pool_->Free(*region).IgnoreError();
  }
}

// A slot that is freed and taken again goes to the start of its own hole, or into a smaller one.
// Either way the holes join up. Its bytes stay as they are meanwhile, since the pool is private.
absl::Status Table::CompactHostPool() {
  if (own_pinned_pool_ == nullptr) return absl::OkStatus();
  constexpr MemorySpace kHost = MemorySpace::kHost;
  std::vector<Entry*> movable;
  for (Entry* const entry : on_host_) {
    entry->Close();
    if (entry->room_taken(kHost) == 0 || entry->any_copy_claimed()) continue;
    Fences users;
    entry->hazards(kHost).Collect(Access::kWrite, users);
    SPILLWAY_RETURN_IF_ERROR(WaitUntilEnded(users, nullptr));
    movable.push_back(entry);
  }
  for (bool moved = true; std::exchange(moved, false);) {
    std::ranges::sort(movable, {},
                      [](const Entry* entry) { return entry->slot(kHost)->allocation; });
    for (Entry* const entry : movable) {
      Slot& slot = *entry->copies_[kHost].slot;
      const std::byte* const old = store(kHost).Address(slot);
      // Only a device that is lost makes these fail.
      SPILLWAY_RETURN_IF_ERROR(store(kHost).Free(slot));
      SPILLWAY_RETURN_IF_ERROR(own_pinned_pool_->WaitForPending());
      SPILLWAY_ASSIGN_OR_RETURN(slot, store(kHost).Allocate(slot.bytes, entry->tensor.name));
      if (store(kHost).Address(slot) == old) continue;
      SPILLWAY_RETURN_IF_ERROR(store(kHost).Write(slot, old));
      moved = true;
    }
  }
  return absl::OkStatus();
}

void Table::HandOver(Entry& from, Entry& to, MemorySpace space) {
  to.copies_[space] = std::exchange(from.copies_[space], {});
  if (space == MemorySpace::kHost && to.has_room_in(space)) {
    to.host_slot_lent_ = std::exchange(from.host_slot_lent_, false);
    to.host_slot_is_part_ = std::exchange(from.host_slot_is_part_, false);
    to.place_on_host_ = from.place_on_host_;
    on_host_[to.place_on_host_] = &to;
  }
  if (space != MemorySpace::kDevice || !from.range_) return;
  to.range_ = std::exchange(from.range_, std::nullopt);
  NoteAddress(from);
  NoteAddress(to);
}

void Table::NoteRecomputed(const Op& op) {
  ++counters_.recomputed_ops;
  Notify({.kind = Notice::Kind::kRecompute, .name = op.name});
}

void Table::NoteStall(double microseconds) {
  ++counters_.stalls;
  counters_.stall_us += microseconds;
  Notify({.kind = Notice::Kind::kStall, .microseconds = microseconds});
}

}  // namespace spillway::offload
