#include "planner/bound/certificate.h"

#include <algorithm>
#include <optional>
#include <span>
#include <string_view>

#include "planner/bound/lower_bound.h"
#include "planner/check/dependencies.h"
#include "planner/check/simulator.h"
#include "proto/graph.h"
#include "proto/hardware.h"
#include "proto/op_order.h"
#include "proto/plan.h"
#include "proto/slices.h"

namespace spillway {
namespace {

// A queue limits the step if it is busy for at least this share of it.
constexpr double kSaturated = 0.9;

Limit FindLimit(const Prediction& prediction) {
  if (prediction.launch_us > kSaturated * prediction.step_us) return Limit::kHost;
  const PerQueue<double>& busy_us = prediction.busy_us;
  const Queue busiest = std::ranges::max(kQueues, {}, [&](Queue queue) { return busy_us[queue]; });
  if (busy_us[busiest] < kSaturated * prediction.step_us) return Limit::kRoom;
  switch (busiest) {
    case Queue::kCompute:
      return Limit::kCompute;
    case Queue::kHostToDevice:
      return Limit::kHostToDevice;
    case Queue::kDeviceToHost:
      return Limit::kDeviceToHost;
    default:
      return Limit::kDisk;
  }
}

}  // namespace

std::string_view LimitName(Limit limit) {
  switch (limit) {
    case Limit::kCompute:
      return QueueName(Queue::kCompute);
    case Limit::kHostToDevice:
      return QueueName(Queue::kHostToDevice);
    case Limit::kDeviceToHost:
      return QueueName(Queue::kDeviceToHost);
    case Limit::kDisk:
      return "disk";
    case Limit::kHost:
      return "host";
    default:
      return "room";
  }
}

Certificate Certify(const Graph& given, const Plan& plan, const Hardware& hardware,
                    const Prediction& prediction, bool recompute_allowed,
                    std::span<const TensorId> in_files) {
  const PlannedGraph planned(given, plan);
  const Graph& graph = *planned;
  const bool recompute = (recompute_allowed || prediction.recomputed_ops > 0) &&
                         std::ranges::any_of(graph.ops, &Op::recomputable);
  std::optional<Graph> reordered;
  if (std::ranges::any_of(graph.ops, &Op::movable)) {
    reordered = Reordered(graph, OrderOf(WithRepeatsAndSlots(graph, plan)));
  }
  const LowerBounds bounds = FindLowerBounds(reordered ? *reordered : graph, hardware,
                                             {.budget_bytes = plan.budget_bytes,
                                              .recompute = recompute,
                                              .use_disk = prediction.disk_bytes > 0,
                                              .host_budget_bytes = plan.host_budget_bytes,
                                              .in_files = in_files});
  const double bound_us = bounds.with_options_us;
  return {.swap_only_bound_us = bounds.swap_only_us,
          .bound_us = bound_us,
          .with_recomputation = recompute,
          .assumes_plan_order = reordered || HasRows(given),
          // An optimal plan's step may differ from the bound by rounding.
          .gap = bound_us > 0 ? std::max(0.0, (prediction.step_us / bound_us) - 1) : 0,
          .limit = FindLimit(prediction)};
}

}  // namespace spillway
