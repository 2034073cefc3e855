#include "planner/bound/lower_bound.h"

#include <algorithm>
#include <span>

#include "planner/bound/cut_bound.h"
#include "planner/bound/gaps.h"
#include "planner/bound/large_tensors.h"
#include "planner/bound/link.h"
#include "planner/bound/rereads.h"
#include "planner/bound/trade_off.h"
#include "planner/bound/windows.h"
#include "proto/graph.h"
#include "proto/hardware.h"

namespace spillway {
namespace {

bound::Links HostLinks(const Hardware& hardware) {
  return {.load = {1e6 / hardware.h2d_bytes_per_s, hardware.copy_latency_us},
          .store = {1e6 / hardware.d2h_bytes_per_s, hardware.copy_latency_us}};
}

bound::Links DiskLinks(const Hardware& hardware) {
  return {.load = {1e6 / hardware.disk_read_bytes_per_s, hardware.disk_latency_us},
          .store = {1e6 / hardware.disk_write_bytes_per_s, hardware.disk_latency_us}};
}

bound::Links BothLinks(const Hardware& hardware) {
  const double latency_us = std::min(hardware.copy_latency_us, hardware.disk_latency_us);
  return {
      .load = {1e6 / (hardware.h2d_bytes_per_s + hardware.disk_read_bytes_per_s), latency_us},
      .store = {1e6 / (hardware.d2h_bytes_per_s + hardware.disk_write_bytes_per_s), latency_us}};
}

// What fits neither on the device nor on the host must pass through the disk's queues, and so must
// what lies in files and does not fit on the device.
double DiskBoundUs(const Graph& graph, const Hardware& hardware, const BoundOptions& options,
                   bool recompute) {
  const bound::Links disk = DiskLinks(hardware);
  double bound_us = 0;
  const auto require = [&](Bytes room, std::span<const TensorId> only) {
    bound_us = std::max(bound_us, bound::RereadBoundUs(graph, only, room, recompute, disk.load));
    // With no host, the bounds for the device alone have the disk's speed, and know of inputs.
    if (options.host_budget_bytes == 0) return;
    const bound::Gaps gaps(graph, room,
                           {.recomputable = recompute, .arriving = true, .all_but = only});
    bound_us = std::max(bound_us, bound::WindowBoundUs(gaps, disk));
  };
  if (options.host_budget_bytes) require(options.budget_bytes + *options.host_budget_bytes, {});
  if (!options.in_files.empty()) require(options.budget_bytes, options.in_files);
  return bound_us;
}

}  // namespace

LowerBounds FindLowerBounds(const Graph& graph, const Hardware& hardware,
                            const BoundOptions& options) {
  if (graph.ops.empty()) return {};
  const bool has_disk = options.use_disk || !options.in_files.empty();
  const bool has_both = has_disk && options.host_budget_bytes != 0;
  const bound::Links links = has_both   ? BothLinks(hardware)
                             : has_disk ? DiskLinks(hardware)
                                        : HostLinks(hardware);
  const auto swapping_us = [&](const bound::Gaps& gaps, bool recompute) {
    return std::max({bound::WindowBoundUs(gaps, links),
                     has_both ? 0 : bound::LargeTensorBoundUs(gaps, links),
                     has_disk ? DiskBoundUs(graph, hardware, options, recompute) : 0});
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
