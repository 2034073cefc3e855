// A runtime on a CPU device that looks for races, under an executor that checks every byte.

#ifndef SPILLWAY_TESTS_OFFLOAD_RIG_H_
#define SPILLWAY_TESTS_OFFLOAD_RIG_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "memory/cpu/cpu_device.h"
#include "memory/fault_injector.h"
#include "memory/store/swap_file.h"
#include "offload/runtime.h"
#include "proto/graph.h"
#include "proto/plan.h"
#include "stand_in/executor.h"

namespace spillway {

SwapFileOptions SmallSwapFile(FaultInjector* faults = nullptr);

// Training graphs for odd seeds, and unstructured ones for even.
Graph GraphWithEveryFeature(uint64_t seed, int ops = 16);

struct Rig {
  // The seed picks the interleaving. Without one, streams are threads.
  Rig(Graph graph_to_run, std::optional<uint64_t> seed);

  // These also supply the persistent tensors. A plan that needs a swap file gets one.
  absl::Status Follow(const Plan& plan, MemoryOptions memory = {});
  absl::Status RunOnDemand(MemoryOptions memory);

  // Supplies the inputs, and begins a step on the stream or on this thread. These two also check
  // the invariants after each call.
  absl::Status BeginStep(bool on_stream = true);
  absl::Status RunOp(OpIndex op);
  absl::Status RunStep(bool on_stream = true);

  // No kernel has read a wrong byte, nothing has raced, and the persistent tensors are right.
  absl::Status CheckPersistent();
  // The same after a whole step, with its outputs.
  absl::Status Check();

  const Graph graph;
  FaultInjector faults;
  CpuDevice device;
  const std::unique_ptr<Stream> stream;
  const std::unique_ptr<StandInExecutor> executor;
  std::unique_ptr<Runtime> runtime;
};

}  // namespace spillway

#endif  // SPILLWAY_TESTS_OFFLOAD_RIG_H_
