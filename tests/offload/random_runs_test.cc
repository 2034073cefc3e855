// Seeded graphs, plans, budgets and interleavings must give the bytes of unlimited memory.

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "base/random.h"
#include "gtest/gtest.h"
#include "offload/engine/engine.h"
#include "offload/engine/host_copies.h"
#include "offload/plan/program.h"
#include "planner/check/footprint.h"
#include "planner/check/simulator.h"
#include "planner/mem_offload_strategy.h"
#include "planner/search/placement/slot_layout.h"
#include "tests/memory/test_util.h"
#include "tests/offload/rig.h"
#include "tests/support/random_graph.h"
#include "tests/support/random_plan.h"

namespace spillway {
namespace {

constexpr int kSteps = 3;

Bytes RandomBudget(const Graph& graph, uint64_t seed) {
  const Bytes least = FindLeastBudget(graph).bytes;
  if (seed % 3 == 0) return least;
  return least + Random(seed).Below(1 + ((FindPeak(graph).bytes - least) / 2));
}

// On demand, a pinned tensor may lie where its group cannot form, or split the arena.
Graph WithoutPins(Graph graph) {
  graph.pins.clear();
  return graph;
}

Graph WithPinsOutsideGroups(Graph graph) {
  for (const Op& op : graph.ops) {
    for (const ContiguousGroup& group : op.contiguous) {
      std::erase_if(graph.pins, [&](const Pin& pin) {
        return std::ranges::count(group.tensors, pin.tensor) > 0;
      });
    }
  }
  return graph;
}

// However the pinned tensors split it, some piece has the budget.
Bytes RoomAroundPins(const Graph& graph, Bytes budget) {
  IndexedVector<OpIndex, Bytes> pins(graph.ops.size());
  for (const Pin& pin : graph.pins) {
    for (OpIndex op = pin.first_op; op <= pin.last_op; ++op) ++pins[op];
  }
  return (std::ranges::max(pins) + 1) * AlignUp(budget);
}

// Steps take turns, by the seed's bits, on the stream and on the executor's thread.
void ExpectRightSteps(Rig& rig, uint64_t seed) {
  for (unsigned step = 0; step < kSteps; ++step) {
    ASSERT_OK(rig.BeginStep(/*on_stream=*/((seed >> (step + 1)) & 1U) == 0));
    for (const OpIndex op : rig.graph.ops.ids()) ASSERT_OK(rig.RunOp(op));
    ASSERT_OK(rig.runtime->EndStep());
    ASSERT_OK(rig.runtime->CheckInvariants());
  }
  ASSERT_OK(rig.Check());
}

TEST(RandomRuns, WastefulPlans) {
  Counters seen;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    Rig rig(GraphWithEveryFeature(seed), seed);
    ASSERT_OK(rig.Follow(RandomPlan(seed, rig.graph, {.disk = seed % 5 == 0 ? 0.4 : 0})));
    ASSERT_NO_FATAL_FAILURE(ExpectRightSteps(rig, seed));
    const Counters counters = rig.runtime->counters();
    ASSERT_EQ(counters.planned_steps, kSteps);
    seen.recomputed_ops += counters.recomputed_ops;
    seen.moved.copies += counters.moved.copies;
    seen.from_disk.copies += counters.from_disk.copies;
  }
  EXPECT_GT(std::min({seen.recomputed_ops, seen.moved.copies, seen.from_disk.copies}), 100);
}

TEST(RandomRuns, WastefulPlansOnThreads) {
  for (uint64_t seed = 0; seed < 16; ++seed) {
    SCOPED_TRACE(seed);
    Rig rig(GraphWithEveryFeature(seed), std::nullopt);
    MemoryOptions memory = {.swap_file = SmallSwapFile()};
    memory.swap_file->always_stage = seed % 4 < 2;
    ASSERT_OK(rig.Follow(RandomPlan(seed, rig.graph, {.disk = 0.3}), memory));
    ASSERT_NO_FATAL_FAILURE(ExpectRightSteps(rig, seed));
  }
}

TEST(RandomRuns, ThePlannersPlans) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    const Graph graph = RandomGraph(seed, {.ops = 30, .training = seed % 2 == 1});
    const PlanOptions options = {.budget_bytes = RandomBudget(graph, seed),
                                 .hardware = {.h2d_bytes_per_s = 1e8, .d2h_bytes_per_s = 1e8},
                                 .effort = 0};
    const MemOffloadStrategy strategy = Must(MemOffloadStrategy::Create(graph, options));
    Rig rig(graph, seed);
    ASSERT_OK(rig.Follow(strategy.plan()));
    ASSERT_NO_FATAL_FAILURE(ExpectRightSteps(rig, seed));
    const Counters counters = rig.runtime->counters();
    EXPECT_EQ(counters.recomputed_ops, kSteps * strategy.prediction().recomputed_ops);
    EXPECT_LE(counters.peak_device_bytes, options.budget_bytes);
  }
}

TEST(RandomRuns, PlansWithOnlyADiskAndWithParts) {
  for (uint64_t seed = 0; seed < 80; ++seed) {
    SCOPED_TRACE(seed);
    const Graph graph = RandomGraph(
        seed,
        WithEveryFeature({.ops = 12, .training = seed % 2 == 1, .parts = 0.3, .lookups = 0.1}));
    Rig rig(graph, seed);
    ASSERT_OK(rig.Follow(RandomPlan(seed, graph, {.disk = 1})));
    ASSERT_NO_FATAL_FAILURE(ExpectRightSteps(rig, seed));
    ASSERT_EQ(rig.runtime->counters().planned_steps, kSteps);
  }
}

TEST(RandomRuns, OnDemandDownToTheLeastBudget) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    Rig rig(WithoutPins(GraphWithEveryFeature(seed, 30)), seed);
    MemoryOptions memory = {.budget_bytes = RandomBudget(rig.graph, seed)};
    if (seed % 17 < 2) {
      memory.host_budget_bytes = static_cast<Bytes>(seed % 17) * 8 * kKiB;
      memory.swap_file = SmallSwapFile();
    }
    ASSERT_OK(rig.RunOnDemand(memory));
    ASSERT_NO_FATAL_FAILURE(ExpectRightSteps(rig, seed));
    EXPECT_LE(rig.runtime->counters().host_bytes, memory.host_budget_bytes.value_or(kMaxBytes));
  }
}

TEST(RandomRuns, OnDemandAroundPins) {
  size_t pins = 0;
  for (uint64_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    Rig rig(WithPinsOutsideGroups(GraphWithEveryFeature(seed, 30)), seed);
    const Bytes budget = RoomAroundPins(rig.graph, FindLeastBudget(rig.graph).bytes);
    ASSERT_OK(rig.RunOnDemand({.budget_bytes = budget}));
    ASSERT_NO_FATAL_FAILURE(ExpectRightSteps(rig, seed));
    pins += rig.graph.pins.size();
  }
  EXPECT_GT(pins, 30);
}

TEST(RandomRuns, AnAbortOfThePlannersPlanLosesNothingAndKeepsToItsPrediction) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Graph graph = RandomGraph(seed, {.ops = 14, .training = true, .groups = 0});
    // Each update of persistent state overwrites it instead.
    for (Op& op : graph.ops) {
      std::erase_if(op.reads, [&](TensorId id) {
        return IsPersistent(graph.tensors[id].kind) && std::ranges::count(op.writes, id) > 0;
      });
    }
    const MemOffloadStrategy strategy = Must(MemOffloadStrategy::Create(
        graph, {.budget_bytes = RandomBudget(graph, seed), .effort = 0}));
    Rig rig(graph, seed);
    ASSERT_OK(rig.Follow(strategy.plan()));
    ASSERT_OK(rig.BeginStep());
    const Bytes stored = rig.runtime->counters().to_host.bytes;
    for (const OpIndex op : graph.ops.ids()) ASSERT_OK(rig.RunOp(op));
    ASSERT_OK(rig.runtime->EndStep());
    ASSERT_EQ(rig.runtime->counters().to_host.bytes - stored, strategy.prediction().d2h_bytes);
    for (const OpIndex last : graph.ops.ids()) {
      ASSERT_OK(rig.BeginStep());
      for (const OpIndex op : IndexRange(last)) ASSERT_OK(rig.RunOp(op));
      ASSERT_OK(rig.runtime->AbortStep());
      ASSERT_OK(rig.CheckPersistent());
    }
  }
}

TEST(RandomRuns, PlansWhoseLateCopiesAreDeferredRunRightlyAndFasterAlone) {
  int faster = 0;
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    const Graph graph = RandomGraph(seed, WithEveryFeature({.ops = 30, .training = true}));
    PlanOptions options = {.budget_bytes = RandomBudget(graph, (3 * seed) + 1),
                           .hardware = {.h2d_bytes_per_s = 1e9, .d2h_bytes_per_s = 1e9},
                           .effort = 0};
    const absl::StatusOr<MemOffloadStrategy> usual = MemOffloadStrategy::Create(graph, options);
    if (!usual.ok()) continue;
    options.drains_between_steps = true;
    const Plan deferred = Must(MemOffloadStrategy::Create(graph, options)).plan();
    const double gain_us = SimulateAlone(graph, usual->plan(), options.hardware) -
                           SimulateAlone(graph, deferred, options.hardware);
    ASSERT_GE(gain_us, 0);
    faster += gain_us > 0 ? 1 : 0;
    Rig rig(graph, seed);
    ASSERT_OK(rig.Follow(deferred));
    ASSERT_NO_FATAL_FAILURE(ExpectRightSteps(rig, seed));
  }
  EXPECT_GT(faster, 5);
}

TEST(RandomRuns, PinnedTensorsKeepTheirAddressOnDemand) {
  int pins = 0;
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Rig rig(RandomGraph(seed, {.ops = 30, .zero_sizes = 0, .groups = 0, .pins = 0.1}), seed);
    std::map<int64_t, void*> addresses;
    const Observer observer = [&](const Notice& notice) {
      if (notice.kind == Notice::Kind::kAddress) addresses[notice.tensor] = notice.address;
    };
    ASSERT_OK(rig.RunOnDemand(
        {.budget_bytes = 2 * FindLeastBudget(rig.graph).bytes, .observer = observer}));
    ASSERT_OK(rig.BeginStep());
    std::map<const Pin*, void*> first;
    for (const OpIndex op : rig.graph.ops.ids()) {
      ASSERT_OK(rig.RunOp(op));
      for (const Pin& pin : rig.graph.pins) {
        if (op < pin.first_op || op > pin.last_op) continue;
        void* const address = addresses[pin.tensor.value()];
        ASSERT_NE(address, nullptr);
        ASSERT_EQ(first.emplace(&pin, address).first->second, address);
      }
    }
    ASSERT_OK(rig.runtime->EndStep());
    ASSERT_OK(rig.Check());
    pins += static_cast<int>(first.size());
  }
  EXPECT_GT(pins, 30);
}

TEST(RandomRuns, AStreamOrderedStepNeitherWaitsNorAllocates) {
  for (uint64_t seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    Rig rig(GraphWithEveryFeature(seed), seed);
    ASSERT_OK(rig.Follow(RandomPlan(seed, rig.graph)));
    const int64_t allocations = rig.device.counters().driver_allocations;
    for (int step = 0; step < kSteps; ++step) {
      ASSERT_OK(rig.executor->SupplyInputs(*rig.runtime));
      const int64_t waits = rig.device.counters().host_waits;
      ASSERT_OK(rig.runtime->RunStep(rig.stream.get(), rig.executor->kernel()));
      ASSERT_EQ(rig.device.counters().host_waits, waits);
    }
    ASSERT_EQ(rig.device.counters().driver_allocations, allocations);
    ASSERT_OK(rig.Check());
  }
}

// Whether anything races in a few steps of the program.
bool Races(const offload::Program& program, uint64_t seed) {
  Rig rig(*program.graph, seed);
  const Kernel kernel = rig.executor->kernel();
  const auto engine =
      Must(offload::Engine::Create(rig.device, {.budget_bytes = program.arena_bytes}));
  const auto followed = std::make_shared<const offload::Program>(program);
  offload::Entries entries;
  for (const TensorId id : rig.graph.tensors.ids()) {
    entries.Add(engine->table().Add(rig.graph.tensors[id], id.value()));
    if (!IsPersistent(rig.graph.tensors[id].kind)) continue;
    const Data zeros(static_cast<size_t>(rig.graph.tensors[id].bytes));
    EXPECT_OK(WriteTensor(*engine, *entries[id], zeros, 0, offload::CopyMode::kBlocking).status());
  }
  const offload::Engine::Lock lock(*engine);
  for (int step = 0; step < kSteps; ++step) {
    EXPECT_OK(engine->BeginStep(rig.stream.get(), kernel, followed, entries));
    for (const Op& op : rig.graph.ops) {
      EXPECT_OK(kernel(Must(engine->BeginOp(op, entries))));
      EXPECT_OK(engine->EndOp());
    }
    EXPECT_OK(engine->EndStep());
    for (const auto& entry : entries) {
      if (!IsPersistent(entry->tensor.kind)) engine->Kill(*entry);
    }
  }
  return !rig.device.CheckRaces().ok();
}

TEST(RandomRuns, DroppingAnyNeededWaitIsCaught) {
  int dropped = 0;
  for (uint64_t seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    // Padding is never touched, so odd sizes would make some waits needless. An input would make
    // the host wait between steps, which orders more than the plan does.
    Graph graph = RandomGraph(seed, {.ops = 8, .odd_sizes = 0, .zero_sizes = 0});
    for (Tensor& tensor : graph.tensors) {
      if (tensor.kind == TensorKind::kInput) tensor.kind = TensorKind::kParameter;
    }
    const auto shared = std::make_shared<const Graph>(graph);
    Plan plan = RandomPlan(seed, graph);
    // With no room to spare on the host, slots overlap wherever they can.
    if (seed % 2 == 1) plan.host_budget_bytes = 0;
    const offload::Program program =
        offload::Compile(shared, search::LayOutSlots(graph, plan, /*use_disk=*/false, {}));
    ASSERT_FALSE(Races(program, seed));
    for (const EventIndex event : program.instructions.ids()) {
      for (size_t wait = 0; wait < program.instructions[event].waits.size(); ++wait) {
        if (!program.instructions[event].waits[wait].hazard) continue;
        offload::Program broken = program;
        auto& waits = broken.instructions[event].waits;
        waits.erase(waits.begin() + wait);
        EXPECT_TRUE(Races(broken, seed + event.value())) << "event " << event.value();
        ++dropped;
      }
    }
  }
  EXPECT_GT(dropped, 100);
}

TEST(RandomRuns, AnAbortAtAnyOpKeepsThePersistentTensors) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    Rig rig(GraphWithEveryFeature(seed, 12), seed);
    ASSERT_OK(rig.Follow(RandomPlan(seed, rig.graph, {.disk = seed % 5 == 0 ? 0.4 : 0})));
    for (const OpIndex last : rig.graph.ops.ids()) {
      SCOPED_TRACE(testing::Message() << "seed " << seed << ", op " << last.value());
      ASSERT_OK(rig.BeginStep(/*on_stream=*/seed % 3 != 0));
      for (const OpIndex op : IndexRange(last)) ASSERT_OK(rig.RunOp(op));
      // With the op begun but never launched, or after it.
      ASSERT_OK(seed % 4 < 2 ? rig.runtime->BeginOp(last).status() : rig.RunOp(last));
      ASSERT_OK(rig.runtime->AbortStep());
      ASSERT_OK(rig.CheckPersistent());
    }
    ASSERT_OK(rig.RunStep());
    ASSERT_OK(rig.Check());
    EXPECT_EQ(rig.runtime->counters().planned_steps, 1);
  }
}

// The tensors whose present value a later op reads, once the ops before `next` have run.
std::vector<TensorId> LiveBefore(const Graph& graph, OpIndex next) {
  std::map<TensorId, bool> read_first;
  for (OpIndex op = next; graph.ops.contains(op); ++op) {
    for (const TensorId id : graph.ops[op].reads) read_first.emplace(id, true);
    for (const TensorId id : graph.ops[op].writes) read_first.emplace(id, false);
  }
  std::vector<TensorId> live;
  for (const auto& [id, read] : read_first) {
    if (read) live.push_back(id);
  }
  return live;
}

TEST(RandomRuns, AnyLiveValueCanBeReadMidStep) {
  int64_t fallbacks = 0;
  for (uint64_t seed = 0; seed < 90; ++seed) {
    Rig rig(WithPinsOutsideGroups(GraphWithEveryFeature(seed)), seed);
    const Plan plan = RandomPlan(seed, rig.graph, {.recomputations = 0.8});
    ASSERT_OK(rig.Follow(plan, {.budget_bytes = RoomAroundPins(rig.graph, plan.budget_bytes)}));
    for (const OpIndex pause : rig.graph.ops.ids()) {
      SCOPED_TRACE(testing::Message() << "seed " << seed << ", op " << pause.value());
      ASSERT_OK(rig.BeginStep(/*on_stream=*/seed % 3 != 0));
      for (const OpIndex op : rig.graph.ops.ids()) {
        for (const TensorId id :
             op == pause ? LiveBefore(rig.graph, op) : std::vector<TensorId>()) {
          ASSERT_OK(rig.executor->CheckValue(*rig.runtime, id));
        }
        ASSERT_OK(rig.RunOp(op));
      }
      ASSERT_OK(rig.runtime->EndStep());
      ASSERT_OK(rig.Check());
    }
    fallbacks += rig.runtime->counters().fallbacks;
  }
  // Each was for a value that the plan had dropped, and that had to be computed again.
  EXPECT_GT(fallbacks, 10);
}

TEST(RandomRuns, TwoRuntimesShareADevice) {
  Rig rig(GraphWithEveryFeature(1), std::nullopt);
  ASSERT_OK(rig.Follow(RandomPlan(1, rig.graph)));
  const Graph graph = WithoutPins(GraphWithEveryFeature(2));
  const auto stream = Must(rig.device.CreateStream());
  const auto executor = Must(StandInExecutor::Create(rig.device, graph));
  const auto other = Must(Runtime::CreateOnDemand(rig.device, graph, {RandomBudget(graph, 0)}));
  ASSERT_OK(executor->SupplyPersistent(*other));
  RunThreads(2, [&](int thread) {
    for (int step = 0; step < 5; ++step) {
      if (thread == 0) {
        EXPECT_OK(rig.RunStep());
      } else {
        EXPECT_OK(executor->SupplyInputs(*other));
        EXPECT_OK(other->RunStep(stream.get(), executor->kernel()));
      }
    }
  });
  EXPECT_OK(executor->CheckKernels(*stream));
  EXPECT_OK(executor->CheckResults(*other));
  EXPECT_OK(rig.Check());
}

}  // namespace
}  // namespace spillway
