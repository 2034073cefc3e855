// The values that the files in samples/ hold. Between them they use every field. The files stand
// for what users have saved, so they are never rewritten: a new version gets new ones.

#ifndef SPILLWAY_TESTS_PROTO_SAMPLES_H_
#define SPILLWAY_TESTS_PROTO_SAMPLES_H_

#include <initializer_list>
#include <string_view>

#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "proto/graph.h"
#include "proto/hardware.h"
#include "proto/plan.h"
#include "tests/proto/scratch.h"

namespace spillway {

inline Graph SampleGraph() {
  Graph graph{.name = "sample", .description = "Every field, and a \"näme\"."};
  const TensorId w = graph.tensors.Add({"w", 4096, TensorKind::kParameter});
  const TensorId x = graph.tensors.Add({"x", 5'000'000'000, TensorKind::kInput, OpIndex(0)});
  const TensorId h = graph.tensors.Add({"h", 1000, TensorKind::kActivation, OpIndex(2)});
  const TensorId g = graph.tensors.Add({"g", 100, TensorKind::kGradient});
  const TensorId y = graph.tensors.Add({"y", 4, TensorKind::kOutput});
  const TensorId m = graph.tensors.Add({"m", 100, TensorKind::kOptimizerState});
  graph.tensors.Add({"", 0, TensorKind::kBuffer});
  graph.ops.Add({"forward", {w, x}, {h}, 12.5, 2048, true});
  graph.ops.Add({"backward", {h}, {g, y}, 0.1, 0, false, {{{y, g}, {16, 112}}}});
  graph.ops.Add({"update", {w, g, m}, {w, m}, 3, 0, false, {{{m, w}, {}}}});
  graph.pins.push_back({w, OpIndex(0), OpIndex(1)});
  return graph;
}

inline Hardware SampleHardware() { return {"sample", 16.916e9, 15e9, 0.7e12, 0, 6e9, 4e9, 80}; }

inline Hardware SampleHardwareOfVersionTwo() {
  return {"sample", 16.916e9, 15e9, 0.7e12, 0,    6e9,  4e9,  80,  9e12,
          2e11,     8e12,     7e12, 6e12,   5e12, 4e12, 3e12, "l4"};
}

inline Graph SampleGraphOfVersionTwo() {
  Graph graph = SampleGraph();
  graph.tensors[TensorId(2)].restorable_hold = true;
  graph.ops[OpIndex(2)].movable = true;
  graph.ops[OpIndex(0)].rows = 8;
  graph.ops[OpIndex(0)].whole_reads = {TensorId(0)};
  graph.ops[OpIndex(0)].work = {{WorkKind::kConvolution, NumberType::kTf32, Launch::kPython, true,
                                 true, 2048, 96, 2, 3, 4, 9},
                                {.bytes = 8, .runs = 0}};
  graph.modelled_for = SampleHardwareOfVersionTwo();
  return graph;
}

inline Graph SampleGraphWithParts() {
  Graph graph{.name = "parts"};
  const TensorId table = graph.tensors.Add({"table", 4096, TensorKind::kParameter});
  const TensorId rows = graph.tensors.Add({"rows", 64});
  const TensorId cache = graph.tensors.Add({.name = "cache",
                                            .bytes = 1024,
                                            .kind = TensorKind::kBuffer,
                                            .changed_bytes = 64,
                                            .filled_bytes = 0});
  graph.ops.Add({.name = "embed", .writes = {rows}, .lookups = {{table, rows}}});
  graph.ops.Add({"append", {rows, cache}, {cache}});
  return graph;
}

// It shows the format, and is no plan for SampleGraph().
inline Plan SamplePlan() {
  return {.graph_fingerprint = "0123456789abcdef",
          .budget_bytes = 6'000'000'000,
          .host_budget_bytes = 0,
          .resident = {{TensorId(0), 0, 0}, {TensorId(5), 4112, 112}},
          .starts_on_disk = {TensorId(1)},
          .events = {
              {.type = EventType::kMalloc, .tensor = TensorId(1), .offset = 8192},
              {.type = EventType::kSwapIn, .tensor = TensorId(1), .store = Store::kDisk},
              {.type = EventType::kCompute, .op = OpIndex(0)},
              {.type = EventType::kSwapOut, .tensor = TensorId(0)},
              {.type = EventType::kMove, .tensor = TensorId(3), .offset = 16, .packed_bytes = 112},
              {.type = EventType::kCompute, .op = OpIndex(1)},
              {.type = EventType::kFree, .tensor = TensorId(1)},
          }};
}

inline Plan SamplePlanOfVersionTwo() {
  Plan plan = SamplePlan();
  plan.version = 2;
  plan.slicing = {.rows = 8, .slice_rows = 3, .chains = {{OpIndex(0), OpIndex(1)}}};
  plan.events.Add({.type = EventType::kCompute, .op = OpIndex(1), .repeat = true});
  plan.slots = {{TensorId(1), Store::kDisk, 0}, {TensorId(0), Store::kHost, 512}};
  return plan;
}

// Bad input gets one line that names the cause.
inline testing::AssertionResult Refuses(const absl::Status& status,
                                        std::initializer_list<std::string_view> parts) {
  if (!absl::IsInvalidArgument(status) ||
      status.message().find_first_of("\n\r\x1b") != std::string_view::npos) {
    return testing::AssertionFailure() << "not a one-line refusal: " << status;
  }
  return Mentions(status.message(), parts);
}

}  // namespace spillway

#endif  // SPILLWAY_TESTS_PROTO_SAMPLES_H_
