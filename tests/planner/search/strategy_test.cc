// What the planner does on graphs that are small enough to work out by hand.

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "planner/check/footprint.h"
#include "planner/mem_offload_strategy.h"

namespace spillway {
namespace {

constexpr Bytes kUnit = kMiB;
constexpr int kLayers = 8;

// Each layer makes an activation and updates it in place. The backward pass reads them in reverse.
struct Network {
  explicit Network(double op_time_us) {
    weight = graph.tensors.Add({"weight", kUnit, TensorKind::kParameter});
    const auto add_op = [&](const std::vector<TensorId>& reads, TensorId result) {
      graph.ops.Add({"op", reads, {result}, op_time_us, 0, result != weight});
    };
    TensorId previous = weight;
    for (int layer = 0; layer < kLayers; ++layer) {
      activations.push_back(graph.tensors.Add({"activation", kUnit}));
      add_op({previous}, activations.back());
      add_op({activations.back()}, activations.back());
      previous = activations.back();
    }
    const TensorId gradient = graph.tensors.Add({"gradient", kUnit, TensorKind::kGradient});
    add_op({previous}, gradient);
    for (int layer = kLayers - 1; layer >= 0; --layer) {
      add_op({gradient, activations[layer]}, gradient);
    }
    add_op({gradient, weight}, weight);
  }

  Graph graph;
  TensorId weight;
  std::vector<TensorId> activations;
};

// A unit crosses the link in 100 us.
PlanOptions Options(Bytes budget) {
  return {.budget_bytes = budget,
          .hardware = {.h2d_bytes_per_s = kUnit * 1e4,
                       .d2h_bytes_per_s = kUnit * 1e4,
                       .copy_latency_us = 0},
          .effort = 0.05};
}

MemOffloadStrategy MustPlan(const Graph& graph, const PlanOptions& options) {
  auto strategy = MemOffloadStrategy::Create(graph, options);
  CHECK_OK(strategy.status());
  return *std::move(strategy);
}

int64_t Count(const Plan& plan, EventType type, TensorId tensor) {
  return std::ranges::count_if(plan.events, [&](const PlanEvent& event) {
    return event.type == type && event.tensor == tensor;
  });
}

void ExpectError(const Graph& graph, const PlanOptions& options, absl::StatusCode code,
                 std::string_view words) {
  const absl::Status status = MemOffloadStrategy::Create(graph, options).status();
  EXPECT_EQ(status.code(), code) << status;
  EXPECT_NE(status.message().find(words), std::string_view::npos) << status;
}

TEST(StrategyTest, AGraphThatFitsGetsNoSwapAndAnArenaOfItsPeak) {
  const Network network(100);
  const MemOffloadStrategy strategy = MustPlan(network.graph, Options(100 * kUnit));
  EXPECT_FALSE(strategy.need_swap());
  EXPECT_EQ(strategy.prediction().arena_bytes, FindPeak(network.graph).bytes);
  EXPECT_EQ(strategy.prediction().step_us, strategy.prediction().compute_us);
}

TEST(StrategyTest, HidesCopiesBehindLongOps) {
  const Network network(200);
  const MemOffloadStrategy strategy = MustPlan(network.graph, Options(4 * kUnit));
  EXPECT_TRUE(strategy.need_swap());
  EXPECT_GE(strategy.prediction().h2d_bytes, 6 * kUnit);
  EXPECT_EQ(strategy.prediction().step_us, strategy.prediction().compute_us);
}

TEST(StrategyTest, RecomputesChainsOfShortOpsInsteadOfWaitingForCopies) {
  const Network network(1);
  PlanOptions options = Options(6 * kUnit);
  const Prediction both = MustPlan(network.graph, options).prediction();
  EXPECT_EQ(both.stall_us, 0);
  EXPECT_GE(both.recomputed_ops, 8);
  options.recompute = false;
  EXPECT_GT(MustPlan(network.graph, options).prediction().step_us, 10 * both.step_us);
}

TEST(StrategyTest, WithNoHostMemoryOnlyRecomputationHelps) {
  const Network network(200);
  PlanOptions options = Options(6 * kUnit);
  options.host_budget_bytes = 0;
  EXPECT_EQ(MustPlan(network.graph, options).prediction().host_bytes, 0);
  options.recompute = false;
  ExpectError(network.graph, options, absl::StatusCode::kResourceExhausted, "host budget");
}

TEST(StrategyTest, SendsTheValuesWithMostSlackToDisk) {
  const Network network(2000);
  PlanOptions options = Options(6 * kUnit);
  options.recompute = false;
  options.host_budget_bytes = 2 * kUnit;
  options.use_disk = true;
  options.effort = 0;
  const MemOffloadStrategy strategy = MustPlan(network.graph, options);
  std::vector<TensorId> on_disk;
  for (const PlanEvent& event : strategy.plan().events) {
    if (event.type == EventType::kSwapIn && event.store == Store::kDisk) {
      on_disk.push_back(event.tensor);
    }
  }
  EXPECT_EQ(on_disk, (std::vector{network.activations[0], network.weight}));
}

TEST(StrategyTest, PreAndPostComputeEventsMakeUpThePlan) {
  const Network network(30);
  const MemOffloadStrategy strategy = MustPlan(network.graph, Options(4 * kUnit));
  std::vector<PlanEvent> events;
  for (const OpIndex op : network.graph.ops.ids()) {
    for (const PlanEvent& event : strategy.PreComputeEvents(op)) events.push_back(event);
    events.push_back({.type = EventType::kCompute, .op = op});
    for (const PlanEvent& event : strategy.PostComputeEvents(op)) events.push_back(event);
  }
  EXPECT_TRUE(std::ranges::equal(events, strategy.plan().events));
  EXPECT_EQ(strategy.PreComputeEvents(OpIndex(0)).back().type, EventType::kMalloc);
}

TEST(StrategyTest, ObeysRulesForSingleTensors) {
  const Network network(200);
  const TensorId first = network.activations[0];
  PlanOptions roomy = Options(100 * kUnit);
  roomy.always_offload = {first, network.weight};
  const Plan forced = MustPlan(network.graph, roomy).plan();
  EXPECT_EQ(Count(forced, EventType::kSwapIn, first), 1);
  EXPECT_EQ(Count(forced, EventType::kSwapIn, network.activations[1]), 0);
  EXPECT_TRUE(forced.resident.empty());

  PlanOptions tight = Options(4 * kUnit);
  tight.never_offload = {first, network.weight};
  const Plan kept = MustPlan(network.graph, tight).plan();
  EXPECT_EQ(Count(kept, EventType::kMalloc, first), 1);
  EXPECT_EQ(Count(kept, EventType::kFree, network.weight), 0);
  tight.budget_bytes = 3 * kUnit;
  ExpectError(network.graph, tight, absl::StatusCode::kResourceExhausted, "4.00 MiB");
}

TEST(StrategyTest, SpanKeepsTheShortGapsAndCopiesSynchronously) {
  const Network network(200);
  PlanOptions options = Options(6 * kUnit);
  options.strategy = Strategy::kSpan;
  const MemOffloadStrategy strategy = MustPlan(network.graph, options);
  for (int layer = 0; layer < kLayers; ++layer) {
    EXPECT_EQ(Count(strategy.plan(), EventType::kSwapIn, network.activations[layer]),
              layer < 3 ? 1 : 0);
  }
  EXPECT_GE(strategy.prediction().stall_us, 400);
}

// Two tensors that stay pinned while they are in a group, with operands of every size beside them.
Graph Collective(bool second_group_reversed) {
  Graph graph;
  const TensorId a = graph.tensors.Add({"a", 300});
  const TensorId b = graph.tensors.Add({"b", 100});
  const TensorId c = graph.tensors.Add({"c", 512});
  const TensorId large = graph.tensors.Add({"large", 1024});
  graph.ops.Add({.writes = {a, b, c}});
  graph.ops.Add({.reads = {a, b, c}, .contiguous = {{{c, a, b}}}});
  graph.ops.Add({.writes = {large}});
  graph.ops.Add({.reads = {a, b},
                 .contiguous = {{second_group_reversed ? std::vector{b, a} : std::vector{a, b}}}});
  graph.pins = {{a, OpIndex(1), OpIndex(3)}, {b, OpIndex(1), OpIndex(3)}};
  return graph;
}

TEST(StrategyTest, PlacesPinnedGroupsAtTheLeastBudget) {
  const Graph graph = Collective(false);
  EXPECT_EQ(MustPlan(graph, Options(1792)).prediction().arena_bytes, 1792);
}

TEST(StrategyTest, NamesTheOpThatPinsMakeImpossible) {
  ExpectError(Collective(true), Options(kUnit), absl::StatusCode::kResourceExhausted, "pinned");
}

TEST(StrategyTest, KeepsAValueWhoseHoldEndsBeforeItIsOverwritten) {
  Graph graph;
  const TensorId held = graph.tensors.Add({"held", kUnit, TensorKind::kActivation, OpIndex(1)});
  const TensorId other = graph.tensors.Add({"other", kUnit});
  for (const TensorId result : {held, other, other, held}) {
    graph.ops.Add({.writes = {result}, .time_us = 10});
  }
  EXPECT_FALSE(MustPlan(graph, Options(2 * kUnit)).need_swap());
  EXPECT_EQ(Count(MustPlan(graph, Options(kUnit)).plan(), EventType::kSwapOut, held), 1);
}

TEST(StrategyTest, PlansAGraphWithoutOps) {
  Graph graph;
  graph.tensors.Add({"unused", kUnit, TensorKind::kParameter});
  EXPECT_TRUE(MustPlan(graph, Options(0)).plan().events.empty());
}

TEST(StrategyTest, RefusesBadOptions) {
  const Network network(1);
  constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
  ExpectError(network.graph, Options(-1), kInvalid, "budget of -1");
  ExpectError(network.graph, {.budget_bytes = kGiB, .effort = -1}, kInvalid, "effort");
  ExpectError(network.graph, {.budget_bytes = kGiB, .never_offload = {TensorId(99)}}, kInvalid,
              "tensor 99");
  ExpectError(
      network.graph,
      {.budget_bytes = kGiB, .always_offload = {network.weight}, .never_offload = {network.weight}},
      kInvalid, "weight");
}

TEST(StrategyTest, ReportsProgressAndCanBeCancelled) {
  const Network network(1);
  PlanOptions options = Options(4 * kUnit);
  std::vector<double> shares;
  options.progress = [&](double share) {
    shares.push_back(share);
    return true;
  };
  MustPlan(network.graph, options);
  EXPECT_TRUE(std::ranges::is_sorted(shares));
  EXPECT_LT(shares.front(), 1);
  EXPECT_EQ(shares.back(), 1);
  options.progress = [](double /*share*/) { return false; };
  ExpectError(network.graph, options, absl::StatusCode::kCancelled, "cancelled");
}

TEST(RestorableHoldTest, CostsNothingIfItEndsSoonAfterTheLastUse) {
  Network network(/*op_time_us=*/1);
  const Prediction unheld = MustPlan(network.graph, Options(7 * kUnit)).prediction();
  for (int layer = 0; layer < kLayers; ++layer) {
    const int last_use = (3 * kLayers) - layer;
    network.graph.tensors[network.activations[layer]].held_until = OpIndex(last_use + 1);
  }
  const Prediction held = MustPlan(network.graph, Options(8 * kUnit)).prediction();
  EXPECT_EQ(held.recomputed_ops, 0);
  for (const TensorId id : network.activations) network.graph.tensors[id].restorable_hold = true;
  // One more tensor is there at a time.
  const Prediction restorable = MustPlan(network.graph, Options(8 * kUnit)).prediction();
  EXPECT_GT(restorable.recomputed_ops, 0);
  EXPECT_LE(restorable.step_us, unheld.step_us);
  EXPECT_LT(restorable.step_us, held.step_us / 2);
}

TEST(RestorableHoldTest, LeavesAValueThatNoOpReadsAgainInAStore) {
  Graph graph;
  const TensorId held =
      graph.tensors.Add({"held", kUnit, TensorKind::kActivation, OpIndex(3), true});
  const TensorId other = graph.tensors.Add({"other", kUnit});
  graph.ops = {{"make", {}, {held}, 1, 0, true}, {"crowd", {}, {other}, 1}, {"idle"}, {"idle"}};
  const MemOffloadStrategy strategy = MustPlan(graph, Options(kUnit));
  EXPECT_EQ(Count(strategy.plan(), EventType::kSwapOut, held), 1);
  EXPECT_EQ(Count(strategy.plan(), EventType::kMalloc, held), 1);
}

}  // namespace
}  // namespace spillway
