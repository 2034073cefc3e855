// Who has which part of the arena while there is no plan to say so. Unlike a pool it takes any
// given range, aligned or not, since it must carry on from wherever a plan left off.

#ifndef SPILLWAY_OFFLOAD_POLICY_ARENA_H_
#define SPILLWAY_OFFLOAD_POLICY_ARENA_H_

#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/byte_range.h"
#include "base/bytes.h"
#include "offload/table/entry.h"
#include "offload/table/hazards.h"

namespace spillway::offload {

class Arena {
 public:
  struct Tenant {
    ByteRange range;
    Entry* entry = nullptr;
  };

  // All is free, once the given work has ended.
  explicit Arena(Bytes bytes, const Hazards& pending = {});

  // The range is free. `hazards` inherits the work that its earlier tenants left pending.
  void Take(ByteRange range, Entry& entry, Hazards& hazards);
  void GiveUp(ByteRange range, const Hazards& hazards);
  void SetTenant(ByteRange range, Entry& entry);

  // The aligned start of the smallest hole that is large enough, and does not reach into `avoided`.
  std::optional<Bytes> BestFit(Bytes room, ByteRange avoided = {}) const;
  // The aligned start of the run of neighbours and holes that is cheapest to clear. A tenant that
  // has no cost cannot be evicted.
  std::optional<Bytes> CheapestWindow(Bytes room,
                                      absl::FunctionRef<std::optional<double>(Entry&)> cost) const;
  std::vector<Tenant> TenantsOf(ByteRange range) const;
  Bytes largest_hole() const { return holes_.empty() ? 0 : holes_.rbegin()->first; }

  // The work that is pending on free ranges.
  void CollectPending(Fences& fences) const;

 private:
  struct Shadow {
    Bytes end = 0;
    Hazards hazards;
  };

  // The space between the tenants before and after a range that has none.
  ByteRange GapAround(ByteRange range) const;
  void SetHole(Bytes begin, Bytes end, bool exists);

  Bytes bytes_;
  std::map<Bytes, Tenant> tenants_;  // By offset. Empty ranges are left out.
  // The usable size and the aligned start of each gap between tenants.
  std::set<std::pair<Bytes, Bytes>> holes_;
  // By offset: free ranges that work may still touch. They are not merged, so that a new tenant
  // waits only for what was in its own bytes.
  std::map<Bytes, Shadow> shadows_;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_POLICY_ARENA_H_
