// Plans for a disk: weights that stream, tensors in files, wear, and room for inputs.

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "base/bytes.h"
#include "gtest/gtest.h"
#include "planner/check/dependencies.h"
#include "planner/check/footprint.h"
#include "planner/check/simulator.h"
#include "planner/mem_offload_strategy.h"
#include "planner/search/search.h"
#include "planner/search/statistics.h"
#include "proto/graph.h"
#include "proto/plan.h"
#include "tests/planner/search/decoder.h"
#include "tests/support/events.h"

namespace spillway::by_hand {
namespace {

PlanOptions OnDisk(Bytes budget_bytes, Bytes host_budget_bytes = 0) {
  return {.budget_bytes = budget_bytes, .host_budget_bytes = host_budget_bytes, .use_disk = true};
}

MemOffloadStrategy Planned(const Graph& graph, const PlanOptions& options) {
  return MemOffloadStrategy::Create(graph, options).value();
}

// Each op reads one weight, or rewrites one cache whole, at 15 GB/s.
Graph WeightsAndCaches(double slowdown = 1) {
  Graph graph;
  const auto add = [&](TensorKind kind, std::initializer_list<Bytes> mebibytes) {
    for (const Bytes size : mebibytes) {
      const TensorId id = graph.tensors.Add({"t", size * kMiB, kind});
      graph.ops.Add({.reads = {id}, .time_us = slowdown * static_cast<double>(size * kMiB) / 15e3});
      if (kind == TensorKind::kBuffer) graph.ops.back().writes = {id};
    }
  };
  for (int layer = 0; layer < 14; ++layer) {
    add(TensorKind::kParameter, {4, 4, 4});
    add(TensorKind::kBuffer, {4, 4});
    add(TensorKind::kParameter, {4, 11, 11, 11});
  }
  return graph;
}

std::vector<TensorId> Parameters(const Graph& graph) {
  std::vector<TensorId> parameters;
  for (const TensorId id : graph.tensors.ids()) {
    if (graph.tensors[id].kind == TensorKind::kParameter) parameters.push_back(id);
  }
  return parameters;
}

TEST(StreamingTest, IsNearItsBoundAndWritesNothing) {
  for (const double slowdown : {0, 1, 10}) {
    for (const Bytes host_bytes : {0 * kMiB, 50 * kMiB, 300 * kMiB}) {
      SCOPED_TRACE(testing::Message() << slowdown << " " << host_bytes);
      const auto strategy = Planned(WeightsAndCaches(slowdown), OnDisk(200 * kMiB, host_bytes));
      EXPECT_LE(strategy.certificate().bound_us, strategy.prediction().step_us * (1 + 1e-9));
      EXPECT_LT(strategy.certificate().gap, host_bytes == 0 ? 0.05 : 0.12);
      EXPECT_EQ(strategy.prediction().disk_write_bytes, 0);
    }
  }
}

TEST(StreamingTest, DecodingReadsLittleMoreThanDoesNotFitAndKeepsTheDiskBusy) {
  for (const Bytes filled_bytes : {64 * kKiB, 2 * kMiB, 4 * kMiB}) {
    for (const double rate : {1e9, 3.5e9}) {
      SCOPED_TRACE(testing::Message() << filled_bytes << " " << rate);
      const Graph graph = Decoder::Make({.filled_bytes = filled_bytes});
      PlanOptions options = OnDisk(FindPeak(graph).bytes / 4);
      options.hardware.disk_read_bytes_per_s = rate;
      options.in_files = Parameters(graph);
      options.drains_between_steps = filled_bytes == 2 * kMiB;
      const auto strategy = Planned(graph, options);
      const Prediction& step = strategy.prediction();
      const Bytes needed = (Decoder::kLayers * (49 * kMiB + 2 * filled_bytes)) + (48 * kMiB);
      EXPECT_LT(step.disk_read_bytes, (needed - options.budget_bytes) * 105 / 100);
      EXPECT_GT(step.busy_us[Queue::kDiskRead], 0.99 * step.step_us);
      EXPECT_LT(SimulateAlone(graph, strategy.plan(), options.hardware), 1.01 * step.step_us);
      EXPECT_LE(step.disk_write_bytes, 4 * kKiB * 2 * Decoder::kLayers);
      EXPECT_LT(strategy.certificate().gap, 0.05);
    }
  }
}

TEST(StreamingTest, PrefillNeitherStallsNorWrites) {
  for (const Bytes filled_bytes : {kMiB, 4 * kMiB}) {
    const Graph graph = Decoder::Make({.activation_bytes = 2 * kMiB,
                                       .compute_us = 3e6,
                                       .changed_bytes = filled_bytes,
                                       .filled_bytes = filled_bytes});
    const Prediction step = Planned(graph, OnDisk(FindPeak(graph).bytes / 4)).prediction();
    EXPECT_LT(step.step_us, 1.001 * step.compute_us);
    EXPECT_EQ(step.disk_write_bytes, 0);
  }
}

TEST(StreamingTest, NoOtherSearchFollowsAPlanNearTheBound) {
  const Graph graph = Decoder::Make({});
  search::SearchStatistics stages;
  ASSERT_TRUE(search::FindPlan(graph, OnDisk(FindPeak(graph).bytes / 4), {}, &stages).ok());
  ASSERT_EQ(stages.size(), 2);
  EXPECT_EQ(stages.back().stage, search::Stage::kPlacement);
}

// Op 2 needs the room of tensor 0 or 1. Ops are so slow that either can leave and return in time.
Graph OneMustLeave(TensorKind written) {
  return {.tensors = {{"written", kMiB, written},
                      {"w", kMiB, TensorKind::kParameter},
                      {"workspace", kMiB}},
          .ops = {MakeOp({1}, {0}, 1e4), MakeOp({}, {}, 1e4), MakeOp({}, {2}, 1e4),
                  MakeOp({}, {}, 1e4), MakeOp({1}, {}, 1e4)}};
}

TEST(WearTest, AWeightLeavesRatherThanWhatMustBeWritten) {
  Graph graph = OneMustLeave(TensorKind::kActivation);
  graph.ops.Add(MakeOp({0}, {}, 1e4));
  const Prediction step = Planned(graph, OnDisk(2 * kMiB)).prediction();
  EXPECT_EQ(step.stall_us, 0);
  EXPECT_EQ(step.disk_write_bytes, 0);
}

TEST(WearTest, AnOutputStaysOnTheDevice) {
  const Graph graph = OneMustLeave(TensorKind::kOutput);
  EXPECT_EQ(Planned(graph, OnDisk(2 * kMiB)).prediction().disk_write_bytes, 0);
}

TEST(WearTest, AClearlyFasterPlanWritesAllTheSame) {
  Graph graph = OneMustLeave(TensorKind::kActivation);
  graph.ops = {MakeOp({}, {0}, 1000), MakeOp({1}, {}, 1000), MakeOp({}, {2}, 1),
               MakeOp({1}, {}, 1000), MakeOp({0}, {}, 1)};
  const Prediction step = Planned(graph, OnDisk(2 * kMiB)).prediction();
  EXPECT_NEAR(step.stall_us, 0, 1e-6);
  EXPECT_EQ(step.disk_write_bytes, kMiB);
}

TEST(InFilesTest, SwapFromTheDiskWhateverTheHostMayHold) {
  const Graph graph = WeightsAndCaches();
  for (const std::optional<Bytes> host_bytes : {std::optional<Bytes>(), {0}, {kGiB}}) {
    const auto strategy = Planned(graph, {.budget_bytes = 200 * kMiB,
                                          .host_budget_bytes = host_bytes,
                                          .in_files = Parameters(graph)});
    EXPECT_EQ(strategy.plan().starts_on_disk, Parameters(graph));
    for (const PlannedSlot& slot : strategy.plan().slots) {
      EXPECT_EQ(slot.store == Store::kDisk,
                graph.tensors[slot.tensor].kind == TensorKind::kParameter);
    }
    EXPECT_EQ(strategy.prediction().disk_write_bytes, 0);
    EXPECT_LT(strategy.certificate().gap, 0.12);
  }
}

TEST(InFilesTest, MustBePersistentAndUnwritten) {
  const Graph graph = {.tensors = {{"a", 1}, {"state", 1, TensorKind::kBuffer}},
                       .ops = {MakeOp({1}, {0, 1})}};
  const auto refusal = [&](int32_t tensor) {
    return MemOffloadStrategy::Create(graph, {.budget_bytes = kMiB, .in_files = Ids({tensor})})
        .status();
  };
  EXPECT_EQ(refusal(0),
            absl::InvalidArgumentError("in_files names tensor 0 (a), which is not persistent"));
  EXPECT_EQ(refusal(1),
            absl::InvalidArgumentError("in_files names tensor 1 (state), which op 0 writes"));
  EXPECT_EQ(refusal(2), absl::InvalidArgumentError("in_files names tensor 2, but the graph has 2"));
}

TEST(LookupTest, ATableNeedsNoRoomOnTheDeviceOrTheHost) {
  Graph graph = {
      .tensors = {{"table", kGiB, TensorKind::kParameter}, {"rows", kKiB, TensorKind::kOutput}},
      .ops = {MakeOp({}, {1})}};
  graph.ops.back().lookups = {{TensorId(0), TensorId(1)}};
  for (const Bytes host_bytes : {Bytes{0}, kMiB}) {
    const Plan plan = Planned(graph, OnDisk(kKiB, host_bytes)).plan();
    EXPECT_EQ(plan.starts_on_disk, Ids({0}));
    EXPECT_TRUE(plan.slots.empty());
  }
}

// The room above the plan's highest address, where the first op reads inputs of these sizes.
Bytes RoomLeft(Graph graph, std::initializer_list<Bytes> inputs, PlanOptions options) {
  options.effort = 0.02;
  for (const Bytes bytes : inputs) {
    graph.ops.front().reads.push_back(graph.tensors.Add({"x", bytes, TensorKind::kInput}));
  }
  const auto strategy = Planned(graph, options);
  EXPECT_EQ(strategy.plan().budget_bytes, options.budget_bytes);
  return options.budget_bytes - strategy.prediction().arena_bytes;
}

// Weights that can fill any budget to within 1 KiB.
Graph SmallWeights() {
  Graph graph;
  for (int weight = 0; weight < 256; ++weight) {
    graph.ops.Add(
        {.reads = {graph.tensors.Add({"w", kKiB, TensorKind::kParameter})}, .time_us = 1000});
  }
  return graph;
}

TEST(InputRoomTest, IsLeftIfEverythingFitsAnyway) {
  EXPECT_GE(RoomLeft(SmallWeights(), {16 * kMiB}, OnDisk(33 * kMiB)), 16 * kMiB);
}

TEST(InputRoomTest, IsLeftOnlyForSmallInputsIfRoomIsShort) {
  const Bytes left = RoomLeft(SmallWeights(), {8 * kKiB, kKiB, 2 * kKiB}, OnDisk(128 * kKiB));
  EXPECT_GE(left, 3 * kKiB);
  EXPECT_LT(left, 8 * kKiB);
}

TEST(InputRoomTest, IsNotLeftWithoutADiskOrAtTheLeastBudget) {
  EXPECT_LT(RoomLeft(SmallWeights(), {2 * kKiB}, {.budget_bytes = 128 * kKiB}), 2 * kKiB);
  const Graph large = {.tensors = {{"w", kMiB, TensorKind::kParameter}}, .ops = {MakeOp({0}, {})}};
  EXPECT_EQ(RoomLeft(large, {kKiB}, OnDisk(kMiB + kKiB)), 0);
}

TEST(InputRoomTest, ATinyInputKeepsItsPlaceOnAFullHost) {
  const Graph graph = Decoder::Make({});
  PlanOptions options = OnDisk(200 * kMiB, 100 * kMiB);
  options.effort = 0.02;
  const Plan plan = Planned(graph, options).plan();
  ASSERT_FALSE(plan.starts_on_disk.empty());
  for (const TensorId id : plan.starts_on_disk) EXPECT_TRUE(IsPersistent(graph.tensors[id].kind));
}

TEST(InputRoomTest, IsLeftForAnInputThatLosesTheHostToAnother) {
  EXPECT_GE(RoomLeft(SmallWeights(), {2 * kKiB, 2 * kKiB}, OnDisk(128 * kKiB, 2 * kKiB)), 2 * kKiB);
}

}  // namespace
}  // namespace spillway::by_hand
