#include "planner/search/disk_wear.h"

#include <cmath>

namespace spillway::search {

void DiskWear::AddWrite(const Tensor& tensor) {
  writing_us_ += CopyTimeUs(SwapOutBytes(tensor), hardware_.disk_write_bytes_per_s, 0);
  if (tensor.kind != TensorKind::kOutput) return;
  reading_back_us_ +=
      CopyTimeUs(tensor.bytes, hardware_.disk_read_bytes_per_s, hardware_.disk_latency_us);
}

void DiskWear::AddWrites(const Graph& graph, const Plan& plan) {
  for (const PlanEvent& event : plan.events) {
    if (event.type == EventType::kSwapOut && event.store == Store::kDisk) {
      AddWrite(graph.tensors[event.tensor]);
    }
  }
}

double DiskWear::CostUs(double step_us) const {
  return (weight_ * std::sqrt(writing_us_ * step_us)) + reading_back_us_;
}

}  // namespace spillway::search
