#include "planner/check/footprint.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/bytes.h"
#include "base/index.h"
#include "base/text.h"
#include "planner/check/large_ops.h"
#include "proto/graph.h"
#include "proto/liveness.h"
#include "proto/slices.h"

namespace spillway {
namespace {

constexpr size_t kTensorsToName = 6;

// A tensor takes this room over these ops.
struct Demand {
  TensorId tensor;
  LiveRange ops;
  Bytes room = 0;
};

// A demand for each member of a packed group, at its op. The last member also takes what is left
// up to the next aligned offset.
std::vector<Demand> PackedDemands(const Graph& graph) {
  std::vector<Demand> demands;
  for (const OpIndex op : graph.ops.ids()) {
    for (const ContiguousGroup& group : graph.ops[op].contiguous) {
      Bytes total = 0;
      for (size_t member = 0; member < group.padded_bytes.size(); ++member) {
        demands.push_back({group.tensors[member], {op, op}, group.padded_bytes[member]});
        total += group.padded_bytes[member];
      }
      if (total > 0) demands.back().room += AlignUp(total) - total;
    }
  }
  return demands;
}

std::pair<TensorId, OpIndex> TensorThenStart(const Demand& demand) {
  return {demand.tensor, demand.ops.first};
}

// A pinned tensor cannot move, so it lies packed throughout its pin if any of those ops packs it.
std::vector<Demand> PinnedDemands(const Graph& graph, std::vector<Demand> packed) {
  std::ranges::sort(packed, {}, TensorThenStart);
  std::vector<Demand> demands;
  for (const Pin& pin : MergedPins(graph)) {
    const auto next =
        std::ranges::lower_bound(packed, std::pair(pin.tensor, pin.first_op), {}, TensorThenStart);
    const bool is_packed =
        next != packed.end() && next->tensor == pin.tensor && next->ops.first <= pin.last_op;
    demands.push_back({pin.tensor,
                       {pin.first_op, pin.last_op},
                       is_packed ? next->room : AlignUp(graph.tensors[pin.tensor].bytes)});
  }
  return demands;
}

// If nothing is offloaded, each tensor takes its aligned size over its whole extent.
std::vector<Demand> LiveDemands(const Graph& graph) {
  const Liveness liveness(graph);
  std::vector<Demand> demands;
  for (const TensorId id : graph.tensors.ids()) {
    if (const std::optional<LiveRange> extent = liveness.ExtentOf(id)) {
      demands.push_back({id, *extent, AlignUp(graph.tensors[id].bytes)});
    }
  }
  return demands;
}

// Sweeps the ops for the one that takes most. At each op, a tensor takes the room that a packed
// group gives it, or else that of its pin, or else its aligned size if it is present.
class LargestOp {
 public:
  // Besides each op's operands and what is pinned, only the tensors of `present` take room.
  LargestOp(const Graph& graph, const std::vector<Demand>& present) : graph_(graph) {
    const std::vector<Demand> packed = PackedDemands(graph);
    for (const Demand& demand : packed) Add(kPacked, demand);
    for (const Demand& demand : PinnedDemands(graph, packed)) Add(kPinned, demand);
    for (const Demand& demand : present) Add(kPresent, demand);
    // A demand that ends gives way before the next one of its layer starts.
    std::ranges::sort(changes_, {}, [](const Change& c) { return std::pair(c.op, c.room); });
  }

  Footprint Find() {
    if (graph_.ops.empty()) return {};
    Footprint largest = SweepTo(OpIndex(graph_.ops.next_id().value() - 1));
    SweepTo(largest.op.value_or(OpIndex(0)));
    for (const TensorId id : graph_.tensors.ids()) {
      if (Room(id) != kAbsent) largest.tensors.push_back(id);
    }
    std::ranges::stable_sort(largest.tensors, std::greater(),
                             [&](TensorId id) { return graph_.tensors[id].bytes; });
    return largest;
  }

 private:
  enum Layer : uint8_t { kPacked, kPinned, kOperand, kPresent, kLayers };
  static constexpr Bytes kAbsent = -1;

  struct Change {
    OpIndex op;
    TensorId tensor;
    Bytes room = kAbsent;
    Layer layer = kPresent;
  };

  void Add(Layer layer, const Demand& demand) {
    changes_.push_back({demand.ops.first, demand.tensor, demand.room, layer});
    changes_.push_back({OpIndex(demand.ops.last.value() + 1), demand.tensor, kAbsent, layer});
  }

  Bytes Room(TensorId id) const {
    for (const Bytes room : rooms_[id]) {
      if (room != kAbsent) return room;
    }
    return kAbsent;
  }

  void Set(TensorId id, Layer layer, Bytes room) {
    total_ -= std::max<Bytes>(Room(id), 0);
    rooms_[id][layer] = room;
    total_ += std::max<Bytes>(Room(id), 0);
  }

  void SetOperands(const Op& op, bool present) {
    for (const std::vector<TensorId>* operands : {&op.reads, &op.writes}) {
      for (const TensorId id : *operands) {
        Set(id, kOperand, present ? AlignUp(graph_.tensors[id].bytes) : kAbsent);
      }
    }
  }

  // Leaves the rooms as they are at `last`, and returns the largest total on the way.
  Footprint SweepTo(OpIndex last) {
    rooms_.assign(graph_.tensors.size(), {kAbsent, kAbsent, kAbsent, kAbsent});
    total_ = 0;
    Footprint largest{.op = OpIndex(0)};
    auto change = changes_.begin();
    for (OpIndex op(0); op <= last; ++op) {
      for (; change != changes_.end() && change->op == op; ++change) {
        Set(change->tensor, change->layer, change->room);
      }
      SetOperands(graph_.ops[op], true);
      if (total_ > largest.bytes) largest = {total_, op};
      if (op != last) SetOperands(graph_.ops[op], false);
    }
    return largest;
  }

  const Graph& graph_;
  std::vector<Change> changes_;
  IndexedVector<TensorId, std::array<Bytes, kLayers>> rooms_;
  Bytes total_ = 0;
};

std::string ListTensors(const Graph& graph, const std::vector<TensorId>& tensors) {
  std::string list;
  for (size_t rank = 0; rank < std::min(tensors.size(), kTensorsToName); ++rank) {
    absl::StrAppend(&list, rank > 0 ? ", " : "", Describe(graph, tensors[rank]), " of ",
                    FormatBytes(graph.tensors[tensors[rank]].bytes));
  }
  if (tensors.size() > kTensorsToName) {
    absl::StrAppend(&list, " and ", tensors.size() - kTensorsToName, " more");
  }
  return list;
}

}  // namespace

Footprint FindPeak(const Graph& graph) { return LargestOp(graph, LiveDemands(graph)).Find(); }

Footprint FindLeastBudget(const Graph& graph) {
  Footprint whole = LargestOp(graph, {}).Find();
  const std::optional<Slicing> slicing = SliceLargeOps(graph, kMostPlannedSlices);
  if (!slicing) return whole;
  // This fails only if the sliced graph would pass the limits on a graph's size.
  const absl::StatusOr<SlicedGraph> sliced = Slice(graph, *slicing);
  if (!sliced.ok()) return whole;
  Footprint least = LargestOp(sliced->graph, {}).Find();
  if (least.bytes >= whole.bytes) return whole;
  least.op = sliced->slices[*least.op].op;
  std::ranges::sort(least.tensors);
  std::vector<TensorId> tensors;
  for (const TensorId id : graph.tensors.ids()) {
    const auto is_needed = [&](TensorId piece) {
      return std::ranges::binary_search(least.tensors, piece);
    };
    if (std::ranges::any_of(sliced->pieces[id], is_needed)) tensors.push_back(id);
  }
  std::ranges::stable_sort(tensors, std::greater(),
                           [&](TensorId id) { return graph.tensors[id].bytes; });
  least.tensors = std::move(tensors);
  return least;
}

absl::Status CheckBudget(const Graph& graph, Bytes budget_bytes) {
  if (budget_bytes < 0 || budget_bytes > kMaxBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("the budget is ", budget_bytes, " bytes, but must be from 0 to ", kMaxBytes));
  }
  const Footprint least = FindLeastBudget(graph);
  if (budget_bytes >= least.bytes || !least.op) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "a budget of ", FormatBytes(budget_bytes), " is below the least budget of ",
      FormatBytes(least.bytes), " (", least.bytes, " bytes): ", Describe(graph, *least.op),
      " needs ", graph.ops[*least.op].rows != 0 ? "all or a slice of " : "",
      ListTensors(graph, least.tensors), " on the device at once"));
}

}  // namespace spillway
