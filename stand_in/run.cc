#include "stand_in/run.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <numeric>
#include <optional>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "memory/cpu/cpu_device.h"
#include "memory/open_device.h"
#include "offload/probe.h"
#include "offload/runtime.h"
#include "planner/check/footprint.h"
#include "planner/host_budget_error.h"
#include "planner/mem_offload_strategy.h"
#include "proto/slices.h"
#include "proto/validate.h"
#include "stand_in/executor.h"
#include "stand_in/step_recorder.h"

namespace spillway {
namespace {

constexpr int kWarmSteps = 2;

absl::Status CheckOptions(const RunOptions& options) {
  if (options.shrink < 1 || options.shrink > kMaxShrink) {
    return absl::InvalidArgumentError(absl::StrCat("shrink must be from 1 to ", kMaxShrink));
  }
  if (options.steps < 1 || options.steps > kMaxRunSteps) {
    return absl::InvalidArgumentError(absl::StrCat("steps must be from 1 to ", kMaxRunSteps));
  }
  if (options.plan.use_disk && options.swap_directory.empty()) {
    return absl::InvalidArgumentError("swapping to the disk needs a swap folder");
  }
  if (options.plan.budget_bytes < 0 || options.plan.host_budget_bytes.value_or(0) < 0) {
    return absl::InvalidArgumentError("a budget cannot be negative");
  }
  if (options.trace && options.on_demand) {
    return absl::InvalidArgumentError("only a run that follows a plan can be traced");
  }
  return ValidateHardware(options.plan.hardware);
}

Graph Shrink(Graph graph, int64_t factor) {
  const auto shrink = [factor](Bytes& bytes) { bytes = (bytes + factor - 1) / factor; };
  for (Tensor& tensor : graph.tensors) {
    shrink(tensor.bytes);
    if (tensor.changed_bytes) shrink(*tensor.changed_bytes);
    if (tensor.filled_bytes) shrink(*tensor.filled_bytes);
  }
  // Rows get narrower where they can, and otherwise fewer.
  for (Op& op : graph.ops) {
    if (op.rows == 0) continue;
    for (const TensorId id : RowOperands(op)) op.rows = std::gcd(op.rows, graph.tensors[id].bytes);
  }
  for (Op& op : graph.ops) {
    for (ContiguousGroup& group : op.contiguous) std::ranges::for_each(group.padded_bytes, shrink);
  }
  return graph;
}

// Tensors are rounded up and the budget down, so a budget that was enough may need to grow.
absl::StatusOr<Bytes> ShrinkBudget(const Graph& graph, const Graph& shrunk, const RunOptions& run) {
  const Bytes budget = run.plan.budget_bytes;
  SPILLWAY_RETURN_IF_ERROR(CheckBudget(graph, budget));
  const Bytes enough = budget >= FindPeak(graph).bytes ? FindPeak(shrunk).bytes : 0;
  return std::max({budget / run.shrink, FindLeastBudget(shrunk).bytes, enough});
}

// Only the CPU's link can be slowed down. A GPU's runs at its own speed, and is planned for so.
Hardware ShrinkHardware(const RunOptions& options) {
  Hardware hardware = options.plan.hardware;
  if (options.device != "cpu") return hardware;
  for (double* const rate :
       {&hardware.h2d_bytes_per_s, &hardware.d2h_bytes_per_s, &hardware.move_bytes_per_s,
        &hardware.disk_read_bytes_per_s, &hardware.disk_write_bytes_per_s}) {
    *rate /= static_cast<double>(options.shrink);
  }
  return hardware;
}

// A refusal is in the bytes that the user types, so that its advice can be followed.
absl::StatusOr<MemOffloadStrategy> PlanShrunk(const Graph& graph, const PlanOptions& shrunk,
                                              const RunOptions& run) {
  absl::StatusOr<MemOffloadStrategy> strategy = MemOffloadStrategy::Create(graph, shrunk);
  if (const std::optional<Bytes> enough = EnoughHostBytes(strategy.status())) {
    return HostBudgetError(run.plan.host_budget_bytes.value_or(0), *enough * run.shrink);
  }
  return strategy;
}

absl::StatusOr<std::unique_ptr<Device>> OpenModelledDevice(const std::string& name,
                                                           const Hardware& hardware) {
  if (name != "cpu") return OpenDevice(name);
  const double latency_us = hardware.copy_latency_us;
  return std::make_unique<CpuDevice>(
      CpuDeviceOptions{.host_to_device = {hardware.h2d_bytes_per_s, latency_us},
                       .device_to_host = {hardware.d2h_bytes_per_s, latency_us},
                       .device_to_device = {hardware.move_bytes_per_s, latency_us}});
}

MemoryOptions MemoryFor(const RunOptions& options, const PlanOptions& shrunk, Bytes arena_bytes) {
  MemoryOptions memory = {.budget_bytes = arena_bytes};
  if (options.on_demand) memory.host_budget_bytes = shrunk.host_budget_bytes;
  if (!shrunk.use_disk) return memory;
  // The CPU stands in for a GPU here, so its host memory is used as the plan says.
  if (!shrunk.host_budget_bytes) memory.host_budget_bytes = kMaxBytes;
  memory.swap_file = {.directory = options.swap_directory};
  if (options.device == "cpu") {
    const Hardware& hardware = shrunk.hardware;
    memory.swap_file->read_speed = {hardware.disk_read_bytes_per_s, hardware.disk_latency_us};
    memory.swap_file->write_speed = {hardware.disk_write_bytes_per_s, hardware.disk_latency_us};
  }
  return memory;
}

// The CPU's memory is promised without being there, so running out would kill the process.
absl::Status CheckFits(const Device& device, Bytes arena_bytes, Bytes host_bytes) {
  SPILLWAY_ASSIGN_OR_RETURN(const MemoryInfo info, device.GetMemoryInfo());
  const Bytes needed = arena_bytes + (device.host_addressable() ? host_bytes : 0);
  if (needed <= info.free) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat("the run needs ", FormatBytes(needed), ", but ",
                                             device.name(), " has ", FormatBytes(info.free),
                                             " free: shrink it further"));
}

// The stream notes the time itself, so that the host runs ahead as it would in training.
absl::Status RunSteps(Runtime& runtime, StandInExecutor& executor, Stream& stream,
                      StepRecorder* recorder, RunResult& result) {
  using Clock = std::chrono::steady_clock;
  Clock::time_point start;
  Clock::time_point end;
  const absl::Cleanup drain = [&] { stream.Synchronize().IgnoreError(); };
  Counters before;
  SPILLWAY_RETURN_IF_ERROR(executor.SupplyPersistent(runtime));
  for (int step = -kWarmSteps; step < result.steps; ++step) {
    if (step == 0) {
      before = runtime.counters();
      SPILLWAY_RETURN_IF_ERROR(stream.AddCallback([&start] { start = Clock::now(); }));
    }
    SPILLWAY_RETURN_IF_ERROR(executor.SupplyInputs(runtime));
    if (recorder != nullptr && step == result.steps - 1) {
      SPILLWAY_RETURN_IF_ERROR(recorder->Start(stream));
    }
    SPILLWAY_RETURN_IF_ERROR(runtime.RunStep(&stream, executor.kernel()));
  }
  SPILLWAY_RETURN_IF_ERROR(stream.AddCallback([&end] { end = Clock::now(); }));
  SPILLWAY_RETURN_IF_ERROR(executor.CheckKernels(stream));
  SPILLWAY_RETURN_IF_ERROR(executor.CheckResults(runtime));

  const Counters after = runtime.counters();
  const auto per_step = [&](Traffic Counters::* host, Traffic Counters::* disk) {
    const Bytes total = (after.*host).bytes + (after.*disk).bytes;
    return (total - (before.*host).bytes - (before.*disk).bytes) / result.steps;
  };
  result.measured_step_us =
      std::chrono::duration<double, std::micro>(end - start).count() / result.steps;
  result.swapped_in_bytes = per_step(&Counters::from_host, &Counters::from_disk);
  result.swapped_out_bytes = per_step(&Counters::to_host, &Counters::to_disk);
  result.recomputed_ops = (after.recomputed_ops - before.recomputed_ops) / result.steps;
  result.checked_bytes = executor.checked_bytes();
  return absl::OkStatus();
}

absl::StatusOr<RunResult> Execute(Device& device, const Graph& graph,
                                  const MemOffloadStrategy& strategy, const PlanOptions& shrunk,
                                  const RunOptions& options) {
  const Prediction& prediction = strategy.prediction();
  const Bytes arena_bytes = options.on_demand ? shrunk.budget_bytes : prediction.arena_bytes;
  SPILLWAY_RETURN_IF_ERROR(CheckFits(device, arena_bytes, prediction.host_bytes));
  SPILLWAY_ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream, device.CreateStream());
  SPILLWAY_ASSIGN_OR_RETURN(const auto executor, StandInExecutor::Create(device, graph));
  const MemoryOptions memory = MemoryFor(options, shrunk, arena_bytes);
  const auto recorder = options.trace ? std::make_unique<StepRecorder>() : nullptr;
  SPILLWAY_ASSIGN_OR_RETURN(const std::unique_ptr<Runtime> runtime,
                            options.on_demand ? Runtime::CreateOnDemand(device, graph, memory)
                                              : Runtime::Create(device, graph, strategy.plan(),
                                                                {memory, executor->kernel()}));
  if (recorder) AttachProbe(*runtime, [&recorder](const Probe& probe) { recorder->Note(probe); });
  RunResult result = {.device_name = device.name(),
                      .budget_bytes = shrunk.budget_bytes,
                      .steps = options.steps,
                      .compute_us = prediction.compute_us,
                      .predicted_step_us = prediction.step_us};
  SPILLWAY_RETURN_IF_ERROR(RunSteps(*runtime, *executor, *stream, recorder.get(), result));
  if (recorder) {
    SPILLWAY_ASSIGN_OR_RETURN(result.last_step, recorder->Finish(graph, strategy.plan()));
  }
  return result;
}

}  // namespace

absl::StatusOr<RunResult> RunWithStandIns(const Graph& graph, const RunOptions& options) {
  SPILLWAY_RETURN_IF_ERROR(CheckOptions(options));
  SPILLWAY_RETURN_IF_ERROR(ValidateGraph(graph));
  const Graph shrunk_graph = Shrink(graph, options.shrink);
  PlanOptions shrunk = options.plan;
  shrunk.hardware = ShrinkHardware(options);
  SPILLWAY_ASSIGN_OR_RETURN(shrunk.budget_bytes, ShrinkBudget(graph, shrunk_graph, options));
  if (shrunk.host_budget_bytes) *shrunk.host_budget_bytes /= options.shrink;
  SPILLWAY_ASSIGN_OR_RETURN(const std::unique_ptr<Device> device,
                            OpenModelledDevice(options.device, shrunk.hardware));
  SPILLWAY_ASSIGN_OR_RETURN(const MemOffloadStrategy strategy,
                            PlanShrunk(shrunk_graph, shrunk, options));
  absl::StatusOr<RunResult> result = Execute(*device, shrunk_graph, strategy, shrunk, options);
  // The budget has a plan, so it is this machine that is too small.
  if (absl::IsResourceExhausted(result.status())) {
    return absl::UnavailableError(result.status().message());
  }
  return result;
}

}  // namespace spillway
