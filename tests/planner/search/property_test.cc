// Properties of the plans for seeded random graphs.

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "base/random.h"
#include "gtest/gtest.h"
#include "planner/check/footprint.h"
#include "planner/check/verifier.h"
#include "planner/mem_offload_strategy.h"
#include "planner/search/residency/memory_profile.h"
#include "proto/op_order.h"
#include "proto/validate.h"
#include "tests/support/random_graph.h"

namespace spillway {
namespace {

// A third of the time the least budget. The link is slow enough, beside the random graphs' ops,
// that copies and recomputation both matter.
PlanOptions RandomOptions(const Graph& graph, uint64_t seed) {
  const Bytes least = FindLeastBudget(graph).bytes;
  const Bytes spare = seed % 3 == 0 ? 0 : Random(seed).Below(FindPeak(graph).bytes - least + 1);
  return {.budget_bytes = least + spare,
          .hardware = {.h2d_bytes_per_s = 2e8,
                       .d2h_bytes_per_s = 1e8,
                       .move_bytes_per_s = 2e9,
                       .copy_latency_us = 1,
                       .disk_read_bytes_per_s = 5e7,
                       .disk_write_bytes_per_s = 4e7,
                       .disk_latency_us = 5},
          .effort = seed % 5 == 0 ? 0.01 : 0};
}

void ExpectNoValueStoredTwice(const Graph& graph, const Plan& plan) {
  IndexedVector<TensorId, bool> stored(graph.tensors.size());
  for (const PlanEvent& event : plan.events) {
    if (event.type == EventType::kCompute) {
      for (const TensorId tensor : graph.ops[event.op].writes) stored[tensor] = false;
    } else if (event.type == EventType::kSwapOut || event.type == EventType::kSwapIn) {
      EXPECT_FALSE(event.type == EventType::kSwapOut && stored[event.tensor])
          << Describe(graph, event.tensor);
      stored[event.tensor] = true;
    }
  }
}

Prediction ExpectGoodPlan(const Graph& graph, const PlanOptions& options) {
  const auto strategy = MemOffloadStrategy::Create(graph, options);
  EXPECT_EQ(strategy.status(), absl::OkStatus());
  if (!strategy.ok()) return {};
  EXPECT_EQ(VerifyPlan(graph, strategy->plan()), absl::OkStatus());
  EXPECT_GE(strategy->prediction().step_us * (1 + 1e-9), strategy->certificate().bound_us);
  ExpectNoValueStoredTwice(graph, strategy->plan());
  return strategy->prediction();
}

TEST(PlannerPropertyTest, PlansDownToTheLeastBudget) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    const int ops = 3 + static_cast<int>(seed % 47);
    const Graph graph =
        RandomGraph(seed, {.ops = ops, .training = seed % 2 == 0, .packed = 0.4, .holds = 0.1});
    PlanOptions options = RandomOptions(graph, seed);
    if (seed % 7 == 0) options.strategy = Strategy::kSpan;
    if (seed % 4 == 1) options.always_offload = {TensorId(0), TensorId(2)};
    ExpectGoodPlan(graph, options);
  }
}

TEST(PlannerPropertyTest, PlansAroundPins) {
  for (uint64_t seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    const Graph graph = RandomGraph(seed, WithEveryFeature({.ops = 25, .training = seed % 2 == 0}));
    ExpectGoodPlan(graph, RandomOptions(graph, seed));
  }
}

// Holds end anywhere, also before a tensor is overwritten or last read.
TEST(PlannerPropertyTest, RecomputesWhatIsHeldOnlyIfTheHoldIsRestorable) {
  int64_t held_results = 0;
  for (uint64_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    Graph graph = RandomGraph(seed, {.ops = 30,
                                     .training = seed % 4 != 0,
                                     .overwrites = 0.3,
                                     .extra_outputs = 0.4,
                                     .recomputable = 0.9,
                                     .pins = seed % 7 == 0 ? 0.1 : 0,
                                     .holds = 0.8,
                                     .restorable = 0.8});
    Random random(seed);
    for (Tensor& tensor : graph.tensors) {
      if (!tensor.held_until || random.Chance(0.5)) continue;
      tensor.held_until = OpIndex(random.Below(tensor.held_until->value() + 1));
    }
    const auto strategy = MemOffloadStrategy::Create(graph, RandomOptions(graph, seed));
    ASSERT_EQ(strategy.status(), absl::OkStatus());
    ASSERT_EQ(VerifyPlan(graph, strategy->plan()), absl::OkStatus());
    EXPECT_GE(strategy->prediction().step_us * (1 + 1e-9), strategy->certificate().bound_us);
    OpIndex next_new(0);
    for (const PlanEvent& event : strategy->plan().events) {
      if (event.type != EventType::kCompute) continue;
      if (event.op == next_new) {
        ++next_new;
        continue;
      }
      for (const TensorId id : graph.ops[event.op].writes) {
        if (!graph.tensors[id].held_until) continue;
        EXPECT_TRUE(graph.tensors[id].restorable_hold) << Describe(graph, id);
        ++held_results;
      }
    }
  }
  EXPECT_GT(held_results, 100);
}

TEST(PlannerPropertyTest, KeepsHostCopiesWithinTheHostBudget) {
  Bytes host_bytes = 0;
  Bytes disk_bytes = 0;
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    const Graph graph = RandomGraph(seed, {.ops = 30, .training = seed % 2 == 0});
    PlanOptions options = RandomOptions(graph, seed);
    const Bytes host_budget = static_cast<Bytes>(seed % 4) * 3000;
    options.host_budget_bytes = host_budget;
    options.use_disk = true;
    const Prediction prediction = ExpectGoodPlan(graph, options);
    EXPECT_LE(prediction.host_bytes, host_budget);
    host_bytes += prediction.host_bytes;
    disk_bytes += prediction.disk_bytes;
  }
  EXPECT_GT(host_bytes, 0);
  EXPECT_GT(disk_bytes, 0);
}

// About half of the persistent tensors that no op writes.
std::vector<TensorId> SomeInFiles(const Graph& graph, uint64_t seed) {
  Random random(seed);
  std::vector<TensorId> in_files;
  for (const TensorId id : graph.tensors.ids()) {
    if (IsPersistent(graph.tensors[id].kind) && random.Chance(0.5)) in_files.push_back(id);
  }
  for (const Op& op : graph.ops) {
    for (const TensorId id : op.writes) std::erase(in_files, id);
  }
  return in_files;
}

TEST(PlannerPropertyTest, PlansPartsLookupsAndFiles) {
  int loads_from_files = 0;
  int sliced = 0;
  for (uint64_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    const RandomGraphOptions kind = {.ops = 25,
                                     .training = seed % 4 == 0,
                                     .movable = seed % 7 == 0 ? 0.5 : 0,
                                     .row_wise = seed % 3 == 0 ? 0.9 : 0,
                                     .parts = 0.5,
                                     .lookups = 0.2};
    const Graph graph = RandomGraph(seed, seed % 8 == 1 ? WithEveryFeature(kind) : kind);
    PlanOptions options = RandomOptions(graph, seed);
    options.in_files = SomeInFiles(graph, seed);
    options.use_disk = seed % 11 < 7;
    if (options.use_disk) options.host_budget_bytes = static_cast<Bytes>(seed % 11 / 2) * 3000;
    const auto strategy = MemOffloadStrategy::Create(graph, options);
    ASSERT_EQ(strategy.status(), absl::OkStatus());
    const Plan& plan = strategy->plan();
    ASSERT_EQ(VerifyPlan(graph, plan), absl::OkStatus());
    EXPECT_EQ(plan.budget_bytes, options.budget_bytes);
    EXPECT_GE(strategy->prediction().step_us * (1 + 1e-9), strategy->certificate().bound_us);
    for (const TensorId id : options.in_files) {
      EXPECT_EQ(std::ranges::count(plan.starts_on_disk, id), 1);
    }
    for (const PlanEvent& event : plan.events) {
      if (!IsSwap(event)) continue;
      const bool in_file = std::ranges::count(options.in_files, event.tensor) > 0;
      EXPECT_TRUE(in_file ? event.type == EventType::kSwapIn && event.store == Store::kDisk
                          : options.use_disk || event.store == Store::kHost);
      loads_from_files += in_file ? 1 : 0;
      sliced += in_file && plan.slicing ? 1 : 0;
    }
  }
  EXPECT_GT(loads_from_files, 200);
  EXPECT_GT(sliced, 0);
}

TEST(PlannerPropertyTest, MeetsTheHostBudgetThatItUsedOrNamed) {
  int refusals = 0;
  int shared = 0;
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    const Graph graph = RandomGraph(seed, {.ops = 30, .training = seed % 2 == 0, .holds = 0.1});
    PlanOptions options = RandomOptions(graph, seed);
    const Bytes unlimited = ExpectGoodPlan(graph, options).host_bytes;
    options.host_budget_bytes = unlimited;
    EXPECT_LE(ExpectGoodPlan(graph, options).host_bytes, unlimited);
    options.host_budget_bytes = 0;
    const absl::Status refusal = MemOffloadStrategy::Create(graph, options).status();
    if (refusal.ok()) continue;
    const std::string text(refusal.message());
    options.host_budget_bytes = std::stoll(text.substr(text.rfind('(') + 1));
    EXPECT_LE(ExpectGoodPlan(graph, options).host_bytes, options.host_budget_bytes);
    ++refusals;
    shared += options.host_budget_bytes < unlimited ? 1 : 0;
  }
  EXPECT_GT(std::min(refusals, shared), 20);
}

TEST(PlannerPropertyTest, MovesOpsAroundPinsAndHolds) {
  int moved = 0;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    const RandomGraphOptions kind = {
        .ops = 25, .training = seed % 2 == 0, .movable = seed % 4 < 2 ? 0.3 : 1};
    const Graph graph = RandomGraph(seed, seed % 8 < 4 ? WithEveryFeature(kind) : kind);
    const auto strategy = MemOffloadStrategy::Create(graph, RandomOptions(graph, seed));
    ASSERT_EQ(strategy.status(), absl::OkStatus());
    ASSERT_EQ(ValidateGraph(Reordered(graph, strategy->order())), absl::OkStatus());
    EXPECT_GE(strategy->prediction().step_us * (1 + 1e-9), strategy->certificate().bound_us);
    moved += MovesOps(strategy->order()) ? 1 : 0;
    std::vector<PlanEvent> events;
    for (const OpIndex op : strategy->order()) {
      std::ranges::copy(strategy->PreComputeEvents(op), std::back_inserter(events));
      events.push_back({.op = op});
      std::ranges::copy(strategy->PostComputeEvents(op), std::back_inserter(events));
    }
    EXPECT_TRUE(std::ranges::equal(events, strategy->plan().events));
  }
  EXPECT_GT(moved, 50);
}

TEST(PlannerPropertyTest, RecomputationIsNeverSlowerAndOftenFaster) {
  int faster = 0;
  for (uint64_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    const Graph graph = RandomGraph(seed, {.ops = 40, .training = true, .recomputable = 0.9});
    PlanOptions options = RandomOptions(graph, seed);
    const Prediction both = ExpectGoodPlan(graph, options);
    options.recompute = false;
    const Prediction swap_only = ExpectGoodPlan(graph, options);
    EXPECT_EQ(swap_only.recomputed_ops, 0);
    EXPECT_LE(both.step_us, swap_only.step_us);
    if (both.step_us < swap_only.step_us) ++faster;
  }
  EXPECT_GE(faster, 10);
}

TEST(PlannerPropertyTest, TheSameInputGivesTheSamePlan) {
  const Graph graph = RandomGraph(1, {.ops = 150, .training = true});
  PlanOptions options = RandomOptions(graph, 1);
  options.effort = 0.05;
  const auto first = MemOffloadStrategy::Create(graph, options);
  const auto second = MemOffloadStrategy::Create(graph, options);
  ASSERT_TRUE(first.ok() && second.ok());
  EXPECT_TRUE(first->plan() == second->plan());
}

TEST(PlannerTest, RunningOutOfMemoryIsAnError) {
  const PlanOptions options = {.budget_bytes = kGiB,
                               .progress = [](double) -> bool { throw std::bad_alloc(); }};
  const absl::Status status = MemOffloadStrategy::Create(RandomGraph(1, {}), options).status();
  EXPECT_EQ(status, absl::ResourceExhaustedError("out of host memory while planning"));
}

TEST(MemoryProfileTest, AgreesWithAPlainArray) {
  Random random(0);
  for (const int size : {1, 2, 6, 7, 30, 62, 63}) {
    std::vector<Bytes> bytes(size, 10000);
    search::MemoryProfile profile(bytes);
    for (int round = 0; round < 200; ++round) {
      const int first = random.Below(size);
      const int end = first + 1 + random.Below(size - first);
      ASSERT_EQ(profile.Max(first - 1, end),
                *std::max_element(bytes.begin() + first, bytes.begin() + end));
      const Bytes change = random.Below(21) - 10;
      profile.Add(first - 1, end, change);
      for (int at = first; at < end; ++at) bytes[at] += change;
      ASSERT_EQ(profile.Peak(), std::ranges::max(bytes));
      ASSERT_EQ(bytes[profile.PeakPosition()], profile.Peak());
      ASSERT_LT(profile.Max(first - 1, first), 0);
    }
  }
}

}  // namespace
}  // namespace spillway
