// The residency table, with the arena, the stores and the copy queues that its rows refer to. It
// carries out and books what a policy decides, and decides nothing. The engine's lock guards it.

#ifndef SPILLWAY_OFFLOAD_TABLE_TABLE_H_
#define SPILLWAY_OFFLOAD_TABLE_TABLE_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/byte_range.h"
#include "base/bytes.h"
#include "memory/device.h"
#include "memory/pool/pool.h"
#include "memory/store/store.h"
#include "offload/memory_options.h"
#include "offload/observer.h"
#include "offload/probe.h"
#include "offload/table/entry.h"
#include "planner/check/dependencies.h"
#include "proto/memory_space.h"

namespace spillway::offload {

class Table {
 public:
  static absl::StatusOr<std::unique_ptr<Table>> Create(Device& device, MemoryOptions options);
  // Waits for the table's own streams. The policies have waited for the executor's.
  ~Table();

  Device& device() const { return device_; }
  const MemoryOptions& options() const { return options_; }
  Bytes arena_bytes() const { return *options_.budget_bytes; }
  // Without one, the disk's store exists only once a tensor lies with the caller.
  bool has_swap_file() const { return options_.swap_file.has_value(); }
  BackingStore& store(MemorySpace space) const { return *stores_[space]; }
  // The stream of kCompute takes moves when the executor has given none.
  Stream& stream(Queue queue) const { return *streams_[queue]; }
  // For the executor's own reads and writes, which should not queue behind swaps.
  Stream& direct_stream() const { return *direct_stream_; }

  // Reserves `count` versions, and returns the first. These two are safe without the lock.
  Version Tick(int64_t count = 1) { return clock_.fetch_add(count, std::memory_order_relaxed); }
  Version now() const { return clock_.load(std::memory_order_relaxed); }

  // Without an id it is the engine's own, and so released from the start.
  std::shared_ptr<Entry> Add(Tensor tensor, int64_t id = kNoTensor);
  // Makes a released entry that of a new tensor, in the same places.
  void Renew(Entry& entry);
  // Its last handle is gone.
  void Release(Entry& entry);
  // The entry is unwanted, and off the device. Its slots are freed.
  void Remove(Entry& entry);
  const std::shared_ptr<Entry>& Share(const Entry& entry) const { return rows_[entry.row()]; }
  // Entries that may have become unwanted. Each is taken once.
  bool has_unwanted() const { return !unwanted_.empty(); }
  std::shared_ptr<Entry> TakeUnwanted();
  // Those with a host slot. Nothing but the checker walks all rows, since a program may keep
  // millions of tensors that no step uses.
  std::vector<Entry*> on_host() const { return on_host_; }
  int64_t rows_made() const { return rows_made_; }

  std::byte* Address(ByteRange range) const { return arena_ + range.begin; }
  // Of the copy on the device or the host. Safe without the lock.
  std::byte* Address(const Entry& entry, MemorySpace space) const;
  // Books a new place for the same contents, or none.
  void SetRange(Entry& entry, std::optional<ByteRange> range);

  absl::Status AllocateSlot(Entry& entry, MemorySpace space, Bytes bytes);
  void FreeSlot(Entry& entry, MemorySpace space);
  // Makes a part of the host slot of `whole` the entry's, which has none. The caller keeps `whole`
  // until every such slot is freed or cut out.
  void GivePartOfSlot(Entry& entry, const Entry& whole, ByteRange part);
  // Makes those parts, which are in ascending order, slots of their own, and frees the rest.
  void CutOutParts(Entry& whole, std::span<Entry* const> holders);
  // Puts the caller's bytes in the place of the entry's slot on the disk.
  absl::Status BorrowSlot(Entry& entry, const CallersBytes& lent);
  Lender LenderOf(const Entry& entry) const;
  bool IsBorrowed(const Entry& entry) const { return LenderOf(entry) != Lender::kNone; }
  ObservedRates disk_rates() const;
  // In one piece, without growing.
  bool HostPoolHasRoomFor(Bytes wanted) const;
  // Makes the private pinned pool take room for this much in one piece, and no more than that.
  void ReshapeHostPool(Bytes wanted);
  // Moves the host slots that nobody uses together, in a private pool. Waits for their copies.
  absl::Status CompactHostPool();
  // Gives `to` the copy that `from` has in a space. `to` has no room there.
  void HandOver(Entry& from, Entry& to, MemorySpace space);

  // Enqueue a copy and book its version. The caller books the hazards. A store that lacks only some
  // parts is given those, so `after` must fail if the last write to its slot has.
  absl::StatusOr<Fence> SwapIn(Entry& entry, MemorySpace from, std::span<const Fence> after);
  absl::StatusOr<Fence> SwapOut(Entry& entry, MemorySpace to, std::span<const Fence> after);
  // Enqueues a copy within the arena. The caller books the new range.
  absl::Status CopyWithin(const Entry& entry, ByteRange to, Stream& stream);

  // What must be true between calls, whatever the policy. Also lists the entries that have a range,
  // in its order, and says whether any is planned or dropped.
  struct Survey {
    std::vector<const Entry*> placed;
    bool any_planned = false;
    bool any_dropped = false;
  };
  absl::StatusOr<Survey> CheckInvariants() const;

  // Here every slot on the disk counts in `disk_bytes`.
  Counters& counters() { return counters_; }
  const Counters& counters() const { return counters_; }
  Counters CountersForCaller() const;
  void Notify(const Notice& notice) const {
    if (options_.observer) options_.observer(notice);
  }
  void StopObserving() { options_.observer = nullptr; }
  const ProbeListener& probe_listener() const { return probe_listener_; }
  void set_probe_listener(ProbeListener listener) { probe_listener_ = std::move(listener); }
  // For a copy that the host has made from or to the entry's slot on the disk.
  void NoteDiskAccess(const Entry& entry, Access access, Bytes bytes);
  void NoteRecomputed(const Op& op);
  void NoteStall(double microseconds);

 private:
  friend class Claim;

  Table(Device& device, MemoryOptions options);

  absl::Status OpenArena();
  absl::Status OpenStores();
  absl::Status OpenStreams();
  Bytes& slot_bytes(MemorySpace space);
  void BookSlot(Entry& entry, MemorySpace space, Slot slot);
  [[gnu::cold]] void NoteUnwanted(const Entry& entry);
  absl::Status CheckRow(size_t row) const;
  void NoteAddress(const Entry& entry) const;
  void NoteSwap(Notice::Kind kind, const Entry& entry, MemorySpace space, Bytes bytes);
  Traffic& TrafficOf(const Entry& entry, MemorySpace store, Access access);
  std::vector<ByteRange> PartsToStore(const Entry& entry, MemorySpace store) const;

  Device& device_;
  MemoryOptions options_;
  ProbeListener probe_listener_;
  std::unique_ptr<Pool> own_device_pool_;
  std::unique_ptr<Pool> own_pinned_pool_;
  std::byte* arena_ = nullptr;
  PerQueue<std::unique_ptr<Stream>> streams_;
  std::unique_ptr<Stream> direct_stream_;
  PerSpace<std::unique_ptr<BackingStore>> stores_;

  std::atomic<Version> clock_ = kNoValue + 1;
  std::vector<std::shared_ptr<Entry>> rows_;  // Null where free.
  std::vector<size_t> free_rows_;
  std::vector<std::shared_ptr<Entry>> unwanted_;
  std::vector<Entry*> on_host_;
  int64_t rows_made_ = 0;
  Counters counters_;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_TABLE_TABLE_H_
