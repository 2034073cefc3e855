// What an executor needs to run a model that is larger than memory: tensors in its own file, graphs
// that share them, parts, and plans from measured times. The counters show what was copied.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <string>
#include <vector>

#include "base/random.h"
#include "gtest/gtest.h"
#include "spillway/spillway.h"
#include "tests/c/calls.h"
#include "tests/proto/scratch.h"

namespace spillway {
namespace {

constexpr int kLayers = 8;
constexpr int64_t kRow = 4096;
constexpr int64_t kWeightBytes = 64 * kRow;
constexpr int64_t kCacheRows = 64;
constexpr int64_t kTableRows = 1024;  // Far more than the tight budget.
constexpr int64_t kTight = 5 * kWeightBytes;
constexpr int64_t kAmple = 200 * kWeightBytes;
constexpr int64_t kHeader = 32;  // So that nothing in the file is aligned to a block.

// The tensors, in the order of their numbers.
enum : int32_t { kTable, kToken, kRowOfTable, kOutput, kWeights };
constexpr int32_t kCaches = kWeights + kLayers;

std::string Noise(int64_t bytes, uint64_t seed) {
  std::string noise(bytes, '\0');
  Random random(seed);
  for (int64_t at = 0; at < bytes; at += 8) {
    const uint64_t word = random.Next();
    std::memcpy(&noise[at], &word, 8);
  }
  return noise;
}

// A layer mixes its weights and the last row of its cache into the state, which is the next row.
void Layer(const char* weights, char* cache, int64_t rows, char* state) {
  for (int64_t at = 0; at < kRow; ++at) {
    const int cached = rows > 0 ? cache[((rows - 1) * kRow) + at] ^ cache[at] : 0;
    state[at] = static_cast<char>((state[at] * 3) + weights[at * (kWeightBytes / kRow)] + cached);
  }
  std::memcpy(cache + (rows * kRow), state, kRow);
}

class EmbeddingTest : public ScratchTest {
 protected:
  void SetUp() override {
    ASSERT_TRUE(Ok(spillway_device_open("cpu", device.Reset())));
    memory.swap_directory = folder.c_str();
    Record(graph);
  }

  // Op 0 looks a row up, and each further op is a layer. No op has a time.
  static void Record(OwnedGraph& recorded, int64_t weight_bytes = kWeightBytes) {
    OwnedRecorder recorder;
    ASSERT_TRUE(Ok(spillway_recorder_create("decode", recorder.Reset())));
    const auto add = [&](int key, const std::string& name, int64_t bytes, spillway_kind kind) {
      ASSERT_TRUE(
          Ok(spillway_recorder_add_tensor(recorder, key, name.c_str(), bytes, kind, nullptr)));
    };
    add(kTable, "table", kTableRows * kRow, SPILLWAY_KIND_PARAMETER);
    add(kToken, "token", kRow, SPILLWAY_KIND_INPUT);
    add(kRowOfTable, "row", kRow, SPILLWAY_KIND_ACTIVATION);
    add(kOutput, "state", kRow, SPILLWAY_KIND_OUTPUT);
    for (int layer = 0; layer < kLayers; ++layer) {
      add(kWeights + layer, "w" + std::to_string(layer), weight_bytes, SPILLWAY_KIND_PARAMETER);
    }
    for (int layer = 0; layer < kLayers; ++layer) {
      add(kCaches + layer, "cache" + std::to_string(layer), kCacheRows * kRow,
          SPILLWAY_KIND_BUFFER);
    }
    ASSERT_TRUE(Ok(spillway_recorder_use(recorder, kToken, SPILLWAY_ACCESS_READ)));
    ASSERT_TRUE(Ok(spillway_recorder_look_up(recorder, kTable, kRowOfTable)));
    ASSERT_TRUE(Ok(spillway_recorder_use(recorder, kOutput, SPILLWAY_ACCESS_WRITE)));
    ASSERT_TRUE(Ok(spillway_recorder_add_op(recorder, "embed", 0, 0, false, nullptr)));
    for (int layer = 0; layer < kLayers; ++layer) {
      ASSERT_TRUE(Ok(spillway_recorder_use(recorder, kWeights + layer, SPILLWAY_ACCESS_READ)));
      ASSERT_TRUE(Ok(spillway_recorder_write_part(recorder, kCaches + layer, kRow)));
      ASSERT_TRUE(Ok(spillway_recorder_use(recorder, kOutput, SPILLWAY_ACCESS_UPDATE)));
      ASSERT_TRUE(Ok(spillway_recorder_add_op(recorder, "layer", 0, 0, false, nullptr)));
    }
    ASSERT_TRUE(Ok(spillway_recorder_to_graph(recorder, recorded.Reset())));
  }

  void MakePlan(int64_t budget, int64_t host_budget = 0) {
    auto options = Defaults(spillway_plan_options_init);
    options.budget_bytes = budget;
    options.host_budget_bytes = host_budget;
    options.use_disk = true;
    options.effort = 0;
    ASSERT_TRUE(Ok(spillway_plan_create(graph, &options, plan.Reset())));
  }

  void Create(int64_t budget) {
    memory.budget_bytes = budget;
    ASSERT_TRUE(Ok(
        spillway_runtime_create(device, graph, plan, &memory, nullptr, nullptr, runtime.Reset())));
    rows = 0;
  }

  static int64_t OffsetOf(int32_t tensor) {
    return kHeader +
           (tensor == kTable ? 0 : (kTableRows * kRow) + ((tensor - kWeights) * kWeightBytes));
  }

  enum Origin : uint8_t { kFile, kMemory, kWritten };
  void Supply(Origin origin) {
    for (int32_t tensor = kTable; tensor < kCaches;
         tensor = tensor == kTable ? kWeights : tensor + 1) {
      const int64_t offset = OffsetOf(tensor);
      const int64_t bytes = tensor == kTable ? kTableRows * kRow : kWeightBytes;
      ASSERT_TRUE(Ok(
          origin == kFile ? spillway_runtime_use_file(runtime, tensor, path.c_str(), offset, bytes)
          : origin == kMemory ? spillway_runtime_use_memory(runtime, tensor, &model[offset], bytes)
                              : spillway_runtime_write(runtime, tensor, 0, &model[offset], bytes)));
    }
  }

  static spillway_error* Launch(void* context, const spillway_operands* op) {
    if (op->op > 0) {
      Layer(static_cast<char*>(op->reads[0]), static_cast<char*>(op->writes[0]),
            static_cast<EmbeddingTest*>(context)->rows, static_cast<char*>(op->writes[1]));
      return nullptr;
    }
    for (int64_t at = 0; at < kRow; ++at) {
      static_cast<char*>(op->writes[1])[at] = static_cast<char>(
          static_cast<char*>(op->writes[0])[at] + static_cast<char*>(op->reads[0])[at]);
    }
    return nullptr;
  }

  spillway_error* RunToken(spillway_runtime* on, const std::string& token, int64_t row) {
    EXPECT_TRUE(Ok(spillway_runtime_write(on, kToken, 0, token.data(), kRow)));
    const spillway_part looked_up = {row * kRow, kRow};
    EXPECT_TRUE(Ok(spillway_runtime_set_parts(on, 0, kTable, &looked_up, 1)));
    const spillway_part appended = {rows * kRow, kRow};
    for (int layer = 0; layer < kLayers; ++layer) {
      EXPECT_TRUE(Ok(spillway_runtime_set_parts(on, 1 + layer, kCaches + layer, &appended, 1)));
    }
    return spillway_runtime_run_step(on, nullptr, Launch, this);
  }

  void ExpectRightTokens(int count, spillway_runtime* on = nullptr) {
    if (on == nullptr) on = runtime;
    for (; count > 0; --count, ++rows) {
      const std::string token = Noise(kRow, rows);
      const int64_t row = (rows * 389) % kTableRows;
      ASSERT_TRUE(Ok(RunToken(on, token, row)));
      std::string expected = model.substr(OffsetOf(kTable) + (row * kRow), kRow);
      for (int64_t at = 0; at < kRow; ++at)
        expected[at] = static_cast<char>(expected[at] + token[at]);
      for (int layer = 0; layer < kLayers; ++layer) {
        Layer(&model[OffsetOf(kWeights + layer)], caches[layer].data(), rows, expected.data());
      }
      std::string state(kRow, '\0');
      ASSERT_TRUE(Ok(spillway_runtime_read(on, kOutput, 0, state.data(), kRow)));
      ASSERT_TRUE(state == expected) << "token " << rows;
    }
  }

  spillway_counters Counters() const {
    spillway_counters counters;
    EXPECT_TRUE(Ok(spillway_runtime_get_counters(runtime, &counters, sizeof counters)));
    return counters;
  }

  // The share of the model's pages that are in the page cache, after `use` began with none.
  template <typename Use>
  double CachedShareAfter(Use use) {
    const int file = open(path.c_str(), O_RDONLY);
    fdatasync(file);
    posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    use();
    void* const pages = mmap(nullptr, model.size(), PROT_READ, MAP_SHARED, file, 0);
    std::vector<unsigned char> cached((model.size() / getpagesize()) + 1);
    EXPECT_EQ(mincore(pages, model.size(), cached.data()), 0);
    munmap(pages, model.size());
    close(file);
    return static_cast<double>(std::ranges::count(cached, 1)) / static_cast<double>(cached.size());
  }

  const std::string model = Noise(OffsetOf(kCaches), 1);
  const std::string path = Put("model", model);
  const std::string folder = Path("");
  std::vector<std::string> caches{kLayers, std::string(kCacheRows* kRow, '\0')};
  int64_t rows = 0;
  spillway_memory_options memory = Defaults(spillway_memory_options_init);
  OwnedDevice device;
  OwnedGraph graph;
  OwnedPlan plan;
  OwnedRuntime runtime;
};

TEST_F(EmbeddingTest, OnlyTheRowsThatChangeAreWritten) {
  for (const Origin origin : {kFile, kMemory}) {
    for (const int mode : {0, 1, 2}) {
      SCOPED_TRACE(testing::Message() << "origin " << int{origin} << ", mode " << mode);
      plan.Reset();
      if (mode == 2) MakePlan(kTight);
      Create(kTight);
      if (mode == 1) {
        ASSERT_TRUE(Ok(spillway_runtime_plan_itself(runtime, nullptr)));
      }
      Supply(origin);
      EXPECT_EQ(Counters().to_disk.bytes + Counters().to_host.bytes + Counters().disk_bytes, 0);
      EXPECT_EQ(Counters().file_bytes, std::ssize(model) - kHeader);
      ExpectRightTokens(20);
      EXPECT_GT(Counters().to_disk.bytes, 0);
      EXPECT_LE(Counters().to_disk.bytes, 2 * rows * kLayers * kRow);
      EXPECT_EQ(Counters().host_bytes, 0);
      EXPECT_EQ(Counters().planned_steps, mode == 0 ? 0 : rows - (mode == 1 ? 1 : 0));
    }
  }
  EXPECT_TRUE(Contents(path) == model);
}

TEST_F(EmbeddingTest, ACacheIsLoadedOnlyAsFarAsItIsFilled) {
  Create(kTight);
  Supply(kMemory);
  ExpectRightTokens(40);
  for (int layer = 0; layer < kLayers; ++layer) {
    ASSERT_TRUE(Ok(spillway_runtime_set_size(runtime, kCaches + layer, 2 * kRow)));
  }
  rows = 2;
  const int64_t before = Counters().from_disk.bytes;
  ExpectRightTokens(1);
  EXPECT_GT(Counters().from_disk.bytes, before);
  EXPECT_LE(Counters().from_disk.bytes - before, kLayers * 2 * 3 * kRow);
}

TEST_F(EmbeddingTest, ALookupDoesNotSetTheLeastBudget) {
  spillway_graph_info info;
  ASSERT_TRUE(Ok(spillway_graph_get_info(graph, &info, sizeof info)));
  EXPECT_EQ(info.least_budget_bytes, kWeightBytes + (kCacheRows * kRow) + kRow);
  Create(info.least_budget_bytes);
  Supply(kFile);
  ExpectRightTokens(3);
}

TEST_F(EmbeddingTest, NothingPassesThroughTheDiskWhenThereIsRoom) {
  for (const bool planned : {false, true}) {
    if (planned) MakePlan(kAmple);
    Create(kAmple);
    Supply(kWritten);
    ExpectRightTokens(5);
    EXPECT_EQ(Counters().to_disk.bytes, 0) << planned;
    // An empty cache is loaded as one block.
    EXPECT_LE(Counters().from_disk.bytes, kLayers * kRow);
    EXPECT_EQ(Counters().planned_steps, planned ? 5 : 0);
  }
}

TEST_F(EmbeddingTest, TheCountersShowWhatIsWrittenStraightToTheDisk) {
  Create(kTight);
  Supply(kWritten);
  EXPECT_EQ(Counters().device_bytes, kTight);
  EXPECT_EQ(Counters().to_disk.bytes, std::ssize(model) - kHeader - kTight);
}

TEST_F(EmbeddingTest, ASwapFolderKeepsThePlanOfAHostWithinTheBudget) {
  MakePlan(kTight, SPILLWAY_UNSET);
  Create(kTight);
  Supply(kWritten);
  ExpectRightTokens(3);
  EXPECT_EQ(Counters().planned_steps, 3);
  EXPECT_EQ(Counters().host_bytes, 0);
}

TEST_F(EmbeddingTest, TheCallersBytesNeedNoSwapFolderAndAreNotCopiedToTheHost) {
  memory.swap_directory = nullptr;
  for (const Origin origin : {kFile, kMemory}) {
    MakePlan(kTight, SPILLWAY_UNSET);
    Create(kTight);
    Supply(origin);
    ExpectRightTokens(3);
    EXPECT_EQ(Counters().planned_steps, 3);
    EXPECT_LE(Counters().host_bytes, (kLayers * kCacheRows * kRow) + (2 * kRow));
  }
}

TEST_F(EmbeddingTest, AFileIsReadPastThePageCacheUnlessThatIsAskedFor) {
  if (CachedShareAfter([] {}) > 0) GTEST_SKIP() << "this file system keeps its files in memory";
  const auto run = [this] {
    Create(kTight);
    Supply(kFile);
    ExpectRightTokens(2);
  };
  EXPECT_LT(CachedShareAfter(run), 0.05);
  memory.cache_files = true;
  EXPECT_GT(CachedShareAfter(run), 0.3);
}

TEST_F(EmbeddingTest, AFileThatChangesIsNotTakenForTheModel) {
  Create(kTight);
  Supply(kFile);
  ExpectRightTokens(1);
  std::ofstream(path, std::ios::app) << "more";
  EXPECT_TRUE(Fails(RunToken(runtime, Noise(kRow, 0), 0), SPILLWAY_DATA_LOSS, "has changed"));
  Supply(kMemory);
  ExpectRightTokens(2);
}

TEST_F(EmbeddingTest, GraphsShareTheirTensorsWithoutWritingThem) {
  for (const bool planned : {false, true}) {
    if (planned) MakePlan(kAmple);
    Create(kAmple);
    OwnedRuntime other;
    ASSERT_TRUE(Ok(spillway_runtime_share(runtime, graph, plan, nullptr, nullptr, other.Reset())));
    Supply(kFile);
    for (int turn = 0; turn < 3; ++turn) {
      ExpectRightTokens(2, other);
      ExpectRightTokens(1);
    }
    EXPECT_EQ(Counters().to_disk.bytes, 0) << planned;
    EXPECT_EQ(Counters().from_disk.bytes,
              (kLayers * kWeightBytes) + (rows * kRow) + (kLayers * kRow));
    ASSERT_TRUE(Ok(spillway_runtime_write(runtime, kToken, 0, model.data(), kRow)));
    ASSERT_TRUE(Ok(spillway_runtime_begin_step(runtime, nullptr)));
    EXPECT_TRUE(
        Fails(spillway_runtime_abort_step(other), SPILLWAY_FAILED_PRECONDITION, "another graph's"));
    runtime.Reset();
    ExpectRightTokens(2, other);
  }
}

TEST_F(EmbeddingTest, APlanForOpsWithoutTimesIsMadeAgainFromMeasuredOnes) {
  auto options = Defaults(spillway_plan_options_init);
  options.budget_bytes = 12 * kWeightBytes;
  options.strategy = SPILLWAY_STRATEGY_SPAN;
  ASSERT_TRUE(Ok(spillway_plan_create(graph, &options, plan.Reset())));
  Create(options.budget_bytes);
  Supply(kFile);
  ASSERT_TRUE(Ok(spillway_runtime_plan_itself(runtime, nullptr)));
  ExpectRightTokens(4);
  EXPECT_GE(Counters().plans_made, 1);
  EXPECT_GT(Counters().predicted_step_us, 0);
  EXPECT_EQ(Counters().planned_steps, 4);
}

TEST_F(EmbeddingTest, AnInputOfSizeZeroNeedsNoValueInThatStep) {
  Create(kTight);
  Supply(kFile);
  ASSERT_TRUE(Ok(spillway_runtime_set_size(runtime, kToken, 0)));
  ASSERT_TRUE(Ok(spillway_runtime_begin_step(runtime, nullptr)));
  ASSERT_TRUE(Ok(spillway_runtime_abort_step(runtime)));
  EXPECT_TRUE(Fails(spillway_runtime_begin_step(runtime, nullptr), SPILLWAY_FAILED_PRECONDITION,
                    "has no value"));
  ExpectRightTokens(2);
}

TEST_F(EmbeddingTest, APlanLeavesAnotherGraphsTensorsInTheRoomThatItDoesNotUse) {
  MakePlan(kAmple);
  Create(kAmple);
  Supply(kWritten);
  OwnedRecorder recorder;
  ASSERT_TRUE(Ok(spillway_recorder_create("other", recorder.Reset())));
  ASSERT_TRUE(Ok(spillway_recorder_add_tensor(recorder, 0, "own", kWeightBytes,
                                              SPILLWAY_KIND_BUFFER, nullptr)));
  ASSERT_TRUE(Ok(spillway_recorder_use(recorder, 0, SPILLWAY_ACCESS_WRITE)));
  ASSERT_TRUE(Ok(spillway_recorder_add_op(recorder, "fill", 1, 0, false, nullptr)));
  ASSERT_TRUE(Ok(spillway_recorder_to_graph(recorder, graph.Reset())));
  MakePlan(kAmple);
  OwnedRuntime other;
  ASSERT_TRUE(Ok(spillway_runtime_share(runtime, graph, plan, nullptr, nullptr, other.Reset())));
  const spillway_kernel fill = [](void*, const spillway_operands* op) -> spillway_error* {
    std::memset(op->writes[0], 'x', kWeightBytes);
    return nullptr;
  };
  for (int turn = 0; turn < 3; ++turn) {
    ASSERT_TRUE(Ok(spillway_runtime_run_step(other, nullptr, fill, nullptr)));
    ExpectRightTokens(1);
  }
  std::string own(kWeightBytes, '\0');
  ASSERT_TRUE(Ok(spillway_runtime_read(other, 0, 0, own.data(), kWeightBytes)));
  EXPECT_TRUE(own == std::string(kWeightBytes, 'x'));
  EXPECT_EQ(Counters().planned_steps, 6);
  EXPECT_EQ(Counters().to_disk.bytes, 0);
}

TEST_F(EmbeddingTest, ATableNeedsAValueButNoRoomOnTheHost) {
  memory.swap_directory = nullptr;
  memory.host_budget_bytes = (kTableRows * kRow) + kWeightBytes;
  MakePlan(kTight, SPILLWAY_UNSET);
  Create(kTight);
  ASSERT_TRUE(Ok(spillway_runtime_write(runtime, kToken, 0, model.data(), kRow)));
  for (int layer = 0; layer < kLayers; ++layer) {
    ASSERT_TRUE(
        Ok(spillway_runtime_use_memory(runtime, kWeights + layer, model.data(), kWeightBytes)));
  }
  EXPECT_TRUE(Fails(spillway_runtime_begin_step(runtime, nullptr), SPILLWAY_FAILED_PRECONDITION,
                    "(table) has no value: write it"));
  Supply(kFile);
  ExpectRightTokens(2);
  EXPECT_EQ(Counters().planned_steps, 2);
}

TEST_F(EmbeddingTest, AStepThatFitsIsNotPlanned) {
  Create(kAmple);
  ASSERT_TRUE(Ok(spillway_runtime_plan_itself(runtime, nullptr)));
  Supply(kFile);
  ExpectRightTokens(3);
  EXPECT_EQ(Counters().plans_made, 0);
  EXPECT_EQ(Counters().fitting_steps, 3);
}

TEST_F(EmbeddingTest, MisuseIsNamedAndChangesNothing) {
  Create(kTight);
  Supply(kFile);
  ExpectRightTokens(1);
  const auto parts = [&](int32_t op, int32_t tensor, int64_t offset, int64_t bytes) {
    const spillway_part part = {offset, bytes};
    return spillway_runtime_set_parts(runtime, op, tensor, &part, 1);
  };
  EXPECT_TRUE(Invalid(parts(0, kTable, 0, 2 * kRow), "do not fit in tensor 2 (row)"));
  EXPECT_TRUE(Invalid(parts(0, kTable, kTableRows * kRow, 1), "no part from"));
  EXPECT_TRUE(Invalid(parts(0, kTable, 1, INT64_MAX), "no tensor has a part"));
  EXPECT_TRUE(Invalid(parts(1, kWeights, 0, 1), "neither writes nor looks up"));
  EXPECT_TRUE(Invalid(parts(0, kRowOfTable, 0, 1), "the parts of its table"));
  EXPECT_TRUE(Invalid(parts(99, kTable, 0, 1), "there is no op 99"));
  EXPECT_TRUE(Invalid(parts(0, 99, 0, 1), "there is no tensor 99"));
  EXPECT_TRUE(Invalid(spillway_runtime_set_size(runtime, kWeights, 1), "cannot vary"));
  EXPECT_TRUE(Invalid(spillway_runtime_set_size(runtime, kToken, kRow + 1), "recorded with 4096"));
  EXPECT_TRUE(
      Invalid(spillway_runtime_use_file(runtime, kToken, path.c_str(), 0, 1), "not persistent"));
  EXPECT_TRUE(Invalid(spillway_runtime_use_file(runtime, kWeights, "absent", 0, 1), "cannot open"));
  EXPECT_TRUE(
      Invalid(spillway_runtime_use_file(runtime, kWeights, path.c_str(), std::ssize(model), 1),
              "and so no"));
  EXPECT_TRUE(
      Invalid(spillway_runtime_use_memory(runtime, kWeights, model.data(), kWeightBytes + 1),
              "cannot take"));
  auto options = Defaults(spillway_plan_options_init);
  options.effort = -1;
  EXPECT_TRUE(Invalid(spillway_runtime_plan_itself(runtime, &options), "effort"));

  OwnedGraph wider;
  Record(wider, 2 * kWeightBytes);
  OwnedRuntime other;
  EXPECT_TRUE(
      Invalid(spillway_runtime_share(runtime, wider, nullptr, nullptr, nullptr, other.Reset()),
              "tensor 4 (w0) has 524288 bytes, but 262144"));

  ASSERT_TRUE(Ok(spillway_runtime_write(runtime, kToken, 0, model.data(), kRow)));
  EXPECT_TRUE(Fails(spillway_runtime_run_step(runtime, nullptr, Launch, this),
                    SPILLWAY_FAILED_PRECONDITION, "set its parts in each step"));
  ExpectRightTokens(2);
}

}  // namespace
}  // namespace spillway
