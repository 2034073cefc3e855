#include "planner/check/upgrade.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/index.h"
#include "base/status_macros.h"
#include "planner/check/verifier.h"

namespace spillway {
namespace {

// Follows each persistent tensor's copies through a plan, and finds the events that drop a value
// which the step overwrites without ever bringing it back.
class DropFinder {
 public:
  DropFinder(const Graph& graph, const Plan& plan)
      : graph_(graph), tensors_(graph.tensors.size()), drops_(plan.events.size()) {
    for (const Resident& resident : plan.resident) tensors_[resident.tensor].on_device = kAtStart;
    for (const EventIndex index : plan.events.ids()) Visit(index, plan.events[index]);
  }

  bool Drops(EventIndex index) const { return drops_[index]; }

 private:
  // A value is named by the op that wrote it.
  using Writer = std::optional<int32_t>;
  static constexpr int32_t kAtStart = -1;

  struct Copies {
    Writer latest = kAtStart;
    // A stored copy counts from the start only once the step has loaded it.
    Writer on_device, on_host, on_disk;
    std::optional<EventIndex> dropped_by;
  };

  void Visit(EventIndex index, const PlanEvent& event) {
    if (event.type == EventType::kCompute) {
      VisitOp(event.op, !event.repeat);
      return;
    }
    Copies& copies = tensors_[event.tensor];
    Writer& stored = event.store == Store::kHost ? copies.on_host : copies.on_disk;
    const bool only_on_device = copies.on_device == copies.latest &&
                                copies.on_host != copies.latest && copies.on_disk != copies.latest;
    if (event.type == EventType::kSwapOut) stored = copies.on_device;
    if (event.type == EventType::kSwapIn) copies.on_device = stored = stored.value_or(kAtStart);
    if (event.type == EventType::kFree) copies.on_device.reset();
    if (copies.on_device == copies.latest) {
      copies.dropped_by.reset();
    } else if (only_on_device && IsPersistent(graph_.tensors[event.tensor].kind)) {
      copies.dropped_by = index;
    }
  }

  void VisitOp(OpIndex op, bool first_run) {
    for (const TensorId id : graph_.ops[op].writes) {
      Copies& copies = tensors_[id];
      copies.on_device = op.value();
      if (first_run) {
        if (copies.dropped_by) drops_[*copies.dropped_by] = true;
        copies.latest = op.value();
      }
      if (copies.latest == op.value()) copies.dropped_by.reset();
    }
  }

  const Graph& graph_;
  IndexedVector<TensorId, Copies> tensors_;
  IndexedVector<EventIndex, bool> drops_;
};

IndexedVector<EventIndex, PlanEvent> WithDroppedValuesStored(const Graph& graph, const Plan& plan) {
  const DropFinder finder(graph, plan);
  IndexedVector<TensorId, Store> store(graph.tensors.size(), Store::kHost);
  for (const TensorId id : plan.starts_on_disk) store[id] = Store::kDisk;
  IndexedVector<EventIndex, PlanEvent> events;
  for (const EventIndex index : plan.events.ids()) {
    const TensorId id = plan.events[index].tensor;
    if (finder.Drops(index)) {
      events.Add({.type = EventType::kSwapOut, .tensor = id, .store = store[id]});
    }
    events.Add(plan.events[index]);
  }
  return events;
}

}  // namespace

absl::StatusOr<Plan> UpgradePlan(const Graph& graph, Plan plan) {
  SPILLWAY_RETURN_IF_ERROR(VerifyPlan(graph, plan));
  if (std::exchange(plan.version, kPlanVersion) == kPlanVersion) return plan;
  plan = WithRepeatsAndSlots(graph, std::move(plan));
  if (VerifyPlan(graph, plan).ok()) return plan;
  plan.events = WithDroppedValuesStored(graph, plan);
  plan = WithRepeatsAndSlots(graph, std::move(plan));
  if (plan.host_budget_bytes) {
    plan.host_budget_bytes =
        std::max(*plan.host_budget_bytes, StoreBytes(graph, plan, Store::kHost));
  }
  // Only a plan that was written by hand can need a slot's older value after the new store.
  if (const absl::Status fault = VerifyPlan(graph, plan); !fault.ok()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the plan drops a persistent value, and cannot be made to store it: ", fault.message()));
  }
  return plan;
}

}  // namespace spillway
