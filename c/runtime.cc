// The runtime for a known graph.

#include "offload/runtime.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/byte_range.h"
#include "base/bytes.h"
#include "base/invalid.h"
#include "base/status_macros.h"
#include "c/handles.h"
#include "c/spillway.h"
#include "memory/device.h"
#include "memory/pool/pool.h"
#include "offload/observer.h"
#include "offload/operands.h"
#include "proto/graph.h"
#include "proto/op_order.h"

struct spillway_runtime {  // NOLINT(readability-identifier-naming)
  std::shared_ptr<spillway::Device> device;
  spillway::c::Memory memory;
  // That of the last step that began, which the caller may have destroyed.
  spillway_stream stream;
  std::mutex stream_mutex;
  // Last, since it uses all of the above until it is destroyed.
  std::unique_ptr<spillway::Runtime> runtime;
};

namespace spillway::c {
namespace {

spillway_traffic FromTraffic(const Traffic& traffic) { return {traffic.copies, traffic.bytes}; }

template <typename Byte>
absl::StatusOr<std::span<Byte>> HostBytes(Byte* data, int64_t bytes) {
  if (bytes < 0) return absl::InvalidArgumentError("'bytes' is negative");
  if (data == nullptr && bytes > 0) return absl::InvalidArgumentError("the host memory is null");
  return std::span(data, bytes);
}

// A plan for a graph without times can only be a first guess.
absl::Status PlanItselfIfUntimed(Runtime& runtime, const spillway_plan* plan) {
  if (plan == nullptr || plan->was_loaded || plan->result.prediction.compute_us > 0) {
    return absl::OkStatus();
  }
  PlanOptions options = plan->result.options;
  options.progress = nullptr;
  const bool measures_hardware = options.hardware == Hardware();
  return runtime.PlanItself(std::move(options), measures_hardware);
}

spillway_error* Call(spillway_runtime* runtime, absl::Status (Runtime::*method)()) {
  return Guard([&] {
    SPILLWAY_REQUIRE(runtime);
    return (*runtime->runtime.*method)();
  });
}

}  // namespace

absl::StatusOr<Memory> ToMemory(const spillway_memory_options* given) {
  SPILLWAY_ASSIGN_OR_RETURN(const auto from, ReadOptions(given, spillway_memory_options_init));
  Memory memory{.options = {.budget_bytes = IfSet(from.budget_bytes),
                            .host_budget_bytes = IfSet(from.host_budget_bytes),
                            .cache_files = from.cache_files}};
  if (from.swap_directory != nullptr) {
    memory.options.swap_file = {.directory = from.swap_directory,
                                .limit = IfSet(from.swap_limit_bytes).value_or(kMaxBytes)};
  }
  const auto share = [&](const spillway_pool* pool) -> Pool* {
    return pool == nullptr ? nullptr : memory.pools.emplace_back(*pool).pool.get();
  };
  memory.options.device_pool = share(from.device_pool);
  memory.options.pinned_pool = share(from.pinned_pool);
  return memory;
}

spillway_counters FromCounters(const Counters& counters) {
  return {.device_bytes = counters.device_bytes,
          .host_bytes = counters.host_bytes,
          .disk_bytes = counters.disk_bytes,
          .peak_device_bytes = counters.peak_device_bytes,
          .allocations = counters.allocations,
          .from_host = FromTraffic(counters.from_host),
          .to_host = FromTraffic(counters.to_host),
          .from_disk = FromTraffic(counters.from_disk),
          .to_disk = FromTraffic(counters.to_disk),
          .moved = FromTraffic(counters.moved),
          .recomputed_ops = counters.recomputed_ops,
          .stalls = counters.stalls,
          .stall_us = counters.stall_us,
          .planned_steps = counters.planned_steps,
          .on_demand_steps = counters.on_demand_steps,
          .fallbacks = counters.fallbacks,
          .plans_made = counters.plans_made,
          .predicted_step_us = counters.predicted_step_us,
          .fitting_steps = counters.fitting_steps,
          .file_bytes = counters.file_bytes};
}

[[gnu::hot]] spillway_operands FromOperands(const Operands& operands) {
  return {.op = operands.op.value(),
          .repeat = operands.repeat,
          .native_stream = operands.stream == nullptr ? nullptr : operands.stream->native(),
          .reads = operands.reads.data(),
          .read_count = operands.reads.size(),
          .writes = operands.writes.data(),
          .write_count = operands.writes.size(),
          .may_repeat = operands.may_repeat,
          .first_row = operands.first_row,
          .row_count = operands.row_count};
}

Kernel ToKernel(spillway_kernel kernel, void* context) {
  if (kernel == nullptr) return nullptr;
  return [kernel, context](const Operands& operands) {
    const spillway_operands given = FromOperands(operands);
    // A C++ caller's exception must not unwind through a step that is half done.
    return TakeStatus(Guard([&] { return TakeStatus(kernel(context, &given)); }));
  };
}

extern "C" {

void spillway_memory_options_init(spillway_memory_options* options, size_t size) {
  InitOptions(options, size,
              {.budget_bytes = SPILLWAY_UNSET,
               .host_budget_bytes = SPILLWAY_UNSET,
               .swap_limit_bytes = SPILLWAY_UNSET});
}

spillway_error* spillway_runtime_create(spillway_device* device, const spillway_graph* graph,
                                        const spillway_plan* plan,
                                        const spillway_memory_options* options,
                                        spillway_kernel recompute, void* context,
                                        spillway_runtime** runtime) {
  return Guard([&] {
    SPILLWAY_REQUIRE(device, graph, runtime);
    auto made = std::make_unique<spillway_runtime>();
    made->device = device->device;
    SPILLWAY_ASSIGN_OR_RETURN(made->memory, ToMemory(options));
    const MemoryOptions& memory = made->memory.options;
    SPILLWAY_ASSIGN_OR_RETURN(made->runtime,
                              plan == nullptr
                                  ? Runtime::CreateOnDemand(*made->device, *graph->graph, memory,
                                                            ToKernel(recompute, context))
                                  : Runtime::Create(*made->device, *graph->graph, plan->plan(),
                                                    {memory, ToKernel(recompute, context)}));
    SPILLWAY_RETURN_IF_ERROR(PlanItselfIfUntimed(*made->runtime, plan));
    *runtime = made.release();
    return absl::OkStatus();
  });
}

spillway_error* spillway_runtime_share(spillway_runtime* runtime, const spillway_graph* graph,
                                       const spillway_plan* plan, spillway_kernel recompute,
                                       void* context, spillway_runtime** other) {
  return Guard([&] {
    SPILLWAY_REQUIRE(runtime, graph, other);
    auto made = std::make_unique<spillway_runtime>();
    made->device = runtime->device;
    made->memory = runtime->memory;
    SPILLWAY_ASSIGN_OR_RETURN(
        made->runtime,
        runtime->runtime->Share(*graph->graph, plan == nullptr ? nullptr : &plan->plan(),
                                ToKernel(recompute, context)));
    SPILLWAY_RETURN_IF_ERROR(PlanItselfIfUntimed(*made->runtime, plan));
    *other = made.release();
    return absl::OkStatus();
  });
}

spillway_error* spillway_runtime_plan_itself(spillway_runtime* runtime,
                                             const spillway_plan_options* options) {
  return Guard([&] {
    SPILLWAY_REQUIRE(runtime);
    SPILLWAY_ASSIGN_OR_RETURN(const auto given, ReadOptions(options, spillway_plan_options_init));
    SPILLWAY_ASSIGN_OR_RETURN(PlanOptions planning,
                              ToPlanOptions(&given, runtime->runtime->graph()));
    return runtime->runtime->PlanItself(std::move(planning),
                                        /*measures_hardware=*/given.hardware == nullptr);
  });
}

spillway_error* spillway_runtime_use_file(spillway_runtime* runtime, int32_t tensor,
                                          const char* path, int64_t offset, int64_t bytes) {
  return Guard([&] {
    SPILLWAY_REQUIRE(runtime, path);
    return runtime->runtime->UseFile(TensorId(tensor), {path, offset, bytes});
  });
}

spillway_error* spillway_runtime_use_memory(spillway_runtime* runtime, int32_t tensor,
                                            const void* data, int64_t bytes) {
  return Guard([&] {
    SPILLWAY_REQUIRE(runtime);
    SPILLWAY_ASSIGN_OR_RETURN(const auto host,
                              HostBytes(static_cast<const std::byte*>(data), bytes));
    return runtime->runtime->UseMemory(TensorId(tensor), host);
  });
}

spillway_error* spillway_runtime_set_size(spillway_runtime* runtime, int32_t tensor,
                                          int64_t bytes) {
  return Guard([&] {
    SPILLWAY_REQUIRE(runtime);
    return runtime->runtime->SetSize(TensorId(tensor), bytes);
  });
}

spillway_error* spillway_runtime_set_parts(spillway_runtime* runtime, int32_t op, int32_t tensor,
                                           const spillway_part* parts, size_t count) {
  return Guard([&] {
    SPILLWAY_REQUIRE(runtime);
    if (count > 0) SPILLWAY_REQUIRE(parts);
    std::vector<ByteRange> ranges;
    for (const auto [offset, bytes] : std::span(parts, count)) {
      if (offset < 0 || bytes < 0 || offset > kMaxBytes || bytes > kMaxBytes) {
        return Invalid("no tensor has a part of ", bytes, " bytes at offset ", offset);
      }
      ranges.push_back(ByteRange::At(offset, bytes));
    }
    return runtime->runtime->SetParts(OpIndex(op), TensorId(tensor), ranges);
  });
}

spillway_error* spillway_runtime_write(spillway_runtime* runtime, int32_t tensor, int64_t offset,
                                       const void* from, int64_t bytes) {
  return Guard([&] {
    SPILLWAY_REQUIRE(runtime);
    SPILLWAY_ASSIGN_OR_RETURN(const auto host,
                              HostBytes(static_cast<const std::byte*>(from), bytes));
    return runtime->runtime->Write(TensorId(tensor), host, offset);
  });
}

spillway_error* spillway_runtime_read(spillway_runtime* runtime, int32_t tensor, int64_t offset,
                                      void* to, int64_t bytes) {
  return Guard([&] {
    SPILLWAY_REQUIRE(runtime);
    SPILLWAY_ASSIGN_OR_RETURN(const auto host, HostBytes(static_cast<std::byte*>(to), bytes));
    return runtime->runtime->Read(TensorId(tensor), host, offset);
  });
}

spillway_error* spillway_runtime_begin_step(spillway_runtime* runtime, spillway_stream* stream) {
  return Guard([&] {
    SPILLWAY_REQUIRE(runtime);
    SPILLWAY_RETURN_IF_ERROR(runtime->runtime->BeginStep(StreamOrNull(stream)));
    spillway_stream kept = stream == nullptr ? spillway_stream() : *stream;
    const std::lock_guard lock(runtime->stream_mutex);
    // Not assigned, which would let go of the old stream's device before the stream.
    std::swap(runtime->stream, kept);
    return absl::OkStatus();
  });
}

spillway_error* spillway_runtime_get_op_at(const spillway_runtime* runtime, int32_t place,
                                           int32_t* op) {
  return Guard([&] {
    SPILLWAY_REQUIRE(runtime, op);
    const OpOrder& order = runtime->runtime->order();
    if (place < 0) return absl::InvalidArgumentError("a place cannot be negative");
    *op = order.contains(OpIndex(place)) ? order[OpIndex(place)].value() : -1;
    return absl::OkStatus();
  });
}

spillway_error* spillway_runtime_begin_op(spillway_runtime* runtime, int32_t op,
                                          spillway_operands* operands, size_t size) {
  return Guard([&] {
    SPILLWAY_REQUIRE(runtime, operands);
    SPILLWAY_ASSIGN_OR_RETURN(const Operands begun, runtime->runtime->BeginOp(OpIndex(op)));
    return Fill(operands, size, FromOperands(begun));
  });
}

spillway_error* spillway_runtime_end_op(spillway_runtime* runtime) {
  return Call(runtime, &Runtime::EndOp);
}

spillway_error* spillway_runtime_end_step(spillway_runtime* runtime) {
  return Call(runtime, &Runtime::EndStep);
}

spillway_error* spillway_runtime_abort_step(spillway_runtime* runtime) {
  return Call(runtime, &Runtime::AbortStep);
}

spillway_error* spillway_runtime_run_step(spillway_runtime* runtime, spillway_stream* stream,
                                          spillway_kernel launch, void* context) {
  return Guard([&] {
    SPILLWAY_REQUIRE(runtime, launch);
    return runtime->runtime->RunStep(StreamOrNull(stream), ToKernel(launch, context));
  });
}

spillway_error* spillway_runtime_get_counters(const spillway_runtime* runtime,
                                              spillway_counters* counters, size_t size) {
  return Guard([&] {
    SPILLWAY_REQUIRE(runtime, counters);
    return Fill(counters, size, FromCounters(runtime->runtime->counters()));
  });
}

void spillway_runtime_destroy(spillway_runtime* runtime) { delete runtime; }

}  // extern "C"
}  // namespace spillway::c
