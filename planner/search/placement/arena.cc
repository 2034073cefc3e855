#include "planner/search/placement/arena.h"

#include <iterator>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "planner/search/placement/slot_layout.h"

namespace spillway::search {

bool AnyOverlaps(const Blocks& blocks, ByteRange range) {
  const auto above = blocks.lower_bound(range.end);
  return range.begin < range.end && above != blocks.begin() &&
         std::prev(above)->second.end > range.begin;
}

Arena::Arena(const Problem& problem, StoreChoice stores)
    : problem_(problem),
      stores_(std::move(stores)),
      writer_(problem),
      entries_(problem.graph().tensors.size()) {}

ByteRange Arena::RangeOf(TensorId tensor, Location location) const {
  return ByteRange::At(location.offset, problem_.room(tensor, location.packed_bytes));
}

std::vector<TensorId> Arena::Occupants(ByteRange range) const {
  std::vector<TensorId> occupants;
  if (range.begin == range.end) return occupants;
  for (auto block = std::make_reverse_iterator(blocks_.lower_bound(range.end));
       block != blocks_.rend() && block->second.end > range.begin; ++block) {
    occupants.push_back(block->second.tensor);
  }
  return occupants;
}

bool Arena::IsVacant(ByteRange range) const {
  return range.end <= problem_.budget() && !AnyOverlaps(blocks_, range);
}

void Arena::Occupy(TensorId tensor, Location location) {
  entries_[tensor].location = location;
  const ByteRange range = RangeOf(tensor, location);
  if (range.end > range.begin) blocks_.emplace(range.begin, Block{range.end, tensor});
}

void Arena::Vacate(TensorId tensor) {
  const ByteRange range = RangeOf(tensor, *std::exchange(entries_[tensor].location, std::nullopt));
  if (range.end > range.begin) blocks_.erase(range.begin);
}

void Arena::StartResident(TensorId tensor, Location location) {
  Occupy(tensor, location);
  entries_[tensor].has_value = true;
  resident_.push_back({tensor, location.offset, location.packed_bytes});
}

void Arena::Admit(TensorId tensor, Location location, bool swap_in) {
  Occupy(tensor, location);
  entries_[tensor].has_value = swap_in;
  if (swap_in) {
    writer_.SwapIn(tensor, location, stores_.Assign(tensor));
  } else {
    writer_.Reserve(tensor, location);
  }
}

void Arena::Move(TensorId tensor, Location location) {
  // Without a value there is nothing to copy.
  if (!entries_[tensor].has_value) {
    Free(tensor);
    Admit(tensor, location, false);
    return;
  }
  writer_.Move(tensor, *entries_[tensor].location, location);
  Vacate(tensor);
  Occupy(tensor, location);
}

void Arena::SwapOut(TensorId tensor) {
  Entry& entry = entries_[tensor];
  if (!entry.has_value || entry.is_stored) return;
  writer_.SwapOut(tensor, stores_.Assign(tensor));
  entry.is_stored = true;
}

void Arena::Free(TensorId tensor) {
  if (!entries_[tensor].location) return;
  writer_.Free(tensor, *entries_[tensor].location);
  Vacate(tensor);
  entries_[tensor].has_value = false;
}

void Arena::Evict(TensorId tensor) {
  SwapOut(tensor);
  Free(tensor);
}

void Arena::Discard(TensorId tensor) {
  // The writer would move the kFree up to the last use, which a hold outlasts.
  if (entries_[tensor].location && problem_.graph().tensors[tensor].held_until)
    writer_.KeepUntilNow(tensor);
  Free(tensor);
}

void Arena::Compute(OpIndex op, std::span<const Use> uses) {
  writer_.Compute(op, uses);
  for (const Use& use : uses) {
    if (!use.writes) continue;
    entries_[use.tensor].has_value = true;
    entries_[use.tensor].is_stored = false;
  }
}

std::optional<Plan> Arena::Finish() {
  const PlanOptions& options = problem_.options();
  Plan plan = LayOutSlots(problem_.graph(),
                          {.budget_bytes = options.budget_bytes,
                           .host_budget_bytes = options.host_budget_bytes,
                           .resident = std::move(resident_),
                           .events = writer_.Finish()},
                          options.use_disk, problem_.parameters().stores, options.in_files);
  const Bytes host_bytes = StoreBytes(problem_.graph(), plan, Store::kHost);
  if (host_bytes > options.host_budget_bytes.value_or(host_bytes)) return std::nullopt;
  return plan;
}

}  // namespace spillway::search
