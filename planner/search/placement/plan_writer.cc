#include "planner/search/placement/plan_writer.h"

#include <algorithm>
#include <iterator>
#include <span>
#include <utility>

namespace spillway::search {

PlanWriter::PlanWriter(const Problem& problem)
    : problem_(problem),
      synchronous_(problem.options().strategy == Strategy::kSpan),
      tensors_(problem.graph().tensors.size()) {}

Bytes PlanWriter::EndOf(TensorId tensor, Location location) const {
  return location.offset + problem_.room(tensor, location.packed_bytes);
}

void PlanWriter::Add(Anchor anchor, const PlanEvent& event) {
  const bool computes = event.type == EventType::kCompute || event.type == EventType::kMove;
  events_.push_back({synchronous_ ? computed_ : anchor, computes, event});
  if (computes) ++computed_;
}

void PlanWriter::MarkVacated(Bytes begin, Bytes end, Anchor anchor) {
  if (begin == end) return;
  const Anchor beyond = std::prev(vacated_.upper_bound(end))->second;
  vacated_.erase(vacated_.lower_bound(begin), vacated_.upper_bound(end));
  vacated_.insert({{begin, anchor}, {end, beyond}});
}

void PlanWriter::Reserve(TensorId tensor, Location location) {
  Add(computed_, {EventType::kMalloc, tensor, {}, location.offset, location.packed_bytes});
  tensors_[tensor] = {computed_, computed_};
}

void PlanWriter::SwapIn(TensorId tensor, Location location, Store store) {
  Anchor& anchor = last_swap_in_[static_cast<size_t>(store)];
  anchor = std::max(anchor, problem_.always_offloaded(tensor) ? computed_ : tensors_[tensor].used);
  const Bytes end = EndOf(tensor, location);
  for (auto range = std::prev(vacated_.upper_bound(location.offset));
       range != vacated_.end() && range->first < end; ++range) {
    anchor = std::max(anchor, range->second);
  }
  Add(anchor, {EventType::kMalloc, tensor, {}, location.offset, location.packed_bytes});
  Add(anchor, {.type = EventType::kSwapIn, .tensor = tensor, .store = store});
  tensors_[tensor] = {anchor, anchor};
}

void PlanWriter::SwapOut(TensorId tensor, Store store) {
  Anchor& anchor = last_swap_out_[static_cast<size_t>(store)];
  anchor = std::max(anchor, tensors_[tensor].written);
  Add(anchor, {.type = EventType::kSwapOut, .tensor = tensor, .store = store});
  tensors_[tensor].used = std::max(tensors_[tensor].used, anchor);
}

void PlanWriter::Free(TensorId tensor, Location location) {
  Add(tensors_[tensor].used, {EventType::kFree, tensor});
  MarkVacated(location.offset, EndOf(tensor, location), tensors_[tensor].used);
}

void PlanWriter::Move(TensorId tensor, Location from, Location to) {
  Add(computed_, {EventType::kMove, tensor, {}, to.offset, to.packed_bytes});
  MarkVacated(from.offset, EndOf(tensor, from), computed_);
  tensors_[tensor] = {computed_, computed_};
}

void PlanWriter::Compute(OpIndex op, std::span<const Use> uses) {
  Add(computed_, {.type = EventType::kCompute, .op = op});
  for (const Use& use : uses) {
    tensors_[use.tensor].used = computed_;
    if (use.writes) tensors_[use.tensor].written = computed_;
  }
}

IndexedVector<EventIndex, PlanEvent> PlanWriter::Finish() {
  std::ranges::stable_sort(
      events_, {}, [](const Anchored& entry) { return std::pair(entry.anchor, entry.computes); });
  IndexedVector<EventIndex, PlanEvent> events;
  events.reserve(events_.size());
  for (const Anchored& entry : events_) events.push_back(entry.event);
  return events;
}

}  // namespace spillway::search
