// Eager ops that allocate as they run, pins, hints, and tensors that are exposed between steps.

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/status_macros.h"
#include "gtest/gtest.h"
#include "offload/eager_runtime.h"
#include "tests/memory/test_util.h"
#include "tests/offload/rig.h"

namespace spillway {
namespace {

using absl::StatusCode;

constexpr Bytes kUnit = 4 * kKiB;
constexpr int kLayers = 8;

struct Value {
  ManagedTensor tensor;
  uint64_t seed = 0;
};

// How a kernel departs from its habit of taking one unit of workspace, then its result, then more.
enum class Quirk : uint8_t {
  kNone,
  kLargerResult,
  kMoreWorkspace,
  kKeepsWorkspace,
  kNoResult,
  kKeepsInPlace,
  kFails
};

class Allocating : public testing::TestWithParam<uint64_t> {
 protected:
  // With a slow link the plan recomputes, and with a host budget of zero it uses the disk.
  void Open(bool recompute, Bytes host_budget = kMaxBytes) {
    EagerOptions options = {
        .memory = {.budget_bytes = 8 * kUnit,
                   .host_budget_bytes = host_budget,
                   .swap_file = SmallSwapFile()},
        .planning = {.hardware = {.h2d_bytes_per_s = 100, .d2h_bytes_per_s = 100},
                     .recompute = recompute,
                     .effort = 0}};
    runtime = Must(EagerRuntime::Create(device, options));
    weight = Supply();
  }

  Value Supply() {
    Value value = {Must(runtime->tensors().NewTensor({"supplied", kUnit})), ++seeds};
    EXPECT_OK(value.tensor.Write(Pattern(kUnit, value.seed)));
    return value;
  }

  // Returns the addresses of the result and of the second workspace, which is left allocated.
  std::pair<void*, void*> Kernel(const Operands& operands, uint64_t in, uint64_t out, Quirk quirk) {
    void* const first = Must(runtime->Allocate(kUnit));
    LaunchFill(*stream, first, kUnit, ~out);
    void* result = nullptr;
    if (quirk != Quirk::kNoResult) {
      result = Must(runtime->Allocate(quirk == Quirk::kLargerResult ? 2 * kUnit : kUnit));
      LaunchFill(*stream, result, kUnit, out);
    }
    LaunchCheck(*stream, first, kUnit, ~out);
    if (quirk != Quirk::kMoreWorkspace) CHECK_OK(runtime->Free(first));
    void* const second = quirk == Quirk::kNoResult ? nullptr : Must(runtime->Allocate(kUnit));
    if (second != nullptr) LaunchFill(*stream, second, kUnit, out + 1000);
    if (quirk == Quirk::kMoreWorkspace) LaunchCheck(*stream, first, kUnit, ~out);
    LaunchCheck(*stream, operands.reads[0], kUnit, in);
    return {result, second};
  }

  Value Layer(const Value& input, Quirk quirk = Quirk::kNone) {
    const uint64_t in = input.seed;
    const uint64_t out = ++seeds;
    const auto again = [=, this](const Operands& operands) {
      EXPECT_EQ(Kernel(operands, in, out, quirk).first, operands.writes[0]);
      return absl::OkStatus();
    };
    const Operands operands = Must(runtime->BeginOp(
        {.name = "layer", .reads = {input.tensor}, .recomputable = true, .allocates = true},
        again));
    const auto [result, workspace] = Kernel(operands, in, out, quirk);
    if (quirk == Quirk::kFails) {
      EXPECT_OK(runtime->CancelOp());
      return Layer(input);
    }
    Value output = quirk == Quirk::kNoResult ? input : Value{Must(runtime->Keep(result)), out};
    if (quirk == Quirk::kKeepsWorkspace) extra = {Must(runtime->Keep(workspace)), out + 1000};
    if (quirk == Quirk::kKeepsInPlace) {
      extra = {Must(runtime->KeepInPlace(workspace)), out + 1000};
      extra_address = workspace;
    }
    EXPECT_OK(runtime->EndOp());
    EXPECT_OK(runtime->tensors().CheckInvariants());
    return output;
  }

  void Check(const Value& value) {
    ASSERT_OK(runtime->Run({.name = "check", .reads = {value.tensor}}, [&](const Operands& op) {
      LaunchCheck(*stream, op.reads[0], kUnit, value.seed);
      return absl::OkStatus();
    }));
  }

  // A forward pass whose values do not all fit, and a backward pass that checks each.
  void Body(int quirky_layer = -1, Quirk quirk = Quirk::kNone) {
    std::vector<Value> values = {weight};
    for (int layer = 0; layer < kLayers; ++layer) {
      values.push_back(Layer(values.back(), layer == quirky_layer ? quirk : Quirk::kNone));
    }
    for (; !values.empty(); values.pop_back()) Check(values.back());
  }

  void Step(int quirky_layer = -1, Quirk quirk = Quirk::kNone, StepHint hint = {}) {
    ASSERT_OK(runtime->BeginStep(stream.get(), {}, hint));
    Body(quirky_layer, quirk);
    if (extra.tensor) Check(extra);
    ASSERT_OK(runtime->EndStep());
  }

  // Work that the runtime does not see rewrites a pinned tensor, just before it is unpinned.
  void StepWithCollective(Value& buffer, bool abort) {
    const ManagedTensor& tensor = buffer.tensor;
    ASSERT_OK(runtime->BeginStep(stream.get()));
    void* const address =
        Must(runtime->BeginOp(
                 {.name = "start", .reads = {tensor}, .writes = {tensor}, .pins = {tensor}}))
            .writes[0];
    LaunchCheck(*stream, address, kUnit, buffer.seed);
    ASSERT_OK(runtime->EndOp());
    Body();
    EXPECT_TRUE(Fails(runtime->EndStep(), StatusCode::kFailedPrecondition, "still pinned"));
    if (!abort) {
      const EagerOp wait = {
          .name = "wait", .reads = {tensor}, .writes = {tensor}, .unpins = {tensor}};
      EXPECT_EQ(Must(runtime->BeginOp(wait)).writes[0], address);
    }
    LaunchFill(*stream, address, kUnit, buffer.seed = ++seeds);
    if (abort) {
      ASSERT_OK(runtime->AbortStep());
      return;
    }
    ASSERT_OK(runtime->EndOp());
    Body();
    ASSERT_OK(runtime->EndStep());
  }

  void TearDown() override {
    weight = extra = {};
    runtime.reset();
    ASSERT_OK(stream->Synchronize());
    EXPECT_OK(device.CheckRaces());
    EXPECT_EQ(device.counters().device_bytes + device.counters().pinned_bytes, 0);
  }

  CpuDevice device{{.detect_races = true, .interleaving_seed = GetParam()}};
  const std::unique_ptr<Stream> stream = Must(device.CreateStream());
  std::unique_ptr<EagerRuntime> runtime;
  uint64_t seeds = 0;
  Value weight;
  Value extra;
  void* extra_address = nullptr;
};

TEST_P(Allocating, APlanServesTheSameAllocationsAndRecomputesThem) {
  Open(/*recompute=*/true);
  for (int step = 0; step < 3; ++step) Step();
  EXPECT_EQ(runtime->counters().planned_steps, 2);
  EXPECT_GT(runtime->counters().recomputed_ops, 0);
  // The second workspace takes the first one's place.
  const Graph graph = Must(runtime->RecordedGraph());
  const std::vector<TensorId>& writes = graph.ops[OpIndex(0)].writes;
  ASSERT_EQ(writes.size(), 2);
  EXPECT_EQ(graph.tensors[writes[1]].bytes, kUnit);
}

TEST_P(Allocating, AKernelMayDepartFromThePlanHalfwayThrough) {
  for (const Quirk quirk : {Quirk::kLargerResult, Quirk::kMoreWorkspace, Quirk::kKeepsWorkspace,
                            Quirk::kNoResult, Quirk::kFails}) {
    for (const int layer : {0, kLayers / 2, kLayers - 1}) {
      SCOPED_TRACE(testing::Message() << "quirk " << static_cast<int>(quirk) << " at " << layer);
      extra = {};
      Open(/*recompute=*/GetParam() % 2 == 0, GetParam() % 4 == 1 ? 0 : kMaxBytes);
      Step();
      Step();
      Step(layer, quirk);
      EXPECT_EQ(runtime->counters().planned_steps, 1);
      EXPECT_EQ(runtime->counters().fallbacks, 1);
    }
  }
}

TEST_P(Allocating, WhatIsKeptInPlaceBlocksPlansUntilItIsDropped) {
  Open(/*recompute=*/true);
  Step();
  Step(2, Quirk::kKeepsInPlace);
  Step();
  Step();
  LaunchCheck(*stream, extra_address, kUnit, extra.seed);
  ASSERT_OK(stream->Synchronize());
  EXPECT_EQ(runtime->counters().planned_steps, 0);
  extra = {};
  for (int step = 0; step < 3; ++step) Step();
  EXPECT_GT(runtime->counters().planned_steps, 0);
}

TEST_P(Allocating, APinnedTensorStaysAndTakesWhatWasWrittenToIt) {
  Open(/*recompute=*/false);
  Value buffer = Supply();
  for (const bool abort : {false, false, false, true, false}) StepWithCollective(buffer, abort);
  EXPECT_EQ(runtime->counters().planned_steps, 3);
  EXPECT_EQ(Must(runtime->RecordedGraph()).pins.size(), 1);
}

TEST_P(Allocating, HintsChooseAmongRecordings) {
  Open(/*recompute=*/false);
  for (int round = 0; round < 2; ++round) {
    Step(-1, Quirk::kNone, {.kind = 1, .size = 5});
    Step(3, Quirk::kNoResult, {.kind = 2});
    Step(3, Quirk::kLargerResult, {.kind = 1, .size = 9});
  }
  Step(-1, Quirk::kNone, {.kind = 1, .size = 7});
  EXPECT_EQ(runtime->counters().on_demand_steps, 3);
  EXPECT_EQ(runtime->counters().planned_steps, 4);
}

TEST_P(Allocating, ExposedTensorsShowTheirValuesAndKeepWrites) {
  for (const Bytes host_budget : {kMaxBytes, Bytes{0}}) {
    Open(/*recompute=*/false, host_budget);
    std::vector<Value> values(12);
    std::vector<ManagedTensor> tensors;
    tensors.reserve(values.size());
    for (Value& value : values) tensors.push_back((value = Supply()).tensor);
    for (size_t step = 0; step < 6; ++step) {
      ASSERT_OK(runtime->BeginStep(stream.get()));
      for (const Value& value : values) Check(value);
      ASSERT_OK(runtime->EndStep());
      Exposure exposure = Must(runtime->tensors().Expose(tensors, stream.get()));
      EXPECT_TRUE(Fails(runtime->BeginStep(nullptr), StatusCode::kFailedPrecondition, "exposed"));
      for (size_t i = 0; i < values.size(); ++i) {
        LaunchCheck(*stream, exposure.addresses()[i], kUnit, values[i].seed);
        if (i % 3 != step % 4) continue;
        LaunchFill(*stream, exposure.addresses()[i], kUnit, values[i].seed = ++seeds);
        exposure.NoteWritten(i);
      }
      ASSERT_OK(exposure.End());
    }
    EXPECT_EQ(runtime->counters().planned_steps, 5);
  }
}

TEST_P(Allocating, ATensorAtRestStaysExposedWhileStepsRun) {
  Open(/*recompute=*/false, /*host_budget=*/0);
  Value kept = Supply();
  Step();
  ASSERT_TRUE(Must(kept.tensor.state()).at_rest);
  ASSERT_FALSE(Must(weight.tensor.state()).at_rest);
  Exposure exposure = Must(runtime->tensors().Expose({&kept.tensor, 1}));
  for (int step = 0; step < 2; ++step) {
    Step();
    EXPECT_TRUE(Holds(exposure.addresses()[0], kUnit, kept.seed));
    std::ranges::copy(Pattern(kUnit, kept.seed = ++seeds),
                      static_cast<std::byte*>(exposure.addresses()[0]));
    exposure.NoteWritten(0);
    ASSERT_OK(exposure.Save());
  }
  EXPECT_EQ(runtime->counters().planned_steps, 2);
  ASSERT_OK(exposure.End());
  ASSERT_OK(runtime->BeginStep(stream.get()));
  Check(kept);
}

TEST_P(Allocating, NoOpBeginsWhileATensorOfTheStepIsExposed) {
  Open(/*recompute=*/true);
  Step();
  ASSERT_OK(runtime->BeginStep(stream.get()));
  Exposure exposure = Must(runtime->tensors().Expose({&weight.tensor, 1}));
  EXPECT_TRUE(Holds(exposure.addresses()[0], kUnit, weight.seed));
  EXPECT_TRUE(Fails(runtime->BeginOp({}).status(), StatusCode::kFailedPrecondition, "exposed"));
  ASSERT_OK(exposure.End());
  Body();
  ASSERT_OK(runtime->EndStep());
  EXPECT_EQ(runtime->counters().planned_steps, 1);
}

TEST_P(Allocating, AnOpCanBeCancelledAfterItsOperandsLastHandleHasGone) {
  Open(/*recompute=*/false);
  for (int step = 0; step < 3; ++step) {
    ASSERT_OK(runtime->BeginStep(stream.get()));
    Value made = Layer(weight);
    ASSERT_OK(runtime->BeginOp({.name = "fails", .reads = {made.tensor}}).status());
    made = {};
    ASSERT_OK(runtime->CancelOp());
    ASSERT_OK(runtime->EndStep());
    ASSERT_OK(runtime->tensors().CheckInvariants());
    EXPECT_EQ(Must(runtime->RecordedGraph()).ops.size(), 1);
  }
}

TEST_P(Allocating, MisuseIsNamedAndChangesNothing) {
  Open(/*recompute=*/false);
  Step();
  const ManagedTensor& tensor = weight.tensor;
  EXPECT_TRUE(Fails(runtime->Allocate(1).status(), StatusCode::kFailedPrecondition, "no op"));
  EXPECT_TRUE(Fails(runtime->CancelOp(), StatusCode::kFailedPrecondition, "no op"));
  ASSERT_OK(runtime->BeginStep(stream.get()));
  EXPECT_TRUE(Fails(runtime->BeginOp({.pins = {tensor}}).status(), StatusCode::kInvalidArgument));
  EXPECT_TRUE(Fails(runtime->BeginOp({.reads = {tensor}, .unpins = {tensor}}).status(),
                    StatusCode::kFailedPrecondition));
  const EagerOp layer = {
      .name = "layer", .reads = {tensor}, .recomputable = true, .allocates = true};
  ASSERT_OK(runtime->BeginOp(layer, [](const Operands&) { return absl::OkStatus(); }).status());
  EXPECT_TRUE(Fails(runtime->tensors().Flush(), StatusCode::kFailedPrecondition, "inside an op"));
  EXPECT_TRUE(Fails(runtime->tensors().Expose({}).status(), StatusCode::kFailedPrecondition));
  EXPECT_TRUE(Fails(runtime->Allocate(0).status(), StatusCode::kInvalidArgument));
  EXPECT_TRUE(Fails(runtime->Free(&layer), StatusCode::kInvalidArgument, "did not allocate"));
  EXPECT_TRUE(Fails(runtime->Allocate(8 * kUnit).status(), StatusCode::kResourceExhausted));
  ASSERT_OK(runtime->Allocate(kUnit).status());
  ASSERT_OK(runtime->AbortStep());
  Step();
  EXPECT_EQ(runtime->counters().planned_steps, 1);
}

INSTANTIATE_TEST_SUITE_P(Seeds, Allocating, testing::Range<uint64_t>(0, 4));

}  // namespace
}  // namespace spillway
