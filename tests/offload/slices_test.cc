// Ops that run a slice at a time give the bytes of whole ones.

#include "proto/slices.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/random.h"
#include "gtest/gtest.h"
#include "offload/runtime.h"
#include "planner/check/footprint.h"
#include "planner/check/verifier.h"
#include "planner/mem_offload_strategy.h"
#include "proto/validate.h"
#include "tests/memory/test_util.h"
#include "tests/offload/rig.h"
#include "tests/support/events.h"
#include "tests/support/random_graph.h"

namespace spillway {
namespace {

using by_hand::Ids;
using by_hand::MakeOp;

constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;

// a = f(x); b = g(a, w); c = h(b, x); y = sum(c). Only g and h work row by row.
Graph Chain() {
  Graph graph = {
      .tensors = {{"x", 1280, TensorKind::kInput},
                  {"w", 100, TensorKind::kParameter},
                  {"a", 5120},
                  {"b", 5120},
                  {"c", 5120},
                  {"y", 4, TensorKind::kOutput}},
      .ops = {MakeOp({0}, {2}), MakeOp({2, 1}, {3}, 10), MakeOp({3, 0}, {4}), MakeOp({4}, {5})}};
  graph.ops[OpIndex(1)].rows = 5;
  graph.ops[OpIndex(1)].whole_reads = Ids({1});
  graph.ops[OpIndex(2)].rows = 10;
  return graph;
}

Slicing InTwo() { return {.rows = 5, .slice_rows = 3, .chains = {{OpIndex(1), OpIndex(2)}}}; }

TEST(Slices, AChainRunsOneSliceAtATime) {
  const SlicedGraph sliced = Must(Slice(Chain(), InTwo()));
  ASSERT_EQ(sliced.graph.ops.size(), 6);
  EXPECT_EQ(sliced.pieces[TensorId(2)], Ids({2, 6}));
  EXPECT_EQ(sliced.graph.tensors[TensorId(2)].bytes, 3072);
  EXPECT_EQ(sliced.graph.tensors[TensorId(6)].bytes, 2048);
  EXPECT_EQ(sliced.graph.ops[OpIndex(0)].contiguous.at(0).tensors, Ids({2, 6}));
  EXPECT_EQ(sliced.graph.ops[OpIndex(3)].reads, Ids({6, 1}));
  EXPECT_EQ(sliced.graph.ops[OpIndex(3)].time_us, 4);
  const OpSlice& last = sliced.slices[OpIndex(4)];
  EXPECT_EQ(last.op, OpIndex(2));
  EXPECT_EQ(last.first_row, 6);
  EXPECT_EQ(last.row_count, 4);
  EXPECT_EQ(last.read_offsets, (std::vector<Bytes>{0, 768}));
}

TEST(Slices, WhatAGraphDoesNotAllowIsRefused) {
  const auto refusal = [](auto edit) {
    Graph graph = Chain();
    Slicing slicing = InTwo();
    edit(graph, slicing);
    absl::Status status = ValidateGraph(graph);
    return status.ok() ? VerifyPlan(graph, {.slicing = slicing, .version = 2}) : status;
  };
  EXPECT_TRUE(Fails(refusal([](Graph& g, Slicing&) { g.ops[OpIndex(1)].rows = 3; }), kInvalid,
                    "do not divide"));
  EXPECT_TRUE(Fails(refusal([](Graph& g, Slicing&) { g.ops[OpIndex(1)].rows = 0; }), kInvalid,
                    "positive number"));
  EXPECT_TRUE(Fails(refusal([](Graph& g, Slicing&) { g.ops[OpIndex(1)].whole_reads = Ids({0}); }),
                    kInvalid, "does not read"));
  EXPECT_TRUE(Fails(refusal([](Graph& g, Slicing&) { g.ops[OpIndex(2)].whole_reads = Ids({3}); }),
                    kInvalid, "reads all of"));
  EXPECT_TRUE(
      Fails(refusal([](Graph& g, Slicing&) { g.tensors[TensorId(4)].kind = TensorKind::kOutput; }),
            kInvalid, "cannot be cut"));
  EXPECT_TRUE(Fails(refusal([](Graph& g, Slicing&) { g.tensors[TensorId(0)].bytes = 640; }),
                    kInvalid, "no multiple of 256"));
  EXPECT_TRUE(Fails(refusal([](Graph&, Slicing& s) { s.slice_rows = 0; }), kInvalid, "from 2 to"));
  EXPECT_TRUE(Fails(refusal([](Graph&, Slicing& s) { s.rows = 4; }), kInvalid, "no multiple of 4"));
  EXPECT_TRUE(Fails(refusal([](Graph&, Slicing& s) { s.chains[0].last_op = OpIndex(3); }), kInvalid,
                    "row by row"));
  EXPECT_TRUE(Fails(refusal([](Graph&, Slicing& s) { s.chains[0].last_op = OpIndex(9); }), kInvalid,
                    "outside the graph"));
}

TEST(Slices, LowerTheLeastBudgetAndAreUsedOnlyWhereTheyHelp) {
  Graph graph = Chain();
  graph.tensors[TensorId(4)].held_until = OpIndex(3);
  const Footprint least = FindLeastBudget(graph);
  EXPECT_EQ(least.bytes, 5120 + 1280);
  EXPECT_EQ(least.op, OpIndex(0));
  EXPECT_FALSE(Must(MemOffloadStrategy::Create(graph, {.budget_bytes = kMiB})).plan().slicing);
  Rig rig(graph, 0);
  ASSERT_OK(rig.Follow(
      Must(MemOffloadStrategy::Create(graph, {.budget_bytes = least.bytes, .effort = 0})).plan()));
  ASSERT_OK(rig.BeginStep());
  for (const OpIndex op : rig.runtime->order()) {
    if (op == OpIndex(3)) {
      ASSERT_OK(rig.executor->CheckValue(*rig.runtime, TensorId(4)));
      Data all(5120);
      Data part(1500);
      ASSERT_OK(rig.runtime->Read(TensorId(4), all));
      ASSERT_OK(rig.runtime->Read(TensorId(4), part, 2000));
      EXPECT_TRUE(std::equal(part.begin(), part.end(), all.begin() + 2000));
      EXPECT_TRUE(Fails(rig.runtime->Read(TensorId(4), part, 4000), kInvalid, "cannot be read"));
    }
    ASSERT_OK(rig.RunOp(op));
  }
  ASSERT_OK(rig.runtime->EndStep());
  ASSERT_OK(rig.Check());
}

TEST(Slices, ThePlannersPlansRunDownToTheLeastBudget) {
  int sliced = 0;
  for (uint64_t seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    const Graph graph = RandomGraph(seed, {.ops = 12,
                                           .training = seed % 4 == 3,
                                           .max_tensor_bytes = 16'000,
                                           .movable = seed % 2 == 0 ? 0 : 0.5,
                                           .row_wise = 0.9,
                                           .groups = 0.05,
                                           .holds = 0.2});
    const Bytes budget = FindLeastBudget(graph).bytes + (static_cast<Bytes>(seed % 3) * 4096);
    const MemOffloadStrategy strategy = Must(MemOffloadStrategy::Create(
        graph, {.budget_bytes = budget,
                .hardware = {.h2d_bytes_per_s = 1e8, .d2h_bytes_per_s = 1e8},
                .effort = 0}));
    EXPECT_GE(strategy.prediction().step_us * (1 + 1e-9), strategy.certificate().bound_us);
    if (!strategy.plan().slicing) continue;
    ++sliced;
    Rig rig(graph, seed);
    ASSERT_OK(rig.Follow(strategy.plan()));
    ASSERT_OK(rig.BeginStep());
    const OpIndex aborted_at(Random(seed).Below(rig.runtime->order().next_id().value()));
    for (const OpIndex place : IndexRange(aborted_at))
      ASSERT_OK(rig.RunOp(rig.runtime->order()[place]));
    ASSERT_OK(rig.runtime->AbortStep());
    ASSERT_OK(rig.CheckPersistent());
    for (const bool on_stream : {true, false}) ASSERT_OK(rig.RunStep(on_stream));
    ASSERT_OK(rig.Check());
    EXPECT_EQ(rig.runtime->counters().planned_steps, 2);
  }
  EXPECT_GT(sliced, 40);
}

}  // namespace
}  // namespace spillway
