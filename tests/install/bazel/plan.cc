// Plans a graph through the C++ interface, from another workspace.

#include <cstdio>

#include "planner/mem_offload_strategy.h"
#include "proto/graph.h"

int main() {
  using spillway::kMiB;
  spillway::Graph graph;
  for (int layer = 0; layer < 4; ++layer) {
    const auto weight = graph.tensors.Add({"weight", kMiB, spillway::TensorKind::kParameter});
    graph.ops.Add({.name = "update", .reads = {weight}, .writes = {weight}, .time_us = 100});
  }
  const auto strategy = spillway::MemOffloadStrategy::Create(graph, {.budget_bytes = 2 * kMiB});
  if (!strategy.ok()) {
    std::puts(strategy.status().ToString().c_str());
    return 1;
  }
  std::printf("planned a step of %.0f us\n", strategy->prediction().step_us);
  return strategy->need_swap() && strategy->prediction().arena_bytes <= 2 * kMiB ? 0 : 1;
}
