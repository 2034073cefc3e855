// Profile, then switch; and each allocation, copy and file operation failing in turn.

#include "offload/eager_runtime.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/random.h"
#include "base/status_macros.h"
#include "gtest/gtest.h"
#include "planner/check/footprint.h"
#include "proto/liveness.h"
#include "tests/memory/test_util.h"
#include "tests/offload/rig.h"
#include "tests/support/random_graph.h"
#include "tests/support/random_plan.h"

namespace spillway {
namespace {

// Makes a call, and once more if a fault was injected since the last retry.
class Retrier {
 public:
  explicit Retrier(const FaultInjector& faults) : faults_(faults) {}

  absl::Status operator()(const std::function<absl::Status()>& call) {
    absl::Status status = call();
    if (status.ok() || retries_ == faults_.injected()) return status;
    ++retries_;
    return call();
  }

 private:
  const FaultInjector& faults_;
  int64_t retries_ = 0;
};

struct Variation {
  // Before this op, or before the end, the step runs others that read every tensor that it holds.
  std::optional<OpIndex> detour_at;
  std::optional<OpIndex> abort_at;
  // All but the persistent tensors are this many times smaller.
  int shrink = 1;
  // No handle is dropped before the end.
  bool holds_everything = false;
  bool on_stream = true;
};

// Issues a graph's ops as an eager executor would, with fresh handles, and checks every byte.
class EagerRig {
 public:
  EagerRig(Graph graph, std::optional<uint64_t> seed)
      : device({.detect_races = true, .interleaving_seed = seed, .faults = &faults}),
        graph_(std::move(graph)),
        liveness_(graph_),
        values_(graph_.tensors.size()) {}

  // The link is so slow that the planner recomputes whatever it can.
  absl::Status Open(EagerOptions options = {}) {
    const Bytes least = FindLeastBudget(graph_).bytes;
    options.memory.budget_bytes = least + ((FindPeak(graph_).bytes - least) / 4);
    options.memory.observer = [this](const Notice& notice) {
      if (notice.kind == Notice::Kind::kFallback) causes.emplace_back(notice.cause);
    };
    options.planning = {.hardware = {.h2d_bytes_per_s = 100, .d2h_bytes_per_s = 100}, .effort = 0};
    SPILLWAY_RETURN_IF_ERROR(retry_([&] {
      SPILLWAY_ASSIGN_OR_RETURN(runtime, EagerRuntime::Create(device, options));
      return absl::OkStatus();
    }));
    for (const TensorId id : graph_.tensors.ids()) {
      if (IsPersistent(graph_.tensors[id].kind)) Supply(id, 1);
    }
    return absl::OkStatus();
  }

  void Step(const Variation& variation = {}) {
    std::vector<ManagedTensor> inputs;
    for (const TensorId id : graph_.tensors.ids()) {
      if (!IsPersistent(graph_.tensors[id].kind)) values_[id] = {};
      if (graph_.tensors[id].kind != TensorKind::kInput) continue;
      inputs.push_back(Supply(id, variation.shrink));
    }
    Stream* const step_stream = variation.on_stream ? stream.get() : nullptr;
    ASSERT_OK(retry_([&] { return runtime->BeginStep(step_stream, inputs); }));
    inputs.clear();
    for (const OpIndex index : graph_.ops.ids()) {
      if (variation.abort_at == index) {
        ASSERT_OK(runtime->AbortStep());
        return;
      }
      if (variation.detour_at == index) Detour();
      Run(graph_.ops[index], variation.shrink);
      if (!variation.holds_everything) DropHandlesAfter(index);
    }
    if (variation.detour_at == graph_.ops.next_id()) Detour();
    ASSERT_OK(retry_([&] { return runtime->EndStep(); }));
  }

  void CheckHeldValues() {
    for (const Value& value : values_) {
      if (!value.tensor) continue;
      Data data(static_cast<size_t>(value.tensor.bytes()));
      ASSERT_OK(retry_([&] { return value.tensor.Read(data); }));
      ASSERT_TRUE(data == Pattern(value.tensor.bytes(), value.seed));
    }
    ASSERT_OK(runtime->tensors().CheckInvariants());
    ASSERT_OK(device.CheckRaces());
  }

  void Close() {
    values_.clear();
    runtime.reset();
    ASSERT_OK(stream->Synchronize());
    EXPECT_EQ(device.counters().device_bytes + device.counters().pinned_bytes, 0);
  }

  const Graph& graph() const { return graph_; }

  FaultInjector faults;
  CpuDevice device;
  const std::unique_ptr<Stream> stream = Must(device.CreateStream());
  std::vector<std::string> causes;
  int64_t announced_repeats = 0;
  std::unique_ptr<EagerRuntime> runtime;

 private:
  struct Value {
    ManagedTensor tensor;
    uint64_t seed = 0;
  };
  struct Expected {
    Bytes bytes = 0;
    uint64_t seed = 0;
  };

  ManagedTensor New(TensorId id, int shrink) const {
    const Tensor& tensor = graph_.tensors[id];
    return Must(runtime->tensors().NewTensor({tensor.name, tensor.bytes / shrink}));
  }

  ManagedTensor Supply(TensorId id, int shrink) {
    Value& value = values_[id] = {New(id, shrink), random_.Next()};
    EXPECT_OK(
        retry_([&] { return value.tensor.Write(Pattern(value.tensor.bytes(), value.seed)); }));
    return value.tensor;
  }

  Kernel KernelFor(std::vector<Expected> reads, std::vector<Expected> writes) {
    return [this, reads = std::move(reads), writes = std::move(writes)](const Operands& operands) {
      Stream& on = operands.stream != nullptr ? *operands.stream : *stream;
      for (size_t i = 0; i < reads.size(); ++i) {
        LaunchCheck(on, operands.reads[i], reads[i].bytes, reads[i].seed);
      }
      for (size_t i = 0; i < writes.size(); ++i) {
        LaunchFill(on, operands.writes[i], writes[i].bytes, writes[i].seed);
      }
      return operands.stream != nullptr ? absl::OkStatus() : on.Synchronize();
    };
  }

  void Run(const Op& op, int shrink) {
    EagerOp eager = {.name = op.name, .recomputable = op.recomputable};
    std::vector<Expected> reads;
    std::vector<Expected> writes;
    for (const TensorId id : op.reads) {
      eager.reads.push_back(values_[id].tensor);
      reads.push_back({values_[id].tensor.bytes(), values_[id].seed});
    }
    const uint64_t seed = random_.Next();
    for (const TensorId id : op.writes) {
      if (!values_[id].tensor) values_[id].tensor = New(id, shrink);
      values_[id].seed = seed + id.value();
      eager.writes.push_back(values_[id].tensor);
      writes.push_back({values_[id].tensor.bytes(), values_[id].seed});
    }
    for (const ContiguousGroup& group : op.contiguous) {
      eager.contiguous.push_back({.padded_bytes = group.padded_bytes});
      for (const TensorId id : group.tensors) {
        eager.contiguous.back().tensors.push_back(values_[id].tensor);
      }
    }
    const Kernel kernel = KernelFor(std::move(reads), std::move(writes));
    // Its first run says whether there may be others.
    const auto checked = [this, kernel, may_repeat = std::make_shared<std::optional<bool>>()](
                             const Operands& operands) {
      if (operands.repeat) {
        EXPECT_EQ(*may_repeat, true);
      } else {
        *may_repeat = operands.may_repeat;
        announced_repeats += operands.may_repeat ? 1 : 0;
      }
      return kernel(operands);
    };
    ASSERT_OK(retry_([&] { return runtime->Run(eager, checked); }));
    ASSERT_OK(runtime->tensors().CheckInvariants());
  }

  void Detour() {
    Run({.name = "detour"}, 1);
    for (const TensorId id : values_.ids()) {
      if (values_[id].tensor) Run({.name = "detour", .reads = {id}}, 1);
    }
  }

  void DropHandlesAfter(OpIndex op) {
    for (const TensorId id : values_.ids()) {
      const TensorKind kind = graph_.tensors[id].kind;
      if (IsPersistent(kind) || kind == TensorKind::kOutput) continue;
      const std::optional<LiveRange> extent = liveness_.ExtentOf(id);
      if (extent && extent->last == op) values_[id] = {};
    }
  }

  const Graph graph_;
  const Liveness liveness_;
  IndexedVector<TensorId, Value> values_;
  Random random_{1};
  Retrier retry_{faults};
};

Graph Model(uint64_t seed, int ops = 20) {
  return RandomGraph(seed, {.ops = ops,
                            .training = seed % 3 != 0,
                            .max_tensor_bytes = 1024,
                            .recomputable = 0.9,
                            .packed = 0.5,
                            .holds = 0.05});
}

Graph ModelWithoutGroups() {
  return RandomGraph(1, {.ops = 24, .training = true, .zero_sizes = 0, .groups = 0});
}

testing::AssertionResult LastCauseIs(const EagerRig& rig, const std::string& part) {
  if (rig.causes.empty()) return testing::AssertionFailure() << "there was no fallback";
  if (rig.causes.back().find(part) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the cause is: " << rig.causes.back();
}

TEST(EagerRuntime, ProfilesOneStepAndThenFollowsAPlan) {
  int64_t recomputed = 0;
  for (uint64_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    EagerRig rig(Model(seed), seed);
    ASSERT_OK(rig.Open());
    for (int step = 0; step < 4; ++step) rig.Step({.on_stream = (seed + step) % 4 != 0});
    rig.CheckHeldValues();
    const Counters counters = rig.runtime->counters();
    ASSERT_EQ(rig.causes, std::vector<std::string>());
    ASSERT_EQ(counters.on_demand_steps, 1);
    ASSERT_EQ(counters.planned_steps, 3);
    ASSERT_EQ(counters.plans_made, 1);
    EXPECT_EQ(Must(rig.runtime->RecordedGraph()).ops.size(), rig.graph().ops.size());
    recomputed += counters.recomputed_ops;
    rig.Close();
  }
  EXPECT_GT(recomputed, 40);
}

TEST(EagerRuntime, ADetourOrAnAbortAtAnyOpLosesNothing) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    const Graph graph = Model(seed, 14);
    for (OpIndex op(0); op <= graph.ops.next_id(); ++op) {
      SCOPED_TRACE(testing::Message() << "seed " << seed << ", op " << op.value());
      EagerRig rig(graph, seed);
      ASSERT_OK(rig.Open());
      rig.Step();
      rig.Step({.abort_at = op});
      rig.CheckHeldValues();
      rig.Step({.detour_at = op});
      rig.CheckHeldValues();
      ASSERT_EQ(rig.causes.size(), 1);
      ASSERT_TRUE(LastCauseIs(rig, graph.ops.contains(op) ? "is detour" : "more ops"));
    }
  }
}

// Every activation's handle outlives its last use.
Graph WithHolds(Graph graph, int32_t ops) {
  const Liveness liveness(graph);
  for (const TensorId id : graph.tensors.ids()) {
    const std::optional<LiveRange> extent = liveness.ExtentOf(id);
    if (graph.tensors[id].kind != TensorKind::kActivation || !extent) continue;
    const OpIndex last(graph.ops.next_id().value() - 1);
    graph.tensors[id].held_until = std::min(OpIndex(extent->last.value() + ops), last);
  }
  return graph;
}

TEST(EagerRuntime, HeldTensorsAreRecomputedAndCanBeReadAtAnyOp) {
  int64_t recomputed = 0;
  for (uint64_t seed = 0; seed < 24; ++seed) {
    const Graph graph = WithHolds(Model(seed, 14), 1 + static_cast<int32_t>(seed % 8));
    for (OpIndex op(0); op <= graph.ops.next_id(); ++op) {
      SCOPED_TRACE(testing::Message() << "seed " << seed << ", op " << op.value());
      EagerRig rig(graph, seed);
      ASSERT_OK(rig.Open());
      rig.Step();
      rig.Step();
      ASSERT_EQ(rig.runtime->counters().planned_steps, 1);
      if (op == OpIndex(0)) recomputed += rig.runtime->counters().recomputed_ops;
      rig.Step({.abort_at = op});
      rig.CheckHeldValues();
      rig.Step({.detour_at = op});
      rig.CheckHeldValues();
    }
  }
  EXPECT_GT(recomputed, 12);
}

TEST(EagerRuntime, RepeatsOnlyTheOpsThatItSaidItMight) {
  int64_t announced = 0;
  int64_t ops = 0;
  for (uint64_t seed = 0; seed < 12; ++seed) {
    EagerRig rig(Model(seed), seed);
    ASSERT_OK(rig.Open());
    rig.Step();
    ASSERT_EQ(rig.announced_repeats, 0);
    ASSERT_EQ(rig.runtime->counters().predicted_step_us, 0);
    rig.Step();
    ASSERT_GT(rig.runtime->counters().predicted_step_us, 0);
    announced += rig.announced_repeats;
    ops += std::ssize(rig.graph().ops);
  }
  EXPECT_GT(announced, 0);
  EXPECT_LT(announced, ops / 2);
}

TEST(EagerRuntime, RecordsALateReleaseAsARestorableHoldAndAddsNoOp) {
  Graph graph = {.tensors = {{.name = "held", .bytes = 256, .held_until = OpIndex(5)}},
                 .ops = {{.name = "make", .writes = {TensorId(0)}, .recomputable = true}}};
  while (graph.ops.size() < 10) graph.ops.Add({.name = "other"});
  EagerRig rig(graph, 0);
  ASSERT_OK(rig.Open());
  rig.Step();
  const Graph recorded = Must(rig.runtime->RecordedGraph());
  EXPECT_EQ(recorded.tensors.front().held_until, OpIndex(5));
  EXPECT_TRUE(recorded.tensors.front().restorable_hold);
  EXPECT_EQ(recorded.ops.size(), graph.ops.size());
  EXPECT_TRUE(Must(rig.runtime->PlanningGraph()) == recorded);
}

TEST(EagerRuntime, ATensorThatIsHeldForLongerKeepsItsValue) {
  EagerRig rig(ModelWithoutGroups(), 0);
  ASSERT_OK(rig.Open());
  rig.Step();
  rig.Step({.holds_everything = true});
  rig.CheckHeldValues();
  EXPECT_TRUE(LastCauseIs(rig, "held for longer"));
  rig.Step({.holds_everything = true});
  rig.CheckHeldValues();
  EXPECT_EQ(rig.runtime->counters().planned_steps, 1);
}

TEST(EagerRuntime, ASmallerStepReusesThePlanAndALargerOneGetsItsOwn) {
  EagerRig rig(ModelWithoutGroups(), 0);
  ASSERT_OK(rig.Open());
  for (const int shrink : {2, 2, 3, 7, 2}) rig.Step({.shrink = shrink});
  rig.CheckHeldValues();
  EXPECT_EQ(rig.runtime->counters().planned_steps, 4);
  EXPECT_EQ(rig.runtime->counters().plans_made, 1);
  for (const int shrink : {1, 1, 2, 1}) rig.Step({.shrink = shrink});
  rig.CheckHeldValues();
  EXPECT_TRUE(LastCauseIs(rig, "inputs fit no recording"));
  EXPECT_EQ(rig.runtime->counters().planned_steps, 7);
  EXPECT_EQ(rig.runtime->counters().plans_made, 2);
}

TEST(EagerRuntime, LearnsBranchesThatTakeTurnsIfItMayKeepEnoughPlans) {
  for (const int max_plans : {0, 1, 2}) {
    EagerRig rig(ModelWithoutGroups(), 0);
    ASSERT_OK(rig.Open({.max_plans = max_plans}));
    for (int round = 0; round < 4; ++round) {
      rig.Step();
      rig.Step({.detour_at = OpIndex(5)});
    }
    rig.CheckHeldValues();
    const Counters counters = rig.runtime->counters();
    EXPECT_EQ(counters.planned_steps, max_plans == 2 ? 5 : 0);
    EXPECT_EQ(counters.plans_made, (std::vector{0, 4, 2})[max_plans]);
  }
}

TEST(EagerRuntime, LearnsACycleOfSteps) {
  for (const int period : {3, 8, 100}) {
    EagerRig rig(Model(1, 6), 0);
    ASSERT_OK(rig.Open());
    const auto run_cycles = [&](int cycles) {
      for (int step = 1; step <= cycles * period; ++step) {
        rig.Step({.detour_at = step % period == 0 ? std::optional(OpIndex(2)) : std::nullopt});
      }
    };
    run_cycles(2);
    EXPECT_LE(rig.causes.size(), 3);
    rig.causes.clear();
    run_cycles(3);
    EXPECT_EQ(rig.causes, std::vector<std::string>());
    rig.CheckHeldValues();
  }
}

TEST(EagerRuntime, AnUnplannedLeaseTakesTheStepOffItsPlanEvenInsideAnOp) {
  EagerRig rig(ModelWithoutGroups(), 0);
  ASSERT_OK(rig.Open());
  EagerRuntime& runtime = *rig.runtime;
  for (int step = 0; step < 4; ++step) {
    ASSERT_OK(runtime.BeginStep(rig.stream.get()));
    const ManagedTensor result = Must(runtime.tensors().NewTensor({"result", 512}));
    const Operands operands = Must(runtime.BeginOp({.name = "fill", .writes = {result}}));
    if (step == 2) {
      const ManagedTensor scratch = Must(runtime.tensors().NewTensor({"scratch", 256}));
      const Lease lease = Must(runtime.tensors().OnDevice({{}, {scratch}, rig.stream.get()}));
      LaunchFill(*rig.stream, lease.writes()[0], 256, 99);
    }
    LaunchFill(*rig.stream, operands.writes[0], 512, step);
    ASSERT_OK(runtime.EndOp());
    ASSERT_OK(runtime.EndStep());
    Data data(512);
    ASSERT_OK(result.Read(data));
    EXPECT_EQ(data, Pattern(512, step));
  }
  EXPECT_TRUE(LastCauseIs(rig, "(scratch) is leased"));
  EXPECT_EQ(runtime.counters().planned_steps, 2);
  rig.CheckHeldValues();
}

TEST(EagerRuntime, AFullHostSparesTheValueThatAnAbortGoesBackTo) {
  constexpr Bytes kSize = 1024;
  CpuDevice device;
  EagerOptions options;
  options.memory.budget_bytes = 2 * kSize;
  options.memory.host_budget_bytes = kSize;
  const auto runtime = Must(EagerRuntime::Create(device, options));
  const ManagedTensor kept = Must(runtime->tensors().NewTensor({"kept", kSize}));
  const ManagedTensor batch = Must(runtime->tensors().NewTensor({"batch", kSize}));
  ASSERT_OK(kept.Write(Pattern(kSize, 1)));
  ASSERT_OK(runtime->BeginStep(nullptr));
  ASSERT_OK(runtime->BeginOp({.name = "overwrite", .writes = {kept}}).status());
  ASSERT_OK(batch.Write(Pattern(kSize, 2)));
  ASSERT_OK(runtime->AbortStep());
  ASSERT_TRUE(Must(kept.current()).host);
  Data data(kSize);
  ASSERT_OK(kept.Read(data));
  EXPECT_EQ(data, Pattern(kSize, 1));
  ASSERT_OK(batch.Read(data));
  EXPECT_EQ(data, Pattern(kSize, 2));
}

TEST(EagerRuntime, ALeaseThatIsMisuseLeavesTheStepOnItsPlan) {
  EagerRig rig(ModelWithoutGroups(), 0);
  ASSERT_OK(rig.Open());
  EagerRuntime& runtime = *rig.runtime;
  const ManagedTensor empty = Must(runtime.tensors().NewTensor({"empty", 256}));
  for (int step = 0; step < 2; ++step) {
    ASSERT_OK(runtime.BeginStep(rig.stream.get()));
    const ManagedTensor result = Must(runtime.tensors().NewTensor({"result", 512}));
    const Operands operands = Must(runtime.BeginOp({.name = "fill", .writes = {result}}));
    LaunchFill(*rig.stream, operands.writes[0], 512, step);
    ASSERT_OK(runtime.EndOp());
    EXPECT_TRUE(Fails(runtime.tensors().OnDevice({.reads = {empty}}).status(),
                      absl::StatusCode::kFailedPrecondition, "no value"));
    ASSERT_OK(runtime.EndStep());
  }
  EXPECT_EQ(runtime.counters().planned_steps, 1);
  EXPECT_EQ(runtime.counters().fallbacks, 0);
}

TEST(EagerRuntime, OtherThreadsUseTheManagerWhileStepsRun) {
  EagerRig rig(ModelWithoutGroups(), std::nullopt);
  ASSERT_OK(rig.Open());
  RunThreads(3, [&](int thread) {
    for (int step = 0; thread == 0 && step < 8; ++step) rig.Step();
    for (int batch = 0; thread > 0 && batch < 40; ++batch) {
      const ManagedTensor tensor = Must(rig.runtime->tensors().NewTensor({.bytes = 256}));
      EXPECT_OK(tensor.Write(Pattern(256, batch)));
      // This takes the step off its plan, on this thread.
      if (thread == 1 && batch % 8 == 0) {
        EXPECT_OK(rig.runtime->tensors().Flush());
      }
      EXPECT_TRUE(Holds(Must(rig.runtime->tensors().OnHost({{tensor}})).reads()[0], 256, batch));
    }
  });
  rig.CheckHeldValues();
  rig.Close();
}

constexpr std::array kFaults = {Fault::kAllocate,   Fault::kCreate,   Fault::kCopy,
                                Fault::kFileOpen,   Fault::kFileRead, Fault::kFileWrite,
                                Fault::kFileReserve};

// Runs the scenario with the first operation of each kind failing, then the second, and so on.
void FailEachInTurn(const std::function<int64_t(Fault, int64_t)>& injected_by_scenario) {
  for (const Fault fault : kFaults) {
    int64_t after = 0;
    for (; !testing::Test::HasFailure(); ++after) {
      SCOPED_TRACE(testing::Message() << "fault " << static_cast<int>(fault) << " after " << after);
      if (injected_by_scenario(fault, after) == 0) break;
    }
    EXPECT_GT(after, 0) << "fault " << static_cast<int>(fault) << " never applied";
  }
}

TEST(Faults, LoseNothingWhileProfilingAndSwitching) {
  const Graph graph = RandomGraph(2, {.ops = 6, .training = true, .max_tensor_bytes = 1024});
  FailEachInTurn([&](Fault fault, int64_t after) {
    EagerRig rig(graph, after);
    rig.faults.Fail(fault, after);
    EXPECT_OK(rig.Open({{.host_budget_bytes = 2 * kKiB, .swap_file = SmallSwapFile(&rig.faults)}}));
    rig.Step();
    rig.Step();
    rig.CheckHeldValues();
    rig.Close();
    return rig.faults.injected();
  });
}

void RunWithRetries(Rig& rig, const Plan& plan) {
  Retrier retry(rig.faults);
  ASSERT_OK(retry([&] { return rig.Follow(plan); }));
  for (const bool on_stream : {true, false}) {
    ASSERT_OK(retry([&] { return rig.BeginStep(on_stream); }));
    for (const OpIndex op : rig.graph.ops.ids()) ASSERT_OK(retry([&] { return rig.RunOp(op); }));
    ASSERT_OK(retry([&] { return rig.runtime->EndStep(); }));
  }
  ASSERT_OK(retry([&] { return rig.Check(); }));
}

TEST(Faults, LoseNothingUnderAWastefulPlan) {
  for (const uint64_t seed : {1, 2}) {
    const Graph graph = RandomGraph(seed, {.ops = 5, .training = seed == 1});
    const Plan plan = RandomPlan(seed, graph, {.disk = 0.6});
    FailEachInTurn([&](Fault fault, int64_t after) {
      Rig rig(graph, after);
      const Bytes executors_own = rig.device.counters().device_bytes;
      rig.faults.Fail(fault, after);
      RunWithRetries(rig, plan);
      rig.runtime.reset();
      EXPECT_EQ(rig.device.counters().device_bytes, executors_own);
      EXPECT_EQ(rig.device.counters().pinned_bytes, 0);
      return rig.faults.injected();
    });
  }
}

}  // namespace
}  // namespace spillway
