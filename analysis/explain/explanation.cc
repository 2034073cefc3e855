#include "analysis/explain/explanation.h"

#include <algorithm>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/statusor.h"
#include "analysis/planning.h"
#include "base/option_error.h"
#include "base/status_macros.h"
#include "planner/check/simulator.h"
#include "proto/slices.h"

namespace spillway {
namespace {

void CreditRules(const PlanOptions& options, TensorId tensor, Episode& episode) {
  if (episode.happening == Happening::kKept &&
      absl::c_linear_search(options.never_offload, tensor)) {
    episode.happening = Happening::kPinned;
    episode.rule = Option::kNeverOffload;
  }
  if (episode.happening == Happening::kEvicted &&
      absl::c_linear_search(options.always_offload, tensor)) {
    episode.rule = Option::kAlwaysOffload;
  }
}

bool AwaitsAny(const Stall& stall, const Plan& plan, const std::vector<TensorId>& tensors) {
  return std::ranges::any_of(stall.chain, [&](const AwaitedCopy& copy) {
    return absl::c_linear_search(tensors, plan.events[copy.event].tensor);
  });
}

}  // namespace

absl::StatusOr<std::vector<TensorId>> FindTensorsToExplain(const std::vector<std::string>& values,
                                                           const Graph& graph) {
  SPILLWAY_ASSIGN_OR_RETURN(std::vector<TensorId> tensors,
                            ForOption(Option::kTensors, FindTensors(values, graph)));
  if (tensors.size() <= kMaxExplainedTensors) return tensors;
  return InvalidOption(Option::kTensors, tensors.size(), " tensors match, and the limit is ",
                       kMaxExplainedTensors, "; pick them by index, such as '#", tensors.front(),
                       "'");
}

Explanation Explain(const Graph& given, const Plan& plan, const PlanOptions& options,
                    const ExplainRequest& request) {
  const PlannedGraph planned(given, plan);
  const Graph& graph = *planned;
  const auto times = SimulateTimeline(graph, plan, options.hardware);
  std::vector<Stall> stalls = FindStalls(graph, plan, times);
  Explanation explanation{.stall_count = stalls.size()};
  for (const Stall& stall : stalls) {
    explanation.stall_us_by_reason[stall.chain.front().reason] += stall.duration_us();
  }
  for (const TensorId tensor : request.tensors) {
    std::vector<Episode> episodes = FollowTensor(graph, plan, options.hardware, times, tensor);
    for (Episode& episode : episodes) CreditRules(options, tensor, episode);
    explanation.histories.push_back({tensor, std::move(episodes)});
  }
  if (!request.tensors.empty()) {
    std::erase_if(stalls,
                  [&](const Stall& stall) { return !AwaitsAny(stall, plan, request.tensors); });
  }
  std::ranges::stable_sort(stalls, std::greater(), &Stall::duration_us);
  stalls.resize(std::min(stalls.size(), request.most_stalls));
  explanation.longest_stalls = std::move(stalls);
  return explanation;
}

}  // namespace spillway
