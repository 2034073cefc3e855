// Eager steps whose sizes and tensors change, steps without a plan, and tensors in the caller's
// file.

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "offload/eager_runtime.h"
#include "offload/policy/use_order.h"
#include "tests/memory/test_util.h"
#include "tests/offload/rig.h"

namespace spillway {
namespace {

constexpr Bytes kSize = 4 * kKiB;
constexpr int kLayers = 12;

// A tensor, and the pattern that it should have.
struct Known {
  ManagedTensor tensor;
  uint64_t seed = 0;
};

// A chain of layers whose weights take twice the budget. Kernels check every byte that they read.
class Chain {
 public:
  explicit Chain(uint64_t seed, EagerOptions options = {})
      : device({.detect_races = true, .interleaving_seed = seed, .faults = &faults}) {
    options.memory.budget_bytes = (kLayers / 2 * kSize) + (kSize / 2);
    options.memory.host_budget_bytes = kMaxBytes;
    if (seed % 2 == 1) options.memory.host_budget_bytes = seed % 4 == 1 ? 0 : 5 * kSize;
    options.memory.swap_file = SmallSwapFile(&faults);
    runtime = Must(EagerRuntime::Create(device, std::move(options)));
    for (int layer = 0; layer < kLayers; ++layer) weights.push_back(Written(kSize));
  }

  Known Written(Bytes bytes) {
    Known known = {Must(runtime->tensors().NewTensor({.bytes = bytes})), ++seeds_};
    EXPECT_OK(known.tensor.Write(Pattern(bytes, known.seed)));
    return known;
  }

  Known Op(const std::string& name, const std::vector<Known>& reads, Bytes bytes) {
    Known result = {Must(runtime->tensors().NewTensor({name, bytes})), ++seeds_};
    EagerOp op = {.name = name, .writes = {result.tensor}};
    for (const Known& read : reads) op.reads.push_back(read.tensor);
    EXPECT_OK(runtime->Run(op, [&](const Operands& operands) {
      for (size_t i = 0; i < reads.size(); ++i) {
        LaunchCheck(*stream, operands.reads[i], reads[i].tensor.bytes(), reads[i].seed);
      }
      LaunchFill(*stream, operands.writes[0], bytes, result.seed);
      return absl::OkStatus();
    }));
    EXPECT_OK(runtime->tensors().CheckInvariants());
    return result;
  }

  // `beside` is read before the layer `at`. Nothing is declared as an input.
  Known Step(const Known& beside, int at, Bytes result_bytes = 256) {
    EXPECT_OK(runtime->BeginStep(stream.get()));
    Known hidden = Op("begin", {}, 256);
    for (int layer = 0; layer < kLayers; ++layer) {
      if (layer == at) hidden = Op("mix", {hidden, beside}, 256);
      weights_missed += Must(weights[layer].tensor.current()).device ? 0 : 1;
      hidden = Op("layer", {hidden, weights[layer]}, layer + 1 == kLayers ? result_bytes : 256);
    }
    EXPECT_OK(runtime->EndStep());
    return hidden;
  }

  void Check(const std::vector<Known>& values) {
    for (const Known& known : values) {
      Data data(static_cast<size_t>(known.tensor.bytes()));
      ASSERT_OK(known.tensor.Read(data));
      ASSERT_TRUE(data == Pattern(known.tensor.bytes(), known.seed));
    }
    ASSERT_OK(stream->Synchronize());
    ASSERT_OK(device.CheckRaces());
  }

  FaultInjector faults;
  CpuDevice device;
  const std::unique_ptr<Stream> stream = Must(device.CreateStream());
  std::unique_ptr<EagerRuntime> runtime;
  std::vector<Known> weights;
  // That had not even started for the device when their op came.
  int weights_missed = 0;

 private:
  uint64_t seeds_ = 0;
};

TEST(VaryingSteps, ACacheThatEachStepMakesLargerStaysOnPlans) {
  for (uint64_t seed = 0; seed < 8; ++seed) {
    Chain chain(seed);
    Known cache = chain.Written(1024);
    for (int step = 1; step <= 40; ++step) cache = chain.Step(cache, 3, 1024 + (64 * step));
    chain.Check({cache});
    EXPECT_GE(chain.runtime->counters().planned_steps, 34);
  }
}

TEST(VaryingSteps, AGrowingStepNeedsNoSearchToEndInTime) {
  Chain chain(0, {.planning = {.effort = 1000}, .waits_for_search = false});
  Known cache = chain.Written(1024);
  for (int step = 1; step <= 100; ++step) cache = chain.Step(cache, 3, 1024 + (128 * step));
  chain.Check({cache});
  EXPECT_GE(chain.runtime->counters().planned_steps, 94);
}

TEST(VaryingSteps, ATensorFromAListIsSubstitutedWhereverThePlanHasGotWithIt) {
  for (uint64_t seed = 0; seed < 4 * kLayers; ++seed) {
    SCOPED_TRACE(seed);
    Chain chain(seed);
    std::vector<Known> list(7);
    for (Known& each : list) each = chain.Written(1024);
    for (const int pick : {0, 1, 2, 2, 2, 5, 3, 0, 0, 6}) {
      chain.Step(list[pick], static_cast<int>(seed / 4));
    }
    chain.Check(list);
    chain.Check(chain.weights);
    EXPECT_EQ(chain.runtime->counters().planned_steps, 9);
    EXPECT_EQ(chain.runtime->counters().plans_made, 1);
  }
}

TEST(VaryingSteps, AnotherModelOfTheSameShapeGetsItsOwnPlan) {
  Chain chain(0);
  const Known input = chain.Written(256);
  std::vector<Known> other(kLayers);
  for (Known& each : other) each = chain.Written(kSize);
  for (int step = 0; step < 12; ++step) {
    chain.Step(input, 0);
    chain.weights.swap(other);
  }
  chain.Check(other);
  EXPECT_EQ(chain.runtime->counters().plans_made, 2);
  EXPECT_EQ(chain.runtime->counters().planned_steps, 9);
}

TEST(VaryingSteps, AStepThatHasBeenSeenIsFetchedAheadEvenIfItsOpsDiffer) {
  Chain blind(0, {.max_plans = 0});
  Chain guided(0);
  for (Chain* const chain : {&blind, &guided}) {
    const Known input = chain->Written(256);
    for (int step = 0; step < kLayers; ++step) {
      chain->weights_missed = 0;
      chain->Step(input, step * 5 % kLayers);
    }
    chain->Check(chain->weights);
    ASSERT_EQ(chain->runtime->counters().planned_steps, 0);
  }
  EXPECT_GE(blind.weights_missed, kLayers / 2);
  EXPECT_LE(guided.weights_missed, 1);
  EXPECT_EQ(guided.runtime->counters().plans_made, 4);
}

TEST(VaryingSteps, ABetterPlanTakesTheFirstOnesPlace) {
  Chain chain(0, {.planning = {.hardware = {.h2d_bytes_per_s = 100}}, .waits_for_search = false});
  const Known input = chain.Written(256);
  int64_t steps = 0;
  for (; chain.runtime->counters().plans_made < 2; ++steps) chain.Step(input, 0);
  chain.Check({chain.Step(input, 0)});
  EXPECT_EQ(chain.runtime->counters().planned_steps, steps);
}

TEST(UseOrder, AdvisesAsItsPictureShows) {
  const TensorId a(0);
  const TensorId b(1);
  const TensorId c(2);
  const Graph graph = {
      .tensors = {{.bytes = kSize}, {.bytes = kSize}, {.bytes = kSize}},
      .ops = {{.writes = {a}}, {.writes = {b, c}}, {.reads = {b}}, {.reads = {c}}, {.reads = {a}}}};
  const offload::UseOrder order(std::make_shared<Graph>(graph), 5 * kSize / 2);
  const offload::Gap& gap = order.After(OpIndex(0)).front().gap;
  EXPECT_TRUE(gap.leaves);
  EXPECT_EQ(gap.fetch_from, 3);
  EXPECT_EQ(gap.next_use, 4);
  for (const auto& use : order.After(OpIndex(1))) EXPECT_FALSE(use.gap.leaves);
}

class CallersFile : public testing::Test {
 protected:
  static constexpr Bytes kHeaderBytes = 24;

  // Writes the weights after a header, and has them read from there.
  void PutWeightsInFile(Chain& chain) {
    std::ofstream file(path_, std::ios::binary);
    file << std::string(kHeaderBytes, ' ');
    for (const Known& weight : chain.weights) {
      file.write(reinterpret_cast<const char*>(Pattern(kSize, weight.seed).data()), kSize);
    }
    file.close();
    Bytes offset = kHeaderBytes;
    for (const Known& weight : chain.weights) {
      ASSERT_OK(weight.tensor.UseFile({path_, std::exchange(offset, offset + kSize), kSize}));
    }
  }

  const std::string path_ = testing::TempDir() + "/weights";
};

TEST_F(CallersFile, IsReadAndNeverWritten) {
  for (uint64_t seed = 0; seed < 4; ++seed) {
    Chain chain(seed);
    PutWeightsInFile(chain);
    const auto written_at = std::filesystem::last_write_time(path_);
    const Known input = chain.Written(256);
    const Bytes written = chain.runtime->counters().to_disk.bytes;
    for (int step = 0; step < 4; ++step) chain.Step(input, 0);
    Counters counters = chain.runtime->counters();
    EXPECT_EQ(counters.planned_steps, 3);
    EXPECT_EQ(counters.file_bytes, kLayers * kSize);
    EXPECT_LT(counters.to_disk.bytes - written + counters.disk_bytes, kSize);

    // A part of one, and all of another.
    const Data part = Pattern(kSize, chain.weights[0].seed);
    ASSERT_OK(chain.weights[0].tensor.Write(std::span(part).subspan(100, 200), 100));
    ASSERT_OK(chain.weights[7].tensor.Write(Pattern(kSize, chain.weights[7].seed = 999)));
    chain.Step(input, 0);
    ASSERT_OK(chain.runtime->tensors().Flush());
    chain.Check(chain.weights);
    EXPECT_EQ(std::filesystem::last_write_time(path_), written_at);
  }
}

TEST_F(CallersFile, IsAnErrorOnceItHasChanged) {
  Chain chain(1);
  PutWeightsInFile(chain);
  std::ofstream(path_, std::ios::app) << "more";
  Data data(kSize);
  const ManagedTensor& weight = chain.weights[0].tensor;
  EXPECT_TRUE(Fails(weight.Read(data), absl::StatusCode::kDataLoss, "weights\" has changed"));
  EXPECT_TRUE(Fails(chain.runtime->tensors().OnDevice({.reads = {weight}}).status(),
                    absl::StatusCode::kDataLoss));
}

TEST_F(CallersFile, ABadPartIsRefusedAndTheOldValueKept) {
  Chain chain(1);
  std::ofstream(path_) << std::string(kSize, ' ');
  for (const auto& [part, words] : std::vector<std::pair<FilePart, std::string>>{
           {{path_ + "-missing", 0, kSize}, "No such file"},
           {{testing::TempDir(), 0, kSize}, "is not a file"},
           {{path_, 1, kSize}, "has 4096 bytes"},
           {{path_, -1, kSize}, "has 4096 bytes"},
           {{path_, 0, kSize + 1}, "cannot take"}}) {
    EXPECT_TRUE(
        Fails(chain.weights[0].tensor.UseFile(part), absl::StatusCode::kInvalidArgument, words));
  }
  chain.Check(chain.weights);
}

}  // namespace
}  // namespace spillway
