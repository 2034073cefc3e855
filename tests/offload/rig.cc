#include "tests/offload/rig.h"

#include <algorithm>
#include <utility>

#include "base/status_macros.h"
#include "gtest/gtest.h"
#include "tests/memory/test_util.h"
#include "tests/support/random_graph.h"

namespace spillway {
namespace {

Graph WithoutTimes(Graph graph) {
  for (Op& op : graph.ops) op.time_us = 0;
  return graph;
}

}  // namespace

SwapFileOptions SmallSwapFile(FaultInjector* faults) {
  return {.directory = testing::TempDir(),
          .direct_io = false,
          .staging_bytes = kSwapFileBlock,
          .faults = faults};
}

Graph GraphWithEveryFeature(uint64_t seed, int ops) {
  return RandomGraph(seed, WithEveryFeature({.ops = ops, .training = seed % 2 == 1}));
}

Rig::Rig(Graph graph_to_run, std::optional<uint64_t> seed)
    : graph(WithoutTimes(std::move(graph_to_run))),
      device({.detect_races = true, .interleaving_seed = seed, .faults = &faults}),
      stream(Must(device.CreateStream())),
      executor(Must(StandInExecutor::Create(device, graph))) {}

absl::Status Rig::Follow(const Plan& plan, MemoryOptions memory) {
  const auto on_disk = [](const PlanEvent& event) { return event.store == Store::kDisk; };
  if (!memory.swap_file &&
      (!plan.starts_on_disk.empty() || std::ranges::any_of(plan.events, on_disk))) {
    memory.swap_file = SmallSwapFile(&faults);
  }
  SPILLWAY_ASSIGN_OR_RETURN(
      runtime, Runtime::Create(device, graph, plan, {std::move(memory), executor->kernel()}));
  return executor->SupplyPersistent(*runtime);
}

absl::Status Rig::RunOnDemand(MemoryOptions memory) {
  SPILLWAY_ASSIGN_OR_RETURN(runtime, Runtime::CreateOnDemand(device, graph, std::move(memory)));
  return executor->SupplyPersistent(*runtime);
}

absl::Status Rig::BeginStep(bool on_stream) {
  SPILLWAY_RETURN_IF_ERROR(executor->SupplyInputs(*runtime));
  SPILLWAY_RETURN_IF_ERROR(runtime->BeginStep(on_stream ? stream.get() : nullptr));
  return runtime->CheckInvariants();
}

absl::Status Rig::RunOp(OpIndex op) {
  SPILLWAY_ASSIGN_OR_RETURN(const Operands operands, runtime->BeginOp(op));
  SPILLWAY_RETURN_IF_ERROR(runtime->CheckInvariants());
  SPILLWAY_RETURN_IF_ERROR(executor->kernel()(operands));
  SPILLWAY_RETURN_IF_ERROR(runtime->EndOp());
  return runtime->CheckInvariants();
}

absl::Status Rig::RunStep(bool on_stream) {
  SPILLWAY_RETURN_IF_ERROR(executor->SupplyInputs(*runtime));
  return runtime->RunStep(on_stream ? stream.get() : nullptr, executor->kernel());
}

absl::Status Rig::CheckPersistent() {
  SPILLWAY_RETURN_IF_ERROR(runtime->CheckInvariants());
  for (const TensorId id : graph.tensors.ids()) {
    if (!IsPersistent(graph.tensors[id].kind)) continue;
    SPILLWAY_RETURN_IF_ERROR(executor->CheckValue(*runtime, id));
  }
  SPILLWAY_RETURN_IF_ERROR(executor->CheckKernels(*stream));
  return device.CheckRaces();
}

absl::Status Rig::Check() {
  SPILLWAY_RETURN_IF_ERROR(executor->CheckResults(*runtime));
  return CheckPersistent();
}

}  // namespace spillway
