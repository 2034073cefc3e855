// Recording a graph from an executor's profiling pass.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/status_macros.h"
#include "c/handles.h"
#include "c/spillway.h"
#include "planner/graph_mem_statistic.h"
#include "proto/cost_model.h"
#include "proto/graph.h"
#include "proto/hardware.h"
#include "proto/io.h"
#include "proto/validate.h"
#include "proto/work.h"

struct spillway_recorder {  // NOLINT(readability-identifier-naming)
  spillway::GraphMemStatistic statistic;
  std::vector<spillway::Work> next_work;
  std::optional<spillway::Hardware> modelled_for;
  std::string measured_on;
};

namespace spillway::c {
namespace {

using Recording = GraphMemStatistic;

static_assert(SPILLWAY_ACCESS_UPDATE == static_cast<int>(Recording::Access::kUpdate));

template <typename Id>
absl::Status GiveNumber(const absl::StatusOr<Id>& id, int32_t* number) {
  if (id.ok() && number != nullptr) *number = id->value();
  return id.status();
}

}  // namespace

extern "C" {

spillway_error* spillway_recorder_create(const char* name, spillway_recorder** recorder) {
  return Guard([&] {
    SPILLWAY_REQUIRE(name, recorder);
    auto made = std::make_unique<spillway_recorder>();
    made->statistic.SetName(name);
    *recorder = made.release();
    return absl::OkStatus();
  });
}

spillway_error* spillway_recorder_set_description(spillway_recorder* recorder,
                                                  const char* description) {
  return Guard([&] {
    SPILLWAY_REQUIRE(recorder, description);
    recorder->statistic.SetDescription(description);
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
    return GiveNumber(recorder->statistic.Add(key, std::move(added)), tensor);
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

spillway_error* spillway_recorder_write_part(spillway_recorder* recorder, uint64_t key,
                                             int64_t bytes) {
  return Guard([&] {
    SPILLWAY_REQUIRE(recorder);
    return recorder->statistic.WritePart(key, bytes);
  });
}

spillway_error* spillway_recorder_look_up(spillway_recorder* recorder, uint64_t table,
                                          uint64_t into) {
  return Guard([&] {
    SPILLWAY_REQUIRE(recorder);
    return recorder->statistic.LookUp(table, into);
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

spillway_error* spillway_recorder_add_pin(spillway_recorder* recorder, int32_t tensor,
                                          int32_t first_op, int32_t last_op) {
  return Guard([&] {
    SPILLWAY_REQUIRE(recorder);
    return recorder->statistic.AddPin({TensorId(tensor), OpIndex(first_op), OpIndex(last_op)});
  });
}

spillway_error* spillway_recorder_add_op(spillway_recorder* recorder, const char* name,
                                         double time_us, double flops, bool recomputable,
                                         int32_t* op) {
  return Guard([&] {
    SPILLWAY_REQUIRE(recorder, name);
    SPILLWAY_RETURN_IF_ERROR(GiveNumber(recorder->statistic.Compute({.name = name,
                                                                     .time_us = time_us,
                                                                     .flops = flops,
                                                                     .recomputable = recomputable,
                                                                     .work = recorder->next_work}),
                                        op));
    recorder->next_work.clear();
    return absl::OkStatus();
  });
}

spillway_error* spillway_recorder_add_work(spillway_recorder* recorder, const spillway_work* work,
                                           size_t size) {
  return Guard([&] {
    SPILLWAY_REQUIRE(recorder, work);
    spillway_work from{};
    std::memcpy(&from, work, std::min(size, sizeof(from)));
    SPILLWAY_RETURN_IF_ERROR(RequireAll("kind, type, launch", from.kind, from.type, from.launch));
    SPILLWAY_ASSIGN_OR_RETURN(const Work named, WorkNamed(from.kind, from.type, from.launch));
    recorder->next_work.push_back({named.kind, named.type, named.launch, from.backward,
                                   from.strided, from.flops, from.bytes, from.m, from.n, from.k,
                                   from.window});
    if (!recorder->modelled_for) recorder->modelled_for.emplace();
    return absl::OkStatus();
  });
}

spillway_error* spillway_recorder_set_modelled_for(spillway_recorder* recorder,
                                                   const spillway_hardware* hardware) {
  return Guard([&] {
    SPILLWAY_REQUIRE(recorder);
    recorder->modelled_for = HardwareOrDefault(hardware);
    return absl::OkStatus();
  });
}

spillway_error* spillway_recorder_set_measured_on(spillway_recorder* recorder, const char* device) {
  return Guard([&] {
    SPILLWAY_REQUIRE(recorder, device);
    recorder->measured_on = device;
    return absl::OkStatus();
  });
}

spillway_error* spillway_recorder_set_movable(spillway_recorder* recorder, int32_t op) {
  return Guard([&] {
    SPILLWAY_REQUIRE(recorder);
    return recorder->statistic.SetMovable(OpIndex(op));
  });
}

spillway_error* spillway_recorder_set_rows(spillway_recorder* recorder, int32_t op, int64_t rows,
                                           const int32_t* whole_reads, size_t count) {
  return Guard([&] {
    SPILLWAY_REQUIRE(recorder);
    if (count > 0) SPILLWAY_REQUIRE(whole_reads);
    return recorder->statistic.SetRows(OpIndex(op), rows,
                                       std::vector<TensorId>(whole_reads, whole_reads + count));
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

spillway_error* spillway_recorder_release_restorable(spillway_recorder* recorder, uint64_t key) {
  return Guard([&] {
    SPILLWAY_REQUIRE(recorder);
    return recorder->statistic.Free(key, Recording::LateFree::kRestorableHold);
  });
}

spillway_error* spillway_recorder_to_graph(const spillway_recorder* recorder,
                                           spillway_graph** graph) {
  return Guard([&] {
    SPILLWAY_REQUIRE(recorder, graph);
    SPILLWAY_ASSIGN_OR_RETURN(Graph made, recorder->statistic.ToGraph());
    made.measured_on = recorder->measured_on;
    if (recorder->modelled_for) {
      ModelTimes(*recorder->modelled_for, made);
      SPILLWAY_RETURN_IF_ERROR(ValidateGraph(made));
    }
    *graph = new spillway_graph{std::make_shared<const Graph>(std::move(made))};
    return absl::OkStatus();
  });
}

void spillway_recorder_destroy(spillway_recorder* recorder) { delete recorder; }

}  // extern "C"
}  // namespace spillway::c
