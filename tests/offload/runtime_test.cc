// Runtime's interface, on graphs and plans that are written by hand.

#include "offload/runtime.h"

#include <memory>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "memory/pool/pool.h"
#include "offload/measure_hardware.h"
#include "planner/check/upgrade.h"
#include "planner/graph_mem_statistic.h"
#include "planner/mem_offload_strategy.h"
#include "proto/fingerprint.h"
#include "tests/memory/test_util.h"
#include "tests/offload/rig.h"
#include "tests/support/events.h"

namespace spillway {
namespace {

using by_hand::Compute;
using by_hand::Free;
using by_hand::In;
using by_hand::MakeOp;
using by_hand::Malloc;
using by_hand::Out;

constexpr Bytes kSize = 1024;
constexpr TensorId kWeight(0);
constexpr TensorId kInput(1);
constexpr TensorId kHidden(2);
constexpr TensorId kOutput(3);
constexpr auto kMisuse = absl::StatusCode::kFailedPrecondition;
constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
constexpr auto kExhausted = absl::StatusCode::kResourceExhausted;

// h = f(x); y = g(h); w += k(y).
Graph Chain() {
  Graph graph;
  graph.tensors = {{"w", kSize, TensorKind::kParameter},
                   {"x", kSize, TensorKind::kInput},
                   {"h", kSize, TensorKind::kActivation},
                   {"y", kSize, TensorKind::kOutput}};
  graph.ops = {MakeOp({1}, {2}, 1, /*recomputable=*/true), MakeOp({2}, {3}), MakeOp({0, 3}, {0})};
  return graph;
}

Plan ChainPlan() {
  return {.budget_bytes = 2 * kSize,
          .events = {Malloc(1, 0), In(1), Malloc(2, kSize), Compute(0), Free(1), Malloc(3, 0),
                     Compute(1), Free(2), Malloc(0, kSize), In(0), Compute(2), Out(0), Free(0)}};
}

TEST(Runtime, RefusesAPlanThatItCannotRun) {
  Rig rig(Chain(), 0);
  Graph other = Chain();
  other.tensors[kHidden].bytes /= 2;
  Plan plan = ChainPlan();
  plan.graph_fingerprint = Fingerprint(other);
  EXPECT_TRUE(Fails(rig.Follow(plan), kInvalid, "another graph"));

  plan = ChainPlan();
  plan.events.erase(plan.events.begin() + 1);
  EXPECT_TRUE(Fails(rig.Follow(plan), kInvalid, "has no value yet"));

  plan = ChainPlan();
  plan.events.insert(plan.events.begin() + 3, Compute(0));
  EXPECT_TRUE(Fails(Runtime::Create(rig.device, Chain(), plan).status(), kInvalid, "recomputes"));

  plan = ChainPlan();
  plan.starts_on_disk = {kInput};
  plan.events[EventIndex(1)] = In(1, Store::kDisk);
  EXPECT_TRUE(Fails(Runtime::Create(rig.device, Chain(), plan).status(), kInvalid, "swap file"));
}

TEST(Runtime, FailsForLackOfMemoryBeforeTheFirstStep) {
  Rig rig(Chain(), 0);
  EXPECT_TRUE(Fails(rig.Follow(ChainPlan(), {.budget_bytes = kSize}), kExhausted, "device"));
  EXPECT_TRUE(Fails(rig.Follow(ChainPlan(), {.host_budget_bytes = kSize}), kExhausted, "host"));
  EXPECT_TRUE(Fails(rig.Follow(ChainPlan(), {.budget_bytes = -1}), kInvalid, "-1"));
  EXPECT_TRUE(Fails(rig.RunOnDemand({}), kInvalid, "budget_bytes"));
  ASSERT_OK(rig.Follow(ChainPlan(), {.host_budget_bytes = 2 * kSize}));
  EXPECT_EQ(rig.device.counters().pinned_bytes, 2 * kSize);
}

TEST(Runtime, MisuseChangesNothing) {
  Rig rig(Chain(), 0);
  ASSERT_OK(rig.Follow(ChainPlan()));
  Runtime& runtime = *rig.runtime;
  Data data(kSize);
  CpuDevice other_device;
  EXPECT_TRUE(Fails(runtime.BeginOp(OpIndex(0)).status(), kMisuse, "no step"));
  EXPECT_TRUE(Fails(runtime.EndStep(), kMisuse, "no step"));
  EXPECT_TRUE(Fails(runtime.AbortStep(), kMisuse, "no step"));
  EXPECT_TRUE(Fails(runtime.BeginStep(rig.stream.get()), kMisuse, "(x) has no value"));
  EXPECT_TRUE(Fails(runtime.BeginStep(Must(other_device.CreateStream()).get()), kInvalid));
  EXPECT_TRUE(Fails(runtime.Write(kHidden, data), kInvalid, "neither"));
  EXPECT_TRUE(Fails(runtime.Write(kWeight, data, 1), kInvalid, "do not fit"));
  EXPECT_TRUE(Fails(runtime.Read(kWeight, data, -1), kInvalid, "do not fit"));
  EXPECT_TRUE(Fails(runtime.Read(TensorId(4), data), kInvalid, "no tensor 4"));
  EXPECT_TRUE(Fails(runtime.Read(kOutput, data), kMisuse, "no value"));
  EXPECT_TRUE(Fails(runtime.Flush(), kMisuse, "plan"));

  ASSERT_OK(rig.BeginStep());
  EXPECT_TRUE(Fails(runtime.BeginStep(rig.stream.get()), kMisuse));
  EXPECT_TRUE(Fails(runtime.EndOp(), kMisuse, "no op"));
  EXPECT_TRUE(Fails(runtime.BeginOp(OpIndex(1)).status(), kMisuse, "op 0 comes next"));
  EXPECT_TRUE(Fails(runtime.Write(kWeight, data), kMisuse, "during a step"));
  const Operands operands = Must(runtime.BeginOp(OpIndex(0)));
  EXPECT_TRUE(Fails(runtime.BeginOp(OpIndex(1)).status(), kMisuse, "op 0 has not ended"));
  EXPECT_TRUE(Fails(runtime.Read(kHidden, data), kMisuse, "being written"));
  ASSERT_OK(rig.executor->kernel()(operands));
  ASSERT_OK(runtime.EndOp());
  EXPECT_TRUE(Fails(runtime.EndStep(), kMisuse, "op 1 has not run"));
  ASSERT_OK(rig.RunOp(OpIndex(1)));
  ASSERT_OK(rig.RunOp(OpIndex(2)));
  EXPECT_TRUE(Fails(runtime.Read(kHidden, data), kMisuse, "no value"));
  EXPECT_TRUE(Fails(runtime.BeginOp(OpIndex(3)).status(), kMisuse, "end the step"));
  ASSERT_OK(runtime.EndStep());
  EXPECT_TRUE(Fails(runtime.BeginStep(rig.stream.get()), kMisuse, "(x) has no value"));

  EXPECT_OK(rig.Check());
  EXPECT_EQ(runtime.counters().planned_steps, 1);
  EXPECT_EQ(runtime.counters().fallbacks, 0);
}

TEST(Runtime, TheExecutorNoticesAWrongByte) {
  Rig rig(Chain(), 0);
  ASSERT_OK(rig.Follow(ChainPlan()));
  Data byte(1);
  ASSERT_OK(rig.runtime->Read(kWeight, byte, 77));
  byte[0] ^= std::byte{1};
  ASSERT_OK(rig.runtime->Write(kWeight, byte, 77));
  EXPECT_TRUE(Fails(rig.CheckPersistent(), absl::StatusCode::kDataLoss, "offset 77"));
  ASSERT_OK(rig.RunStep());
  EXPECT_TRUE(
      Fails(rig.Check(), absl::StatusCode::kDataLoss, "op 2 read a wrong byte at offset 77"));
}

TEST(Runtime, TheHostRunsStepsAheadOfAStalledDevice) {
  constexpr int kSteps = 8;
  Graph graph = Chain();
  Rig rig(graph, std::nullopt);
  ASSERT_OK(rig.Follow(ChainPlan()));
  const Kernel copy = [](const Operands& operands) {
    if (operands.op == OpIndex(2)) return absl::OkStatus();
    return operands.stream->Copy(CopyKind::kDeviceToDevice, operands.writes[0], operands.reads[0],
                                 kSize);
  };
  std::vector<Data> inputs;
  std::vector<Data> outputs(kSteps, Data(kSize));
  inputs.reserve(kSteps);
  for (int step = 0; step < kSteps; ++step) inputs.push_back(Pattern(kSize, step));
  const DeviceCounters before = rig.device.counters();

  Gate gate(*rig.stream);
  Fence last;
  for (int step = 0; step < kSteps; ++step) {
    ASSERT_OK(rig.runtime->WriteAsync(kInput, inputs[step]).status());
    ASSERT_OK(rig.runtime->RunStep(rig.stream.get(), copy));
    last = Must(rig.runtime->ReadAsync(kOutput, outputs[step]));
  }
  EXPECT_FALSE(Must(last.Done()));
  EXPECT_EQ(rig.device.counters().driver_allocations, before.driver_allocations);
  gate.Open();
  ASSERT_OK(last.Wait());
  EXPECT_EQ(outputs, inputs);
  EXPECT_OK(rig.device.CheckRaces());
}

TEST(Runtime, AResidentWeightCanBeReplacedBetweenSteps) {
  Rig rig(Chain(), 0);
  ASSERT_OK(rig.Follow({.budget_bytes = 4 * kSize,
                        .resident = {{kWeight, 3 * kSize}},
                        .events = {Malloc(1, 0), In(1), Malloc(2, kSize), Compute(0),
                                   Malloc(3, 2 * kSize), Compute(1), Compute(2)}}));
  for (int step = 0; step < 3; ++step) {
    ASSERT_OK(rig.RunStep());
    ASSERT_OK(rig.executor->Supply(*rig.runtime, kWeight));
  }
  EXPECT_OK(rig.Check());
  EXPECT_EQ(rig.runtime->counters().planned_steps, 3);
  EXPECT_EQ(rig.runtime->counters().host_bytes, kSize);
}

TEST(Runtime, APlanThatDropsAWeightBeforeOverwritingItIsRefusedOrUpgraded) {
  Graph graph = Chain();
  graph.ops = {MakeOp({0}, {2}), MakeOp({2}, {3}), MakeOp({3}, {0})};
  Rig rig(graph, 0);
  Plan plan = {.budget_bytes = 2 * kSize,
               .host_budget_bytes = 0,
               .resident = {{kWeight, 0}},
               .events = {Malloc(2, kSize), Compute(0), Free(0), Malloc(3, 0), Compute(1), Free(2),
                          by_hand::Move(3, kSize), Malloc(0, 0), Compute(2)}};
  plan.version = 2;
  EXPECT_TRUE(Fails(rig.Follow(plan), absl::StatusCode::kInvalidArgument, "an abort before"));
  plan.version = 1;
  const Plan upgraded = Must(UpgradePlan(graph, plan));
  EXPECT_EQ(upgraded.events[EventIndex(2)], Out(0));
  EXPECT_EQ(upgraded.host_budget_bytes, kSize);
  ASSERT_OK(rig.Follow(plan));
  ASSERT_OK(rig.RunStep());
  ASSERT_OK(rig.BeginStep());
  ASSERT_OK(rig.RunOp(OpIndex(0)));
  ASSERT_OK(rig.RunOp(OpIndex(1)));
  ASSERT_OK(rig.runtime->AbortStep());
  EXPECT_OK(rig.CheckPersistent());
}

TEST(Runtime, AnAbortKeepsAResidentThatThePlanFreesWithoutStoring) {
  Graph graph = Chain();
  graph.ops = {MakeOp({0}, {2}), MakeOp({2}, {3}), MakeOp({3}, {0})};
  Rig rig(graph, 0);
  ASSERT_OK(
      rig.Follow({.budget_bytes = 2 * kSize,
                  .resident = {{kWeight, 0}},
                  .events = {Malloc(2, kSize), Compute(0), Free(0), Malloc(3, 0), Compute(1),
                             Free(2), by_hand::Move(3, kSize), Malloc(0, 0), Compute(2), Out(0)}}));
  // This leaves the weight on the device alone.
  ASSERT_OK(rig.BeginStep());
  for (const OpIndex op : graph.ops.ids()) ASSERT_OK(rig.RunOp(op));
  ASSERT_OK(rig.runtime->AbortStep());
  ASSERT_OK(rig.BeginStep());
  ASSERT_OK(rig.RunOp(OpIndex(0)));
  ASSERT_OK(rig.RunOp(OpIndex(1)));
  ASSERT_OK(rig.runtime->AbortStep());
  EXPECT_OK(rig.CheckPersistent());
}

TEST(Runtime, GivesAnAddressForEachUseThatWasRecorded) {
  using enum GraphMemStatistic::Access;
  GraphMemStatistic statistic;
  ASSERT_OK(statistic.Init(0, {"a", kSize, TensorKind::kParameter}).status());
  ASSERT_OK(statistic.Init(1, {"b", kSize, TensorKind::kBuffer}).status());
  for (const int key : {0, 0, 1}) ASSERT_OK(statistic.Get(key, kRead));
  for (const int key : {1, 1}) ASSERT_OK(statistic.Get(key, kWrite));
  ASSERT_OK(statistic.Compute({}).status());
  Rig rig(Must(statistic.ToGraph()), 0);
  ASSERT_OK(rig.Follow(Must(MemOffloadStrategy::Create(rig.graph, {2 * kSize})).plan()));
  ASSERT_OK(rig.BeginStep());
  const Operands operands = Must(rig.runtime->BeginOp(OpIndex(0)));
  void* const a = operands.reads.front();
  void* const b = operands.reads.back();
  EXPECT_NE(a, b);
  EXPECT_TRUE(std::ranges::equal(operands.reads, std::vector({a, a, b})));
  EXPECT_TRUE(std::ranges::equal(operands.writes, std::vector({b, b})));
}

TEST(Runtime, AValueUnderARestorableHoldCanBeReadWhileItIsDropped) {
  Graph graph = Chain();
  graph.ops.Add({.name = "idle"});
  graph.tensors[kHidden].held_until = OpIndex(3);
  graph.tensors[kHidden].restorable_hold = true;
  Plan plan = ChainPlan();
  plan.budget_bytes = 3 * kSize;
  plan.events.insert(plan.events.end(),
                     {Malloc(1, kSize), In(1), Malloc(2, 2 * kSize), Compute(0), Compute(3)});
  for (const OpIndex pause : graph.ops.ids()) {
    Rig rig(graph, 0);
    ASSERT_OK(rig.Follow(plan));
    ASSERT_OK(rig.BeginStep());
    for (const OpIndex op : graph.ops.ids()) {
      ASSERT_OK(rig.RunOp(op));
      if (op != pause) continue;
      ASSERT_OK(rig.executor->CheckValue(*rig.runtime, kHidden));
    }
    ASSERT_OK(rig.runtime->EndStep());
    EXPECT_OK(rig.Check());
    EXPECT_EQ(rig.runtime->counters().fallbacks, pause == OpIndex(2) ? 1 : 0);
  }
}

TEST(Runtime, AddsNoStoreOfAWeightThatThePlanLoadsAgain) {
  Rig rig(Chain(), 0);
  ASSERT_OK(rig.Follow(
      {.budget_bytes = 2 * kSize,
       .resident = {{kWeight, kSize}},
       .events = {Free(0), Malloc(1, 0), In(1), Malloc(2, kSize), Compute(0), Free(1), Malloc(3, 0),
                  Compute(1), Free(2), Malloc(0, kSize), In(0), Compute(2), Out(0)}}));
  for (int step = 0; step < 2; ++step) ASSERT_OK(rig.RunStep());
  EXPECT_EQ(rig.runtime->counters().to_host.copies, 2);
  EXPECT_OK(rig.Check());
}

TEST(Runtime, ReportsAddressesAndSwapsAndRefusesCallsFromTheObserver) {
  Rig rig(Chain(), 0);
  std::vector<std::string> log;
  void* hidden = nullptr;
  const Observer observer = [&](const Notice& notice) {
    if (notice.kind == Notice::Kind::kSwapIn) log.push_back("in " + std::string(notice.name));
    if (notice.kind == Notice::Kind::kSwapOut) log.push_back("out " + std::string(notice.name));
    if (notice.kind != Notice::Kind::kAddress || notice.tensor != kHidden.value()) return;
    hidden = notice.address;
    EXPECT_TRUE(Fails(rig.runtime->AbortStep(), kMisuse, "call back"));
    EXPECT_GT(rig.runtime->counters().allocations, 0);
  };
  ASSERT_OK(rig.Follow(ChainPlan(), {.observer = observer}));
  ASSERT_OK(rig.executor->SupplyInputs(*rig.runtime));
  ASSERT_OK(rig.runtime->RunStep(rig.stream.get(), [&](const Operands& operands) {
    EXPECT_EQ(hidden, operands.op == OpIndex(0)   ? operands.writes[0]
                      : operands.op == OpIndex(1) ? operands.reads[0]
                                                  : nullptr);
    return rig.executor->kernel()(operands);
  }));
  EXPECT_EQ(log, (std::vector<std::string>{"in x", "in w", "out w"}));
  EXPECT_OK(rig.Check());
}

TEST(Runtime, SharesTheExecutorsPools) {
  Rig rig(Chain(), 0);
  const auto device_pool = Must(Pool::Create(rig.device, {.limit = 3 * kSize}));
  const auto pinned_pool = Must(Pool::Create(rig.device, {MemoryKind::kPinned, 3 * kSize}));
  ASSERT_OK(rig.Follow(ChainPlan(),
                       {.device_pool = device_pool.get(), .pinned_pool = pinned_pool.get()}));
  ASSERT_OK(device_pool->Allocate(kSize).status());
  ASSERT_OK(rig.RunStep());
  EXPECT_OK(rig.Check());
  EXPECT_EQ(pinned_pool->stats().live, 2 * kSize);
  rig.runtime.reset();
  EXPECT_EQ(device_pool->stats().live, kSize);
  EXPECT_EQ(pinned_pool->stats().live, 0);
}

TEST(Runtime, CanBeDestroyedMidStepAfterItsStream) {
  Rig rig(Chain(), std::nullopt);
  const Bytes device_bytes = rig.device.counters().device_bytes;
  ASSERT_OK(rig.Follow(ChainPlan()));
  std::unique_ptr<Stream> stream = Must(rig.device.CreateStream());
  ASSERT_OK(rig.executor->SupplyInputs(*rig.runtime));
  ASSERT_OK(rig.runtime->BeginStep(stream.get()));
  ASSERT_OK(rig.executor->kernel()(Must(rig.runtime->BeginOp(OpIndex(0)))));
  stream.reset();
  rig.runtime.reset();
  EXPECT_OK(rig.executor->CheckKernels(*rig.stream));
  EXPECT_OK(rig.device.CheckRaces());
  EXPECT_EQ(rig.device.counters().device_bytes, device_bytes);
  EXPECT_EQ(rig.device.counters().pinned_bytes, 0);
}

TEST(DiskTier, WritesOnlyChangedLiveDataAndReadsOnlyWhatIsNeeded) {
  Graph graph = Chain();
  // w is read, and then overwritten. h dies without ever leaving the device.
  graph.ops = {MakeOp({0}, {2}), MakeOp({2}, {3}), MakeOp({1}, {0})};
  Rig rig(graph, 0);
  ASSERT_OK(rig.RunOnDemand(
      {.budget_bytes = 2 * kSize, .host_budget_bytes = 0, .swap_file = SmallSwapFile()}));
  ASSERT_OK(rig.RunStep());
  const Counters counters = rig.runtime->counters();
  EXPECT_EQ(counters.from_disk.copies, 1);  // x, but not w, which is overwritten.
  EXPECT_EQ(counters.to_disk.copies, 3);    // x, w and y.
  EXPECT_EQ(counters.host_bytes, 0);
  EXPECT_OK(rig.Check());
}

// Each op reads the last result and a weight. All are of one size, and the output is the last.
Graph Layers(int count) {
  Graph graph;
  TensorId last = graph.tensors.Add({"x", kSize, TensorKind::kInput});
  for (int layer = 0; layer < count; ++layer) {
    const TensorId weight = graph.tensors.Add({"w", kSize, TensorKind::kParameter});
    const TensorKind kind = layer + 1 < count ? TensorKind::kActivation : TensorKind::kOutput;
    const TensorId result = graph.tensors.Add({"y", kSize, kind});
    graph.ops.Add(
        {.reads = {std::exchange(last, result), weight}, .writes = {result}, .time_us = 100});
  }
  return graph;
}

TEST(DiskTier, ALargeInputWaitsInTheRoomThatThePlanHasForIt) {
  for (int layers = 3; layers <= 8; ++layers) {
    for (Bytes room = 3; room <= layers + 2; ++room) {
      SCOPED_TRACE(testing::Message() << layers << " layers, room for " << room);
      const Graph graph = Layers(layers);
      const MemOffloadStrategy strategy = Must(MemOffloadStrategy::Create(
          graph,
          {.budget_bytes = room * kSize, .effort = 0, .host_budget_bytes = 0, .use_disk = true}));
      Rig rig(graph, room);
      ASSERT_OK(rig.Follow(strategy.plan()));
      ASSERT_OK(rig.RunStep());
      const Bytes before = rig.runtime->counters().to_disk.bytes;
      for (const bool on_stream : {true, false}) ASSERT_OK(rig.RunStep(on_stream));
      EXPECT_EQ(rig.runtime->counters().to_disk.bytes - before,
                2 * strategy.prediction().disk_write_bytes);
      EXPECT_EQ(rig.runtime->counters().planned_steps, 3);
      EXPECT_OK(rig.Check());
    }
  }
}

TEST(DiskTier, AFullFileTakesBackTheRoomOfWhatIsOnTheDevice) {
  Graph graph;
  for (int32_t id = 0; id < 8; ++id) {
    graph.tensors.Add({"w", kSwapFileBlock, TensorKind::kParameter});
    graph.ops.Add(MakeOp({id}, {id}));
  }
  for (const bool plans : {false, true}) {
    Rig rig(graph, 0);
    MemoryOptions memory = {.budget_bytes = 3 * kSwapFileBlock, .swap_file = SmallSwapFile()};
    memory.swap_file->limit = 6 * kSwapFileBlock;
    ASSERT_OK(rig.RunOnDemand(memory));
    if (plans) {
      ASSERT_OK(rig.runtime->PlanItself({.effort = 0}, /*measures_hardware=*/false));
    }
    for (int step = 0; step < 5; ++step) ASSERT_OK(rig.RunStep());
    EXPECT_OK(rig.Check());
  }
}

TEST(DiskTier, LoadsUnloadsAndFlushesByExecutionOrder) {
  Rig rig(Chain(), 0);
  ASSERT_OK(rig.RunOnDemand(
      {.budget_bytes = 4 * kSize, .host_budget_bytes = 0, .swap_file = SmallSwapFile()}));
  Runtime& runtime = *rig.runtime;
  const auto on_device = [&] { return runtime.counters().device_bytes / kSize; };
  EXPECT_TRUE(Fails(runtime.Load(OpIndex(3)), kInvalid, "no op 3"));
  ASSERT_OK(rig.BeginStep());
  ASSERT_OK(runtime.Load(OpIndex(0)));
  ASSERT_OK(runtime.Load(OpIndex(2)));
  EXPECT_EQ(on_device(), 2);  // x and w.
  ASSERT_OK(rig.RunOp(OpIndex(0)));
  EXPECT_EQ(runtime.counters().stalls, 0);
  const std::vector<OpIndex> next = {OpIndex(1)};
  ASSERT_OK(runtime.Flush(next));
  EXPECT_EQ(on_device(), 1);  // h.
  ASSERT_OK(rig.RunOp(OpIndex(1)));
  ASSERT_OK(runtime.Unload(OpIndex(1)));
  EXPECT_EQ(on_device(), 0);
  EXPECT_EQ(runtime.counters().to_disk.copies, 2);  // w and y, but not h, which is dead.
  ASSERT_OK(rig.RunOp(OpIndex(2)));
  ASSERT_OK(runtime.EndStep());
  ASSERT_OK(runtime.Flush());
  EXPECT_EQ(on_device(), 0);
  EXPECT_OK(rig.Check());
}

// A loaded machine can only make copies slower.
TEST(MeasureHardware, FindsNoMoreThanTheLinksSpeed) {
  CpuDevice device({.host_to_device = {1e7, 200}, .device_to_host = {1e8, 200}});
  SwapFileOptions file = SmallSwapFile();
  file.write_speed = {.bytes_per_s = 1e7};
  const Hardware hardware = Must(MeasureHardware(device, {file, 256 * kKiB}));
  EXPECT_LE(hardware.h2d_bytes_per_s, 2e7);
  EXPECT_LE(hardware.d2h_bytes_per_s, 2e8);
  EXPECT_LE(hardware.disk_write_bytes_per_s, 2e7);
  EXPECT_GE(hardware.copy_latency_us, 200);
  EXPECT_GT(hardware.h2d_bytes_per_s, 0);
  EXPECT_TRUE(Fails(MeasureHardware(device, {.copy_bytes = 0}).status(), kInvalid));
}

}  // namespace
}  // namespace spillway
