// Graphs: their files, their contents, and recording them.

#include "proto/graph.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "c/handles.h"
#include "c/spillway.h"
#include "cli/graph_input.h"
#include "planner/check/footprint.h"
#include "planner/graph_mem_statistic.h"
#include "proto/io.h"

struct spillway_recorder {  // NOLINT(readability-identifier-naming)
  spillway::GraphMemStatistic statistic;
};

namespace spillway::c {
namespace {

using Recording = GraphMemStatistic;

static_assert(SPILLWAY_KIND_BUFFER == static_cast<int>(TensorKind::kBuffer));
static_assert(SPILLWAY_ACCESS_UPDATE == static_cast<int>(Recording::Access::kUpdate));

const int32_t* AsNumbers(const std::vector<TensorId>& tensors) {
  static_assert(sizeof(TensorId) == sizeof(int32_t) && std::is_standard_layout_v<TensorId>);
  return reinterpret_cast<const int32_t*>(tensors.data());
}

absl::Status CheckNumber(std::string_view noun, int32_t number, size_t count) {
  if (number >= 0 && std::cmp_less(number, count)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("there is no ", noun, " ", number, ": the graph has ", count));
}

absl::Status Give(absl::StatusOr<Graph> made, spillway_graph** graph) {
  SPILLWAY_RETURN_IF_ERROR(made.status());
  *graph = new spillway_graph{std::make_shared<const Graph>(*std::move(made))};
  return absl::OkStatus();
}

template <typename Id>
absl::Status GiveNumber(const absl::StatusOr<Id>& id, int32_t* number) {
  if (id.ok() && number != nullptr) *number = id->value();
  return id.status();
}

}  // namespace

absl::StatusOr<cli::OnnxFlags> ToOnnxFlags(const spillway_onnx_options* given) {
  SPILLWAY_ASSIGN_OR_RETURN(const auto options, ReadOptions(given, spillway_onnx_options_init));
  cli::OnnxFlags flags{.copy_views = options.copy_views};
  SPILLWAY_ASSIGN_OR_RETURN(flags.dims, ToStrings("dims", options.dims, options.dim_count));
  SPILLWAY_ASSIGN_OR_RETURN(flags.shapes, ToStrings("shapes", options.shapes, options.shape_count));
  SPILLWAY_ASSIGN_OR_RETURN(flags.trips, ToStrings("trips", options.trips, options.trip_count));
  return flags;
}

// With C linkage, these are the header's functions although they are in a namespace.
extern "C" {

void spillway_onnx_options_init(spillway_onnx_options* options, size_t size) {
  InitOptions(options, size, {});
}

spillway_error* spillway_graph_load(const char* path, const spillway_onnx_options* options,
                                    spillway_graph** graph) {
  return Guard([&] {
    SPILLWAY_REQUIRE(path, graph);
    SPILLWAY_ASSIGN_OR_RETURN(const auto onnx, ReadOptions(options, spillway_onnx_options_init));
    SPILLWAY_ASSIGN_OR_RETURN(const cli::OnnxFlags flags, ToOnnxFlags(&onnx));
    return Give(cli::LoadGraph(path, flags, HardwareOrDefault(onnx.hardware)), graph);
  });
}

spillway_error* spillway_graph_save(const spillway_graph* graph, const char* path) {
  return Guard([&] {
    SPILLWAY_REQUIRE(graph, path);
    return WriteGraph(*graph->graph, path);
  });
}

spillway_error* spillway_graph_get_info(const spillway_graph* graph, spillway_graph_info* info,
                                        size_t size) {
  return Guard([&] {
    SPILLWAY_REQUIRE(graph, info);
    const Graph& step = *graph->graph;
    double compute_us = 0;
    for (const Op& op : step.ops) compute_us += op.time_us;
    return Fill(info, size,
                {.name = step.name.c_str(),
                 .description = step.description.c_str(),
                 .tensor_count = step.tensors.next_id().value(),
                 .op_count = step.ops.next_id().value(),
                 .peak_bytes = FindPeak(step).bytes,
                 .least_budget_bytes = FindLeastBudget(step).bytes,
                 .compute_us = compute_us});
  });
}

spillway_error* spillway_graph_get_tensor(const spillway_graph* graph, int32_t tensor,
                                          spillway_tensor_info* info, size_t size) {
  return Guard([&] {
    SPILLWAY_REQUIRE(graph, info);
    SPILLWAY_RETURN_IF_ERROR(CheckNumber("tensor", tensor, graph->graph->tensors.size()));
    const Tensor& found = graph->graph->tensors[TensorId(tensor)];
    return Fill(info, size,
                {.name = found.name.c_str(),
                 .bytes = found.bytes,
                 .kind = static_cast<spillway_kind>(found.kind)});
  });
}

spillway_error* spillway_graph_get_op(const spillway_graph* graph, int32_t op,
                                      spillway_op_info* info, size_t size) {
  return Guard([&] {
    SPILLWAY_REQUIRE(graph, info);
    SPILLWAY_RETURN_IF_ERROR(CheckNumber("op", op, graph->graph->ops.size()));
    const Op& found = graph->graph->ops[OpIndex(op)];
    return Fill(info, size,
                {.name = found.name.c_str(),
                 .reads = AsNumbers(found.reads),
                 .read_count = found.reads.size(),
                 .writes = AsNumbers(found.writes),
                 .write_count = found.writes.size(),
                 .time_us = found.time_us,
                 .flops = found.flops,
                 .recomputable = found.recomputable});
  });
}

void spillway_graph_destroy(spillway_graph* graph) { delete graph; }

spillway_error* spillway_recorder_create(const char* name, spillway_recorder** recorder) {
  return Guard([&] {
    SPILLWAY_REQUIRE(name, recorder);
    auto made = std::make_unique<spillway_recorder>();
    made->statistic.SetName(name);
    *recorder = made.release();
    return absl::OkStatus();
  });
}

spillway_error* spillway_recorder_add_tensor(spillway_recorder* recorder, uint64_t key,
                                             const char* name, int64_t bytes, spillway_kind kind,
                                             int32_t* tensor) {
  return Guard([&] {
    SPILLWAY_REQUIRE(recorder, name);
    Tensor added{.name = name, .bytes = bytes};
    SPILLWAY_ASSIGN_OR_RETURN(added.kind, ToEnum("kind", kind, TensorKind::kBuffer));
    const bool from_outside = IsPersistent(added.kind) || added.kind == TensorKind::kInput;
    const auto add = from_outside ? &Recording::Init : &Recording::Malloc;
    return GiveNumber((recorder->statistic.*add)(key, added), tensor);
  });
}

spillway_error* spillway_recorder_use(spillway_recorder* recorder, uint64_t key,
                                      spillway_access access) {
  return Guard([&] {
    SPILLWAY_REQUIRE(recorder);
    SPILLWAY_ASSIGN_OR_RETURN(const auto how, ToEnum("access", access, Recording::Access::kUpdate));
    return recorder->statistic.Get(key, how);
  });
}

spillway_error* spillway_recorder_group(spillway_recorder* recorder, const uint64_t* keys,
                                        const int64_t* padded_bytes, size_t count) {
  return Guard([&] {
    SPILLWAY_REQUIRE(recorder, keys);
    return recorder->statistic.Contiguous(std::vector<MemKey>(keys, keys + count),
                                          {padded_bytes, padded_bytes == nullptr ? 0 : count});
  });
}

spillway_error* spillway_recorder_pin(spillway_recorder* recorder, uint64_t key) {
  return Guard([&] {
    SPILLWAY_REQUIRE(recorder);
    return recorder->statistic.Pin(key);
  });
}

spillway_error* spillway_recorder_unpin(spillway_recorder* recorder, uint64_t key) {
  return Guard([&] {
    SPILLWAY_REQUIRE(recorder);
    return recorder->statistic.Unpin(key);
  });
}

spillway_error* spillway_recorder_add_op(spillway_recorder* recorder, const char* name,
                                         double time_us, double flops, bool recomputable,
                                         int32_t* op) {
  return Guard([&] {
    SPILLWAY_REQUIRE(recorder, name);
    return GiveNumber(
        recorder->statistic.Compute(
            {.name = name, .time_us = time_us, .flops = flops, .recomputable = recomputable}),
        op);
  });
}

spillway_error* spillway_recorder_set_time(spillway_recorder* recorder, int32_t op,
                                           double time_us) {
  return Guard([&] {
    SPILLWAY_REQUIRE(recorder);
    return recorder->statistic.SetComputeTime(OpIndex(op), time_us);
  });
}

spillway_error* spillway_recorder_release(spillway_recorder* recorder, uint64_t key, bool hold) {
  return Guard([&] {
    SPILLWAY_REQUIRE(recorder);
    return recorder->statistic.Free(
        key, hold ? Recording::LateFree::kHold : Recording::LateFree::kIgnore);
  });
}

spillway_error* spillway_recorder_to_graph(const spillway_recorder* recorder,
                                           spillway_graph** graph) {
  return Guard([&] {
    SPILLWAY_REQUIRE(recorder, graph);
    return Give(recorder->statistic.ToGraph(), graph);
  });
}

void spillway_recorder_destroy(spillway_recorder* recorder) { delete recorder; }

}  // extern "C"
}  // namespace spillway::c
