#include "planner/search/residency/store_choice.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

namespace spillway::search {

StoreChoice::StoreChoice(const Problem& problem)
    : problem_(&problem), stores_(problem.graph().tensors.size()) {}

void StoreChoice::AssignAll(const SequenceLiveness& liveness, const Evicted& evicted) {
  if (!problem_->options().host_budget_bytes) return;
  std::ranges::fill(stores_, std::nullopt);
  host_bytes_ = 0;
  // A gap's slack is what is left of it after the copies to the disk and back. A tensor that is
  // away across the boundary has one long gap, which is counted at its head.
  std::vector<std::pair<Ticks, TensorId>> by_slack;
  for (const GapId id : evicted.ids()) {
    const Gap& gap = liveness.gaps[id];
    if (evicted[id] == 0 || (gap.other_half && gap.is_tail() && evicted[*gap.other_half] != 0))
      continue;
    Ticks slack = liveness.start[gap.before] - liveness.start[gap.after + 1] -
                  problem_->SwapInTime(gap.tensor, Store::kDisk);
    if (gap.other_half && gap.is_head()) {
      slack += liveness.compute_time() - liveness.start[liveness.gaps[*gap.other_half].after + 1];
    }
    if (liveness.values[gap.value].written != kBeforeStep) {
      slack -= problem_->SwapOutTime(gap.tensor, Store::kDisk);
    }
    by_slack.emplace_back(slack, gap.tensor);
  }
  std::ranges::sort(by_slack);
  for (const auto& [slack, tensor] : by_slack) Assign(tensor);
}

Store StoreChoice::Assign(TensorId tensor) {
  std::optional<Store>& store = stores_[tensor];
  if (!store) {
    const PlanOptions& options = problem_->options();
    const Bytes with_slot = host_bytes_ + problem_->room(tensor);
    const bool overflows = with_slot > options.host_budget_bytes.value_or(with_slot);
    store = options.use_disk && overflows ? Store::kDisk : Store::kHost;
    if (store == Store::kHost) host_bytes_ = with_slot;
  }
  return *store;
}

bool StoreChoice::StartsOnDisk(TensorId tensor) const {
  const PlanOptions& options = problem_->options();
  return options.use_disk && options.host_budget_bytes && stores_[tensor] != Store::kHost;
}

Bytes StoreChoice::host_excess() const {
  const Bytes budget = problem_->options().host_budget_bytes.value_or(host_bytes_);
  return std::max<Bytes>(0, host_bytes_ - budget);
}

}  // namespace spillway::search
