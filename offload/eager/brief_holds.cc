#include "offload/eager/brief_holds.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

namespace spillway::offload {
namespace {

// About a layer of a network. A tensor that is held for longer is better left in a store than
// brought back to be released.
constexpr int32_t kLongestBriefHold = 64;

struct History {
  std::optional<OpIndex> last_use;
  // Each of its values can be computed again, and is read by the op that replaces it.
  bool restorable = true;
};

IndexedVector<TensorId, History> FindHistories(const Graph& graph) {
  IndexedVector<TensorId, History> histories(graph.tensors.size());
  for (const OpIndex index : graph.ops.ids()) {
    const Op& op = graph.ops[index];
    for (const TensorId id : op.reads) histories[id].last_use = index;
    for (const TensorId id : op.writes) {
      History& history = histories[id];
      history.restorable &= op.recomputable && history.last_use.value_or(index) == index;
      history.last_use = index;
    }
  }
  return histories;
}

// The tensors whose brief holds end with each op.
IndexedVector<OpIndex, std::vector<TensorId>> FindReleases(const Graph& graph) {
  const IndexedVector<TensorId, History> histories = FindHistories(graph);
  IndexedVector<OpIndex, std::vector<TensorId>> releases(graph.ops.size());
  for (const TensorId id : graph.tensors.ids()) {
    const std::optional<OpIndex> end = graph.tensors[id].held_until;
    const std::optional<OpIndex> last_use = histories[id].last_use;
    if (!end || !last_use || graph.tensors[id].kind != TensorKind::kActivation) continue;
    if (!histories[id].restorable || end->value() - last_use->value() > kLongestBriefHold) continue;
    // The tensor might not fit beside what has been pinned since its last use.
    const auto starts_within = [&](const Pin& pin) {
      return *last_use < pin.first_op && pin.first_op <= *end;
    };
    if (std::ranges::none_of(graph.pins, starts_within)) releases[*end].push_back(id);
  }
  return releases;
}

}  // namespace

BriefHolds::BriefHolds(const Graph& recorded)
    : without_brief_holds_(std::make_shared<Graph>(recorded)),
      planning_graph_{.name = recorded.name} {
  const IndexedVector<OpIndex, std::vector<TensorId>> releases = FindReleases(recorded);
  IndexedVector<OpIndex, OpIndex> planned_as;
  for (const OpIndex index : recorded.ops.ids()) {
    planned_as.Add(planning_graph_.ops.Add(recorded.ops[index]));
    recorded_as_.Add(index);
    for (const TensorId id : releases[index]) {
      without_brief_holds_->tensors[id].held_until.reset();
      planning_graph_.ops.Add({.name = "release", .reads = {id}});
      recorded_as_.Add(std::nullopt);
    }
  }
  planning_graph_.tensors = without_brief_holds_->tensors;
  for (Tensor& tensor : planning_graph_.tensors) {
    if (tensor.held_until) tensor.held_until = planned_as[*tensor.held_until];
  }
  for (const Pin& pin : recorded.pins) {
    planning_graph_.pins.push_back({pin.tensor, planned_as[pin.first_op], planned_as[pin.last_op]});
  }
}

absl::StatusOr<Program> BriefHolds::Compile(const Plan& plan) const {
  Plan runnable = plan;
  runnable.graph_fingerprint.clear();
  runnable.events.clear();
  for (PlanEvent event : plan.events) {
    if (event.type == EventType::kCompute) {
      const std::optional<OpIndex> op = recorded_as_[event.op];
      if (!op) continue;
      event.op = *op;
    }
    runnable.events.Add(event);
  }
  return offload::Compile(without_brief_holds_, runnable);
}

}  // namespace spillway::offload
