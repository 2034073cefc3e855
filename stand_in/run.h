// Plans a graph and executes the plan on a device, with stand-in kernels: each takes its op's time,
// checks every byte that it reads and writes a fresh pattern.

#ifndef SPILLWAY_STAND_IN_RUN_H_
#define SPILLWAY_STAND_IN_RUN_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "base/index.h"
#include "planner/check/simulator.h"
#include "planner/plan_options.h"
#include "proto/graph.h"
#include "proto/plan.h"

namespace spillway {

inline constexpr int64_t kMaxShrink = int64_t{1} << 40;
inline constexpr int kMaxRunSteps = 1'000'000;

struct RunOptions {
  // "cpu" or "cuda".
  std::string device = "cpu";
  // Divides the tensors' sizes, both budgets and the speeds of the link and the disk, from 1 to
  // kMaxShrink. The ops' times stay, and so do a GPU's speeds.
  int64_t shrink = 1;
  // The steps that are timed, from 1 to kMaxRunSteps. Two more run first, to fill the queues.
  int steps = 4;
  // As for the graph at its full size.
  PlanOptions plan;
  // Where the swap file is made. Needed if `plan.use_disk` is set.
  std::string swap_directory;
  // For comparison: swaps on demand instead. The prediction is still the plan's.
  bool on_demand = false;
  // Times each event of the last step. Only a plan has events, so this excludes `on_demand`.
  bool trace = false;
};

// One step as it ran: after shrinking, and with any stores that the runtime added to the plan.
struct MeasuredStep {
  Graph graph;
  Plan plan;
  IndexedVector<EventIndex, EventTime> times;  // Zero for kMalloc and kFree.
};

// Sizes are those that really ran, after shrinking.
struct RunResult {
  std::string device_name;
  // The budget over `shrink`, or the shrunk graph's least budget if rounding made that larger.
  Bytes budget_bytes = 0;
  int steps = 0;
  double compute_us = 0;  // The sum of the op times.
  double predicted_step_us = 0;
  double measured_step_us = 0;
  // Per step.
  Bytes swapped_in_bytes = 0;
  Bytes swapped_out_bytes = 0;
  int64_t recomputed_ops = 0;
  // Over the whole run. All were right, or the run would have failed.
  Bytes checked_bytes = 0;
  std::optional<MeasuredStep> last_step;  // With `trace`.
};

// Fails with InvalidArgument for bad options, ResourceExhausted for a budget that no plan meets,
// Unavailable if there is no such device or it lacks the memory, and DataLoss for a wrong byte.
absl::StatusOr<RunResult> RunWithStandIns(const Graph& graph, const RunOptions& options);

}  // namespace spillway

#endif  // SPILLWAY_STAND_IN_RUN_H_
