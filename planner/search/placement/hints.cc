#include "planner/search/placement/hints.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "planner/search/placement/op_layout.h"

namespace spillway::search {
namespace {

using ArcId = Index<struct ArcTag>;

// Allocations that get their addresses together: one alone, the two ends of a resident tensor's, or
// the members of a contiguous group.
struct Arc {
  Ticks from = 0;
  Ticks length = 0;
  Bytes size = 0;
  // If it has become part of a group: the group's arc, and its location there.
  std::optional<ArcId> group;
  Location location;
};

class Circle {
 public:
  Circle(const SequenceLiveness& liveness, const UnplacedPlan& unplaced)
      : liveness_(liveness), unplaced_(unplaced), arc_of_(unplaced.allocations.size()) {
    for (const AllocationId id : unplaced.allocations.ids()) {
      const Allocation& allocation = unplaced.allocations[id];
      const Ticks length = allocation.to - allocation.from;
      if (allocation.resumes && *allocation.resumes != id) {
        Arc& arc = arcs_[arc_of_[id] = arc_of_[*allocation.resumes]];
        arc.from = allocation.from;
        arc.length += length;
      } else {
        arc_of_[id] =
            arcs_.Add({Wrap(allocation.from), length, liveness.problem->room(allocation.tensor)});
      }
    }
    JoinGroups();
  }

  // The time at which most room is taken.
  Ticks Peak() const {
    std::vector<std::pair<Ticks, Bytes>> changes;
    for (const Arc& arc : arcs_) {
      if (arc.group || arc.length >= unplaced_.period) continue;
      changes.emplace_back(arc.from, arc.size);
      changes.emplace_back(Wrap(arc.from + arc.length), -arc.size);
    }
    std::ranges::sort(changes);
    std::pair<Bytes, Ticks> peak = {0, 0};
    Bytes bytes = 0;
    for (const auto& [time, change] : changes) {
      bytes += change;
      if (bytes > peak.first) peak = {bytes, time};
    }
    return peak.second;
  }

  Bytes PackCutAt(Ticks cut, const PackOptions& options) {
    // The first buffers are the arcs, by index, so those within a group are left empty.
    std::vector<Buffer> buffers(arcs_.size());
    std::vector<ArcId> crossing;
    for (const ArcId id : arcs_.ids()) {
      const Arc& arc = arcs_[id];
      if (arc.group) continue;
      const Ticks from = arc.length >= unplaced_.period ? 0 : Wrap(arc.from - cut);
      const Ticks to = from + std::min(arc.length, unplaced_.period);
      buffers[id.value()] = {from, to, arc.size};
      if (to > unplaced_.period || to - from == unplaced_.period) crossing.push_back(id);
    }
    // Each crossing arc becomes two buffers, which are fixed at one offset. With the longest
    // lowest, the space that is left between their ends is widest at the top, and in one piece.
    std::ranges::stable_sort(crossing, std::greater(), [&](ArcId id) { return arcs_[id].length; });
    Bytes top = 0;
    for (const ArcId id : crossing) {
      Buffer& first = buffers[id.value()];
      first.offset = std::exchange(top, top + first.size);
      const Buffer second = {0, first.upper - unplaced_.period, first.size, first.offset};
      first.upper = unplaced_.period;
      if (second.upper > 0) buffers.push_back(second);
    }
    const Packing packing = Pack(buffers, options);
    for (const ArcId id : arcs_.ids()) {
      if (!arcs_[id].group) arcs_[id].location.offset = packing.offsets[id.value()];
    }
    return packing.height;
  }

  Location LocationOf(AllocationId allocation) const {
    const Arc& arc = arcs_[arc_of_[allocation]];
    return {arc.location.offset + (arc.group ? arcs_[*arc.group].location.offset : 0),
            arc.location.packed_bytes};
  }

 private:
  Ticks Wrap(Ticks time) const { return (time + unplaced_.period) % unplaced_.period; }

  void JoinGroups() {
    const Graph& graph = liveness_.problem->graph();
    IndexedVector<TensorId, ArcId> current(graph.tensors.size());
    for (AllocationId id(0); id.value() < unplaced_.resident_count; ++id) {
      current[unplaced_.allocations[id].tensor] = arc_of_[id];
    }
    for (const TimedEvent& event : unplaced_.events) {
      if (event.type == TimedEvent::Type::kSwapIn || event.type == TimedEvent::Type::kReserve) {
        current[event.tensor] = arc_of_[event.allocation];
      }
      if (event.type != TimedEvent::Type::kCompute) continue;
      for (const ContiguousGroup& group :
           graph.ops[liveness_.sequence[event.position]].contiguous) {
        Join(LayOutGroup(graph, group), current, event.time - 1);
      }
    }
  }

  // A member that is already in another group keeps that location, and is moved when the time
  // comes.
  void Join(const GroupLayout& layout, const IndexedVector<TensorId, ArcId>& current, Ticks now) {
    const ArcId joined = arcs_.next_id();
    Ticks before = 0;
    Ticks after = 0;
    for (const Placement& member : layout.members) {
      Arc& arc = arcs_[current[member.tensor]];
      if (arc.group) continue;
      const Ticks age = Wrap(now - arc.from);
      before = std::max(before, age);
      after = std::max(after, arc.length - age);
      arc.group = joined;
      arc.location = member.location;
    }
    if (after > 0) arcs_.Add({Wrap(now - before), before + after, layout.size});
  }

  const SequenceLiveness& liveness_;
  const UnplacedPlan& unplaced_;
  IndexedVector<ArcId, Arc> arcs_;
  IndexedVector<AllocationId, ArcId> arc_of_;
};

}  // namespace

Bytes AddHints(const SequenceLiveness& liveness, Cut cut, const PackOptions& options,
               UnplacedPlan& unplaced) {
  Circle circle(liveness, unplaced);
  const Bytes height = circle.PackCutAt(cut == Cut::kAtPeak ? circle.Peak() : 0, options);
  for (const AllocationId id : unplaced.allocations.ids())
    unplaced.allocations[id].hint = circle.LocationOf(id);
  return height;
}

}  // namespace spillway::search
