#include "planner/search/residency/streaming.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <optional>
#include <vector>

#include "base/bytes.h"
#include "planner/search/parameters.h"
#include "planner/search/residency/timeline.h"

namespace spillway::search {
namespace {

// Largest first, each once.
std::vector<Bytes> PersistentSizes(const SequenceLiveness& liveness) {
  std::vector<Bytes> sizes;
  for (const Gap& gap : liveness.gaps) {
    if (gap.is_head() && gap.rule == GapRule::kEither && gap.room > 0) sizes.push_back(gap.room);
  }
  std::ranges::sort(sizes, std::greater());
  sizes.erase(std::ranges::unique(sizes).begin(), sizes.end());
  return sizes;
}

bool OnlyStreams(const SequenceLiveness& liveness, const Evicted& evicted, Timeline& timeline) {
  timeline.Run(evicted, liveness.problem->budget());
  bool streams = false;
  for (const GapId id : evicted.ids()) {
    const Gap& gap = liveness.gaps[id];
    if (evicted[id] == 0 || gap.rule != GapRule::kEither) continue;
    if (!IsPersistent(liveness.problem->kind(gap.tensor))) return false;
    streams |= timeline.stores().store(gap.tensor) == Store::kDisk;
  }
  return streams;
}

}  // namespace

std::optional<Preference> ChooseStreaming(const SequenceLiveness& liveness, double work) {
  const Problem& problem = *liveness.problem;
  if (!problem.MayUseDisk()) return std::nullopt;
  const StreamingParameters& parameters = problem.parameters().streaming;
  std::vector<Bytes> sizes = PersistentSizes(liveness);
  if (sizes.empty()) return std::nullopt;
  sizes.resize(std::min(sizes.size(), static_cast<size_t>(parameters.sizes)));

  Timeline timeline(liveness);
  Preference best = {.streaming = Streaming{.largest = sizes.front()}};
  const Evictions first = EvictByRank(liveness, best, problem.budget());
  if (!OnlyStreams(liveness, first.evicted(), timeline)) return std::nullopt;
  double least_cost = timeline.Run(first.evicted(), problem.budget()).cost;

  const double work_each = problem.parameters().work.runs_per_preference * WorkPerRun(liveness);
  for (const double window : parameters.windows) {
    for (const Bytes size : sizes) {
      const double margin =
          window * static_cast<double>(size) / static_cast<double>(problem.budget());
      for (const double clean_shift : {1.0, 0.0}) {
        if (margin >= 1 || work < work_each) break;
        work -= work_each;
        const Preference preference = {
            .clean_shift = clean_shift, .margin = margin, .streaming = Streaming{.largest = size}};
        const double cost = timeline
                                .Run(EvictByRank(liveness, preference, problem.budget()).evicted(),
                                     problem.budget())
                                .cost;
        if (cost >= least_cost) continue;
        least_cost = cost;
        best = preference;
      }
    }
  }
  return best;
}

}  // namespace spillway::search
