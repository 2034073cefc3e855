#include "planner/check/verify/slots.h"

#include <algorithm>
#include <optional>
#include <string_view>
#include <vector>

#include "base/status_macros.h"
#include "planner/check/verify/fault.h"

namespace spillway::verify {
namespace {

std::string_view NameOf(Store store) { return store == Store::kHost ? "host" : "disk"; }

}  // namespace

absl::Status Slots::Add(const Plan& plan) {
  const Bytes limit =
      store_ == Store::kHost ? plan.host_budget_bytes.value_or(kMaxBytes) : kMaxBytes;
  for (const PlannedSlot& slot : plan.slots) {
    if (slot.store > Store::kDisk) return Invalid("a slot is in an unknown store");
    if (slot.store == store_) SPILLWAY_RETURN_IF_ERROR(Add(slot, limit));
  }
  return CheckSharing();
}

absl::Status Slots::Add(const PlannedSlot& slot, Bytes limit) {
  const TensorId id = slot.tensor;
  if (!graph_.tensors.contains(id)) {
    return Invalid("there is no tensor ", id, ": the graph has ", graph_.tensors.size());
  }
  if (ranges_[id]) return Invalid(Describe(graph_, id), " has two slots on the ", NameOf(store_));
  if (slot.offset < 0 || slot.offset > kMaxBytes || slot.offset % kAlignment != 0) {
    return Invalid(Describe(graph_, id), " is put at offset ", slot.offset,
                   ", which is not a multiple of ", kAlignment, " from 0 to ", kMaxBytes);
  }
  ranges_[id] = ByteRange::At(slot.offset, AlignUp(graph_.tensors[id].bytes));
  if (ranges_[id]->end <= limit) return absl::OkStatus();
  return Invalid(Describe(graph_, id), " brings the ", NameOf(store_), " copies to ",
                 ranges_[id]->end, " bytes, past the ", NameOf(store_), " budget of ", limit,
                 " bytes");
}

absl::Status Slots::CheckSharing() const {
  std::vector<TensorId> by_offset;
  for (const TensorId id : ranges_.ids()) {
    if (ranges_[id] && ranges_[id]->bytes() > 0) by_offset.push_back(id);
  }
  std::ranges::stable_sort(by_offset, {}, [&](TensorId id) { return ranges_[id]->begin; });
  // A slot that overlaps any other either overlaps the one before it that reaches furthest, or is
  // that one for the next.
  std::optional<TensorId> furthest;
  for (const TensorId id : by_offset) {
    if (furthest && ranges_[id]->begin < ranges_[*furthest]->end &&
        !(MayShareSlot(graph_.tensors[id].kind) && MayShareSlot(graph_.tensors[*furthest].kind))) {
      return Invalid(Describe(graph_, id), " overlaps ", Describe(graph_, *furthest), " on the ",
                     NameOf(store_), ", but only activations and gradients may share room");
    }
    if (!furthest || ranges_[id]->end > ranges_[*furthest]->end) furthest = id;
  }
  return absl::OkStatus();
}

absl::Status Slots::CheckHasSlot(TensorId id) const {
  if (ranges_[id]) return absl::OkStatus();
  return Invalid(Describe(graph_, id), " has no slot on the ", NameOf(store_));
}

std::vector<TensorId> Slots::Fill(TensorId id) {
  std::vector<TensorId> overwritten;
  const ByteRange range = *ranges_[id];
  if (range.bytes() == 0) return overwritten;
  auto next = filled_.upper_bound(range.begin);
  while (next != filled_.end() && ranges_[next->second]->begin < range.end) {
    if (next->second != id) overwritten.push_back(next->second);
    next = filled_.erase(next);
  }
  filled_.insert(next, {range.end, id});
  return overwritten;
}

}  // namespace spillway::verify
