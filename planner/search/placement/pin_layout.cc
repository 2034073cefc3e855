#include "planner/search/placement/pin_layout.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "base/random.h"
#include "base/text.h"
#include "planner/pack/pack.h"
#include "planner/search/parameters.h"
#include "planner/search/placement/op_layout.h"
#include "proto/liveness.h"
#include "proto/plan.h"

namespace spillway::search {
namespace {

using PinId = Index<struct PinTag>;

// Pins that contiguous groups keep at fixed distances from each other.
struct Cluster {
  std::vector<PinId> pins;
  Bytes offset = 0;  // The pins' locations are relative to this.
  Bytes low = 0;     // How far the pins and their groups reach, likewise.
  Bytes high = 0;
  OpIndex first_op;
  OpIndex last_op;
};

class PinLayout {
 public:
  explicit PinLayout(const Problem& problem)
      : problem_(problem), parameters_(problem.parameters().pins), graph_(problem.graph()) {
    pins_of_.resize(graph_.tensors.size());
    for (const Pin& pin : problem.pins()) {
      const PinId id = pins_.Add({pin, {}, clusters_.size()});
      pins_of_[pin.tensor].push_back(id);
      clusters_.push_back({{id}, 0, 0, problem.room(pin.tensor), pin.first_op, pin.last_op});
    }
    for (const OpIndex op : graph_.ops.ids()) {
      for (const ContiguousGroup& group : graph_.ops[op].contiguous) Link(op, group);
    }
    std::erase_if(clusters_, [](const Cluster& cluster) { return cluster.pins.empty(); });
    for (size_t index = 0; index < clusters_.size(); ++index) {
      for (const PinId id : clusters_[index].pins) pins_[id].cluster = index;
    }
  }

  absl::StatusOr<std::vector<Location>> Solve() {
    if (!PackClusters(false) && !PackClusters(true)) {
      if (const std::vector<OpIndex> crowded = Repair(); !crowded.empty()) {
        return absl::ResourceExhaustedError(absl::StrCat(
            "found no offsets for the pinned tensors that leave room in ",
            FormatBytes(problem_.budget()), " for the operands of ", Describe(graph_, crowded[0]),
            ", laid out as its groups ask; pin less, or raise the budget unless the groups "
            "contradict each other"));
      }
    }
    std::vector<Location> locations;
    for (const PinId id : pins_.ids()) locations.push_back(PlacementOf(id).location);
    return locations;
  }

 private:
  struct PinState {
    Pin pin;
    Location location;
    size_t cluster = 0;
  };

  std::optional<PinId> PinAt(TensorId tensor, OpIndex op) const {
    const std::vector<PinId>& ids = pins_of_[tensor];
    const auto found =
        std::ranges::lower_bound(ids, op, {}, [&](PinId id) { return pins_[id].pin.last_op; });
    if (found == ids.end() || pins_[*found].pin.first_op > op) return std::nullopt;
    return *found;
  }

  Placement PlacementOf(PinId id) const {
    const PinState& state = pins_[id];
    return {state.pin.tensor,
            {clusters_[state.cluster].offset + state.location.offset, state.location.packed_bytes}};
  }

  // Contradictions are left for LayOutOp to find.
  void Link(OpIndex op, const ContiguousGroup& group) {
    const GroupLayout layout = LayOutGroup(graph_, group);
    const size_t index = clusters_.size();
    Cluster joined{.high = layout.size, .first_op = op, .last_op = op};
    for (const Placement& member : layout.members) {
      const std::optional<PinId> id = PinAt(member.tensor, op);
      if (!id || pins_[*id].cluster == index) continue;
      const Bytes shift = member.location.offset - pins_[*id].location.offset;
      const Cluster old = std::exchange(clusters_[pins_[*id].cluster], {});
      for (const PinId moved : old.pins) {
        pins_[moved].cluster = index;
        pins_[moved].location.offset += shift;
        joined.pins.push_back(moved);
      }
      if (member.location.packed_bytes != 0) pins_[*id].location = member.location;
      if (old.low != 0 || old.high != problem_.room(member.tensor)) {
        joined.low = std::min(joined.low, -AlignUp(-(old.low + shift)));
        joined.high = std::max(joined.high, AlignUp(old.high + shift));
      }
      joined.first_op = std::min(joined.first_op, old.first_op);
      joined.last_op = std::max(joined.last_op, old.last_op);
    }
    if (!joined.pins.empty()) clusters_.push_back(std::move(joined));
  }

  // The op's groups and other operands whose offsets no pin decides.
  std::vector<Bytes> LooseSizes(OpIndex op) const {
    std::vector<Bytes> sizes;
    std::vector<TensorId> grouped;
    const auto is_pinned = [&](TensorId tensor) { return PinAt(tensor, op).has_value(); };
    for (const ContiguousGroup& group : graph_.ops[op].contiguous) {
      grouped.insert(grouped.end(), group.tensors.begin(), group.tensors.end());
      if (std::ranges::none_of(group.tensors, is_pinned)) {
        sizes.push_back(LayOutGroup(graph_, group).size);
      }
    }
    std::ranges::sort(grouped);
    for (const TensorUse& operand : problem_.operands(op)) {
      if (!is_pinned(operand.tensor) && !std::ranges::binary_search(grouped, operand.tensor)) {
        sizes.push_back(problem_.room(operand.tensor));
      }
    }
    return sizes;
  }

  // Packs each cluster as its bounding box. Alone, they sink to the bottom, which nearly always
  // does; with the operands, the packing is a proof.
  bool PackClusters(bool with_operands) {
    std::vector<Buffer> buffers;
    buffers.reserve(clusters_.size());
    for (const Cluster& cluster : clusters_) {
      buffers.push_back(
          {cluster.first_op.value(), cluster.last_op.value() + 1, cluster.high - cluster.low});
    }
    if (with_operands) {
      for (const OpIndex op : graph_.ops.ids()) {
        for (const Bytes size : LooseSizes(op)) {
          buffers.push_back({op.value(), op.value() + 1, size});
        }
      }
    }
    const Packing packing =
        Pack(buffers, with_operands ? PackOptions{problem_.budget(), parameters_.pack_effort}
                                    : PackOptions{{}, 0});
    for (size_t index = 0; index < clusters_.size(); ++index) {
      clusters_[index].offset = packing.offsets[index] - clusters_[index].low;
    }
    return Crowded(OpIndex(0), OpIndex(graph_.ops.next_id().value() - 1)).empty();
  }

  // The ops in the range, both ends included, whose operands do not fit around the pins.
  std::vector<OpIndex> Crowded(OpIndex first, OpIndex last) {
    std::vector<OpIndex> crowded;
    std::vector<PinId> active;
    std::vector<Placement> pinned;
    PinId next(0);
    for (OpIndex op = first; op <= last; ++op) {
      for (; next < pins_.next_id() && pins_[next].pin.first_op <= op; ++next) {
        active.push_back(next);
      }
      std::erase_if(active, [&](PinId id) { return pins_[id].pin.last_op < op; });
      if (active.empty()) continue;
      pinned.clear();
      for (const PinId id : active) pinned.push_back(PlacementOf(id));
      work_ += std::ssize(pinned) + std::ssize(problem_.operands(op));
      if (!LayOutOp(problem_, op, pinned)) crowded.push_back(op);
    }
    return crowded;
  }

  // An offset that puts the cluster right above some of what else the op needs, or right below it
  // counting from the top.
  Bytes DrawOffset(const Cluster& cluster, OpIndex op) {
    std::vector<Bytes> sizes = LooseSizes(op);
    for (const Cluster& other : clusters_) {
      if (&other == &cluster || other.first_op > op || other.last_op < op) continue;
      sizes.push_back(random_.Chance(parameters_.whole_cluster_chance)
                          ? other.high - other.low
                          : problem_.room(pins_[other.pins[0]].pin.tensor));
    }
    const double share = random_.Fraction();
    Bytes beside = 0;
    for (const Bytes size : sizes) beside += random_.Chance(share) ? size : 0;
    const Bytes spare = std::max<Bytes>(0, problem_.budget() - (cluster.high - cluster.low));
    beside = random_.Chance(parameters_.any_offset_chance) ? AlignDown(random_.Below(spare + 1))
                                                           : std::min(beside, spare);
    const bool from_bottom = random_.Chance(0.5);
    return (from_bottom ? beside : spare - beside) - cluster.low;
  }

  // Shifts one cluster at a time at a crowded op. Returns the ops that stay crowded.
  std::vector<OpIndex> Repair() {
    std::vector<OpIndex> crowded = Crowded(OpIndex(0), OpIndex(graph_.ops.next_id().value() - 1));
    for (work_ = 0; !crowded.empty() && work_ < parameters_.repair_work;
         work_ += pins_.next_id().value()) {
      const OpIndex op = crowded[random_.Below(crowded.size())];
      Cluster& cluster = clusters_[random_.Below(clusters_.size())];
      if (cluster.first_op > op || cluster.last_op < op) continue;
      const Bytes old_offset = std::exchange(cluster.offset, DrawOffset(cluster, op));
      std::vector<OpIndex> after = Crowded(cluster.first_op, cluster.last_op);
      for (const OpIndex other : crowded) {
        if (other < cluster.first_op || other > cluster.last_op) after.push_back(other);
      }
      if (after.size() <= crowded.size() || random_.Chance(parameters_.uphill_chance)) {
        crowded = std::move(after);
      } else {
        cluster.offset = old_offset;
      }
    }
    return crowded;
  }

  const Problem& problem_;
  const PinParameters& parameters_;
  const Graph& graph_;
  IndexedVector<PinId, PinState> pins_;
  IndexedVector<TensorId, std::vector<PinId>> pins_of_;
  std::vector<Cluster> clusters_;
  Random random_{0};
  int64_t work_ = 0;
};

}  // namespace

absl::StatusOr<std::vector<Location>> LayOutPins(const Problem& problem) {
  return PinLayout(problem).Solve();
}

}  // namespace spillway::search
