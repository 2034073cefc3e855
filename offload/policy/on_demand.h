// The policy without a plan: a tensor comes to the device when it is asked for, and cold neighbours
// make room. Every copy is ordered by the hazards in the table. A call that fails loses no value.
//
// To make room it clears the run of neighbours that leaves a large enough hole at the least cost. A
// tensor's cost grows with its size and the logarithm of its uses, and falls with the time since
// its last use, unless an advisor knows better. It doubles if the tensor must be stored first.

#ifndef SPILLWAY_OFFLOAD_POLICY_ON_DEMAND_H_
#define SPILLWAY_OFFLOAD_POLICY_ON_DEMAND_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/byte_range.h"
#include "base/bytes.h"
#include "memory/device.h"
#include "offload/policy/arena.h"
#include "offload/policy/request.h"
#include "offload/table/entry.h"
#include "offload/table/grants.h"
#include "offload/table/table.h"
#include "proto/memory_space.h"

namespace spillway::offload {

// Knows something of when tensors are needed next.
class EvictionAdvisor {
 public:
  EvictionAdvisor() = default;
  EvictionAdvisor(const EvictionAdvisor&) = delete;
  EvictionAdvisor& operator=(const EvictionAdvisor&) = delete;
  virtual ~EvictionAdvisor() = default;

  // For each byte that is copied: about one for a tensor that the next op needs.
  virtual std::optional<double> CostOfEvicting(const Entry& entry) const = 0;
  // Whether it would be on the device at its next use, if all went as advised.
  virtual bool ShouldStay(const Entry& entry) const = 0;
  // Just before the entry gives up its range.
  virtual void NoteEvicted(const Entry& entry) = 0;
};

class OnDemand {
 public:
  explicit OnDemand(Table& table) : table_(table), arena_(table.arena_bytes()) {}

  // Gives every tensor of the request a place, and starts to load those that it reads.
  absl::Status Bring(const Request& request);
  // Also opens a grant of each, and collects what their user has to wait for.
  absl::Status Acquire(const Request& request, std::vector<Grant>& grants, Fences& waits);

  // Starts to load a stored entry, if tenants that have a `cost` can make room. It is closed.
  bool Prefetch(Entry& entry, absl::FunctionRef<std::optional<double>(Entry&)> cost);
  // Gives a closed entry a range if that takes no write: a hole or, if it `displaces`, the place of
  // tenants that are stored.
  bool PlaceWithoutStoring(Entry& entry, bool displaces);
  // Moves a closed entry that is not claimed, unless the range has a tenant.
  absl::StatusOr<bool> MoveIfFree(Entry& entry, ByteRange range);
  // The same to any hole that lies outside `avoided`.
  absl::StatusOr<bool> MoveAside(Entry& entry, ByteRange avoided);
  void set_advisor(EvictionAdvisor* advisor) { advisor_ = advisor; }
  // How often tensors have had to make room.
  int64_t shortages() const { return shortages_; }

  // The entry is closed, and its copy on the device is not claimed. Its value goes to a store
  // unless one has it.
  absl::Status Evict(Entry& entry);
  absl::Status EvictUnlessClaimed(Entry& entry);
  absl::Status EvictAllBut(std::span<Entry* const> spared);
  // The range is free, and the entry has none.
  void Place(Entry& entry, ByteRange range);
  void Unplace(Entry& entry);
  // Gives up all of the entry's copies.
  void Discard(Entry& entry);
  // For an entry of the engine's own that may never have been claimed.
  void RemoveIfUnwanted(Entry& entry);
  // Removes every entry whose last handle and last claim have gone.
  void Sweep() {
    while (table_.has_unwanted()) [[unlikely]]
      RemoveIfUnwanted(*table_.TakeUnwanted());
  }
  // Gives `to` the copy that `from` has in a space, in place of its own.
  void HandOver(Entry& from, Entry& to, MemorySpace space);

  std::vector<Arena::Tenant> tenants() const { return arena_.TenantsOf({0, table_.arena_bytes()}); }
  // The work that is pending on the arena, or on any copy of these entries.
  Fences Pending(std::span<const std::shared_ptr<Entry>> entries) const;
  // Takes over the ranges of a plan's entries. All its work ends before `fence`.
  void Resume(std::span<const std::shared_ptr<Entry>> entries, const Fence& fence);

 private:
  // For a full disk. Returns whether it found any that the device makes needless.
  bool FreeTenantsDiskSlots();
  bool Evictable(const Entry& entry) const;
  std::optional<double> EvictionCost(Entry& entry) const;
  using Cost = absl::FunctionRef<std::optional<double>(Entry&)>;
  std::optional<Bytes> ChooseStart(Bytes room, Cost cost) const;
  bool PlaceAtCost(Entry& entry, Cost cost);
  // Evicts a tenant of the range, unless it is wanted soon and there is a hole for it elsewhere.
  absl::Status Displace(Entry& tenant, ByteRange range);
  // These return false if tensors that cannot be evicted are in the way.
  absl::StatusOr<bool> Clear(ByteRange range);
  absl::StatusOr<std::optional<Bytes>> MakeRoom(Bytes room);
  absl::StatusOr<bool> PlaceBlock(const Block& block);
  absl::StatusOr<bool> PlaceAroundClaimed(const Block& block, Bytes start);
  absl::StatusOr<bool> PlaceBlocks(const std::vector<Block>& blocks);

  absl::Status EvictAll();
  absl::Status StartAfresh(const Request& request);
  absl::Status Move(Entry& entry, ByteRange range);
  absl::Status OutOfMemory(const Request& request) const;

  Table& table_;
  Arena arena_;
  EvictionAdvisor* advisor_ = nullptr;
  int64_t shortages_ = 0;
  // What the request being served must not evict.
  absl::flat_hash_set<const Entry*> spared_;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_POLICY_ON_DEMAND_H_
