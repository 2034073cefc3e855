#include "c/eager.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "c/handles.h"
#include "offload/eager_runtime.h"
#include "offload/measure_hardware.h"

namespace spillway::c {
namespace {

// What an eager runtime's tensors need, though they may outlive it.
struct Surroundings {
  std::shared_ptr<Device> device;
  std::vector<spillway_pool> pools;
};

}  // namespace
}  // namespace spillway::c

// NOLINTBEGIN(readability-identifier-naming): the C header names them.

struct spillway_eager {
  std::shared_ptr<const spillway::c::Surroundings> surroundings;
  std::shared_ptr<spillway::Stream> step_stream;
  spillway::Kernel recompute;
  std::unique_ptr<spillway::EagerRuntime> runtime;
};

struct spillway_tensor {
  std::shared_ptr<const spillway::c::Surroundings> surroundings;
  spillway::ManagedTensor tensor;
};

struct spillway_exposure {
  std::shared_ptr<const spillway::c::Surroundings> surroundings;
  spillway::Exposure exposure;
};

// NOLINTEND(readability-identifier-naming)

namespace spillway::c {
namespace {

absl::Status Append(spillway_tensor_list list, std::vector<ManagedTensor>& tensors) {
  if (list.count > 0) SPILLWAY_REQUIRE(list.tensors);
  for (const spillway_tensor* const tensor : std::span(list.tensors, list.count)) {
    SPILLWAY_REQUIRE(tensor);
    tensors.push_back(tensor->tensor);
  }
  return absl::OkStatus();
}

absl::Status FillOp(const spillway_eager_op& given, EagerOp& op) {
  SPILLWAY_REQUIRE(given.name);
  op.name = given.name;
  op.recomputable = given.recomputable;
  op.allocates = given.allocates;
  SPILLWAY_RETURN_IF_ERROR(Append(given.reads, op.reads));
  SPILLWAY_RETURN_IF_ERROR(Append(given.writes, op.writes));
  if (given.pins.count == 0 && given.unpins.count == 0) [[likely]]
    return absl::OkStatus();
  SPILLWAY_RETURN_IF_ERROR(Append(given.pins, op.pins));
  return Append(given.unpins, op.unpins);
}

absl::Status BeginOp(spillway_eager& eager, const spillway_eager_op& op,
                     spillway_operands& operands) {
  // Its buffers are kept from call to call, so that a planned step need not allocate any.
  thread_local std::unique_ptr<EagerOp> spare;
  std::unique_ptr<EagerOp> converted = spare ? std::move(spare) : std::make_unique<EagerOp>();
  const absl::Cleanup keep = [&] {
    EagerOp& used = *converted;
    for (auto* const list : {&used.reads, &used.writes, &used.pins, &used.unpins}) list->clear();
    spare = std::move(converted);
  };
  SPILLWAY_RETURN_IF_ERROR(FillOp(op, *converted));
  SPILLWAY_ASSIGN_OR_RETURN(const Operands opened,
                            eager.runtime->BeginOp(*converted, eager.recompute));
  operands = FromOperands(opened);
  return absl::OkStatus();
}

[[gnu::cold, gnu::noinline]] absl::Status BeginOpOfOtherVersion(spillway_eager& eager,
                                                                const spillway_eager_op& op,
                                                                spillway_operands* operands,
                                                                size_t size) {
  SPILLWAY_ASSIGN_OR_RETURN(const auto given, ReadOptions(&op, spillway_eager_op_init));
  spillway_operands opened;
  SPILLWAY_RETURN_IF_ERROR(BeginOp(eager, given, opened));
  return Fill(operands, size, opened);
}

absl::Status CheckBytes(const void* memory, int64_t bytes) {
  if (bytes < 0) return absl::InvalidArgumentError(absl::StrCat("cannot copy ", bytes, " bytes"));
  if (bytes > 0) SPILLWAY_REQUIRE(memory);
  return absl::OkStatus();
}

absl::StatusOr<EagerOptions> ToEagerOptions(const spillway_eager_options& given,
                                            MemoryOptions memory, Device& device) {
  EagerOptions options = {.memory = std::move(memory),
                          .max_plans = given.max_plans,
                          .waits_for_search = given.waits_for_search,
                          .plans_steps_that_fit = given.plans_steps_that_fit};
  SPILLWAY_ASSIGN_OR_RETURN(options.planning, ToPlanOptions(given.planning, Graph()));
  if (given.planning == nullptr || given.planning->hardware == nullptr) {
    // The copies are small enough not to outgrow the budget themselves.
    const Bytes copy_bytes =
        std::clamp(AlignDown(options.memory.budget_bytes.value_or(0) / 32, kMiB), kMiB,
                   MeasureOptions().copy_bytes);
    SPILLWAY_ASSIGN_OR_RETURN(options.planning.hardware,
                              MeasureHardware(device, {options.memory.swap_file, copy_bytes}));
  }
  if (given.on_fallback != nullptr) {
    options.memory.observer = [given](const Notice& notice) {
      if (notice.kind != Notice::Kind::kFallback) return;
      given.on_fallback(given.context, std::string(notice.cause).c_str());
    };
  }
  return options;
}

spillway_error* Call(spillway_eager* eager, absl::Status (EagerRuntime::*method)()) {
  return Guard([&] {
    SPILLWAY_REQUIRE(eager);
    return (*eager->runtime.*method)();
  });
}

}  // namespace
}  // namespace spillway::c

using namespace spillway;     // NOLINT(google-build-using-namespace)
using namespace spillway::c;  // NOLINT(google-build-using-namespace)

void spillway_eager_options_init(spillway_eager_options* options, size_t size) {
  const EagerOptions defaults;
  InitOptions(options, size,
              {.max_plans = defaults.max_plans,
               .waits_for_search = defaults.waits_for_search,
               .plans_steps_that_fit = defaults.plans_steps_that_fit});
}

spillway_error* spillway_eager_create(spillway_device* device,
                                      const spillway_eager_options* options,
                                      spillway_eager** eager) {
  return Guard([&] {
    SPILLWAY_REQUIRE(device, options, eager);
    SPILLWAY_ASSIGN_OR_RETURN(const auto given, ReadOptions(options, spillway_eager_options_init));
    SPILLWAY_ASSIGN_OR_RETURN(Memory memory, ToMemory(given.memory));
    SPILLWAY_ASSIGN_OR_RETURN(EagerOptions converted,
                              ToEagerOptions(given, std::move(memory.options), *device->device));
    SPILLWAY_ASSIGN_OR_RETURN(auto runtime,
                              EagerRuntime::Create(*device->device, std::move(converted)));
    *eager = new spillway_eager{.surroundings = std::make_shared<Surroundings>(
                                    Surroundings{device->device, std::move(memory.pools)}),
                                .recompute = ToKernel(given.recompute, given.context),
                                .runtime = std::move(runtime)};
    return absl::OkStatus();
  });
}

spillway_error* spillway_eager_get_counters(const spillway_eager* eager,
                                            spillway_counters* counters, size_t size) {
  return Guard([&] {
    SPILLWAY_REQUIRE(eager, counters);
    return Fill(counters, size, FromCounters(eager->runtime->counters()));
  });
}

spillway_error* spillway_eager_get_graph(const spillway_eager* eager, spillway_graph** graph) {
  return Guard([&] {
    SPILLWAY_REQUIRE(eager, graph);
    SPILLWAY_ASSIGN_OR_RETURN(Graph recorded, eager->runtime->RecordedGraph());
    *graph = new spillway_graph{std::make_shared<const Graph>(std::move(recorded))};
    return absl::OkStatus();
  });
}

spillway_error* spillway_eager_get_main_graph(const spillway_eager* eager, spillway_graph** graph) {
  return Guard([&] {
    SPILLWAY_REQUIRE(eager, graph);
    SPILLWAY_ASSIGN_OR_RETURN(Graph recorded, eager->runtime->MainGraph());
    *graph = new spillway_graph{std::make_shared<const Graph>(std::move(recorded))};
    return absl::OkStatus();
  });
}

spillway_error* spillway_eager_get_hardware(const spillway_eager* eager,
                                            spillway_hardware** hardware) {
  return Guard([&] {
    SPILLWAY_REQUIRE(eager, hardware);
    *hardware = new spillway_hardware{eager->runtime->hardware()};
    return absl::OkStatus();
  });
}

spillway_error* spillway_eager_flush(spillway_eager* eager) {
  return Guard([&] {
    SPILLWAY_REQUIRE(eager);
    return eager->runtime->tensors().Flush();
  });
}

spillway_error* spillway_eager_trim(spillway_eager* eager) {
  return Guard([&] {
    SPILLWAY_REQUIRE(eager);
    return eager->runtime->tensors().Trim();
  });
}

void spillway_eager_destroy(spillway_eager* eager) { delete eager; }

spillway_error* spillway_tensor_create(spillway_eager* eager, const char* name, int64_t bytes,
                                       spillway_tensor** tensor) {
  return Guard([&] {
    SPILLWAY_REQUIRE(eager, name, tensor);
    SPILLWAY_ASSIGN_OR_RETURN(ManagedTensor made,
                              eager->runtime->tensors().NewTensor({name, bytes}));
    *tensor = new spillway_tensor{eager->surroundings, std::move(made)};
    return absl::OkStatus();
  });
}

spillway_error* spillway_tensor_write(spillway_tensor* tensor, int64_t offset, const void* from,
                                      int64_t bytes) {
  return Guard([&] {
    SPILLWAY_REQUIRE(tensor);
    SPILLWAY_RETURN_IF_ERROR(CheckBytes(from, bytes));
    return tensor->tensor.Write({static_cast<const std::byte*>(from), static_cast<size_t>(bytes)},
                                offset);
  });
}

spillway_error* spillway_tensor_read(spillway_tensor* tensor, int64_t offset, void* to,
                                     int64_t bytes) {
  return Guard([&] {
    SPILLWAY_REQUIRE(tensor);
    SPILLWAY_RETURN_IF_ERROR(CheckBytes(to, bytes));
    return tensor->tensor.Read({static_cast<std::byte*>(to), static_cast<size_t>(bytes)}, offset);
  });
}

spillway_error* spillway_tensor_use_file(spillway_tensor* tensor, const char* path, int64_t offset,
                                         int64_t bytes) {
  return Guard([&] {
    SPILLWAY_REQUIRE(tensor, path);
    return tensor->tensor.UseFile({path, offset, bytes});
  });
}

spillway_error* spillway_tensor_get_state(const spillway_tensor* tensor,
                                          spillway_tensor_state* state, size_t size) {
  return Guard([&] {
    SPILLWAY_REQUIRE(tensor, state);
    SPILLWAY_ASSIGN_OR_RETURN(const TensorState known, tensor->tensor.state());
    const auto [device, host, disk] = known.current;
    return Fill(state, size,
                spillway_tensor_state{known.has_value, device, host, disk, known.at_rest});
  });
}

spillway_error* spillway_tensor_share(const spillway_tensor* tensor, spillway_tensor** other) {
  return Guard([&] {
    SPILLWAY_REQUIRE(tensor, other);
    *other = new spillway_tensor(*tensor);
    return absl::OkStatus();
  });
}

[[gnu::hot, gnu::flatten]] void spillway_tensor_destroy(spillway_tensor* tensor) { delete tensor; }

spillway_error* spillway_eager_begin_step(spillway_eager* eager, spillway_stream* stream,
                                          spillway_tensor* const* inputs, size_t input_count,
                                          int64_t kind, int64_t size) {
  return Guard([&] {
    SPILLWAY_REQUIRE(eager);
    std::vector<ManagedTensor> tensors;
    SPILLWAY_RETURN_IF_ERROR(Append({inputs, input_count}, tensors));
    SPILLWAY_RETURN_IF_ERROR(
        eager->runtime->BeginStep(StreamOrNull(stream), tensors, {.kind = kind, .size = size}));
    eager->step_stream = stream != nullptr ? stream->stream : nullptr;
    return absl::OkStatus();
  });
}

spillway_error* spillway_eager_end_step(spillway_eager* eager) {
  return Call(eager, &EagerRuntime::EndStep);
}

spillway_error* spillway_eager_abort_step(spillway_eager* eager) {
  return Call(eager, &EagerRuntime::AbortStep);
}

spillway_error* spillway_eager_abandon_step(spillway_eager* eager) {
  return Call(eager, &EagerRuntime::AbandonStep);
}

bool spillway_eager_may_recompute(const spillway_eager* eager) {
  return eager != nullptr && eager->runtime->may_recompute();
}

void spillway_eager_op_init(spillway_eager_op* op, size_t size) {
  InitOptions(op, size, {.name = ""});
}

[[gnu::hot, gnu::flatten]] spillway_error* spillway_eager_begin_op(spillway_eager* eager,
                                                                   const spillway_eager_op* op,
                                                                   spillway_operands* operands,
                                                                   size_t size) {
  return Guard([&] {
    SPILLWAY_REQUIRE(eager, op, operands);
    if (op->size != sizeof(*op) || size != sizeof(*operands)) {
      return BeginOpOfOtherVersion(*eager, *op, operands, size);
    }
    return BeginOp(*eager, *op, *operands);
  });
}

[[gnu::hot, gnu::flatten]] spillway_error* spillway_eager_allocate(spillway_eager* eager,
                                                                   int64_t bytes, void** address) {
  return Guard([&] {
    SPILLWAY_REQUIRE(eager, address);
    SPILLWAY_ASSIGN_OR_RETURN(*address, eager->runtime->Allocate(bytes));
    return absl::OkStatus();
  });
}

spillway_error* spillway_eager_free(spillway_eager* eager, const void* address) {
  return Guard([&] {
    SPILLWAY_REQUIRE(eager);
    return eager->runtime->Free(address);
  });
}

[[gnu::hot, gnu::flatten]] spillway_error* spillway_eager_keep(spillway_eager* eager,
                                                               const void* address, bool in_place,
                                                               spillway_tensor** tensor) {
  return Guard([&] {
    SPILLWAY_REQUIRE(eager, tensor);
    EagerRuntime& runtime = *eager->runtime;
    SPILLWAY_ASSIGN_OR_RETURN(ManagedTensor kept,
                              in_place ? runtime.KeepInPlace(address) : runtime.Keep(address));
    *tensor = new spillway_tensor{eager->surroundings, std::move(kept)};
    return absl::OkStatus();
  });
}

spillway_error* spillway_eager_keep_pinned(spillway_eager* eager, const spillway_tensor* tensor) {
  return Guard([&] {
    SPILLWAY_REQUIRE(eager, tensor);
    return eager->runtime->KeepPinned(tensor->tensor);
  });
}

[[gnu::hot, gnu::flatten]] spillway_error* spillway_eager_end_op(spillway_eager* eager) {
  return Call(eager, &EagerRuntime::EndOp);
}

spillway_error* spillway_eager_cancel_op(spillway_eager* eager) {
  return Call(eager, &EagerRuntime::CancelOp);
}

spillway_error* spillway_eager_expose(spillway_eager* eager, spillway_stream* stream,
                                      spillway_tensor* const* tensors, size_t count,
                                      void** addresses, spillway_exposure** exposure) {
  return Guard([&] {
    SPILLWAY_REQUIRE(eager, exposure);
    if (count > 0) SPILLWAY_REQUIRE(addresses);
    std::vector<ManagedTensor> listed;
    SPILLWAY_RETURN_IF_ERROR(Append({tensors, count}, listed));
    SPILLWAY_ASSIGN_OR_RETURN(Exposure exposed,
                              eager->runtime->tensors().Expose(listed, StreamOrNull(stream)));
    std::ranges::copy(exposed.addresses(), addresses);
    *exposure = new spillway_exposure{eager->surroundings, std::move(exposed)};
    return absl::OkStatus();
  });
}

spillway_error* spillway_exposure_note_written(spillway_exposure* exposure, size_t position) {
  return Guard([&] {
    SPILLWAY_REQUIRE(exposure);
    if (position >= exposure->exposure.addresses().size()) {
      return absl::InvalidArgumentError(absl::StrCat("the exposure has no tensor ", position));
    }
    exposure->exposure.NoteWritten(position);
    return absl::OkStatus();
  });
}

spillway_error* spillway_exposure_save(spillway_exposure* exposure) {
  return Guard([&] {
    SPILLWAY_REQUIRE(exposure);
    return exposure->exposure.Save();
  });
}

spillway_error* spillway_exposure_end(spillway_exposure* exposure) {
  const std::unique_ptr<spillway_exposure> owned(exposure);
  return Guard([&] { return owned != nullptr ? owned->exposure.End() : absl::OkStatus(); });
}
