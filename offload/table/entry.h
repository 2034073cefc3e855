// One row of the residency table: where a tensor's copies are, which are current, what is pending.

#ifndef SPILLWAY_OFFLOAD_TABLE_ENTRY_H_
#define SPILLWAY_OFFLOAD_TABLE_ENTRY_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "base/byte_range.h"
#include "base/bytes.h"
#include "base/index.h"
#include "memory/store/store.h"
#include "offload/observer.h"
#include "offload/table/changes.h"
#include "offload/table/hazards.h"
#include "proto/graph.h"
#include "proto/memory_space.h"

namespace spillway::offload {

inline constexpr std::array kMemorySpaces = {MemorySpace::kDevice, MemorySpace::kHost,
                                             MemorySpace::kDisk};
inline constexpr std::array kStoreSpaces = {MemorySpace::kHost, MemorySpace::kDisk};

template <typename T>
struct PerSpace {
  std::array<T, kMemorySpaces.size()> values{};

  T& operator[](MemorySpace space) { return values[static_cast<size_t>(space)]; }
  const T& operator[](MemorySpace space) const { return values[static_cast<size_t>(space)]; }
};

class Table;

// Why an entry must stay as it is. The first three claim its copy in the space of that name.
enum class ClaimKind : uint8_t {
  kDevice,
  kHost,
  kDisk,
  kKept,      // A recovery needs its copies.
  kPlanned,   // The plan being followed decides where it is, and has reserved its slots.
  kExpected,  // A recording names it. This alone does not keep the row.
};

// Only the table gives an entry room, and only a Claim or a Grant keeps it there. What a policy
// knows of an entry, it keeps itself.
//
// All is guarded by the engine's lock, except while the entry is open. A lease can then be taken or
// ended under Lock() alone, and whoever has the engine's lock takes that too, or calls Close.
class Entry {
 public:
  // One that is in no table, and so has no room and no handle.
  explicit Entry(Tensor described) : tensor(std::move(described)), filled_(tensor.bytes) {}

  const Tensor tensor;
  // kNoTensor for the engine's own.
  int64_t id() const { return id_; }
  // Entries are numbered as they are made, so that no choice depends on a pointer's value.
  int64_t serial() const { return serial_; }
  // Small, and its own for as long as it is in the table, so that others can index by it.
  size_t row() const { return row_; }
  bool in_table() const { return table_ != nullptr; }
  // The last handle is gone. The row goes once it has no claim.
  bool released() const { return released_; }

  // ---- Where it is

  const std::optional<ByteRange>& range() const { return range_; }
  // It may be larger than the tensor.
  const std::optional<Slot>& slot(MemorySpace store) const { return copies_[store].slot; }
  bool has_room_in(MemorySpace space) const {
    return space == MemorySpace::kDevice ? range_.has_value() : copies_[space].slot.has_value();
  }
  // What its slot adds to the store's total. A part of another entry's slot adds nothing.
  Bytes room_taken(MemorySpace store) const {
    if (store == MemorySpace::kHost && host_slot_is_part_) return 0;
    return AlignUp(slot(store).value_or(Slot()).bytes);
  }
  Hazards& hazards(MemorySpace space) { return copies_[space].hazards; }
  // Work that its store does not know of may touch the host slot.
  void LendHostSlot() { host_slot_lent_ = true; }

  // ---- Its values

  Version latest() const { return latest_; }
  Version version(MemorySpace space) const { return copies_[space].version; }
  bool has_value() const { return latest_ != kNoValue; }
  bool current(MemorySpace space) const { return has_value() && version(space) == latest_; }
  bool stored() const { return current(MemorySpace::kHost) || current(MemorySpace::kDisk); }
  // It has a value of which there is no copy, because a plan means to compute it again.
  bool dropped() const { return has_value() && !stored() && !current(MemorySpace::kDevice); }

  // A new value, of which this is the only copy.
  void NoteWritten(MemorySpace space, Version version) {
    latest_ = copies_[space].version = version;
  }
  // The copy now has this value, which need not be the latest.
  void NoteCopy(MemorySpace space, Version version) { copies_[space].version = version; }
  // Makes an older value the latest again or, with kNoValue, gives the value up.
  void RevertTo(Version version) { latest_ = version; }

  // After a write that has made the latest value from `before`, and has changed only these parts.
  void NoteChangedParts(Version before, std::span<const ByteRange> parts);

  // Its bytes from here on are unspecified, in every copy, and so need not be copied.
  Bytes filled() const { return filled_; }
  void set_filled(Bytes bytes) { filled_ = bytes; }
  void FillTo(Bytes end) { filled_ = std::max(filled_, end); }
  // What a whole copy takes. A cache's is in whole blocks, so that the disk need not read any
  // first.
  Bytes bytes_to_copy() const;

  // ---- Who uses it

  bool copy_claimed(MemorySpace space) const { return claims_[static_cast<size_t>(space)] > 0; }
  bool any_copy_claimed() const {
    return copy_claimed(MemorySpace::kDevice) || copy_claimed(MemorySpace::kHost) ||
           copy_claimed(MemorySpace::kDisk);
  }
  bool kept() const { return Has(ClaimKind::kKept); }
  bool planned() const { return Has(ClaimKind::kPlanned); }
  bool expected() const { return Has(ClaimKind::kExpected); }
  bool unwanted() const { return released_ && !planned() && !kept() && !any_copy_claimed(); }
  bool being_read() const { return readers_ > 0; }
  bool being_written() const { return writers_ > 0; }
  bool constant() const { return constant_; }
  void MakeConstant() { constant_ = true; }

  Version last_use() const { return last_use_; }
  int64_t uses() const { return uses_; }
  // Since it was last on the device.
  int64_t reads_on_host() const { return reads_on_host_; }
  void Touch(Version now) { last_use_ = now; }

  // ---- Its own lock

  std::unique_lock<std::mutex> Lock() { return std::unique_lock(mutex_); }
  // These two need it.
  bool open() const { return open_; }
  void Open() { open_ = true; }
  void Close() {
    const std::lock_guard lock(mutex_);
    open_ = false;
  }

 private:
  friend class Claim;
  friend class Grant;
  friend class Table;

  struct Copy {
    Version version = kNoValue;
    std::optional<Slot> slot;
    Hazards hazards;
    std::unique_ptr<Changes> changes;  // Null until a part is written.
  };

  bool Has(ClaimKind kind) const { return claims_[static_cast<size_t>(kind)] > 0; }

  // First, what a planned op looks at.
  Version latest_ = kNoValue;
  std::optional<ByteRange> range_;
  std::array<int32_t, static_cast<size_t>(ClaimKind::kExpected) + 1> claims_ = {};
  int32_t readers_ = 0;
  int32_t writers_ = 0;
  bool released_ = true;
  bool constant_ = false;
  bool open_ = false;
  bool host_slot_lent_ = false;
  bool host_slot_is_part_ = false;
  Table* table_ = nullptr;
  size_t row_ = 0;
  int64_t id_ = kNoTensor;
  int64_t serial_ = 0;
  Version last_use_ = 0;
  int64_t uses_ = 0;
  int64_t reads_on_host_ = 0;
  Bytes filled_;
  std::mutex mutex_;
  PerSpace<Copy> copies_;
  size_t place_on_host_ = 0;  // In Table::on_host().
};

// A step's tensors.
using Entries = IndexedVector<TensorId, std::shared_ptr<Entry>>;

// "tensor w", safe to print.
std::string Describe(const Entry& entry);

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_TABLE_ENTRY_H_
