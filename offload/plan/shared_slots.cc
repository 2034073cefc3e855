#include "offload/plan/shared_slots.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/byte_range.h"
#include "offload/table/copies.h"
#include "proto/memory_space.h"

namespace spillway::offload {

absl::Status SharedSlots::Reserve() {
  if (program_.shared_bytes == 0) return absl::OkStatus();
  if (block_ == nullptr) {
    block_ = table_.Add({.name = "shared host slots", .bytes = program_.shared_bytes});
    claim_ = Claim(*block_, ClaimKind::kPlanned);
  }
  return ReserveSlot(table_, *block_, MemorySpace::kHost, program_.shared_bytes);
}

bool SharedSlots::Overlaps(Holders::const_iterator holder, TensorId id) const {
  return holder != holders_.end() &&
         program_.shared_slots[holder->second]->Overlaps(*program_.shared_slots[id]);
}

absl::Status SharedSlots::BeginSwapOut(TensorId id) {
  if (!program_.shared_slots[id] || entries_[id]->has_room_in(MemorySpace::kHost)) {
    return absl::OkStatus();
  }
  const ByteRange part = *program_.shared_slots[id];
  for (auto holder = holders_.upper_bound(part.begin); Overlaps(holder, id); ++holder) {
    const Entry& entry = *entries_[holder->second];
    if (!entry.copy_claimed(MemorySpace::kHost)) continue;
    return absl::UnavailableError(absl::StrCat(Describe(entry), " is in use on the host"));
  }
  table_.GivePartOfSlot(*entries_[id], *block_, part);
  return absl::OkStatus();
}

void SharedSlots::EndSwapOut(TensorId id, bool enqueued) {
  if (!program_.shared_slots[id]) return;
  const ByteRange part = *program_.shared_slots[id];
  auto holder = holders_.upper_bound(part.begin);
  if (holder != holders_.end() && holder->second == id) return;
  if (!enqueued) {
    table_.FreeSlot(*entries_[id], MemorySpace::kHost);
    return;
  }
  for (; Overlaps(holder, id); holder = holders_.erase(holder)) {
    table_.FreeSlot(*entries_[holder->second], MemorySpace::kHost);
  }
  holders_.insert(holder, {part.end, id});
}

bool SharedSlots::Clear() {
  for (const auto& [end, id] : holders_) {
    const Entry& entry = *entries_[id];
    if ((entry.has_value() && !entry.released()) || entry.any_copy_claimed()) return false;
  }
  for (const auto& [end, id] : holders_) table_.FreeSlot(*entries_[id], MemorySpace::kHost);
  holders_.clear();
  return true;
}

void SharedSlots::Dissolve() {
  if (block_ == nullptr) return;
  std::vector<Entry*> holders;
  for (const auto& [end, id] : std::exchange(holders_, {})) {
    if (entries_[id]->has_room_in(MemorySpace::kHost)) holders.push_back(entries_[id].get());
  }
  if (block_->has_room_in(MemorySpace::kHost)) table_.CutOutParts(*block_, holders);
  claim_.End();
  block_.reset();
}

}  // namespace spillway::offload
