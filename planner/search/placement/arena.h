// The device as a plan under construction leaves it. Every change is written to the plan, and no
// change loses a value that it was not told is dead.

#ifndef SPILLWAY_PLANNER_SEARCH_PLACEMENT_ARENA_H_
#define SPILLWAY_PLANNER_SEARCH_PLACEMENT_ARENA_H_

#include <optional>
#include <span>
#include <vector>

#include "absl/container/btree_map.h"
#include "base/byte_range.h"
#include "base/bytes.h"
#include "base/index.h"
#include "planner/search/placement/plan_writer.h"
#include "planner/search/placement/unplaced_plan.h"
#include "planner/search/problem.h"
#include "planner/search/residency/store_choice.h"
#include "proto/plan.h"

namespace spillway::search {

// Disjoint ranges, by their first byte.
struct Block {
  Bytes end = 0;
  TensorId tensor;
};
using Blocks = absl::btree_map<Bytes, Block>;

bool AnyOverlaps(const Blocks& blocks, ByteRange range);

class Arena {
 public:
  struct Entry {
    std::optional<Location> location;
    bool has_value = false;  // At its location.
    bool is_stored = false;  // Its store has its latest value.
  };

  Arena(const Problem& problem, StoreChoice stores);

  const Entry& entry(TensorId tensor) const { return entries_[tensor]; }
  // Tensors of no bytes have none.
  const Blocks& blocks() const { return blocks_; }
  Store store(TensorId tensor) const { return stores_.store(tensor); }
  ByteRange RangeOf(TensorId tensor, Location location) const;
  std::vector<TensorId> Occupants(ByteRange range) const;
  bool IsVacant(ByteRange range) const;

  // The state at the start of the step.
  void StartResident(TensorId tensor, Location location);
  void StartStored(TensorId tensor, bool is_stored) { entries_[tensor].is_stored = is_stored; }

  // Gives a tensor that has none a vacant location, with its stored value if `swap-in`.
  void Admit(TensorId tensor, Location location, bool swap_in);
  void Move(TensorId tensor, Location location);
  // SwapOut copies the value to its store, Discard frees its room, and Evict does both. Each leaves
  // out what is already done.
  void SwapOut(TensorId tensor);
  void Evict(TensorId tensor);
  void Discard(TensorId tensor);
  void Compute(OpIndex op, std::span<const Use> uses);

  // Nothing if the host copies exceed their budget.
  std::optional<Plan> Finish();

 private:
  void Occupy(TensorId tensor, Location location);
  void Vacate(TensorId tensor);
  void Free(TensorId tensor);

  const Problem& problem_;
  StoreChoice stores_;
  PlanWriter writer_;
  IndexedVector<TensorId, Entry> entries_;
  Blocks blocks_;
  std::vector<Resident> resident_;
};

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_PLACEMENT_ARENA_H_
