// Runs a model whose weights live in a swap file, and loads and unloads them by execution order.

#include <cstddef>
#include <filesystem>
#include <iostream>
#include <memory>
#include <span>
#include <vector>

#include "absl/log/check.h"
#include "memory/cpu/cpu_device.h"
#include "offload/runtime.h"

using spillway::OpIndex;
using spillway::TensorId;
using spillway::TensorKind;

int main() {
  constexpr int kLayers = 16;
  constexpr size_t kCount = 16384;
  constexpr spillway::Bytes kBytes = kCount * sizeof(int);
  spillway::Graph graph;
  const TensorId total = graph.tensors.Add({"total", sizeof(int), TensorKind::kBuffer});
  for (int layer = 0; layer < kLayers; ++layer) {
    const TensorId w = graph.tensors.Add({"w", kBytes, TensorKind::kParameter});
    graph.ops.Add({.name = "sum", .reads = {w, total}, .writes = {total}});
  }

  spillway::CpuDevice device;
  const spillway::MemoryOptions memory = {
      .budget_bytes = 4 * kBytes,
      .host_budget_bytes = 0,
      .swap_file = {{.directory = std::filesystem::temp_directory_path()}}};
  const auto runtime = spillway::Runtime::CreateOnDemand(device, graph, memory).value();
  const std::vector<int> ones(kCount, 1);
  int sum = 0;
  CHECK_OK(runtime->Write(total, std::as_bytes(std::span(&sum, 1))));
  for (const spillway::Op& op : graph.ops) {
    CHECK_OK(runtime->Write(op.reads[0], std::as_bytes(std::span(ones))));
  }

  CHECK_OK(runtime->BeginStep(/*stream=*/nullptr));
  for (const OpIndex op : graph.ops.ids()) {
    const spillway::Operands operands = runtime->BeginOp(op).value();
    // The next layer's weights arrive while this one computes.
    const OpIndex next((op.value() + 1) % kLayers);
    CHECK_OK(runtime->Load(next));
    for (const int w : std::span(static_cast<const int*>(operands.reads[0]), kCount)) {
      *static_cast<int*>(operands.writes[0]) += w;
    }
    CHECK_OK(runtime->EndOp());
    CHECK_OK(runtime->Flush(/*except=*/{&next, 1}));
  }
  CHECK_OK(runtime->EndStep());

  CHECK_OK(runtime->Read(total, std::as_writable_bytes(std::span(&sum, 1))));
  CHECK_EQ(sum, kLayers * static_cast<int>(kCount));
  // Each weight is written once, and never again while it is unchanged.
  CHECK_EQ(runtime->counters().to_disk.copies, kLayers);
  std::cout << runtime->counters().from_disk.copies << " tensors were read from the disk\n";
}
