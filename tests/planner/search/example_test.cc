// The exact result of each stage of the search, for the example that planner/search/search.h draws.
// The figures here are those of the pictures in the stages' headers.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "base/bytes.h"
#include "gtest/gtest.h"
#include "planner/check/simulator.h"
#include "planner/check/verifier.h"
#include "planner/search/placement/hints.h"
#include "planner/search/placement/placer.h"
#include "planner/search/placement/schedule.h"
#include "planner/search/placement/unplaced_plan.h"
#include "planner/search/problem.h"
#include "planner/search/recompute/chains.h"
#include "planner/search/recompute/recompute_search.h"
#include "planner/search/recompute/versions.h"
#include "planner/search/residency/eviction_search.h"
#include "planner/search/residency/evictions.h"
#include "planner/search/residency/sequence_liveness.h"
#include "planner/search/residency/stalls.h"
#include "planner/search/residency/timeline.h"
#include "planner/search/search.h"
#include "tests/support/events.h"

namespace spillway::search {
namespace {

using by_hand::Compute;
using by_hand::Free;
using by_hand::In;
using by_hand::MakeOp;
using by_hand::Malloc;
using by_hand::Out;
using Lines = std::vector<std::string>;

constexpr int32_t kW = 0;
constexpr int32_t kA = 1;
constexpr int32_t kB = 2;
constexpr int32_t kC = 3;
constexpr int32_t kD = 4;
constexpr int32_t kE = 5;
constexpr Bytes kBudget = 5 * kMiB;
constexpr Ticks kUs = 1000;

Graph ExampleGraph() {
  return {.tensors = {{"w", kMiB, TensorKind::kParameter},
                      {"a", 2 * kMiB},
                      {"b", kMiB},
                      {"c", 2 * kMiB},
                      {"d", kMiB},
                      {"e", kMiB}},
          .ops = {MakeOp({kW}, {kA}, 10, /*recomputable=*/true), MakeOp({kA}, {kB}, 20),
                  MakeOp({kB}, {kC}, 20), MakeOp({kB, kC}, {kD}, 20), MakeOp({kA, kD}, {kE}, 20),
                  MakeOp({kW, kE}, {kW}, 20)}};
}

std::vector<Bytes> MiB(std::vector<Bytes> sizes) {
  for (Bytes& size : sizes) size *= kMiB;
  return sizes;
}

Sequence Ops(const std::vector<int32_t>& numbers) { return {numbers.begin(), numbers.end()}; }

class ExampleTest : public testing::Test {
 protected:
  const std::string& Name(TensorId tensor) const { return graph.tensors[tensor].name; }

  // The one that covers the peak.
  GapId GapOf(int32_t tensor) const {
    std::optional<GapId> found;
    for (const GapId id : liveness.gaps.ids()) {
      if (liveness.gaps[id].tensor == TensorId(tensor) && liveness.gaps[id].Covers(3)) found = id;
    }
    CHECK(found.has_value());
    return *found;
  }

  Evicted Without(const std::vector<int32_t>& tensors) const {
    Evicted evicted(liveness.gaps.size());
    for (const int32_t tensor : tensors) evicted[GapOf(tensor)] = 1;
    return evicted;
  }

  // The stages' results with `a` evicted.
  TimelineTrace Traced() const {
    TimelineTrace trace;
    Timeline(liveness).Run(Without({kA}), kBudget, &trace);
    return trace;
  }
  Schedule Scheduled() const { return RelaxedSchedule(liveness, Traced(), /*delay=*/0.5); }
  UnplacedPlan Unplaced() const { return OrderEvents(liveness, Without({kA}), Scheduled()); }
  UnplacedPlan Hinted() const {
    UnplacedPlan unplaced = Unplaced();
    EXPECT_EQ(AddHints(liveness, Cut::kAtPeak, {kBudget, 0}, unplaced), kBudget);
    return unplaced;
  }
  Plan Placed(const UnplacedPlan& unplaced) const {
    int64_t work = 0;
    const Plan plan = PlaceTensors(liveness, unplaced, StoreChoice(problem), {}, work).value();
    EXPECT_EQ(VerifyPlan(graph, plan), absl::OkStatus());
    return plan;
  }

  const Graph graph = ExampleGraph();
  const PlanOptions options = {.budget_bytes = kBudget,
                               .hardware = {.h2d_bytes_per_s = kMiB * 1e5,
                                            .d2h_bytes_per_s = kMiB * 1e5,
                                            .copy_latency_us = 0},
                               .effort = 0.1};
  const Problem problem{graph, options};
  const SequenceLiveness liveness{problem, problem.GraphOrder()};
};

TEST_F(ExampleTest, TheProblemHasTicksAndDistinctOperands) {
  EXPECT_EQ(problem.OpTime(OpIndex(0)), 10'000);
  EXPECT_EQ(problem.SwapOutTime(TensorId(kA), Store::kHost), 20'000);
  EXPECT_EQ(problem.SwapInTime(TensorId(kA), Store::kHost), 20'000);
  Lines operands;
  for (const auto& operand : problem.operands(OpIndex(5))) {
    operands.push_back(absl::StrCat(Name(operand.tensor), operand.reads ? " read" : "",
                                    operand.writes ? " written" : ""));
  }
  EXPECT_EQ(operands, (Lines{"w read written", "e read"}));
}

TEST_F(ExampleTest, LiveRangesAreCutIntoUsesAndGaps) {
  EXPECT_EQ(liveness.allocated, MiB({2, 1, 2, 1, 1, 0, 0}));
  EXPECT_EQ(liveness.live, MiB({3, 4, 6, 7, 5, 2, 1}));
  EXPECT_EQ(liveness.freed, MiB({0, 0, 0, 3, 3, 1, 0}));
  Lines gaps;
  for (const GapId id : liveness.gaps_by_start) {
    const Gap& gap = liveness.gaps[id];
    gaps.push_back(absl::StrCat(Name(gap.tensor), " ", gap.after, " to ", gap.before,
                                ", written at ", liveness.values[gap.value].written,
                                gap.is_head() ? ", head" : "", gap.is_tail() ? ", tail" : ""));
  }
  EXPECT_EQ(gaps, (Lines{"w -1 to 0, written at 5, head", "w 0 to 5, written at 5",
                         "a 1 to 4, written at 0", "w 5 to 6, written at 5, tail"}));
}

TEST_F(ExampleTest, BeladysRuleRanksTheWeightFirstButTakesItBack) {
  const Ranks ranks = RankGaps(liveness, {});
  EXPECT_NEAR(ranks[GapOf(kW)], 90.0 / 110, 1e-4);
  EXPECT_NEAR(ranks[GapOf(kA)], 70.0 / 110, 1e-4);
  EXPECT_EQ(BytesInUse(liveness, Without({kW, kA})), MiB({3, 3, 3, 4, 4, 2, 1}));
  EXPECT_EQ(BytesInUse(liveness, Without({kA})), MiB({3, 4, 4, 5, 5, 2, 1}));
  EXPECT_EQ(EvictByRank(liveness, {}, kBudget).evicted(), Without({kA}));
  EXPECT_EQ(EvictByRank(liveness, {}, 6 * kMiB).evicted(), Without({kW}));
}

TEST_F(ExampleTest, TheTimelineHidesTheSwapOutButWaitsForTheSwapIn) {
  Lines activities;
  for (const Activity& activity : Traced().activities) {
    const std::string what = activity.type == Activity::Type::kOp
                                 ? absl::StrCat("op ", activity.position)
                             : activity.type == Activity::Type::kSwapIn ? "in"
                                                                        : "out";
    activities.push_back(
        absl::StrCat(what, ": ", activity.start / kUs, " to ", activity.end / kUs));
  }
  EXPECT_EQ(activities, (Lines{"op 0: 0 to 10", "op 1: 10 to 30", "out: 10 to 30", "op 2: 30 to 50",
                               "op 3: 50 to 70", "in: 70 to 90", "op 4: 90 to 110",
                               "op 5: 110 to 130", "op 6: 130 to 130"}));
  const Timing timing = Timeline(liveness).Run(Without({kA}), kBudget);
  EXPECT_EQ(timing.step, (130 * kUs) + 1);  // The boundary takes a tick.
  EXPECT_EQ(timing.copying, 40 * kUs);
}

TEST_F(ExampleTest, TheStallNamesItsCopyAndWhereRoomIsShort) {
  const std::vector<Stall> stalls = FindStalls(liveness, Traced());
  ASSERT_EQ(stalls.size(), 1);
  EXPECT_EQ(stalls[0].lost, 20 * kUs);
  EXPECT_EQ(stalls[0].tight, std::vector<Position>{3});
  EXPECT_EQ(stalls[0].swap_ins, std::vector{GapOf(kA)});
  EXPECT_TRUE(stalls[0].swap_outs.empty());
}

TEST_F(ExampleTest, NoOtherEvictionsAreBetter) {
  EvictionSearch search(liveness, kBudget, {}, /*seed=*/0);
  search.TryPreferences(60);
  search.Refine(50);
  EXPECT_EQ(search.evicted(), Without({kA}));
  EXPECT_GT(search.TakeTally()[SearchMove::kEvictAtStall].tried, 0);
}

TEST_F(ExampleTest, PruningKeepsOnlyARepeatWhoseResultIsRead) {
  const Versions versions(problem);
  EXPECT_TRUE(versions.CanRepeat(OpIndex(0)));
  EXPECT_FALSE(versions.CanRepeat(OpIndex(1)));
  EXPECT_EQ(versions.Prune(Ops({0, 1, 2, 3, 0, 4, 5})), Ops({0, 1, 2, 3, 0, 4, 5}));
  EXPECT_EQ(versions.Prune(Ops({0, 1, 2, 3, 4, 0, 5})), problem.GraphOrder());
  EXPECT_EQ(Repeats(Ops({0, 1, 2, 3, 0, 4, 5})), std::vector<Position>{4});
}

TEST_F(ExampleTest, TheChainForTheGapIsItsWriter) {
  const Versions versions(problem);
  const RoomPrices prices(liveness, FindStalls(liveness, Traced()));
  EXPECT_NEAR(prices.Between(2, 4), 1, 1e-4);
  EXPECT_EQ(prices.Between(kBeforeStep, 3) + prices.Between(3, 6), 0);
  ChainFinder finder(versions, liveness, prices);
  const Chain chain = finder.Find(GapOf(kA), /*time_per_byte=*/0).value();
  EXPECT_EQ(chain.ops, Ops({0}));
  EXPECT_EQ(chain.before, 4);
  EXPECT_EQ(chain.time, 10 * kUs);
  EXPECT_NEAR(chain.saving / kMiB, 2, 1e-3);
  EXPECT_FALSE(finder.Find(GapOf(kW), /*time_per_byte=*/0).has_value());
}

TEST_F(ExampleTest, OneRepeatRemovesTheStall) {
  const Versions versions(problem);
  RecomputeSearch search(problem, versions, /*seed=*/0);
  search.SetBudget(kBudget);
  search.Descend(/*work=*/0);
  EXPECT_EQ(search.liveness().sequence, Ops({0, 1, 2, 3, 0, 4, 5}));
  EXPECT_EQ(search.liveness().live, MiB({3, 4, 4, 5, 4, 5, 2, 1}));
  EXPECT_EQ(search.timing().step, (120 * kUs) + 1);
  EXPECT_EQ(search.timing().copying, 0);
}

TEST_F(ExampleTest, TheScheduleHasNoSlack) {
  const Schedule schedule = Scheduled();
  std::vector<Ticks> starts;
  for (const Schedule::Op& op : schedule.ops) {
    starts.push_back(op.start / kUs);
    EXPECT_EQ(op.latest, op.start);
  }
  EXPECT_EQ(starts, (std::vector<Ticks>{0, 10, 30, 50, 90, 110, 130}));
  ASSERT_EQ(schedule.swap_outs.size(), 1);
  EXPECT_EQ(schedule.swap_outs[0].end, 30 * kUs);
  ASSERT_EQ(schedule.swap_ins.size(), 1);
  EXPECT_EQ(schedule.swap_ins[0].start, 70 * kUs);
  EXPECT_EQ(schedule.swap_ins[0].latest, 70 * kUs);
}

TEST_F(ExampleTest, TheEvictedTensorHasTwoAllocations) {
  Lines allocations;
  for (const Allocation& one : Unplaced().allocations) {
    allocations.push_back(absl::StrCat(Name(one.tensor), ": ", one.from / kUs, " to ", one.to / kUs,
                                       one.ends_stored ? ", evicted" : "",
                                       one.resumes ? ", resumed" : ""));
  }
  EXPECT_EQ(allocations, (Lines{"w: 0 to 130, resumed", "a: 0 to 30, evicted", "b: 10 to 70",
                                "c: 30 to 70", "d: 50 to 110", "a: 70 to 110", "e: 90 to 130"}));
}

TEST_F(ExampleTest, TheHintsFitTheBudget) {
  Lines hints;
  for (const Allocation& one : Hinted().allocations) {
    hints.push_back(absl::StrCat(Name(one.tensor), " at ", one.hint.offset / kMiB));
  }
  EXPECT_EQ(hints, (Lines{"w at 0", "a at 2", "b at 1", "c at 2", "d at 4", "a at 1", "e at 3"}));
}

TEST_F(ExampleTest, TheWrittenPlanFollowsTheHintsAndIsAsFastAsTheTimeline) {
  const Plan plan = Placed(Hinted());
  EXPECT_EQ(plan.resident, (std::vector<Resident>{{TensorId(kW), 0}}));
  const std::vector<std::vector<PlanEvent>> by_op = {
      {Malloc(kA, 2 * kMiB), Compute(0)},
      {Out(kA), Malloc(kB, kMiB), Compute(1)},
      {Free(kA), Malloc(kC, 2 * kMiB), Compute(2)},
      {Malloc(kD, 4 * kMiB), Compute(3)},
      {Free(kB), Free(kC), Malloc(kA, kMiB), In(kA), Malloc(kE, 3 * kMiB), Compute(4)},
      {Free(kA), Free(kD), Compute(5)},
      {Free(kE)}};
  IndexedVector<EventIndex, PlanEvent> events;
  for (const std::vector<PlanEvent>& some : by_op)
    events.insert(events.end(), some.begin(), some.end());
  EXPECT_EQ(plan.events, events);
  EXPECT_EQ(Simulate(graph, plan, options.hardware).step_us, 130);
}

TEST_F(ExampleTest, ThePlanIsValidEvenIfEveryHintIsZero) {
  EXPECT_EQ(Simulate(graph, Placed(Unplaced()), options.hardware).arena_bytes, kBudget);
}

TEST_F(ExampleTest, TheWholeSearchPrefersTheRepeatAndSaysWhy) {
  SearchStatistics statistics;
  const Plan plan = FindPlan(graph, options, {}, &statistics).value();
  EXPECT_EQ(Simulate(graph, plan, options.hardware).step_us, 120);
  std::vector<Stage> stages;
  for (const StageStatistics& stage : statistics) stages.push_back(stage.stage);
  // The bound shows that swapping alone cannot do as well, so that is not tried.
  ASSERT_EQ(stages, (std::vector{Stage::kRecomputation, Stage::kEviction, Stage::kPlacement}));
  EXPECT_NEAR(statistics[0].first_step_us, 130, 0.01);
  EXPECT_EQ(statistics[0].moves[SearchMove::kAddBatch].accepted, 1);
  EXPECT_EQ(statistics[0].moves[SearchMove::kAddBatch].gained_us, 10);
  EXPECT_EQ(statistics[2].last_step_us, 120);
}

}  // namespace
}  // namespace spillway::search
