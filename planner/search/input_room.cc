#include "planner/search/input_room.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "base/bytes.h"
#include "base/index.h"
#include "planner/check/footprint.h"
#include "planner/check/simulator.h"

namespace spillway::search {
namespace {

// Unless everything fits anyway, inputs get at most one of so many parts of the budget.
constexpr Bytes kBudgetParts = 32;
// Where the host is full, an input's room mostly sends as much of something else to the disk. It is
// then worth only this share of the step.
constexpr double kLargestLoss = 0.01;

// The room of as many as fit, smallest first.
Bytes RoomOfSmallest(std::vector<Bytes> rooms, Bytes limit) {
  std::ranges::sort(rooms);
  Bytes total = 0;
  for (const Bytes room : rooms) {
    if (total + room > limit) break;
    total += room;
  }
  return total;
}

class InputRoom {
 public:
  InputRoom(const Graph& graph, const PlanOptions& options,
            absl::FunctionRef<absl::StatusOr<Plan>(const PlanOptions&)> search)
      : graph_(graph), options_(options), budget_(options.budget_bytes), search_(search) {}

  absl::StatusOr<Plan> Run() {
    const std::vector<Bytes> expected = TooLargeForHost();
    std::optional<absl::StatusOr<Plan>> plan = WithRoomFor(expected, 0);
    if (!plan) plan = Without(0);
    if (!plan->ok()) return *std::move(plan);
    // Which other inputs lose the host's room to other tensors shows only in a plan.
    const std::vector<Bytes> found = OnDisk(**plan);
    if (found.size() <= expected.size()) return *std::move(plan);
    const Prediction first = Simulate(graph_, **plan, options_.hardware);
    std::optional<absl::StatusOr<Plan>> roomier =
        WithRoomFor(found, AlignDown(budget_) - first.arena_bytes);
    if (!roomier || (roomier->ok() && Simulate(graph_, **roomier, options_.hardware).step_us >
                                          (1 + kLargestLoss) * first.step_us)) {
      return *std::move(plan);
    }
    return *std::move(roomier);
  }

 private:
  bool IsInput(TensorId id) const {
    // The pieces of a sliced tensor follow the graph's own tensors.
    return graph_.tensors.contains(id) && graph_.tensors[id].kind == TensorKind::kInput;
  }

  std::vector<Bytes> TooLargeForHost() const {
    IndexedVector<TensorId, bool> seen(graph_.tensors.size());
    std::vector<Bytes> rooms;
    for (const Op& op : graph_.ops) {
      for (const TensorId id : op.reads) {
        const Bytes room = AlignUp(graph_.tensors[id].bytes);
        if (!IsInput(id) || seen[id] || room <= options_.host_budget_bytes) continue;
        seen[id] = true;
        rooms.push_back(room);
      }
    }
    return rooms;
  }

  std::vector<Bytes> OnDisk(const Plan& plan) const {
    std::vector<Bytes> rooms;
    for (const PlannedSlot& slot : plan.slots) {
      if (slot.store != Store::kDisk || !IsInput(slot.tensor)) continue;
      const Bytes room = AlignUp(graph_.tensors[slot.tensor].bytes);
      if (room > 0) rooms.push_back(room);
    }
    return rooms;
  }

  bool CopiesOnlyInputs(const Plan& plan) const {
    return std::ranges::none_of(plan.events, [&](const PlanEvent& event) {
      return event.repeat || event.type == EventType::kSwapOut ||
             (event.type == EventType::kSwapIn && !IsInput(event.tensor));
    });
  }

  // Nothing if no more than `unused` can be left cheaply.
  std::optional<absl::StatusOr<Plan>> WithRoomFor(const std::vector<Bytes>& rooms, Bytes unused) {
    if (rooms.empty()) return std::nullopt;
    const Bytes small = RoomOfSmallest(
        rooms, std::min(budget_ / kBudgetParts, budget_ - AlignUp(FindLeastBudget(graph_).bytes)));
    const Bytes spare = RoomOfSmallest(rooms, budget_ - AlignUp(FindPeak(graph_).bytes));
    if (spare > std::max(small, unused)) {
      // Fragmentation may keep everything from fitting after all.
      absl::StatusOr<Plan> plan = Without(spare);
      if (plan.ok() ? CopiesOnlyInputs(*plan) : !absl::IsResourceExhausted(plan.status())) {
        return plan;
      }
    }
    if (small <= unused) return std::nullopt;
    absl::StatusOr<Plan> plan = Without(small);
    if (absl::IsResourceExhausted(plan.status())) return std::nullopt;
    return plan;
  }

  absl::StatusOr<Plan> Without(Bytes room) {
    PlanOptions smaller = options_;
    smaller.budget_bytes -= room;
    // The first search has reported all the work as done.
    if (std::exchange(has_searched_, true) && options_.progress) {
      smaller.progress = [this](double) { return options_.progress(1); };
    }
    absl::StatusOr<Plan> plan = search_(smaller);
    if (plan.ok()) plan->budget_bytes = budget_;
    return plan;
  }

  const Graph& graph_;
  const PlanOptions& options_;
  Bytes budget_;
  absl::FunctionRef<absl::StatusOr<Plan>(const PlanOptions&)> search_;
  bool has_searched_ = false;
};

}  // namespace

absl::StatusOr<Plan> LeaveRoomForInputs(
    const Graph& graph, const PlanOptions& options,
    absl::FunctionRef<absl::StatusOr<Plan>(const PlanOptions&)> search) {
  if (!options.use_disk || !options.host_budget_bytes) return search(options);
  return InputRoom(graph, options, search).Run();
}

}  // namespace spillway::search
