// Runs each graph with stand-in kernels on the CPU back end, at half its peak or its least budget:
// the measured step beside the predicted one, and swapping on demand beside a plan that only swaps.
//
//   workloads_benchmark GRAPH...

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdio>
#include <span>
#include <string>

#include "absl/log/check.h"
#include "absl/strings/str_format.h"
#include "base/text.h"
#include "planner/check/footprint.h"
#include "proto/io.h"
#include "stand_in/run.h"

namespace spillway {
namespace {

// Longer steps are sped up to this, ops and link alike, so that the benchmark ends.
constexpr double kLongestComputeUs = 3e5;
// Sizes are shrunk until filling and checking take this little of one core's bandwidth.
constexpr double kTouchedBytesPerUs = 300;

void PrintRow(const std::string& path) {
  absl::StatusOr<Graph> graph = ReadGraph(path);
  QCHECK_OK(graph);
  double compute_us = 0;
  double touched = 0;
  for (const Op& op : graph->ops) {
    compute_us += op.time_us;
    for (const TensorId id : op.reads) touched += static_cast<double>(graph->tensors[id].bytes);
    for (const TensorId id : op.writes) touched += static_cast<double>(graph->tensors[id].bytes);
  }
  const double speedup = std::max(1.0, compute_us / kLongestComputeUs);
  for (Op& op : graph->ops) op.time_us /= speedup;
  compute_us = std::max(compute_us / speedup, 1.0);

  RunOptions options = {.steps = 3};
  options.shrink = static_cast<int64_t>(
      std::bit_ceil(static_cast<uint64_t>(touched / (kTouchedBytesPerUs * compute_us))));
  options.plan.budget_bytes = std::max(FindPeak(*graph).bytes / 2, FindLeastBudget(*graph).bytes);
  options.plan.effort = 0.1;
  Hardware& hardware = options.plan.hardware;
  hardware.h2d_bytes_per_s *= speedup;
  hardware.d2h_bytes_per_s *= speedup;
  hardware.move_bytes_per_s *= speedup;
  const absl::StatusOr<RunResult> planned = RunWithStandIns(*graph, options);
  QCHECK_OK(planned);

  options.plan.recompute = false;
  options.steps = 2;
  const absl::StatusOr<RunResult> swap_only = RunWithStandIns(*graph, options);
  QCHECK_OK(swap_only);

  options.on_demand = true;
  options.plan.effort = 0;
  const absl::StatusOr<RunResult> on_demand = RunWithStandIns(*graph, options);
  QCHECK_OK(on_demand);

  absl::PrintF("| %s | %d | %.0f | %.0f us | %s | %s | %.3f | %s | %.2f | %s |\n",
               Printable(graph->name), options.shrink, speedup,
               compute_us / static_cast<double>(std::max<size_t>(graph->ops.size(), 1)),
               FormatMicroseconds(planned->predicted_step_us),
               FormatMicroseconds(planned->measured_step_us),
               planned->measured_step_us / planned->predicted_step_us,
               FormatMicroseconds(on_demand->measured_step_us),
               on_demand->measured_step_us / swap_only->measured_step_us,
               FormatBytes(planned->checked_bytes + on_demand->checked_bytes));
  std::fflush(stdout);
}

}  // namespace
}  // namespace spillway

int main(int argc, char** argv) {
  QCHECK_GT(argc, 1) << "usage: workloads_benchmark GRAPH...";
  absl::PrintF(
      "| graph | shrink | time sped up | mean op | predicted | measured | over predicted "
      "| on demand | over the swap-only plan | checked, all right |\n"
      "| --- | --: | --: | --: | --: | --: | --: | --: | --: | --: |\n");
  for (const char* const path : std::span(argv + 1, argv + argc)) spillway::PrintRow(path);
}
