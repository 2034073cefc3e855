// Why a plan's step is as long as it is, and what happens to chosen tensors in it.

#ifndef SPILLWAY_ANALYSIS_EXPLAIN_EXPLANATION_H_
#define SPILLWAY_ANALYSIS_EXPLAIN_EXPLANATION_H_

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "analysis/explain/stalls.h"
#include "analysis/explain/tensor_history.h"
#include "planner/plan_options.h"
#include "proto/graph.h"
#include "proto/plan.h"

namespace spillway {

inline constexpr size_t kMaxExplainedTensors = 100;

struct ExplainRequest {
  std::vector<TensorId> tensors;
  size_t most_stalls = 5;
};

struct TensorHistory {
  TensorId tensor;
  std::vector<Episode> episodes;
};

struct Explanation {
  // These two count every stall of the step. Each stall counts for the first copy that it awaits.
  size_t stall_count = 0;
  std::map<WaitReason, double> stall_us_by_reason;
  std::vector<TensorHistory> histories;
  // Longest first. If tensors were asked for, only stalls that await a copy of one of them.
  std::vector<Stall> longest_stalls;
};

// As FindTensors, and refuses more than kMaxExplainedTensors.
absl::StatusOr<std::vector<TensorId>> FindTensorsToExplain(const std::vector<std::string>& values,
                                                           const Graph& graph);

// The plan has passed VerifyPlan. Of `options`, only the hardware and the offload rules matter.
// The result counts ops and tensors as the PlannedGraph does.
Explanation Explain(const Graph& given, const Plan& plan, const PlanOptions& options,
                    const ExplainRequest& request);

}  // namespace spillway

#endif  // SPILLWAY_ANALYSIS_EXPLAIN_EXPLANATION_H_
