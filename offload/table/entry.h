// One row of the residency table: where a tensor's copies are, which are current, what is pending.

#ifndef SPILLWAY_OFFLOAD_TABLE_ENTRY_H_
#define SPILLWAY_OFFLOAD_TABLE_ENTRY_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "base/bytes.h"
#include "base/index.h"
#include "memory/store/store.h"
#include "offload/observer.h"
#include "offload/table/hazards.h"
#include "proto/graph.h"
#include "proto/plan.h"

namespace spillway::offload {

enum class Tier : uint8_t { kDevice, kHost, kDisk };
inline constexpr std::array kTiers = {Tier::kDevice, Tier::kHost, Tier::kDisk};
inline constexpr std::array kStoreTiers = {Tier::kHost, Tier::kDisk};

constexpr Tier TierOf(Store store) { return store == Store::kHost ? Tier::kHost : Tier::kDisk; }

template <typename T>
struct PerTier {
  std::array<T, kTiers.size()> values{};

  T& operator[](Tier tier) { return values[static_cast<size_t>(tier)]; }
  const T& operator[](Tier tier) const { return values[static_cast<size_t>(tier)]; }
};

// Names a tensor's contents by the tick of the table's clock at which they were written. A flag for
// each copy would not do: a plan that recomputes keeps older values on purpose.
using Version = int64_t;
inline constexpr Version kNoValue = 0;

// A part of the arena.
struct Range {
  Bytes offset = 0;
  Bytes room = 0;

  Bytes end() const { return offset + room; }
  bool Overlaps(Range other) const { return offset < other.end() && other.offset < end(); }
  friend bool operator==(Range, Range) = default;
};

struct Copy {
  Version version = kNoValue;
  std::optional<Slot> slot;  // In a store. It may be larger than the tensor.
  Hazards hazards;
};

// All is guarded by the engine's lock, except while the entry is open. A lease can then be taken or
// ended under `mutex` alone, and whoever holds the engine's lock takes `mutex` too, or calls Close.
struct Entry {
  Entry(Tensor described, int64_t public_id) : tensor(std::move(described)), id(public_id) {}

  bool has_value() const { return latest != kNoValue; }
  bool current(Tier tier) const { return has_value() && copies[tier].version == latest; }
  bool stored() const { return current(Tier::kHost) || current(Tier::kDisk); }
  // It has a value of which there is no copy, because a plan means to compute it again.
  bool dropped() const { return has_value() && !stored() && !current(Tier::kDevice); }
  bool pinned() const { return pins[Tier::kDevice] > 0 || pins[Tier::kHost] > 0; }
  bool has_room_in(Tier tier) const {
    return tier == Tier::kDevice ? range.has_value() : copies[tier].slot.has_value();
  }

  void Close() {
    const std::lock_guard lock(mutex);
    open = false;
  }

  const Tensor tensor;
  int64_t id;  // kNoTensor for the engine's own.
  // Rows are numbered as they are made, so that no choice depends on a pointer's value.
  int64_t serial = 0;
  std::optional<size_t> row;  // None once it is removed.

  std::mutex mutex;
  bool open = false;

  Version latest = kNoValue;
  std::optional<Range> range;
  PerTier<Copy> copies;

  // Leases, open ops and a graph's pins. A pinned copy stays where it is.
  PerTier<int> pins;
  int readers = 0;
  int writers = 0;

  Version last_use = 0;
  int64_t uses = 0;
  int reads_in_place = 0;  // Since it was last on the device.
  // Work that its store does not know of may touch the host slot.
  bool host_slot_lent = false;
  // The request being served, if that must not evict this.
  int64_t spared_by = 0;

  bool constant = false;
  // One of its pins on the device is its handle's.
  bool pinned_until_released = false;
  // Only ops may write it while a step runs.
  bool fixed_in_step = false;
  // Its value does not outlive an aborted step.
  bool transient = false;
  // The plan being followed decides where it is, and has reserved its slots.
  bool planned = false;
  // The last handle is gone. The row goes once it is not planned, pinned or kept.
  bool released = false;
  int keepers = 0;
  int32_t released_after_ops = 0;

  // Its number in the step being recorded, if `recorded_in` is that step.
  int64_t recorded_in = 0;
  TensorId recorded_as;
};

// A step's tensors.
using Entries = IndexedVector<TensorId, std::shared_ptr<Entry>>;

// "tensor w", safe to print.
std::string Describe(const Entry& entry);

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_TABLE_ENTRY_H_
