#include "planner/graph_mem_statistic.h"

#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "base/bytes.h"
#include "gtest/gtest.h"
#include "proto/graph.h"
#include "tests/support/events.h"
#include "tests/support/random_graph.h"

namespace spillway::by_hand {
namespace {

using enum GraphMemStatistic::Access;
using enum MemEventType;

void Must(const absl::Status& status) { EXPECT_EQ(status, absl::OkStatus()); }

// Key 1 is a weight, and key 2 is what op 0 has made from it.
GraphMemStatistic AfterOneOp() {
  GraphMemStatistic statistic;
  Must(statistic.Init(1, {"w", 512, TensorKind::kParameter}).status());
  Must(statistic.Malloc(2, {"a", 100}).status());
  Must(statistic.Get(1, kRead));
  Must(statistic.Get(2, kWrite));
  Must(statistic.Compute({.time_us = 1}).status());
  return statistic;
}

TEST(GraphMemStatisticTest, RoundTripsAGraph) {
  for (uint64_t seed = 0; seed < 50; ++seed) {
    const Graph graph = RandomGraph(seed, WithEveryFeature({.parts = 0.3, .lookups = 0.2}));
    EXPECT_TRUE(GraphMemStatistic::FromGraph(graph).value().ToGraph().value() == graph) << seed;
  }
}

TEST(GraphMemStatisticTest, AddsUpThePartsThatAStepWrites) {
  GraphMemStatistic statistic = AfterOneOp();
  const auto changed = [&] { return statistic.ToGraph().value().tensors.front().changed_bytes; };
  EXPECT_EQ(changed(), std::nullopt);
  Must(statistic.WritePart(1, 100));
  Must(statistic.Get(2, kRead));
  Must(statistic.Compute({}).status());
  EXPECT_EQ(statistic.ToGraph().value().ops.back(), MakeOp({1, 0}, {0}, 0));
  EXPECT_EQ(changed(), 100);
  Must(statistic.WritePart(1, 50));
  Must(statistic.Compute({}).status());
  EXPECT_EQ(changed(), 150);
  Must(statistic.Get(1, kUpdate));
  Must(statistic.Compute({}).status());
  EXPECT_EQ(changed(), 512);
  Must(statistic.WritePart(1, 50));
  Must(statistic.Compute({}).status());
  EXPECT_EQ(changed(), 512);
}

TEST(GraphMemStatisticTest, OnlyLaterPartsOfANewTensorReadIt) {
  GraphMemStatistic statistic = AfterOneOp();
  Must(statistic.Malloc(3, {"b", 100}).status());
  for (int part = 0; part < 2; ++part) {
    Must(statistic.WritePart(3, 50));
    Must(statistic.Compute({}).status());
  }
  const Graph graph = statistic.ToGraph().value();
  EXPECT_EQ(graph.ops[OpIndex(1)], MakeOp({}, {2}, 0));
  EXPECT_EQ(graph.ops[OpIndex(2)], MakeOp({2}, {2}, 0));
  EXPECT_EQ(graph.tensors.back().changed_bytes, std::nullopt);
}

TEST(GraphMemStatisticTest, ALookupWritesItsResultAndIsNotRecomputable) {
  GraphMemStatistic statistic = AfterOneOp();
  Must(statistic.Malloc(3, {"rows", 64}).status());
  Must(statistic.LookUp(1, 3));
  Must(statistic.Compute({.recomputable = true}).status());
  const Op expected = {.writes = Ids({2}), .lookups = {{TensorId(0), TensorId(2)}}};
  EXPECT_EQ(statistic.ToGraph().value().ops.back(), expected);
}

TEST(GraphMemStatisticTest, RefusesBadPartsAndLookups) {
  GraphMemStatistic statistic = AfterOneOp();
  for (const absl::Status& status : {statistic.WritePart(1, -1), statistic.WritePart(1, 513),
                                     statistic.LookUp(2, 2), statistic.LookUp(1, 1)}) {
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << status;
  }
  for (const absl::Status& status :
       {statistic.WritePart(9, 1), statistic.LookUp(9, 2), statistic.LookUp(1, 9),
        statistic.Compute({.lookups = {{TensorId(0), TensorId(1)}}}).status()}) {
    EXPECT_TRUE(absl::IsFailedPrecondition(status)) << status;
  }
  EXPECT_TRUE(statistic.ToGraph().value() == AfterOneOp().ToGraph().value());
}

TEST(GraphMemStatisticTest, RefusesAnIllFormedGraph) {
  const Graph graph{.ops = {MakeOp({0}, {})}};
  EXPECT_TRUE(absl::IsInvalidArgument(GraphMemStatistic::FromGraph(graph).status()));
}

TEST(GraphMemStatisticTest, RecordsAnExecutorThatReusesAnAddress) {
  const int storage = 0;
  GraphMemStatistic statistic = AfterOneOp();
  statistic.SetName("step");
  Must(statistic.Malloc(&storage, {"b", 60}).status());
  Must(statistic.Pin(1));
  Must(statistic.Get(2, kRead));
  Must(statistic.Get(2, kUpdate));
  Must(statistic.Get(&storage, kWrite));
  Must(statistic.Contiguous(std::array<MemKey, 2>{&storage, 2}, std::array<Bytes, 2>{64, 100}));
  Must(statistic.Compute({.recomputable = true}).status());
  Must(statistic.Free(&storage));
  Must(statistic.Unpin(1));
  Must(statistic.Malloc(&storage, {"y", 8, TensorKind::kOutput}).status());
  Must(statistic.Pin(2));
  Must(statistic.Get(&storage, kWrite));
  Must(statistic.Compute({.time_us = 1}).status());
  Must(statistic.SetComputeTime(OpIndex(1), 7));

  Graph expected{.name = "step"};
  expected.tensors = {
      {"w", 512, TensorKind::kParameter}, {"a", 100}, {"b", 60}, {"y", 8, TensorKind::kOutput}};
  expected.ops = {MakeOp({0}, {1}), MakeOp({1, 1}, {1, 2}, 7, true), MakeOp({}, {3})};
  expected.ops[OpIndex(1)].contiguous = {{Ids({2, 1}), {64, 100}}};
  expected.pins = {{TensorId(0), OpIndex(1), OpIndex(1)}, {TensorId(1), OpIndex(2), OpIndex(2)}};
  EXPECT_TRUE(statistic.ToGraph().value() == expected);
  EXPECT_EQ(statistic.Find(&storage).value(), TensorId(3));
  EXPECT_EQ(statistic.compute_time_us(OpIndex(1)), 7);
  EXPECT_EQ(statistic.contiguous(OpIndex(1)).size(), 1U);
}

TEST(GraphMemStatisticTest, ALateFreeHoldsOnlyOnRequest) {
  const auto held_until = [](int later_ops, GraphMemStatistic::LateFree late_free) {
    GraphMemStatistic statistic = AfterOneOp();
    for (int op = 0; op < later_ops; ++op) Must(statistic.Compute({}).status());
    Must(statistic.Free(2, late_free));
    return statistic.ToGraph().value().tensors[TensorId(1)].held_until;
  };
  EXPECT_EQ(held_until(2, GraphMemStatistic::LateFree::kHold), OpIndex(2));
  EXPECT_FALSE(held_until(0, GraphMemStatistic::LateFree::kHold));
  EXPECT_FALSE(held_until(2, GraphMemStatistic::LateFree::kIgnore));
}

TEST(GraphMemStatisticTest, AHoldIsRestorableOnlyOnRequest) {
  using enum GraphMemStatistic::LateFree;
  for (const auto late_free : {kHold, kRestorableHold}) {
    GraphMemStatistic statistic = AfterOneOp();
    Must(statistic.Compute({}).status());
    Must(statistic.Free(2, late_free));
    const Tensor held = statistic.ToGraph().value().tensors[TensorId(1)];
    EXPECT_EQ(held.held_until, OpIndex(1));
    EXPECT_EQ(held.restorable_hold, late_free == kRestorableHold);
  }
}

TEST(GraphMemStatisticTest, HoldsOverwrittenValuesOnlyOnRequest) {
  const auto record = [](bool on_request) {
    GraphMemStatistic statistic = AfterOneOp();
    if (on_request) statistic.HoldOverwrittenValues();
    Must(statistic.Add(3, {"updated", 1, TensorKind::kBuffer}).status());
    Must(statistic.Add(4, {"new", 1}).status());
    for (const int key : {1, 2, 3, 4, 4}) Must(statistic.Get(key, kWrite));
    Must(statistic.Get(3, kRead));
    Must(statistic.Compute({}).status());
    Must(statistic.Free(2));
    Must(statistic.Compute({}).status());
    return statistic.ToGraph().value().tensors;
  };
  Graph expected;
  expected.tensors = {{"w", 512, TensorKind::kParameter},
                      {"a", 100},
                      {"updated", 1, TensorKind::kBuffer},
                      {"new", 1}};
  EXPECT_TRUE(record(false) == expected.tensors);
  expected.tensors[TensorId(0)] = {"w", 512, TensorKind::kParameter, OpIndex(2), true};
  expected.tensors[TensorId(1)] = {"a", 100, TensorKind::kActivation, OpIndex(1), true};
  EXPECT_TRUE(record(true) == expected.tensors);
}

TEST(GraphMemStatisticTest, AddsPinsAfterwards) {
  GraphMemStatistic statistic = AfterOneOp();
  Must(statistic.Compute({}).status());
  Must(statistic.Free(2));
  const TensorId a(1);
  const std::vector<Pin> pins = {{a, OpIndex(1), OpIndex(1)}, {a, OpIndex(0), OpIndex(1)}};
  for (const Pin& pin : pins) Must(statistic.AddPin(pin));
  EXPECT_TRUE(absl::IsInvalidArgument(statistic.AddPin({a, OpIndex(1), OpIndex(0)})));
  EXPECT_TRUE(absl::IsFailedPrecondition(statistic.AddPin({a, OpIndex(1), OpIndex(2)})));
  EXPECT_TRUE(absl::IsFailedPrecondition(statistic.AddPin({.tensor = TensorId(2)})));
  EXPECT_EQ(statistic.ToGraph().value().pins, pins);
}

TEST(GraphMemStatisticTest, ListsEventsAndPriorities) {
  GraphMemStatistic statistic = AfterOneOp();
  Must(statistic.Get(2, kUpdate));
  Must(statistic.Compute({}).status());
  const TensorId w(0);
  const TensorId a(1);
  const auto events = statistic.Events();
  EXPECT_EQ(events[OpIndex(0)],
            std::vector<MemEvent>({{kInit, w}, {kMalloc, a}, {kGet, w}, {kGet, a}}));
  EXPECT_EQ(events[OpIndex(1)], std::vector<MemEvent>({{kGet, a}, {kFree, a}}));
  EXPECT_EQ(statistic.priority(w), MemPriority::kHigh);
  EXPECT_EQ(statistic.priority(a), MemPriority::kLow);
}

TEST(GraphMemStatisticTest, MisuseIsAnErrorAndChangesNothing) {
  GraphMemStatistic statistic = AfterOneOp();
  Must(statistic.Malloc(3, {"b", 100}).status());
  Must(statistic.Get(3, kWrite));
  Must(statistic.Pin(1));
  GraphMemStatistic untouched = statistic;

  for (const absl::Status& status :
       {statistic.Init(9, {"activation"}).status(),
        statistic.Malloc(9, {"input", 1, TensorKind::kInput}).status(),
        statistic.Malloc(2, {"taken key"}).status(), statistic.Get(9, kRead),
        statistic.Get(3, kRead), statistic.Contiguous(std::array<MemKey, 2>{3, 2}),
        statistic.Pin(1), statistic.Unpin(2), statistic.Free(1), statistic.Free(3),
        statistic.Free(9), statistic.Find(9).status(), statistic.SetComputeTime(OpIndex(1), 1),
        statistic.Compute(MakeOp({0}, {})).status(), statistic.ToGraph().status()}) {
    EXPECT_TRUE(absl::IsFailedPrecondition(status)) << status;
  }
  for (const absl::Status& status :
       {statistic.Malloc(9, {"negative", -1}).status(),
        statistic.Compute({.time_us = std::nan("")}).status(),
        statistic.SetComputeTime(OpIndex(0), -1), statistic.Contiguous(std::array<MemKey, 2>{3, 3}),
        statistic.Contiguous(std::array<MemKey, 1>{3}, std::array<Bytes, 1>{99}),
        statistic.Contiguous(std::array<MemKey, 1>{3}, std::array<Bytes, 2>{100, 100})}) {
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << status;
  }
  Must(statistic.Compute({}).status());
  Must(untouched.Compute({}).status());
  EXPECT_TRUE(statistic.ToGraph().value() == untouched.ToGraph().value());
}

}  // namespace
}  // namespace spillway::by_hand
