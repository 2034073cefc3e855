#include "planner/mem_offload_strategy.h"

#include <algorithm>
#include <new>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "planner/check/footprint.h"
#include "planner/check/verifier.h"
#include "planner/search/input_room.h"
#include "planner/search/order/passes.h"
#include "planner/search/problem.h"
#include "planner/search/search.h"
#include "proto/fingerprint.h"
#include "proto/slices.h"
#include "proto/validate.h"

namespace spillway {
namespace {

absl::Status ValidateInFiles(const Graph& graph, std::span<const TensorId> in_files) {
  if (in_files.empty()) return absl::OkStatus();
  IndexedVector<TensorId, bool> listed(graph.tensors.size());
  for (const TensorId id : in_files) {
    if (!graph.tensors.contains(id)) {
      return absl::InvalidArgumentError(
          absl::StrCat("in_files names tensor ", id, ", but the graph has ", graph.tensors.size()));
    }
    if (!IsPersistent(graph.tensors[id].kind)) {
      return absl::InvalidArgumentError(
          absl::StrCat("in_files names ", Describe(graph, id), ", which is not persistent"));
    }
    listed[id] = true;
  }
  for (const OpIndex op : graph.ops.ids()) {
    for (const TensorId id : graph.ops[op].writes) {
      if (!listed[id]) continue;
      return absl::InvalidArgumentError(absl::StrCat("in_files names ", Describe(graph, id),
                                                     ", which ", Describe(graph, op), " writes"));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckOwnPlan(const Graph& graph, const Plan& plan) {
  absl::Status verdict = VerifyPlan(graph, plan);
  if (verdict.ok()) return verdict;
  return absl::InternalError(
      absl::StrCat("the planner made an invalid plan, which is a bug: ", verdict.message()));
}

// Plans the graph's ops in the order that they have.
absl::StatusOr<Plan> PlanInOrder(const Graph& graph, const PlanOptions& options) {
  std::optional<Graph> with_pins;
  if (!options.never_offload.empty()) with_pins = search::WithPins(graph, options.never_offload);
  const Graph& planned = with_pins ? *with_pins : graph;
  SPILLWAY_RETURN_IF_ERROR(CheckBudget(planned, options.budget_bytes));
  SPILLWAY_ASSIGN_OR_RETURN(Plan plan, search::FindPlan(planned, options));
  // A plan that honours more pins is valid for the graph without them too.
  SPILLWAY_RETURN_IF_ERROR(CheckOwnPlan(planned, plan));
  return plan;
}

// Plans a graph that has no rows.
absl::StatusOr<Plan> PlanWholeOps(const Graph& graph, const PlanOptions& options) {
  const OpOrder order = search::ChooseOrder(graph, options);
  if (!MovesOps(order)) return PlanInOrder(graph, options);
  absl::StatusOr<Plan> plan = PlanInOrder(Reordered(graph, order), options);
  if (absl::IsResourceExhausted(plan.status())) {
    // Pins or a host budget may rule out one order and not the other. A refusal for pins must name
    // the ops as the graph numbers them, and one for the host budget is lower with moved ops.
    absl::StatusOr<Plan> in_place = PlanInOrder(graph, options);
    const bool has_pins = !graph.pins.empty() || !options.never_offload.empty();
    if (has_pins || !absl::IsResourceExhausted(in_place.status())) return in_place;
  }
  SPILLWAY_RETURN_IF_ERROR(plan.status());
  Plan renumbered = Renumbered(*std::move(plan), order);
  SPILLWAY_RETURN_IF_ERROR(CheckOwnPlan(graph, renumbered));
  return renumbered;
}

absl::StatusOr<Plan> PlanSlices(const Graph& graph, const Slicing& slicing,
                                const PlanOptions& options) {
  SPILLWAY_ASSIGN_OR_RETURN(const SlicedGraph sliced, Slice(graph, slicing));
  SPILLWAY_ASSIGN_OR_RETURN(Plan plan,
                            PlanWholeOps(sliced.graph, search::ForPieces(options, sliced)));
  plan.slicing = slicing;
  return plan;
}

// The options for a search whose progress counts as one half of the whole.
PlanOptions ForHalf(PlanOptions options, double start) {
  if (options.progress) {
    options.progress = [report = options.progress, start](double done) {
      return report(start + (done / 2));
    };
  }
  return options;
}

absl::StatusOr<Plan> PlanWholeOrSliced(const Graph& graph, const PlanOptions& options) {
  if (HasRows(graph) || std::ranges::any_of(graph.ops, &Op::movable)) {
    SPILLWAY_RETURN_IF_ERROR(CheckBudget(graph, options.budget_bytes));
  }
  if (!HasRows(graph)) return PlanWholeOps(graph, options);
  const Graph whole_graph = WithoutRows(graph);
  const std::optional<Slicing> slicing = search::ChooseSlicing(graph, options);
  if (!slicing) return PlanWholeOps(whole_graph, options);
  if (!CheckBudget(whole_graph, options.budget_bytes).ok())
    return PlanSlices(graph, *slicing, options);

  absl::StatusOr<Plan> whole = PlanWholeOps(whole_graph, ForHalf(options, 0));
  if (!whole.ok() && !absl::IsResourceExhausted(whole.status())) return whole;
  absl::StatusOr<Plan> sliced = PlanSlices(graph, *slicing, ForHalf(options, 0.5));
  if (absl::IsResourceExhausted(sliced.status())) return whole;
  if (!sliced.ok() || !whole.ok()) return sliced;
  // Slices cost launches that the simulator does not count.
  constexpr double kLeastGain = 0.01;
  const double sliced_us = Simulate(graph, *sliced, options.hardware).step_us;
  if ((1 + kLeastGain) * sliced_us < Simulate(graph, *whole, options.hardware).step_us)
    return sliced;
  return whole;
}

absl::StatusOr<Plan> Search(const Graph& graph, const PlanOptions& options) try {
  return search::LeaveRoomForInputs(
      graph, options, [&](const PlanOptions& tried) { return PlanWholeOrSliced(graph, tried); });
} catch (const std::bad_alloc&) {
  return absl::ResourceExhaustedError("out of host memory while planning");
}

bool Swaps(const Graph& graph, const PlanEvent& event) {
  return event.type == EventType::kSwapOut ||
         (event.type == EventType::kSwapIn &&
          graph.tensors[event.tensor].kind != TensorKind::kInput);
}

}  // namespace

absl::Status ValidatePlanOptions(const Graph& graph, const PlanOptions& options) {
  SPILLWAY_RETURN_IF_ERROR(ValidateHardware(options.hardware));
  for (const Bytes budget : {options.budget_bytes, options.host_budget_bytes.value_or(0)}) {
    if (budget < 0 || budget > kMaxBytes) {
      return absl::InvalidArgumentError(
          absl::StrCat("a budget of ", budget, " bytes is not between 0 and ", kMaxBytes));
    }
  }
  const bool effort_in_range = options.effort >= 0 && options.effort <= kMaxEffort;
  if (!effort_in_range) {
    return absl::InvalidArgumentError(
        absl::StrCat("an effort of ", options.effort, " is not between 0 and ", kMaxEffort));
  }
  for (const auto* tensors : {&options.always_offload, &options.never_offload}) {
    for (const TensorId tensor : *tensors) {
      if (graph.tensors.contains(tensor)) continue;
      return absl::InvalidArgumentError(absl::StrCat("an offload rule names tensor ", tensor,
                                                     ", but the graph has ", graph.tensors.size()));
    }
  }
  std::vector<TensorId> never = options.never_offload;
  std::ranges::sort(never);
  for (const TensorId tensor : options.always_offload) {
    if (!std::ranges::binary_search(never, tensor)) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(Describe(graph, tensor), " cannot be both always and never offloaded"));
  }
  return ValidateInFiles(graph, options.in_files);
}

absl::StatusOr<MemOffloadStrategy> MemOffloadStrategy::Create(const Graph& graph,
                                                              const PlanOptions& options) {
  SPILLWAY_RETURN_IF_ERROR(ValidateGraph(graph));
  SPILLWAY_RETURN_IF_ERROR(ValidatePlanOptions(graph, options));
  SPILLWAY_ASSIGN_OR_RETURN(Plan plan, Search(graph, options));
  plan.graph_fingerprint = Fingerprint(graph);
  return MemOffloadStrategy(graph, std::move(plan), options);
}

absl::StatusOr<MemOffloadStrategy> MemOffloadStrategy::Create(const GraphMemStatistic& statistic,
                                                              const PlanOptions& options) {
  SPILLWAY_ASSIGN_OR_RETURN(const Graph graph, statistic.ToGraph());
  return Create(graph, options);
}

MemOffloadStrategy::MemOffloadStrategy(const Graph& graph, Plan plan, const PlanOptions& options)
    : plan_(std::move(plan)),
      prediction_(Simulate(graph, plan_, options.hardware)),
      certificate_(Certify(graph, plan_, options.hardware, prediction_,
                           options.recompute && options.strategy == Strategy::kSearch,
                           options.in_files)),
      order_(OrderOf(plan_)),
      ranges_(order_.size()) {
  const PlannedGraph planned(graph, plan_);
  OpIndex place;  // Of the next first run.
  IndexedVector<TensorId, bool> was_loaded((*planned).tensors.size());
  size_t begin = 0;
  for (const EventIndex index : plan_.events.ids()) {
    const PlanEvent& event = plan_.events[index];
    const auto at = static_cast<size_t>(index.value());
    need_swap_ |= Swaps(*planned, event);
    if (event.type == EventType::kSwapIn) {
      need_swap_ |= was_loaded[event.tensor];
      was_loaded[event.tensor] = true;
    }
    const bool gives_up = event.type == EventType::kFree || event.type == EventType::kSwapOut;
    if (IsFirstRun(event)) {
      ranges_[event.op] = {begin, at, at + 1};
      begin = at + 1;
      ++place;
    } else if (place > OpIndex(0) && ((gives_up && at == begin) || !order_.contains(place))) {
      ranges_[order_[OpIndex(place.value() - 1)]].end = begin = at + 1;
    }
  }
}

std::span<const PlanEvent> MemOffloadStrategy::PreComputeEvents(OpIndex op) const {
  if (!ranges_.contains(op)) return {};
  return {plan_.events.data() + ranges_[op].begin, plan_.events.data() + ranges_[op].compute};
}

std::span<const PlanEvent> MemOffloadStrategy::PostComputeEvents(OpIndex op) const {
  if (!ranges_.contains(op)) return {};
  return {plan_.events.data() + ranges_[op].compute + 1, plan_.events.data() + ranges_[op].end};
}

}  // namespace spillway
