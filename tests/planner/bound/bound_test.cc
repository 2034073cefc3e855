#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "base/bytes.h"
#include "gtest/gtest.h"
#include "planner/bound/certificate.h"
#include "planner/bound/lower_bound.h"
#include "planner/check/dependencies.h"
#include "planner/check/footprint.h"
#include "planner/check/simulator.h"
#include "planner/check/verifier.h"
#include "proto/graph.h"
#include "proto/hardware.h"
#include "proto/plan.h"
#include "tests/planner/bound/exhaustive_search.h"
#include "tests/support/events.h"
#include "tests/support/random_graph.h"
#include "tests/support/random_plan.h"

namespace spillway::by_hand {
namespace {

constexpr double kRounding = 1e-9;

// A KiB takes 10 us in and 20 us out, on the disk too.
Hardware Slow(double latency_us = 0) {
  return {.h2d_bytes_per_s = 102.4e6,
          .d2h_bytes_per_s = 51.2e6,
          .move_bytes_per_s = 1e9,
          .copy_latency_us = latency_us,
          .disk_read_bytes_per_s = 102.4e6,
          .disk_write_bytes_per_s = 51.2e6,
          .disk_latency_us = latency_us};
}

double SwapOnlyUs(const Graph& graph, Bytes budget_bytes) {
  return FindLowerBounds(graph, Slow(), {.budget_bytes = budget_bytes}).swap_only_us;
}

// Op 0 makes 4 KiB, which op 2 reads. Op 1 needs 2 KiB of its own.
Graph Idle() {
  Graph graph;
  graph.tensors = {{"a", 4 * kKiB}, {"workspace", 2 * kKiB}};
  graph.ops = {MakeOp({}, {0}, 3), MakeOp({}, {1}, 4), MakeOp({0}, {}, 5)};
  return graph;
}

TEST(LowerBoundTest, IsTheComputeTimeIfEverythingFits) {
  EXPECT_EQ(SwapOnlyUs(Idle(), 6 * kKiB), 12);
  EXPECT_EQ(SwapOnlyUs({}, 0), 0);
}

TEST(LowerBoundTest, ATensorLeavesAndReturnsWhole) {
  EXPECT_NEAR(SwapOnlyUs(Idle(), 5 * kKiB), 12 + 80 + 40, 1e-6);
}

// Storing p and loading q could each be hidden, but the tensor that leaves is the one that returns.
TEST(LowerBoundTest, TheSameTensorLeavesAndReturns) {
  Graph graph;
  graph.tensors = {{"p", kKiB}, {"q", kKiB}, {"workspace", kKiB}};
  graph.ops = {MakeOp({}, {0}, 0), MakeOp({}, {}, 30), MakeOp({}, {1}, 0), MakeOp({}, {2}, 0),
               MakeOp({0}, {}, 0), MakeOp({}, {}, 30), MakeOp({1}, {}, 0)};
  EXPECT_NEAR(SwapOnlyUs(graph, 2 * kKiB), 60 + 10, 1e-6);
}

TEST(LowerBoundTest, TheDiskAddsItsSpeed) {
  const BoundOptions options{.budget_bytes = 5 * kKiB, .use_disk = true};
  EXPECT_NEAR(FindLowerBounds(Idle(), Slow(), options).swap_only_us, 12 + 40 + 20, 1e-6);
}

TEST(LowerBoundTest, WithoutAHostOnlyTheDiskCounts) {
  Hardware hardware = Slow();
  hardware.h2d_bytes_per_s = hardware.d2h_bytes_per_s = 1e12;
  const BoundOptions options{.budget_bytes = 5 * kKiB, .use_disk = true, .host_budget_bytes = 0};
  EXPECT_NEAR(FindLowerBounds(Idle(), hardware, options).swap_only_us, 12 + 80 + 40, 1e-6);
}

// Of ten weights, four fit. One of those places is needed for the weights that pass through.
TEST(LowerBoundTest, WhatDoesNotStayIsReadFromTheDiskInEveryStep) {
  Graph graph;
  std::vector<TensorId> weights;
  for (int weight = 0; weight < 10; ++weight) {
    weights.push_back(graph.tensors.Add({"w", kKiB, TensorKind::kParameter}));
    graph.ops.Add({.reads = {weights.back()}});
  }
  for (const BoundOptions& options :
       {BoundOptions{.budget_bytes = 4 * kKiB, .use_disk = true, .host_budget_bytes = 0},
        {.budget_bytes = 2 * kKiB, .use_disk = true, .host_budget_bytes = 2 * kKiB},
        {.budget_bytes = 4 * kKiB, .in_files = weights}}) {
    EXPECT_NEAR(FindLowerBounds(graph, Slow(5), options).swap_only_us, 7 * (5 + 10), 1e-6);
  }
}

TEST(LowerBoundTest, OnlyWhatIsFilledIsLoaded) {
  const Graph graph = {.tensors = {{.bytes = 2 * kKiB,
                                    .kind = TensorKind::kBuffer,
                                    .changed_bytes = 0,
                                    .filled_bytes = kKiB},
                                   {"workspace", 2 * kKiB}},
                       .ops = {MakeOp({}, {1}, 3), MakeOp({0}, {0}, 4)}};
  EXPECT_NEAR(SwapOnlyUs(graph, 2 * kKiB), 7 + 10, 1e-6);
}

TEST(LowerBoundTest, InputsArriveAfterTheStepStarts) {
  Graph graph;
  graph.tensors = {{"x", kKiB, TensorKind::kInput}};
  graph.ops = {MakeOp({}, {}, 3), MakeOp({0}, {}, 4)};
  EXPECT_NEAR(SwapOnlyUs(graph, kMiB), 10 + 4, 1e-6);
}

TEST(LowerBoundTest, OnlyStateThatChangesIsStoredEveryStep) {
  Graph graph;
  graph.tensors = {{"state", 2 * kKiB, TensorKind::kOptimizerState}, {"workspace", 2 * kKiB}};
  graph.ops = {MakeOp({}, {1}, 3), MakeOp({0}, {}, 4)};
  EXPECT_NEAR(SwapOnlyUs(graph, 2 * kKiB), 7 + 20, 1e-6);
  graph.ops[OpIndex(1)].writes = Ids({0});
  EXPECT_NEAR(SwapOnlyUs(graph, 2 * kKiB), 7 + 20 + 40, 1e-6);
}

TEST(LowerBoundTest, OutputsHoldsAndPinsTakeRoom) {
  Graph graph = Idle();
  graph.ops.pop_back();
  EXPECT_EQ(SwapOnlyUs(graph, 5 * kKiB), 7);
  graph.tensors[TensorId(0)].held_until = OpIndex(1);
  EXPECT_NEAR(SwapOnlyUs(graph, 5 * kKiB), 7 + 80, 1e-6);
  graph.tensors[TensorId(0)] = {"y", 4 * kKiB, TensorKind::kOutput};
  EXPECT_NEAR(SwapOnlyUs(graph, 5 * kKiB), 7 + 80, 1e-6);
  graph.pins = {{graph.tensors.Add({"w", kKiB, TensorKind::kParameter}), OpIndex(0), OpIndex(1)}};
  EXPECT_NEAR(SwapOnlyUs(graph, 6 * kKiB), 7 + 80, 1e-6);
}

TEST(LowerBoundTest, RecomputationHasItsPrice) {
  Graph graph = Idle();
  graph.ops[OpIndex(0)].recomputable = true;
  const LowerBounds bounds = FindLowerBounds(graph, Slow(), {.budget_bytes = 4 * kKiB});
  EXPECT_GT(bounds.with_options_us, 13);
  EXPECT_LE(bounds.with_options_us, 15);
  EXPECT_NEAR(bounds.swap_only_us, 132, 1e-6);
}

struct Tally {
  int searched = 0;
  int above_compute = 0;
  int exact = 0;  // Of those.
};

// The search knows only the host. Its plans take as long on a disk of the same speeds.
Tally CompareWithExhaustiveSearch(uint64_t seeds, int repeats, double parts = 0) {
  Tally tally;
  for (uint64_t seed = 0; seed < seeds; ++seed) {
    const Graph graph = RandomGraph(seed, {.ops = 3 + static_cast<int>(seed % 3),
                                           .max_tensor_bytes = seed % 4 == 0 ? 256 : 512,
                                           .max_op_time_us = 6,
                                           .odd_sizes = 0.2,
                                           .zero_sizes = 0,
                                           .extra_outputs = 0.1,
                                           .workspace = 0,
                                           .untouched = 0,
                                           .groups = 0,
                                           .parts = parts});
    const Bytes budget = FindLeastBudget(graph).bytes + (seed % 5 == 0 ? kAlignment : 0);
    if (budget >= FindPeak(graph).bytes || budget > 3 * kAlignment) continue;
    const Hardware hardware = Slow(static_cast<double>(seed % 2));
    const std::optional<double> best_us = FastestStepUs(graph, hardware,
                                                        {.budget_bytes = budget,
                                                         .moves = seed % 7 == 0 ? 1 : 0,
                                                         .repeats = repeats,
                                                         .nodes = 4000});
    if (!best_us) continue;
    const double bound_us =
        FindLowerBounds(graph, hardware, {.budget_bytes = budget, .recompute = repeats > 0})
            .with_options_us;
    EXPECT_LE(bound_us, *best_us + kRounding) << "seed " << seed;
    Hardware slow_disk = hardware;
    slow_disk.h2d_bytes_per_s = slow_disk.d2h_bytes_per_s = 1e12;
    const BoundOptions on_disk = {
        .budget_bytes = budget, .recompute = repeats > 0, .use_disk = true, .host_budget_bytes = 0};
    const double disk_bound_us = FindLowerBounds(graph, slow_disk, on_disk).with_options_us;
    EXPECT_LE(disk_bound_us, *best_us + kRounding) << "seed " << seed;
    EXPECT_GE(disk_bound_us, bound_us) << "seed " << seed;
    ++tally.searched;
    double compute_us = 0;
    for (const Op& op : graph.ops) compute_us += op.time_us;
    if (bound_us <= compute_us + kRounding) continue;
    ++tally.above_compute;
    if (bound_us > *best_us - kRounding) ++tally.exact;
  }
  return tally;
}

TEST(LowerBoundTest, NeverPassesTheOptimumWithoutRecomputation) {
  const Tally tally = CompareWithExhaustiveSearch(1200, 0);
  EXPECT_GT(tally.above_compute, 50);
  EXPECT_GT(tally.exact, 20);
}

TEST(LowerBoundTest, NeverPassesTheOptimumWithRecomputation) {
  const Tally tally = CompareWithExhaustiveSearch(800, 2);
  EXPECT_GT(tally.above_compute, 20);
  EXPECT_GT(tally.exact, 5);
}

TEST(LowerBoundTest, NeverPassesTheOptimumWithParts) {
  EXPECT_GT(CompareWithExhaustiveSearch(800, 0, /*parts=*/0.8).above_compute, 20);
  EXPECT_GT(CompareWithExhaustiveSearch(400, 2, /*parts=*/0.8).above_compute, 5);
}

TEST(LowerBoundTest, NeverPassesARandomPlanUnderTheHostBudgetThatItUses) {
  Hardware hardware = Slow(1);
  hardware.h2d_bytes_per_s = hardware.d2h_bytes_per_s = 1e10;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    const Graph graph = RandomGraph(
        seed,
        WithEveryFeature({.ops = 30, .training = seed % 2 == 0, .parts = 0.4, .lookups = 0.1}));
    Plan plan = RandomPlan(seed, graph,
                           {.evictions = 1,
                            .prefetches = 0.05,
                            .recomputations = seed % 3 == 0 ? 0.5 : 0,
                            .disk = seed % 5 < 2 ? 1 : 0.9});
    const Prediction prediction = Simulate(graph, plan, hardware);
    plan.host_budget_bytes = prediction.host_bytes;
    EXPECT_LE(Certify(graph, plan, hardware, prediction, false).bound_us,
              prediction.step_us + kRounding)
        << seed;
  }
}

TEST(LowerBoundTest, NeverPassesARandomPlan) {
  for (uint64_t seed = 0; seed < 120; ++seed) {
    RandomGraphOptions options = WithEveryFeature({.ops = 40, .training = seed % 2 == 0});
    if (seed >= 60) options.holds = 0.8;
    const Graph graph = RandomGraph(seed, options);
    const Plan plan = RandomPlan(seed, graph,
                                 {.evictions = 1,
                                  .prefetches = 0.05,
                                  .recomputations = seed % 3 == 0 ? 0.5 : 0,
                                  .disk = seed % 5 == 0 ? 0.5 : 0});
    const Prediction prediction = Simulate(graph, plan, Slow());
    const Certificate certificate = Certify(graph, plan, Slow(), prediction, false);
    EXPECT_LE(certificate.bound_us, prediction.step_us + kRounding) << seed;
    EXPECT_GE(certificate.bound_us, prediction.compute_us - kRounding) << seed;
  }
}

TEST(CertificateTest, StatesTheGapAgainstTheBoundOfThePlansOptions) {
  Graph graph = Idle();
  const Plan plan{.budget_bytes = 4 * kKiB,
                  .events = {Malloc(0, 0), Compute(0), Out(0), Free(0), Malloc(1, 0), Compute(1),
                             Free(1), Malloc(0, 0), In(0), Compute(2)}};
  ASSERT_EQ(VerifyPlan(graph, plan), absl::OkStatus());
  const Prediction prediction = Simulate(graph, plan, Slow());
  const Certificate optimal = Certify(graph, plan, Slow(), prediction, true);
  EXPECT_FALSE(optimal.with_recomputation);
  EXPECT_NEAR(optimal.gap, 0, kRounding);
  EXPECT_EQ(optimal.limit, Limit::kRoom);

  graph.ops[OpIndex(0)].recomputable = true;
  EXPECT_EQ(Certify(graph, plan, Slow(), prediction, false), optimal);
  const Certificate beatable = Certify(graph, plan, Slow(), prediction, true);
  EXPECT_TRUE(beatable.with_recomputation);
  EXPECT_EQ(beatable.swap_only_bound_us, optimal.bound_us);
  EXPECT_DOUBLE_EQ(beatable.gap, (prediction.step_us / beatable.bound_us) - 1);
  EXPECT_GT(beatable.gap, 7);
}

TEST(CertificateTest, NamesTheQueueThatIsAlwaysBusy) {
  const auto limit = [](const PerQueue<double>& busy_us) {
    return LimitName(Certify({}, {}, {}, {.step_us = 100, .busy_us = busy_us}, false).limit);
  };
  EXPECT_EQ(limit({{100, 95, 0, 0, 0}}), "compute");
  EXPECT_EQ(limit({{50, 95, 0, 0, 0}}), "host to device");
  EXPECT_EQ(limit({{50, 95, 99, 0, 0}}), "device to host");
  EXPECT_EQ(limit({{50, 0, 0, 0, 92}}), "disk");
  EXPECT_EQ(limit({{50, 50, 50, 0, 0}}), "room");
}

}  // namespace
}  // namespace spillway::by_hand
