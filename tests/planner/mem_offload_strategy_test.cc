#include "planner/mem_offload_strategy.h"

#include "absl/status/status.h"
#include "base/bytes.h"
#include "gtest/gtest.h"
#include "proto/graph.h"
#include "proto/plan.h"
#include "tests/support/events.h"

namespace spillway::by_hand {
namespace {

TEST(NeverOffloadTest, KeepsATensorFromItsLastOpToALaterPin) {
  Graph graph;
  graph.tensors = {{"kept", kMiB}, {"other", kMiB}};
  graph.ops = {MakeOp({}, {0}), MakeOp({}, {1}), MakeOp({}, {})};
  graph.pins = {{TensorId(0), OpIndex(2), OpIndex(2)}};
  EXPECT_TRUE(MemOffloadStrategy::Create(graph, {.budget_bytes = kMiB}).value().need_swap());
  EXPECT_TRUE(absl::IsResourceExhausted(
      MemOffloadStrategy::Create(graph, {.budget_bytes = kMiB, .never_offload = Ids({0})})
          .status()));
}

TEST(NeverOffloadTest, KeepsAPersistentTensorThatNoOpUses) {
  Graph graph;
  graph.tensors = {{"unused", kMiB, TensorKind::kParameter}, {"a", kMiB}};
  graph.ops = {MakeOp({}, {1})};
  const Plan plan =
      MemOffloadStrategy::Create(graph, {.budget_bytes = 2 * kMiB, .never_offload = Ids({0})})
          .value()
          .plan();
  ASSERT_EQ(plan.resident.size(), 1U);
  EXPECT_EQ(plan.resident[0].tensor, TensorId(0));
}

}  // namespace
}  // namespace spillway::by_hand
