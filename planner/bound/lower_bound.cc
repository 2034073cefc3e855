#include "planner/bound/lower_bound.h"

#include <algorithm>

#include "planner/bound/cut_bound.h"
#include "planner/bound/gaps.h"
#include "planner/bound/large_tensors.h"
#include "planner/bound/link.h"
#include "planner/bound/trade_off.h"
#include "planner/bound/windows.h"
#include "proto/graph.h"
#include "proto/hardware.h"

namespace spillway {
namespace {

bound::Links LinksOf(const Hardware& hardware, bool use_disk) {
  const auto link = [&](double host_bytes_per_s, double disk_bytes_per_s) -> bound::Link {
    if (!use_disk) return {1e6 / host_bytes_per_s, hardware.copy_latency_us};
    return {1e6 / (host_bytes_per_s + disk_bytes_per_s),
            std::min(hardware.copy_latency_us, hardware.disk_latency_us)};
  };
  return {.load = link(hardware.h2d_bytes_per_s, hardware.disk_read_bytes_per_s),
          .store = link(hardware.d2h_bytes_per_s, hardware.disk_write_bytes_per_s)};
}

// What fits neither on the device nor on the host must pass through the disk's queues.
double DiskBoundUs(const Graph& graph, const Hardware& hardware, const BoundOptions& options,
                   bool recompute) {
  if (!options.use_disk || !options.host_budget_bytes) return 0;
  const bound::Gaps gaps(graph, options.budget_bytes + *options.host_budget_bytes,
                         {.recomputable = recompute, .arriving = true});
  return bound::WindowBoundUs(
      gaps, {.load = {1e6 / hardware.disk_read_bytes_per_s, hardware.disk_latency_us},
             .store = {1e6 / hardware.disk_write_bytes_per_s, hardware.disk_latency_us}});
}

}  // namespace

LowerBounds FindLowerBounds(const Graph& graph, const Hardware& hardware,
                            const BoundOptions& options) {
  if (graph.ops.empty()) return {};
  const bound::Links links = LinksOf(hardware, options.use_disk);
  const auto swapping_us = [&](const bound::Gaps& gaps, bool recompute) {
    return std::max({bound::WindowBoundUs(gaps, links),
                     options.use_disk ? 0 : bound::LargeTensorBoundUs(gaps, links),
                     DiskBoundUs(graph, hardware, options, recompute)});
  };
  const bound::Gaps gaps(graph, options.budget_bytes, {});
  const double swap_only_us = swapping_us(gaps, /*recompute=*/false);
  if (!options.recompute || std::ranges::none_of(graph.ops, &Op::recomputable)) {
    return {swap_only_us, swap_only_us};
  }
  const double any_plan_us =
      std::max({swapping_us(bound::Gaps(graph, options.budget_bytes, {.recomputable = true}),
                            /*recompute=*/true),
                bound::TradeOffBoundUs(graph, gaps, links),
                bound::CutBoundUs(graph, options.budget_bytes, links)});
  return {swap_only_us, std::min(any_plan_us, swap_only_us)};
}

}  // namespace spillway
