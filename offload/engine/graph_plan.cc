#include "offload/engine/graph_plan.h"

#include <memory>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/index.h"
#include "offload/plan/fitted_plan.h"
#include "proto/memory_space.h"

namespace spillway::offload {

GraphPlan::GraphPlan(std::shared_ptr<const Graph> graph) : graph_(std::move(graph)) {
  IndexedVector<TensorId, bool> written(graph_->tensors.size());
  for (const Op& op : graph_->ops) {
    for (const TensorId id : op.writes) written[id] = true;
  }
  for (const TensorId id : graph_->tensors.ids()) {
    if (IsPersistent(graph_->tensors[id].kind) && !written[id]) read_only_.push_back(id);
  }
}

void GraphPlan::Set(Plan plan, double predicted_step_us) {
  plan_ = std::move(plan);
  predicted_step_us_ = predicted_step_us;
  program_.reset();
}

std::vector<TensorId> GraphPlan::Borrowed(const Table& table, const Entries& entries) const {
  std::vector<TensorId> borrowed;
  for (const TensorId id : read_only_) {
    const Entry& entry = *entries[id];
    if (entry.current(MemorySpace::kDisk) && table.IsBorrowed(entry)) borrowed.push_back(id);
  }
  return borrowed;
}

Plan GraphPlan::Fitted(const Table& table, const Entries& entries) const {
  return FitPlan(*graph_, *plan_,
                 {.arena_bytes = table.arena_bytes(),
                  .disk_only = table.has_swap_file() && table.options().host_budget_bytes == 0,
                  .borrowed = Borrowed(table, entries)});
}

const std::shared_ptr<const Program>& GraphPlan::ProgramFor(const Table& table,
                                                            const Entries& entries) {
  if (!plan_) return program_;
  std::vector<TensorId> borrowed = Borrowed(table, entries);
  if (program_ != nullptr && borrowed == borrowed_) return program_;
  borrowed_ = std::move(borrowed);
  Program program = Compile(graph_, Fitted(table, entries));
  program.keeps_disk_slots = table.has_swap_file() && table.options().swap_file->limit == kMaxBytes;
  program.keeps_bystanders = true;
  program.predicted_step_us = predicted_step_us_;
  program_ = std::make_shared<const Program>(std::move(program));
  return program_;
}

}  // namespace spillway::offload
