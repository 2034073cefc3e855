// Time is reduced to sections, the largest sets of buffers that are live together (problem.h).
// Parts that share no section are packed apart, and each is lowered by these in turn (refiner.h):
//
//   skyline pass   The lowest ledge takes the best-ranked buffer whose lifetime lies within it.
//                  Buffers rank by size, and by the load of the sections that they cover.
//   reweighting    Sections that overflowed gain weight, so that the next pass fills them first.
//                  This does most of the work on large inputs.
//   search         It is complete over the packings in which no buffer can drop. One descent takes
//                  quadratic time, so at an effort of one, parts of more than about 20,000 buffers
//                  get passes only.
//   windows        The same search on a few sections around its dead ends proves a height
//                  impossible far sooner than a search of the whole.

#include "planner/pack/pack.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <queue>
#include <span>
#include <utility>
#include <vector>

#include "planner/pack/problem.h"
#include "planner/pack/refiner.h"

namespace spillway {
namespace {

// The work at an effort of 1, beyond the first pass. A unit takes a few nanoseconds.
constexpr double kWork = 1e9;
// So that huge problems are refined too, it is at least this many first passes.
constexpr double kLeastPasses = 4;
constexpr double kMostWork = 1e18;

// Packs each part, always working on the highest, since it alone decides the height.
std::vector<Packing> PackParts(std::span<const pack::Problem> parts, Bytes goal, double effort) {
  std::vector<Packing> packings(parts.size());
  std::vector<std::unique_ptr<pack::Refiner>> refiners(parts.size());
  std::priority_queue<std::pair<Bytes, size_t>> highest;
  double first_pass_work = 0;
  for (size_t part = 0; part < parts.size(); ++part) {
    auto refiner = std::make_unique<pack::Refiner>(parts[part], goal);
    first_pass_work += static_cast<double>(refiner->work());
    packings[part] = refiner->best();
    if (packings[part].height <= goal) continue;
    highest.emplace(packings[part].height, part);
    refiners[part] = std::move(refiner);
  }

  const double work = effort * std::max(kWork, kLeastPasses * first_pass_work);
  int64_t work_left = work > 0 ? static_cast<int64_t>(std::min(work, kMostWork)) : 0;
  while (work_left > 0 && !highest.empty() && highest.top().first > goal) {
    const size_t part = highest.top().second;
    highest.pop();
    pack::Refiner& refiner = *refiners[part];
    const int64_t work_before = refiner.work();
    refiner.Step(goal, work_left);
    work_left -= refiner.work() - work_before;
    goal = std::max(goal, refiner.best().lower_bound);
    highest.emplace(refiner.best().height, part);
  }
  for (size_t part = 0; part < parts.size(); ++part) {
    if (refiners[part] != nullptr) packings[part] = refiners[part]->best();
  }
  return packings;
}

}  // namespace

Packing Pack(std::span<const Buffer> buffers, const PackOptions& options) {
  const pack::Problem whole = pack::MakeProblem(buffers);
  const std::vector<pack::Problem> parts = pack::SplitIntoParts(whole);
  const Bytes goal = std::max(options.capacity.value_or(0), pack::SimpleLowerBound(whole));
  const std::vector<Packing> packings = PackParts(parts, goal, options.effort);

  Packing packing;
  packing.offsets.reserve(buffers.size());
  for (const Buffer& buffer : buffers) packing.offsets.push_back(buffer.offset.value_or(0));
  for (size_t part = 0; part < parts.size(); ++part) {
    for (int item = 0; item < parts[part].item_count(); ++item) {
      const int source = whole.items[parts[part].items[item].source].source;
      packing.offsets[source] = packings[part].offsets[item];
    }
    packing.height = std::max(packing.height, packings[part].height);
    packing.lower_bound = std::max(packing.lower_bound, packings[part].lower_bound);
  }
  return packing;
}

Bytes LargestLiveSum(std::span<const Buffer> buffers) {
  const pack::Problem problem = pack::MakeProblem(buffers);
  return problem.load.empty() ? 0 : std::ranges::max(problem.load);
}

}  // namespace spillway
