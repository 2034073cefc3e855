#include "planner/check/simulator.h"

#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "base/index.h"
#include "gtest/gtest.h"
#include "planner/check/dependencies.h"
#include "planner/check/verifier.h"
#include "proto/graph.h"
#include "proto/hardware.h"
#include "proto/plan.h"
#include "tests/support/events.h"
#include "tests/support/random_graph.h"
#include "tests/support/random_plan.h"

namespace spillway::by_hand {
namespace {

// A tensor of 1000 bytes takes 11 us in, 21 us out, 2 us to move, and 105 and 205 us on the disk.
Hardware Slow() {
  return {.h2d_bytes_per_s = 1e8,
          .d2h_bytes_per_s = 5e7,
          .move_bytes_per_s = 1e9,
          .copy_latency_us = 1,
          .disk_read_bytes_per_s = 1e7,
          .disk_write_bytes_per_s = 5e6,
          .disk_latency_us = 5};
}

// Op 0 makes a, which is idle during ops 1 to 3 and read by op 4. Op 2 needs workspace.
Graph Idle() {
  Graph graph;
  graph.tensors = {{"a", 1000}, {"workspace", 1000}};
  graph.ops = {MakeOp({}, {0}, 3, true), MakeOp({}, {}, 15), MakeOp({}, {1}, 4), MakeOp({}, {}, 8),
               MakeOp({0}, {}, 2)};
  return graph;
}

Plan Swapping(Store store) {
  return {.budget_bytes = 1024,
          .events = {Malloc(0, 0), Compute(0), Out(0, store), Free(0), Compute(1), Malloc(1, 0),
                     Compute(2), Free(1), Malloc(0, 0), In(0, store), Compute(3), Compute(4)}};
}

Prediction Predict(const Graph& graph, const Plan& plan) {
  EXPECT_EQ(VerifyPlan(graph, plan), absl::OkStatus());
  return Simulate(graph, plan, Slow());
}

TEST(SimulatorTest, CopiesOverlapComputeUntilTheirRangeIsWanted) {
  EXPECT_EQ(Predict(Idle(), Swapping(Store::kHost)), Prediction({.step_us = 3 + 21 + 4 + 11 + 2,
                                                                 .compute_us = 32,
                                                                 .stall_us = 9,
                                                                 .h2d_bytes = 1000,
                                                                 .d2h_bytes = 1000,
                                                                 .busy_us = {{32, 11, 21, 0, 0}},
                                                                 .host_bytes = 1024,
                                                                 .arena_bytes = 1024}));
}

TEST(SimulatorTest, ASwapCopiesOnlyWhatIsFilledOrChangedButTakesAllItsRoom) {
  const Graph graph = {.tensors = {{.bytes = 1000,
                                    .kind = TensorKind::kBuffer,
                                    .changed_bytes = 100,
                                    .filled_bytes = 500}},
                       .ops = {MakeOp({0}, {0}, 4)}};
  const Plan plan = {.budget_bytes = 2048,
                     .events = {Malloc(0, 0), In(0), Move(0, 1024), Compute(0), Out(0), Free(0)}};
  EXPECT_EQ(Predict(graph, plan), Prediction({.step_us = 6 + 2 + 4 + 3,
                                              .compute_us = 4,
                                              .move_us = 2,
                                              .stall_us = 9,
                                              .h2d_bytes = 500,
                                              .d2h_bytes = 100,
                                              .moved_bytes = 1000,
                                              .busy_us = {{6, 6, 3, 0, 0}},
                                              .host_bytes = 1024,
                                              .arena_bytes = 2048}));
}

TEST(SimulatorTest, TheDiskHasItsOwnQueuesAndRates) {
  EXPECT_EQ(Predict(Idle(), Swapping(Store::kDisk)), Prediction({.step_us = 3 + 205 + 4 + 105 + 2,
                                                                 .compute_us = 32,
                                                                 .stall_us = 287,
                                                                 .disk_read_bytes = 1000,
                                                                 .disk_write_bytes = 1000,
                                                                 .busy_us = {{32, 0, 0, 105, 205}},
                                                                 .disk_bytes = 1024,
                                                                 .arena_bytes = 1024}));
}

TEST(SimulatorTest, MovesAndRepeatsTakeComputeTime) {
  const Plan plan{
      .budget_bytes = 4096,
      .events = {Malloc(0, 0), Compute(0), Free(0), Compute(1), Malloc(1, 0), Compute(2),
                 Compute(3), Malloc(0, 1024), Compute(0), Move(0, 2048), Compute(4)}};
  EXPECT_EQ(Predict(Idle(), plan), Prediction({.step_us = 37,
                                               .compute_us = 32,
                                               .recompute_us = 3,
                                               .move_us = 2,
                                               .recomputed_ops = 1,
                                               .moved_bytes = 1000,
                                               .busy_us = {{37, 0, 0, 0, 0}},
                                               .arena_bytes = 3072}));
}

TEST(SimulatorTest, AStoreRunsOnIntoTheNextStep) {
  Graph graph;
  graph.tensors = {{"y", 1000, TensorKind::kOutput}};
  graph.ops = {MakeOp({}, {}, 15), MakeOp({}, {0}, 4)};
  const Plan plan{.budget_bytes = 1024, .events = {Compute(0), Malloc(0, 0), Compute(1), Out(0)}};
  EXPECT_EQ(Predict(graph, plan).step_us, 4 + 21);
}

TEST(SimulatorTest, AnEmptyStepTakesNoTime) { EXPECT_EQ(Predict({}, {}), Prediction()); }

TEST(SimulatorTest, TheTimelineStartsWhereThePreviousStepEnds) {
  const auto times = SimulateTimeline(Idle(), Swapping(Store::kHost), Slow());
  const auto expect = [&](int32_t event, double start_us, double end_us) {
    EXPECT_EQ(times[EventIndex(event)].start_us, start_us) << event;
    EXPECT_EQ(times[EventIndex(event)].end_us, end_us) << event;
  };
  expect(0, 0, 0);
  expect(2, 3, 24);
  expect(5, 18, 18);
  expect(6, 24, 28);
  expect(9, 28, 39);
  expect(11, 39, 41);
}

TEST(SimulatorTest, NoQueueRunsTwoEventsAtOnce) {
  for (uint64_t seed = 0; seed < 50; ++seed) {
    const Graph graph = RandomGraph(seed, WithEveryFeature());
    const Plan plan = RandomPlan(seed, graph, {.disk = 0.3});
    const auto times = SimulateTimeline(graph, plan, Slow());
    PerQueue<double> free_us;
    for (const EventIndex index : plan.events.ids()) {
      const std::optional<Queue> queue = QueueOf(plan.events[index]);
      if (!queue) continue;
      ASSERT_GE(times[index].start_us, free_us[*queue]) << seed;
      free_us[*queue] = times[index].end_us;
    }
  }
}

}  // namespace
}  // namespace spillway::by_hand
