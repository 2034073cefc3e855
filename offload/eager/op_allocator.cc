#include "offload/eager/op_allocator.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/byte_range.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace spillway::offload {

[[gnu::noinline]] std::shared_ptr<Entry> OpAllocator::NewEntry(Bytes bytes) {
  Table& table = engine_.table();
  return table.Add({.name = std::string(name_), .bytes = bytes}, table.rows_made());
}

bool OpAllocator::PlaceByPlan(Allocation& allocation) {
  const std::optional<PatternFollower::PartOffset> where = follower_->Take(allocation.bytes);
  if (!where) return false;
  PlanFollower& plan = *engine_.follower();
  const TensorId part = planned_parts_[where->part];
  allocation.range =
      ByteRange::At(plan.RangeOf(part).begin + where->offset, AlignUp(allocation.bytes));
  if (follower_->IsScratch(*where)) return true;
  allocation.entry = plan.Revive(part, allocation.bytes);
  if (allocation.entry == nullptr) [[unlikely]] {
    allocation.entry = NewEntry(allocation.bytes);
    plan.Adopt(part, allocation.entry);
  }
  engine_.GrantToOp(*allocation.entry);
  return true;
}

// The kernel is running, so nothing of it may move: what it has in the scratch stays where it is.
[[gnu::cold, gnu::noinline]] void OpAllocator::LeavePlan(std::string_view what) {
  if (!on_plan()) return;
  follower_.reset();
  engine_.set_op_needs_plan(false);
  engine_.LeavePlan(absl::StrCat(Printable(name_), " ", what, " than was recorded"));
  for (Allocation& allocation : live_) {
    if (allocation.entry != nullptr) continue;
    allocation.entry = NewEntry(allocation.bytes);
    engine_.demand().Place(*allocation.entry, allocation.range);
    engine_.GrantToOp(*allocation.entry);
  }
}

[[gnu::noinline]] absl::Status OpAllocator::PlaceOnDemand(Allocation& allocation) {
  if (on_plan()) LeavePlan("allocates more");
  allocation.entry = NewEntry(allocation.bytes);
  absl::Status status = engine_.AcquireForOp(*allocation.entry);
  if (status.ok()) {
    allocation.range = *allocation.entry->range();
  } else {
    engine_.RemoveFromOp(*allocation.entry);
  }
  return status;
}

[[gnu::hot, gnu::flatten]] absl::StatusOr<void*> OpAllocator::Allocate(Bytes bytes) {
  Allocation allocation = {.number = next_number_, .bytes = bytes};
  if (!on_plan() || !PlaceByPlan(allocation)) [[unlikely]]
    SPILLWAY_RETURN_IF_ERROR(PlaceOnDemand(allocation));
  events_.push_back({.number = next_number_++, .bytes = bytes});
  return engine_.table().Address(live_.emplace_back(std::move(allocation)).range);
}

OpAllocator::Allocation* OpAllocator::FindLoose(const void* address) {
  for (Allocation& allocation : live_) {
    if (!allocation.kept && engine_.table().Address(allocation.range) == address) {
      return &allocation;
    }
  }
  return nullptr;
}

[[gnu::cold, gnu::noinline]] absl::Status OpAllocator::NotLooseError() const {
  return absl::InvalidArgumentError(absl::StrCat(
      Printable(name_), " did not allocate this address, or has freed or kept it already"));
}

[[gnu::noinline]] void OpAllocator::Release(Allocation& allocation) {
  events_.push_back({.number = allocation.number});
  if (allocation.entry != nullptr) {
    LeavePlan("keeps fewer allocations");
    engine_.RemoveFromOp(*allocation.entry);
  } else {
    const ByteRange scratch = engine_.follower()->RangeOf(planned_parts_.back());
    follower_->GiveBack(allocation.range.begin - scratch.begin);
  }
  live_.erase(live_.begin() + (&allocation - live_.data()));
}

absl::Status OpAllocator::Free(const void* address) {
  Allocation* const allocation = FindLoose(address);
  if (allocation == nullptr) return NotLooseError();
  Release(*allocation);
  return absl::OkStatus();
}

[[gnu::hot, gnu::flatten]] absl::StatusOr<std::shared_ptr<Entry>> OpAllocator::Keep(
    const void* address, bool in_place) {
  Allocation* const allocation = FindLoose(address);
  if (allocation == nullptr) return NotLooseError();
  if (allocation->entry == nullptr || in_place) LeavePlan("keeps other allocations");
  if (in_place) engine_.ClaimUntilReleased(*allocation->entry);
  allocation->kept = true;
  return allocation->entry;
}

[[gnu::hot, gnu::flatten]] OpAllocator::Outcome OpAllocator::Finish() {
  for (size_t rest = live_.size(); rest > 0; --rest) {
    if (!live_[rest - 1].kept) [[unlikely]]
      Release(live_[rest - 1]);
  }
  if (on_plan() && live_.size() < planned_->results.size()) LeavePlan("allocates less");
  engine_.set_op_needs_plan(false);
  Outcome outcome;
  for (Allocation& allocation : live_) {
    outcome.pattern.results.push_back({allocation.number, allocation.bytes});
    outcome.parts.push_back(std::move(allocation.entry));
  }
  if (!on_plan() || planned_->scratch_bytes > 0) [[unlikely]]
    AddScratch(outcome);
  return outcome;
}

[[gnu::noinline]] void OpAllocator::AddScratch(Outcome& outcome) const {
  const Bytes scratch_bytes =
      on_plan() ? planned_->scratch_bytes : ScratchBytesOf(events_, outcome.pattern.results);
  if (scratch_bytes == 0) return;
  outcome.pattern.scratch_bytes = scratch_bytes;
  // Only the trace needs this one, so it has no row. It has the size that was needed, which may be
  // less than the plan's.
  const Bytes needed = on_plan() ? std::max(follower_->scratch_bytes(), kAlignment) : scratch_bytes;
  outcome.parts.push_back(
      std::make_shared<Entry>(Tensor{.name = absl::StrCat(name_, " scratch"), .bytes = needed}));
}

absl::StatusOr<void*> RepeatAllocator::Allocate(Bytes bytes) {
  const std::optional<PatternFollower::PartOffset> where = follower_.Take(bytes);
  if (!where) {
    return absl::ResourceExhaustedError("a recomputation allocates more than the op's first run");
  }
  std::byte* const part = static_cast<std::byte*>(parts_[where->part]);
  if (follower_.IsScratch(*where)) scratch_ = part;
  return part + where->offset;
}

void RepeatAllocator::Free(const void* address) {
  follower_.GiveBack(reinterpret_cast<intptr_t>(address) - reinterpret_cast<intptr_t>(scratch_));
}

}  // namespace spillway::offload
