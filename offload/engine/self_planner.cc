#include "offload/engine/self_planner.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/status_macros.h"
#include "planner/check/simulator.h"
#include "planner/mem_offload_strategy.h"
#include "proto/slices.h"

namespace spillway::offload {
namespace {

// A first step pays for page faults and for loading kernels. Its times stand unless the second
// step's differ by this share.
constexpr double kFarOff = 0.25;
// Changing plans moves tensors about, so a new one must be predicted to gain this share.
constexpr double kLeastGain = 0.02;
// The ops are timed again once the tensors have grown by this part of the budget.
constexpr Bytes kGrowthPartsInBudget = 16;

Bytes FilledBytes(const Entries& entries) {
  Bytes bytes = 0;
  for (const std::shared_ptr<Entry>& entry : entries) bytes += entry->filled();
  return bytes;
}

}  // namespace

// The executor has been told the order of the ops, so no plan may move or slice them any more.
SelfPlanner::SelfPlanner(const Graph& graph, PlanOptions options, bool observes_disk)
    : graph_(WithoutRows(graph)), options_(std::move(options)), observes_disk_(observes_disk) {
  graph_.modelled_for.reset();
  for (Op& op : graph_.ops) {
    op.movable = false;
    op.work.clear();
  }
}

PlanOptions SelfPlanner::OptionsFor(const Table& table, const Entries& entries,
                                    const GraphPlan& plan) const {
  PlanOptions options = options_;
  options.budget_bytes = table.arena_bytes();
  options.use_disk = table.has_swap_file();
  options.host_budget_bytes = table.options().host_budget_bytes;
  if (options.host_budget_bytes == kMaxBytes) options.host_budget_bytes.reset();
  options.in_files = plan.Borrowed(table, entries);
  if (!observes_disk_) return options;
  const ObservedRates rates = table.disk_rates();
  Hardware& hardware = options.hardware;
  const double write_share = hardware.disk_write_bytes_per_s / hardware.disk_read_bytes_per_s;
  hardware.disk_read_bytes_per_s = rates.read_bytes_per_s.value_or(hardware.disk_read_bytes_per_s);
  hardware.disk_write_bytes_per_s =
      rates.write_bytes_per_s.value_or(write_share * hardware.disk_read_bytes_per_s);
  return options;
}

absl::Status SelfPlanner::PlanIfDue(Table& table, const Entries& entries, GraphPlan& plan) {
  if (!std::exchange(due_, false)) return absl::OkStatus();
  const PlanOptions options = OptionsFor(table, entries, plan);
  SPILLWAY_ASSIGN_OR_RETURN(const MemOffloadStrategy made,
                            MemOffloadStrategy::Create(graph_, options));
  const Prediction& prediction = made.prediction();
  if (plan.plan()) {
    const Prediction old = Simulate(graph_, plan.Fitted(table, entries), options.hardware);
    if ((1 + kLeastGain) * prediction.step_us > old.step_us &&
        2 * prediction.disk_write_bytes >= old.disk_write_bytes) {
      return absl::OkStatus();
    }
  }
  plan.Set(made.plan(), prediction.step_us);
  ++table.counters().plans_made;
  return absl::OkStatus();
}

void SelfPlanner::BeginStep(const Table& table, const Entries& entries, Stream* stream) {
  bytes_at_start_ = FilledBytes(entries);
  const bool grown = bytes_when_timed_ && bytes_at_start_ - *bytes_when_timed_ >
                                              table.arena_bytes() / kGrowthPartsInBudget;
  checking_ = bytes_when_timed_ && !grown;
  timing_ = times_next_ || grown;
  if (timing_) timer_.BeginStep(stream);
}

void SelfPlanner::EndStep(const Entries& entries, bool short_of_room) {
  times_next_ = short_of_room && !checking_;
  if (!timing_ || !short_of_room) return;
  const absl::StatusOr<IndexedVector<OpIndex, double>> times_us = timer_.Finish();
  if (!times_us.ok()) return;
  double before_us = 0;
  for (const OpIndex op : graph_.ops.ids()) {
    before_us += std::exchange(graph_.ops[op].time_us, (*times_us)[op]);
  }
  for (const TensorId id : graph_.tensors.ids()) {
    if (graph_.tensors[id].changed_bytes) graph_.tensors[id].filled_bytes = entries[id]->filled();
  }
  const double now_us = std::reduce(times_us->begin(), times_us->end());
  due_ = !checking_ || std::abs(now_us - before_us) > kFarOff * std::max(now_us, before_us);
  if (!checking_) bytes_when_timed_ = bytes_at_start_;
}

}  // namespace spillway::offload
