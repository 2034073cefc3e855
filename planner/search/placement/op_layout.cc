#include "planner/search/placement/op_layout.h"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "planner/pack/pack.h"
#include "proto/liveness.h"
#include "proto/plan.h"

namespace spillway::search {
namespace {

// A group with a pinned member has its offset decided by that. The rest is loose, and is packed
// into the holes between what is fixed.
class OpLayout {
 public:
  OpLayout(const Problem& problem, std::span<const Placement> pinned) : problem_(problem) {
    for (const Placement& pin : pinned) {
      pinned_.emplace(pin.tensor, pin.location);
      seen_.insert(pin.tensor);
      Take(pin);
    }
  }

  // False if the group's pinned members do not lie as it needs them to.
  bool Add(GroupLayout group) {
    std::optional<Bytes> start;
    for (const Placement& member : group.members) {
      seen_.insert(member.tensor);
      const auto pin = pinned_.find(member.tensor);
      if (pin == pinned_.end()) continue;
      const Bytes implied = pin->second.offset - member.location.offset;
      if (start.value_or(implied) != implied || implied % kAlignment != 0 ||
          Room({member.tensor, pin->second}) != Room(member)) {
        return false;
      }
      start = implied;
    }
    if (!start) {
      loose_.push_back(std::move(group));
      return true;
    }
    for (const Placement& member : group.At(*start)) {
      if (pinned_.contains(member.tensor)) continue;
      Take(member);
      placed_.push_back(member);
    }
    return true;
  }

  void Add(TensorId tensor) {
    if (seen_.insert(tensor).second) loose_.push_back({{{tensor, {}}}, problem_.room(tensor)});
  }

  std::optional<std::vector<Placement>> Solve() {
    std::vector<Buffer> buffers;
    buffers.reserve(loose_.size() + taken_.size());
    for (const GroupLayout& group : loose_) buffers.push_back({0, 1, group.size});
    std::ranges::sort(taken_);
    Bytes end = 0;
    for (const auto& [offset, size] : taken_) {
      if (offset < (size > 0 ? end : 0) || offset + size > problem_.budget()) return std::nullopt;
      if (size == 0) continue;
      // Rounded outwards, so that what Pack puts beside it is aligned.
      const Bytes from = std::max(AlignUp(end), AlignDown(offset));
      end = offset + size;
      if (AlignUp(end) > from) buffers.push_back({0, 1, AlignUp(end) - from, from});
    }
    const Packing packing =
        Pack(buffers, {problem_.budget(), problem_.parameters().pins.op_pack_effort});
    if (packing.height > problem_.budget()) return std::nullopt;
    for (size_t index = 0; index < loose_.size(); ++index) {
      const std::vector<Placement> members = loose_[index].At(packing.offsets[index]);
      placed_.insert(placed_.end(), members.begin(), members.end());
    }
    return std::move(placed_);
  }

 private:
  Bytes Room(const Placement& placement) const {
    return RoomFor(problem_.graph().tensors[placement.tensor], placement.location.packed_bytes);
  }
  void Take(const Placement& placement) {
    taken_.emplace_back(placement.location.offset, Room(placement));
  }

  const Problem& problem_;
  absl::flat_hash_map<TensorId, Location> pinned_;
  absl::flat_hash_set<TensorId> seen_;
  std::vector<std::pair<Bytes, Bytes>> taken_;  // Offset and size.
  std::vector<GroupLayout> loose_;
  std::vector<Placement> placed_;
};

}  // namespace

std::vector<Placement> GroupLayout::At(Bytes offset) const {
  std::vector<Placement> moved = members;
  for (Placement& member : moved) member.location.offset += offset;
  return moved;
}

GroupLayout LayOutGroup(const Graph& graph, const ContiguousGroup& group) {
  GroupLayout layout;
  for (size_t index = 0; index < group.tensors.size(); ++index) {
    const TensorId tensor = group.tensors[index];
    const Bytes packed = group.padded_bytes.empty() ? 0 : group.padded_bytes[index];
    const Bytes room = RoomFor(graph.tensors[tensor], packed);
    // A plan cannot mark an empty tensor as packed, so that one stays aligned.
    layout.members.push_back({tensor, {room == 0 ? AlignDown(layout.size) : layout.size, packed}});
    layout.size += room;
  }
  layout.size = AlignUp(layout.size);
  return layout;
}

std::optional<std::vector<Placement>> LayOutOp(const Problem& problem, OpIndex op,
                                               std::span<const Placement> pinned,
                                               std::span<const TensorId> others) {
  OpLayout layout(problem, pinned);
  for (const ContiguousGroup& group : problem.graph().ops[op].contiguous) {
    if (!layout.Add(LayOutGroup(problem.graph(), group))) return std::nullopt;
  }
  for (const TensorUse& operand : problem.operands(op)) layout.Add(operand.tensor);
  for (const TensorId tensor : others) layout.Add(tensor);
  return layout.Solve();
}

}  // namespace spillway::search
