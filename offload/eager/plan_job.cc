#include "offload/eager/plan_job.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <future>
#include <memory>
#include <new>
#include <system_error>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "planner/check/footprint.h"
#include "planner/mem_offload_strategy.h"
#include "proto/validate.h"

namespace spillway::offload {
namespace {

// Headroom takes room that the plan could use, so all but the last of these must be cheap: they may
// add this part of the budget to the peak.
constexpr std::array kHeadrooms = {8.0, 4.0, 2.0, 1.5, 1.25, 1.125};
constexpr Bytes kCheapPartsInBudget = 8;
// Rounding hides the growth of tensors up to this size, so they get headroom with the others.
constexpr Bytes kSmallTensorBytes = 64 * kKiB;
constexpr Bytes kPageBytes = 4 * kKiB;

// A runtime may never be destroyed, and its search must not run on while the process ends.
class RunningSearches {
 public:
  static RunningSearches& Get() {
    static auto* const searches = new RunningSearches();
    return *searches;
  }

  std::atomic<int> count = 0;
  std::atomic<bool> exiting = false;

 private:
  RunningSearches() {
    pthread_atfork(nullptr, nullptr, [] { Get().count = 0; });
    std::atexit([] {
      Get().exiting = true;
      while (Get().count > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    });
  }
};

// Sizes in whole pages stay so, which keeps every offset aligned for direct I/O.
Recording WithHeadroom(const Recording& recording, const IndexedVector<TensorId, bool>& grown,
                       double headroom) {
  Sizes sizes;
  for (const TensorId id : grown.ids()) {
    const Tensor& tensor = recording.graph()->tensors[id];
    const bool is_small = tensor.bytes <= kSmallTensorBytes && !IsPersistent(tensor.kind);
    const double wanted = std::min(headroom * static_cast<double>(tensor.bytes), double{kMaxBytes});
    const Bytes unit = tensor.bytes % kPageBytes == 0 ? kPageBytes : kAlignment;
    const bool grows = recording.MayGrow(id) && (grown[id] || is_small);
    sizes.Add(grows ? AlignUp(static_cast<Bytes>(wanted), unit) : tensor.bytes);
  }
  return recording.WithSizes(sizes);
}

// A step that leaves its plan restores dropped values by running ops again. With this graph it uses
// only the ops that the plan would have, so the executor need not be ready to repeat any other.
Graph WithOnlyPlannedRepeats(const Program& program) {
  Graph graph = *program.graph;
  for (const OpIndex op : graph.ops.ids()) graph.ops[op].recomputable = program.repeated[op];
  return graph;
}

absl::StatusOr<StepPlan> PlanExactly(std::shared_ptr<const Recording> recording, double headroom,
                                     const PlanOptions& options) {
  SPILLWAY_ASSIGN_OR_RETURN(const MemOffloadStrategy strategy,
                            MemOffloadStrategy::Create(*recording->graph(), options));
  Program program = Compile(recording->graph(), strategy.plan());
  program.graph = std::make_shared<const Graph>(WithOnlyPlannedRepeats(program));
  program.predicted_step_us = strategy.prediction().step_us;
  return StepPlan{std::move(recording), std::make_shared<const Program>(std::move(program)),
                  headroom};
}

absl::StatusOr<StepPlan> PlanWithHeadroom(const std::shared_ptr<const Recording>& recording,
                                          const IndexedVector<TensorId, bool>& grown,
                                          const PlanOptions& options) {
  if (grown.empty()) return PlanExactly(recording, 1, options);
  const Bytes cheap_peak =
      FindPeak(*recording->graph()).bytes + (options.budget_bytes / kCheapPartsInBudget);
  for (const double headroom : kHeadrooms) {
    auto larger = std::make_shared<const Recording>(WithHeadroom(*recording, grown, headroom));
    if (!ValidateGraph(*larger->graph()).ok()) continue;
    if (headroom != kHeadrooms.back() && FindPeak(*larger->graph()).bytes > cheap_peak) continue;
    absl::StatusOr<StepPlan> plan = PlanExactly(std::move(larger), headroom, options);
    if (!absl::IsResourceExhausted(plan.status())) return plan;
  }
  return PlanExactly(recording, 1, options);
}

}  // namespace

PlanJob::PlanJob(std::shared_ptr<const Recording> recording, IndexedVector<TensorId, bool> grown,
                 PlanOptions options) {
  RunningSearches& searches = RunningSearches::Get();
  options.progress = [this, &searches](double share) {
    share_done_ = share;
    return !cancelled_ && !searches.exiting;
  };
  const auto work = [&searches, recording = std::move(recording), grown = std::move(grown),
                     options = std::move(options)]() -> absl::StatusOr<StepPlan> {
    ++searches.count;
    const absl::Cleanup ended = [&] { --searches.count; };
    if (searches.exiting) return absl::CancelledError("the process is ending");
    try {
      return PlanWithHeadroom(recording, grown, options);
    } catch (const std::bad_alloc&) {
      return absl::UnavailableError("the planner ran out of memory");
    }
  };
  try {
    result_ = std::async(std::launch::async, work);
  } catch (const std::system_error& error) {
    std::promise<absl::StatusOr<StepPlan>> failure;
    failure.set_value(absl::UnavailableError(absl::StrCat("no thread can plan: ", error.what())));
    result_ = failure.get_future();
  }
}

PlanJob::~PlanJob() {
  cancelled_ = true;
  if (result_.valid()) result_.wait();
}

}  // namespace spillway::offload
