#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "analysis/explain/explanation.h"
#include "analysis/explain/stalls.h"
#include "analysis/explain/tensor_history.h"
#include "gtest/gtest.h"
#include "planner/check/simulator.h"
#include "planner/check/verifier.h"
#include "proto/graph.h"
#include "proto/hardware.h"
#include "proto/plan.h"
#include "tests/proto/scratch.h"
#include "tests/support/events.h"
#include "tests/support/random_graph.h"
#include "tests/support/random_plan.h"

namespace spillway {
namespace {

using by_hand::Compute;
using by_hand::Free;
using by_hand::In;
using by_hand::MakeOp;
using by_hand::Malloc;
using by_hand::Move;
using by_hand::Out;

// Copying a tensor of 256 bytes takes 10 microseconds.
Hardware SlowLink() {
  return {.h2d_bytes_per_s = 25.6e6, .d2h_bytes_per_s = 25.6e6, .copy_latency_us = 0};
}

struct Example {
  Graph graph;
  Plan plan;

  auto Times() const {
    EXPECT_EQ(VerifyPlan(graph, plan), absl::OkStatus());
    return SimulateTimeline(graph, plan, SlowLink());
  }
  std::vector<Stall> Stalls() const { return FindStalls(graph, plan, Times()); }
  std::vector<Episode> History(int32_t tensor) const {
    return FollowTensor(graph, WithRepeatsAndSlots(graph, plan), SlowLink(), Times(),
                        TensorId(tensor));
  }
};

std::string Outline(const std::vector<Episode>& history) {
  return absl::StrJoin(history, " ", [](std::string* text, const Episode& episode) {
    absl::StrAppend(text, HappeningName(episode.happening), ":", SpaceName(episode.space));
  });
}

// Op 0 makes `a` and op 2 reads it. In between, `b` takes the only slot.
Example Swapped() {
  return {{.tensors = {{"a", 256}, {"b", 256}},
           .ops = {MakeOp({}, {0}, 1, true), MakeOp({}, {1}), MakeOp({0}, {})}},
          {.budget_bytes = 256,
           .events = {Malloc(0, 0), Compute(0), Out(0), Free(0), Malloc(1, 0), Compute(1), Free(1),
                      Malloc(0, 0), In(0), Compute(2), Free(0)}}};
}

TEST(StallsTest, TellsRoomFromValue) {
  const Example example = Swapped();
  const std::vector<Stall> stalls = example.Stalls();
  ASSERT_EQ(stalls.size(), 2);
  EXPECT_DOUBLE_EQ(stalls[0].start_us, 1);
  EXPECT_DOUBLE_EQ(stalls[0].end_us, 11);
  EXPECT_EQ(DescribeStall(example.graph, example.plan, stalls[0]),
            "op 1 needs the room freed by the store of tensor 0 (a)");
  EXPECT_DOUBLE_EQ(stalls[1].start_us, 12);
  EXPECT_EQ(DescribeStall(example.graph, example.plan, stalls[1]),
            "op 2 needs the load of tensor 0 (a)");
}

TEST(StallsTest, FollowsAChainAcrossQueues) {
  const Example example = {
      {.tensors = {{"a", 256}, {"x", 256, TensorKind::kInput}, {"y", 256, TensorKind::kInput}},
       .ops = {MakeOp({}, {0}), MakeOp({1, 2}, {})}},
      {.budget_bytes = 512,
       .events = {Malloc(0, 0), Compute(0), Out(0), Free(0), Malloc(1, 0), In(1), Malloc(2, 256),
                  In(2), Compute(1)}}};
  const std::vector<Stall> stalls = example.Stalls();
  ASSERT_EQ(stalls.size(), 1);
  EXPECT_DOUBLE_EQ(stalls[0].duration_us(), 30);
  std::string chain;
  for (const AwaitedCopy& copy : stalls[0].chain) {
    absl::StrAppend(&chain, WaitReasonName(copy.reason), ":", copy.event, " ");
  }
  EXPECT_EQ(chain, "value:7 queue:5 room:2 ");
}

TEST(StallsTest, LooksIntoTheStepBefore) {
  const Example example = {
      {.tensors = {{"w", 256, TensorKind::kParameter}}, .ops = {MakeOp({0}, {0})}},
      {.budget_bytes = 256, .resident = {{TensorId(0), 0}}, .events = {Compute(0), Out(0)}}};
  const std::vector<Stall> stalls = example.Stalls();
  ASSERT_EQ(stalls.size(), 1);
  EXPECT_EQ(DescribeStall(example.graph, example.plan, stalls[0]),
            "op 0 must not overtake the store of tensor 0 (w) in the step before");
  EXPECT_NEAR(stalls[0].chain[0].time.end_us, 10, 1e-9);
}

TEST(StallsTest, AccountForAllIdleTimeOfRandomPlans) {
  int64_t long_chains = 0;
  for (uint64_t seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    Example example = {RandomGraph(seed, WithEveryFeature())};
    example.plan = RandomPlan(seed, example.graph, {.disk = seed % 2 == 0 ? 0 : 0.3});
    const auto times = example.Times();
    double step_us = 0;
    double accounted_us = 0;
    for (const EventIndex index : example.plan.events.ids()) {
      if (QueueOf(example.plan.events[index]) != Queue::kCompute) continue;
      step_us = times[index].end_us;
      accounted_us += times[index].end_us - times[index].start_us;
    }
    for (const Stall& stall : example.Stalls()) {
      accounted_us += stall.duration_us();
      long_chains += stall.chain.size() > 2;
      // Each link ends just as its waiter starts, and together they span the stall.
      double start_us = stall.end_us;
      for (const AwaitedCopy& copy : stall.chain) {
        EXPECT_NEAR(copy.time.end_us, start_us, 1e-6);
        start_us = copy.time.start_us;
      }
      EXPECT_LE(start_us, stall.start_us + 1e-3);
    }
    EXPECT_NEAR(accounted_us, step_us, 1e-3);
  }
  EXPECT_GT(long_chains, 100);
}

TEST(TensorHistoryTest, NamesTheOpThatNeededTheRoom) {
  const std::vector<Episode> history = Swapped().History(0);
  ASSERT_EQ(Outline(history),
            "starts:nowhere written:device stored:device evicted:host loaded:device read:device "
            "released:nowhere");
  EXPECT_EQ(history[3].displaced_by, TensorId(1));
  EXPECT_EQ(history[3].for_op, OpIndex(1));
  EXPECT_EQ(history[3].reason, "op 1 needs its room for tensor 1 (b)");
  EXPECT_DOUBLE_EQ(history[3].time.end_us, 12);
  EXPECT_EQ(history[4].for_op, OpIndex(2));
}

TEST(TensorHistoryTest, DroppedAndRecomputed) {
  Example example = Swapped();
  example.plan.events = {Malloc(0, 0), Compute(0),   Free(0),    Malloc(1, 0), Compute(1),
                         Free(1),      Malloc(0, 0), Compute(0), Compute(2),   Free(0)};
  const std::vector<Episode> history = example.History(0);
  ASSERT_EQ(Outline(history),
            "starts:nowhere written:device dropped:nowhere recomputed:device read:device "
            "released:nowhere");
  EXPECT_EQ(history[2].for_op, OpIndex(1));
  EXPECT_EQ(history[3].reason, "by op 0, for op 2");
}

TEST(TensorHistoryTest, AHeldValueIsDroppedOnlyIfNoStoreHasIt) {
  Example example = Swapped();
  example.graph.tensors[TensorId(0)].held_until = OpIndex(2);
  example.graph.tensors[TensorId(0)].restorable_hold = true;
  example.plan.events = {Malloc(0, 0), Compute(0),   Free(0),    Malloc(1, 0), Compute(1),
                         Free(1),      Malloc(0, 0), Compute(0), Compute(2),   Free(0)};
  EXPECT_EQ(Outline(example.History(0)),
            "starts:nowhere written:device dropped:nowhere recomputed:device read:device "
            "released:nowhere");
  example.graph.tensors[TensorId(0)].held_until = OpIndex(1);
  example.plan.events.insert(example.plan.events.begin() + 2, Out(0));
  EXPECT_EQ(Outline(example.History(0)),
            "starts:nowhere written:device stored:device evicted:host recomputed:device "
            "read:device released:nowhere");
}

TEST(TensorHistoryTest, MovedKeptAndPinned) {
  Example example = Swapped();
  example.plan = {
      .budget_bytes = 512,
      .events = {Malloc(0, 0), Compute(0), Move(0, 256), Malloc(1, 0), Compute(1), Compute(2)}};
  std::vector<Episode> history = example.History(0);
  ASSERT_EQ(Outline(history), "starts:nowhere written:device moved:device kept:device read:device");
  EXPECT_EQ(history[2].offset, 256);
  EXPECT_EQ(history[2].displaced_by, TensorId(1));
  EXPECT_EQ(history[3].reason, "idle for 1 op; leaving and returning would take 20.0 us");

  example.graph.pins = {{TensorId(0), OpIndex(1), OpIndex(2)}};
  history = example.History(0);
  EXPECT_EQ(history[3].happening, Happening::kPinned);
}

TEST(TensorHistoryTest, AWeightWaitsOnDiskForTheNextStep) {
  const Example example = {{.tensors = {{"w", 256, TensorKind::kParameter}, {"b", 256}},
                            .ops = {MakeOp({}, {1}), MakeOp({0}, {})}},
                           {.budget_bytes = 256,
                            .starts_on_disk = {TensorId(0)},
                            .events = {Malloc(1, 0), Compute(0), Free(1), Malloc(0, 0),
                                       In(0, Store::kDisk), Compute(1), Free(0)}}};
  const std::vector<Episode> history = example.History(0);
  ASSERT_EQ(Outline(history), "starts:disk loaded:device read:device evicted:disk");
  EXPECT_EQ(history[3].reason, "op 0 in the next step needs its room for tensor 1 (b)");
}

TEST(TensorHistoryTest, AgreesWithRandomPlans) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    Example example = {RandomGraph(seed, WithEveryFeature())};
    example.plan = RandomPlan(seed, example.graph, {.disk = 0.2});
    const auto times = example.Times();
    for (const TensorId id : example.graph.tensors.ids()) {
      const std::vector<Episode> history =
          FollowTensor(example.graph, example.plan, SlowLink(), times, id);
      SCOPED_TRACE(absl::StrCat("seed ", seed, ", tensor ", id, ": ", Outline(history)));
      EXPECT_EQ(std::ranges::count(history, Happening::kLoaded, &Episode::happening),
                std::ranges::count_if(example.plan.events, [&](const PlanEvent& event) {
                  return event.type == EventType::kSwapIn && event.tensor == id;
                }));
      for (const Episode& episode : history) {
        EXPECT_EQ(episode.offset.has_value(), episode.space == MemorySpace::kDevice);
        EXPECT_LE(episode.time.start_us, episode.time.end_us);
        EXPECT_FALSE(episode.happening == Happening::kRead &&
                     episode.space != MemorySpace::kDevice);
        EXPECT_FALSE(episode.happening == Happening::kEvicted && episode.space == std::nullopt);
      }
    }
  }
}

TEST(ExplainTest, ShowsTheLongestStallsAndKeepsNamesInert) {
  Example example = Swapped();
  example.graph.tensors[TensorId(0)].name = "\x1b[2Ja";
  Hardware hardware = SlowLink();
  hardware.h2d_bytes_per_s /= 2;
  const Explanation explanation =
      Explain(example.graph, example.plan, {.hardware = hardware, .always_offload = {TensorId(0)}},
              {.tensors = {TensorId(0)}, .most_stalls = 1});
  EXPECT_EQ(explanation.stall_count, 2);
  ASSERT_EQ(explanation.longest_stalls.size(), 1);
  const Stall& longest = explanation.longest_stalls.front();
  EXPECT_EQ(longest.duration_us(), explanation.stall_us_by_reason.at(WaitReason::kValue));
  const std::string sentence = DescribeStall(example.graph, example.plan, longest);
  EXPECT_TRUE(Mentions(sentence, {"op 2 needs the load of"}));
  EXPECT_EQ(sentence.find('\x1b'), std::string::npos);
  const std::vector<Episode>& history = explanation.histories.at(0).episodes;
  const auto evicted = std::ranges::find(history, Happening::kEvicted, &Episode::happening);
  ASSERT_NE(evicted, history.end());
  EXPECT_EQ(evicted->displaced_by, TensorId(1));
  EXPECT_EQ(evicted->rule, Option::kAlwaysOffload);
}

}  // namespace
}  // namespace spillway
