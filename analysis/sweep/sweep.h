// Plans one step at many budgets, on several threads, so that more memory is never slower.
//
//   const auto graph = std::make_shared<const Graph>(...);
//   SPILLWAY_ASSIGN_OR_RETURN(const std::vector<SweepCurve> curves,
//                             Sweep({{.graph = graph, .budgets = SpreadBudgets(*graph, 20)}}, {}));
//   for (const SweepRow& row : curves[0].rows) {
//     if (row.status.ok()) Draw(row.budget_bytes, row.slowdown());
//   }
//
// The result does not depend on the number of threads or on their timing.

#ifndef SPILLWAY_ANALYSIS_SWEEP_SWEEP_H_
#define SPILLWAY_ANALYSIS_SWEEP_SWEEP_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "analysis/planning.h"
#include "base/bytes.h"
#include "planner/bound/certificate.h"
#include "planner/check/simulator.h"
#include "planner/plan_options.h"
#include "proto/graph.h"
#include "proto/plan.h"

namespace spillway {

// Lower than that of a single plan: the points of a sweep make up for it by sharing their plans.
inline constexpr double kSweepEffort = 0.2;
inline constexpr int kMaxSweepPoints = 1000;
inline constexpr int kMaxSweepThreads = 256;

// A dynamic dimension of a model, and the value that it was given.
struct DimensionValue {
  std::string name;
  int64_t value = 0;
};

// One graph, on one machine, at several device budgets.
struct SweepCase {
  std::shared_ptr<const Graph> graph;  // It has passed ValidateGraph.
  // The hardware, the host budget and all else, but for `budget_bytes` and `progress`.
  PlanOptions options = {.effort = kSweepEffort};
  std::vector<Bytes> budgets;
  std::optional<DimensionValue> dimension;  // Only a label.
};

struct SweepOptions {
  // If set, budgets are added to each case until the least one whose slowdown is at most this
  // fraction is known to within half a percent.
  std::optional<double> max_slowdown;
  // How many points are planned at once. Zero suits this machine.
  int64_t threads = 0;
  // Called after each point, by one thread at a time. A search may add to the total as it goes,
  // or give zero for a total that it cannot know.
  std::function<void(int done, int total)> progress;
  // Asked often, by several threads at once. The sweep fails with Cancelled once it says so.
  std::function<bool()> cancelled = [] { return false; };
};

struct SweepRow {
  Bytes budget_bytes = 0;
  // ResourceExhausted, with the reason, if this budget has no plan. The rest is then empty.
  absl::Status status;

  // The fastest of the sweep's plans that fits this row's budgets, which it has been given.
  Plan plan;
  Prediction prediction;
  Certificate certificate;
  // Whether it swaps more than the step's inputs, or recomputes.
  bool offloads = false;
  // The budget of the point that made the plan, if that is another point.
  std::optional<Bytes> carried_from_bytes;
  // The step of the span strategy at this very point, if it has a plan there.
  std::optional<double> span_step_us;

  // A step time over the compute time, minus one: 0.1 is 10% slower.
  double SlowdownOf(double step_us) const {
    return prediction.compute_us > 0 ? (step_us / prediction.compute_us) - 1 : 0;
  }
  double slowdown() const { return SlowdownOf(prediction.step_us); }
  // Whether there is a plan, and it is no slower than that.
  bool Meets(double max_slowdown) const;
};

struct SweepCurve {
  SweepCase source;
  Bytes peak_bytes = 0;
  std::vector<SweepRow> rows;  // By rising budget, each budget once.

  // "h100-pcie5, batch=8, host 16.00 GiB". It contains users' text, unescaped.
  std::string Label() const;
  // The row with the least budget that meets the slowdown, or null.
  const SweepRow* LeastMeeting(double max_slowdown) const;
  // One of this curve's rows as a plan of its own. Fails if the row has none.
  absl::StatusOr<PlanResult> PlanAt(const SweepRow& row) const;
};

// One curve for each case, in order. Cases whose graphs have the same fingerprint share their
// plans, so they must agree in every option but the hardware and the host budget. Fails with
// InvalidArgument for bad options or more than kMaxSweepPoints budgets in all.
absl::StatusOr<std::vector<SweepCurve>> Sweep(std::vector<SweepCase> cases,
                                              const SweepOptions& options);

// The check that Sweep makes, for callers that have graphs to load first.
absl::Status CheckPointCount(size_t points);

// Evenly spaced, both ends included. There are fewer if the ends are very close.
std::vector<Bytes> SpreadBudgets(Bytes low, Bytes high, int points);
// From the least budget to the peak.
std::vector<Bytes> SpreadBudgets(const Graph& graph, int points);

}  // namespace spillway

#endif  // SPILLWAY_ANALYSIS_SWEEP_SWEEP_H_
