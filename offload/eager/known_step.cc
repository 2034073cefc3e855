#include "offload/eager/known_step.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <numeric>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"

namespace spillway::offload {
namespace {

// A step is planned again if its ops turn out to take less than this share of their recorded time.
constexpr double kReplanBelowShare = 0.9;
// Headroom costs some speed, so it is given up after so many runs without growth.
constexpr int64_t kSettledAfterRuns = 200;
// A first plan that is predicted to be this near the ops' own time leaves nothing to search for.
constexpr double kGoodEnough = 1.02;
// The step runs on demand if even the first plan takes longer.
constexpr std::chrono::milliseconds kMostWaitForFirstPlan(2000);
constexpr std::chrono::milliseconds kLookAtJobEvery(10);

double TotalUs(const Graph& graph) {
  double total_us = 0;
  for (const Op& op : graph.ops) total_us += op.time_us;
  return total_us;
}

}  // namespace

KnownStep::KnownStep(Recording recording, LastingTensors lasting, StepHint hint, int64_t serial)
    : serial_(serial),
      recording_(std::make_shared<const Recording>(std::move(recording))),
      lasting_(std::move(lasting)),
      largest_(hint) {}

double KnownStep::compute_us() const {
  return static_cast<double>(runs_) * TotalUs(*recording_->graph());
}

void KnownStep::NoteRun(const Trace& trace, StepHint hint, bool on_plan, bool short_of_room,
                        absl::FunctionRef<absl::StatusOr<OpTimes>()> times_us) {
  ++runs_;
  short_of_room_ |= short_of_room;
  plan_has_run_ |= on_plan;
  largest_.size = std::max(largest_.size, hint.size);
  const auto& tensors = recording_->graph()->tensors;
  const auto has_grown = [&](TensorId id) {
    return trace.entries()[id]->tensor.bytes > recording_->bytes(id);
  };
  TensorId first(0);
  while (tensors.contains(first) && !has_grown(first)) ++first;
  if (!tensors.contains(first)) return;
  grown_.resize(tensors.size());
  grown_in_run_ = runs_;
  Sizes sizes;
  for (const TensorId id : tensors.ids()) {
    if (has_grown(id)) grown_[id] = true;
    sizes.Add(has_grown(id) ? trace.entries()[id]->tensor.bytes : tensors[id].bytes);
  }
  Recording larger = recording_->WithSizes(sizes);
  if (const absl::StatusOr<OpTimes> measured = times_us(); measured.ok()) {
    larger = larger.WithTimes(*measured);
  }
  recording_ = std::make_shared<const Recording>(std::move(larger));
  order_.reset();
  // What had no plan gets none by growing.
  if (plan_ && !plan_->ok()) return;
  outgrown_ |= !plan_ || HasUsedHeadroom(1);
  nearly_outgrown_ = !outgrown_ && HasUsedHeadroom(0.5);
}

bool KnownStep::HasUsedHeadroom(double share) const {
  const auto& before = plan_basis_.recording->graph()->tensors;
  const auto& planned = (*plan_)->recording->graph()->tensors;
  const auto& now = recording_->graph()->tensors;
  for (const TensorId id : now.ids()) {
    const auto headroom = static_cast<double>(planned[id].bytes - before[id].bytes);
    if (static_cast<double>(now[id].bytes - before[id].bytes) > share * headroom) return true;
  }
  return false;
}

bool KnownStep::HasGrownLately() const {
  return !grown_.empty() && runs_ < grown_in_run_ + kSettledAfterRuns;
}

void KnownStep::Retime(const OpTimes& times_us) {
  retimed_ = true;
  const double measured_us = std::reduce(times_us.begin(), times_us.end());
  if (measured_us > kReplanBelowShare * TotalUs(*recording_->graph())) return;
  recording_ = std::make_shared<const Recording>(recording_->WithTimes(times_us));
  outgrown_ = true;
}

bool KnownStep::WantsBetterPlan(const PlanningRules& rules) const {
  if (!plan_->ok() || !plan_has_run_) return false;
  if (nearly_outgrown_ || plan_basis_.has_headroom != HasGrownLately()) return true;
  const StepPlan& plan = **plan_;
  return !plan_basis_.searched && rules.options.effort > 0 &&
         plan.program->predicted_step_us > kGoodEnough * TotalUs(*plan.recording->graph());
}

void KnownStep::StartJob(const PlanningRules& rules, bool searches) {
  job_.reset();
  job_basis_ = {recording_, largest_.size, HasGrownLately(), searches};
  PlanOptions options = rules.options;
  if (!searches) options.effort = 0;
  job_ = std::make_unique<PlanJob>(
      recording_, HasGrownLately() ? grown_ : IndexedVector<TensorId, bool>(), std::move(options));
}

absl::Status KnownStep::AwaitJob(const PlanningRules& rules) {
  const auto deadline = std::chrono::steady_clock::now() + kMostWaitForFirstPlan;
  do {
    if (rules.options.progress && !rules.options.progress(job_->share_done())) {
      job_.reset();
      return absl::CancelledError("planning was cancelled");
    }
  } while (!job_->EndsWithin(kLookAtJobEvery) &&
           (job_basis_.searched || std::chrono::steady_clock::now() < deadline));
  return absl::OkStatus();
}

void KnownStep::FinishJob(Counters& counters) {
  absl::StatusOr<StepPlan> made = std::exchange(job_, nullptr)->Take();
  if (!made.ok() && plan_ && plan_->ok()) {
    // The old plan still serves the steps that it did.
    plan_basis_.searched = true;
    plan_basis_.has_headroom = job_basis_.has_headroom;
    outgrown_ = nearly_outgrown_ = false;
    return;
  }
  if (made.ok()) ++counters.plans_made;
  plan_ = std::move(made);
  plan_basis_ = job_basis_;
  plan_has_run_ = false;
  outgrown_ = plan_->ok() && HasUsedHeadroom(1);
  nearly_outgrown_ = plan_->ok() && !outgrown_ && HasUsedHeadroom(0.5);
}

absl::StatusOr<StepPlan> KnownStep::PlanFor(StepHint hint, const Entries& entries,
                                            const PlanningRules& rules, Counters& counters) {
  const auto job_has_ended = [this] { return job_ != nullptr && job_->EndsWithin({}); };
  if (job_has_ended()) FinishJob(counters);
  // The next plan is late. This step would run on demand, only for the next to wait for a first
  // plan.
  if (nearly_outgrown_ && !PlanServes(hint, entries)) outgrown_ = true;
  if (outgrown_ && (job_ == nullptr || job_basis_.searched)) {
    StartJob(rules, /*searches=*/rules.waits_for_search && grown_.empty());
    if (absl::Status status = AwaitJob(rules); !status.ok()) {
      return absl::CancelledError(absl::StrCat("there is no plan: ", status.message()));
    }
    if (job_has_ended()) FinishJob(counters);
  }
  if (!plan_) return absl::UnavailableError("its plan is still being made");
  if (!plan_->ok()) {
    return absl::UnavailableError(absl::StrCat("there is no plan: ", plan_->status().message()));
  }
  if (job_ == nullptr && WantsBetterPlan(rules)) StartJob(rules, /*searches=*/true);
  if (!PlanServes(hint, entries))
    return absl::OutOfRangeError("the step's inputs fit no recording");
  return **plan_;
}

bool KnownStep::PlanServes(StepHint hint, const Entries& entries) const {
  const StepPlan& plan = **plan_;
  bool fits =
      hint.size <= largest_.size ||
      static_cast<double>(hint.size) <= plan.headroom * static_cast<double>(plan_basis_.size);
  for (const TensorId id : entries.ids()) {
    fits = fits && (entries[id] == nullptr || plan.recording->Fits(*entries[id], id));
  }
  return fits;
}

std::shared_ptr<const UseOrder> KnownStep::Order(Bytes arena_bytes) {
  if (order_ == nullptr) order_ = std::make_shared<UseOrder>(recording_->graph(), arena_bytes);
  return order_;
}

}  // namespace spillway::offload
