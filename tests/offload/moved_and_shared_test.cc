// Plans that move ops, and whose tensors share host room, give the bytes of unlimited memory.

#include <cstdint>
#include <string>
#include <utility>

#include "gtest/gtest.h"
#include "offload/runtime.h"
#include "planner/check/footprint.h"
#include "planner/mem_offload_strategy.h"
#include "planner/search/placement/slot_layout.h"
#include "proto/op_order.h"
#include "tests/memory/test_util.h"
#include "tests/offload/rig.h"
#include "tests/support/random_graph.h"
#include "tests/support/random_plan.h"

namespace spillway {
namespace {

// The plan's slots overlap wherever they can, and its host budget has no byte to spare.
Plan Shared(const Graph& graph, Plan plan) {
  plan.host_budget_bytes = 0;
  plan = search::LayOutSlots(graph, std::move(plan), /*use_disk=*/false, {});
  plan.host_budget_bytes = StoreBytes(graph, plan, Store::kHost);
  return plan;
}

bool Shares(const Graph& graph, const Plan& plan) {
  return StoreBytes(graph, plan, Store::kHost) <
         StoreBytes(graph, WithRepeatsAndSlots(graph, plan), Store::kHost);
}

TEST(MovedAndShared, WastefulPlansRunInTheirHostBudget) {
  int sharing = 0;
  for (uint64_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    Rig rig(GraphWithEveryFeature(seed, 24), seed);
    const Plan plan = Shared(rig.graph, RandomPlan(seed, rig.graph));
    sharing += Shares(rig.graph, plan) ? 1 : 0;
    ASSERT_OK(rig.Follow(plan));
    const int64_t allocations = rig.device.counters().driver_allocations;
    for (const bool on_stream : {true, true, false}) {
      ASSERT_OK(rig.BeginStep(on_stream));
      for (const OpIndex op : rig.runtime->order()) ASSERT_OK(rig.RunOp(op));
      ASSERT_OK(rig.runtime->EndStep());
    }
    EXPECT_EQ(rig.device.counters().driver_allocations, allocations);
    ASSERT_OK(rig.Check());
    EXPECT_EQ(rig.runtime->counters().planned_steps, 3);
  }
  EXPECT_GT(sharing, 70);
}

TEST(MovedAndShared, AnAbortAtAnyOpLosesNothingAndThePlanResumes) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    Rig rig(GraphWithEveryFeature(seed, 14), seed);
    MemoryOptions memory;
    if (seed % 4 == 0) memory.swap_file = SmallSwapFile();
    ASSERT_OK(rig.Follow(Shared(rig.graph, RandomPlan(seed, rig.graph)), memory));
    for (const OpIndex last : rig.graph.ops.ids()) {
      SCOPED_TRACE(testing::Message() << "seed " << seed << ", op " << last.value());
      ASSERT_OK(rig.BeginStep());
      for (const OpIndex op : IndexRange(last)) ASSERT_OK(rig.RunOp(op));
      ASSERT_OK(rig.runtime->AbortStep());
      ASSERT_OK(rig.runtime->CheckInvariants());
      ASSERT_OK(rig.CheckPersistent());
    }
    ASSERT_OK(rig.RunStep());
    ASSERT_OK(rig.Check());
    EXPECT_EQ(rig.runtime->counters().planned_steps, 1);
    EXPECT_EQ(rig.runtime->counters().fallbacks, 0);
  }
}

TEST(MovedAndShared, ThePlannersPlansRunInTheLeastHostBudget) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    const Graph graph = RandomGraph(seed, {.ops = 12,
                                           .training = seed % 2 == 1,
                                           .untouched = 0,
                                           .movable = 0.3,
                                           .row_wise = seed % 4 < 2 ? 0.8 : 0});
    PlanOptions options = {
        .budget_bytes = FindLeastBudget(graph).bytes + (static_cast<Bytes>(seed % 3) * 16 * kKiB),
        .effort = 0,
        .host_budget_bytes = 0};
    if (const absl::Status refusal = MemOffloadStrategy::Create(graph, options).status();
        !refusal.ok()) {
      const std::string text(refusal.message());
      options.host_budget_bytes = std::stoll(text.substr(text.rfind('(') + 1));
    }
    Rig rig(graph, seed);
    ASSERT_OK(rig.Follow(Must(MemOffloadStrategy::Create(graph, options)).plan()));
    for (int step = 0; step < 2; ++step) ASSERT_OK(rig.RunStep());
    ASSERT_OK(rig.Check());
    ASSERT_OK(rig.executor->SupplyPersistent(*rig.runtime));
    ASSERT_OK(rig.RunStep());
    ASSERT_OK(rig.Check());
    EXPECT_EQ(rig.runtime->counters().planned_steps, 3);
  }
}

TEST(MovedAndShared, ThePlannersOrderGivesEachOpItsValues) {
  int moved = 0;
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    const Graph graph =
        RandomGraph(seed, {.ops = 30, .training = seed % 2 == 1, .movable = 0.6, .holds = 0.1});
    const MemOffloadStrategy strategy = Must(MemOffloadStrategy::Create(
        graph, {.budget_bytes = FindLeastBudget(graph).bytes + 4096,
                .hardware = {.h2d_bytes_per_s = 1e8, .d2h_bytes_per_s = 1e8},
                .effort = 0,
                .host_budget_bytes = 16 * kKiB,
                .use_disk = true}));
    Rig rig(graph, seed);
    ASSERT_OK(rig.Follow(strategy.plan()));
    ASSERT_EQ(rig.runtime->order(), strategy.order());
    for (int step = 0; step < 2; ++step) ASSERT_OK(rig.RunStep());
    ASSERT_OK(rig.Check());
    EXPECT_EQ(rig.runtime->counters().planned_steps, 2);
    if (!MovesOps(strategy.order())) continue;
    ++moved;
    // An executor that keeps to the graph's order is stopped before it runs the wrong op.
    ASSERT_OK(rig.BeginStep());
    OpIndex op;
    for (; strategy.order()[op] == op; ++op) ASSERT_OK(rig.RunOp(op));
    EXPECT_TRUE(Fails(rig.RunOp(op), absl::StatusCode::kFailedPrecondition,
                      Describe(graph, strategy.order()[op]) + " comes next"));
    ASSERT_OK(rig.runtime->AbortStep());
    ASSERT_OK(rig.CheckPersistent());
  }
  EXPECT_GT(moved, 20);
}

}  // namespace
}  // namespace spillway
