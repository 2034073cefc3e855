// Compares the ggml adapter with ggml_graph_compute, byte for byte.

#include <ggml-cpp.h>

#include <cmath>
#include <cstdint>
#include <cstring>
#include <deque>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iterator>
#include <random>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include "examples/ggml/executor.h"
#include "examples/ggml/llama.h"
#include "examples/ggml/plain_executor.h"
#include "examples/ggml/seeded_llama.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace spillway_ggml {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr int kThreads = 2;
constexpr int64_t kBlock = 4096;
constexpr int kLongestPrompt = 24;
constexpr LlamaShape kShape = {
    .layers = 4, .width = 128, .heads = 4, .hidden = 256, .vocabulary = 200, .context = 256};

Executor::Options OptionsFor(const std::string& budget, bool plan = true) {
  return {
      .budget = budget, .swap_directory = testing::TempDir(), .threads = kThreads, .plan = plan};
}

template <typename AnyExecutor>
std::string BytesOf(AnyExecutor& executor, const ggml_tensor* tensor) {
  std::string bytes(ggml_nbytes(tensor), '\0');
  executor.Read(tensor, bytes.data());
  return bytes;
}

std::string ContentsOf(const std::string& path) {
  std::string contents(std::filesystem::file_size(path), '\0');
  std::ifstream(path, std::ios::binary).read(contents.data(), std::ssize(contents));
  return contents;
}

auto Refuses(const std::string& why) { return ThrowsMessage<std::exception>(HasSubstr(why)); }

// One seeded file, and a model on it for each executor.
class LlamaPair {
 public:
  LlamaPair(ggml_type type, const Executor::Options& options)
      : path_(Write(type)),
        model_(path_, type == GGML_TYPE_F32 ? type : GGML_TYPE_F16),
        plain_model_(path_, model_.caches()[0]->type),
        executor_(options) {
    model_.Attach(executor_, kLongestPrompt);
    plain_model_.Attach(plain_, kLongestPrompt);
  }

  // Gives both the same random tokens. Returns what Spillway wrote to the disk for them.
  int64_t Compare(int count, int past) {
    SCOPED_TRACE(std::to_string(count) + " tokens after " + std::to_string(past));
    std::vector<int32_t> tokens(count);
    for (int32_t& token : tokens) token = static_cast<int32_t>(random_() % kShape.vocabulary);
    const int64_t before = executor_.counters().to_disk.bytes;
    const std::vector<float> got = model_.Evaluate(executor_, tokens, past);
    const std::vector<float> wanted = plain_model_.Evaluate(plain_, tokens, past);
    EXPECT_TRUE(std::isnormal(wanted[0]));
    EXPECT_EQ(std::memcmp(got.data(), wanted.data(), got.size() * sizeof(float)), 0);
    return executor_.counters().to_disk.bytes - before;
  }

  void CompareCaches(int filled) {
    const ggml_context_ptr views(ggml_init({.mem_size = 1 << 16, .no_alloc = true}));
    for (size_t i = 0; i < model_.caches().size(); ++i) {
      const auto rows = [&](const Llama& model) {
        return ggml_view_1d(views.get(), model.caches()[i], filled * kShape.width, 0);
      };
      EXPECT_TRUE(BytesOf(executor_, rows(model_)) == BytesOf(plain_, rows(plain_model_))) << i;
    }
  }

  const std::string& path() const { return path_; }
  const Llama& model() const { return model_; }
  Executor& executor() { return executor_; }

 private:
  static std::string Write(ggml_type type) {
    std::string path = testing::TempDir() + "/" + ggml_type_name(type) + ".gguf";
    WriteSeededLlama(path, kShape, type, /*seed=*/1);
    return path;
  }

  const std::string path_;
  const Llama model_;
  const Llama plain_model_;
  Executor executor_;
  PlainExecutor plain_{kThreads};
  std::minstd_rand random_{1};  // NOLINT(bugprone-random-generator-seed)
};

class LlamaTest : public testing::TestWithParam<std::tuple<ggml_type, bool>> {
 protected:
  static bool plans() { return std::get<bool>(GetParam()); }
  static LlamaPair PairAt(const std::string& budget) {
    return LlamaPair(std::get<ggml_type>(GetParam()), OptionsFor(budget, plans()));
  }
};

TEST_P(LlamaTest, PromptsAndTokensGiveTheSameBitsAndLeaveTheFileAlone) {
  LlamaPair pair = PairAt("30%");
  const std::string file = ContentsOf(pair.path());
  for (const int length : {5, kLongestPrompt, 2, 17}) pair.Compare(length, 0);
  int past = 17;
  for (const int length : {1, 1, 1, 9, 1, kLongestPrompt, 3, 1, 1}) {
    pair.Compare(length, past);
    past += length;
  }
  pair.CompareCaches(past);
  pair.Compare(1, 4);  // As when a conversation is taken back.

  const spillway_counters counters = pair.executor().counters();
  EXPECT_LE(counters.peak_device_bytes, pair.executor().budget_bytes());
  EXPECT_EQ(counters.host_bytes, 0);
  EXPECT_GT(counters.from_disk.bytes, 2 * std::ssize(file));
  EXPECT_EQ(counters.planned_steps, plans() ? 12 : 0);  // All but the first of each graph.
  EXPECT_EQ(counters.fallbacks, 0);
  EXPECT_TRUE(ContentsOf(pair.path()) == file);
}

TEST_P(LlamaTest, WritesNothingAtFirstAndThenOnlyWhatChanges) {
  LlamaPair pair = PairAt("30%");
  EXPECT_EQ(pair.executor().counters().to_disk.bytes, 0);
  int past = 0;
  for (; past < 120; past += kLongestPrompt) pair.Compare(kLongestPrompt, past);
  // These two store what the prompts left, and start the plan.
  pair.Compare(1, past++);
  pair.Compare(1, past++);

  constexpr int kTokens = 8;
  int64_t written = 0;
  for (int i = 0; i < kTokens; ++i) written += pair.Compare(1, past++);
  // Each cache gains a row, which is less than a block.
  EXPECT_GT(written, 0);
  EXPECT_LE(written / kTokens, 2 * kBlock * std::ssize(pair.model().caches()));
}

TEST_P(LlamaTest, AModelThatFitsIsReadOnceAndNeverWritten) {
  LlamaPair pair = PairAt("16MiB");
  pair.Compare(7, 0);
  const int64_t read = pair.executor().counters().from_disk.bytes;
  for (int past = 7; past < 10; ++past) pair.Compare(1, past);
  const spillway_counters counters = pair.executor().counters();
  EXPECT_LE(counters.from_disk.bytes - read, 3 * 2 * kBlock);  // Each token's embedding.
  EXPECT_EQ(counters.to_disk.bytes, 0);
}

INSTANTIATE_TEST_SUITE_P(Types, LlamaTest,
                         testing::Combine(testing::Values(GGML_TYPE_F32, GGML_TYPE_F16,
                                                          GGML_TYPE_Q4_0),
                                          testing::Bool()),
                         [](const auto& info) {
                           return std::string(ggml_type_name(std::get<0>(info.param))) +
                                  (std::get<1>(info.param) ? "_planned" : "_on_demand");
                         });

TEST(LlamaErrorTest, RefusedBatchesChangeNothing) {
  LlamaPair pair(GGML_TYPE_F16, OptionsFor("25%"));
  pair.Compare(4, 0);
  const auto evaluate = [&](const std::vector<int32_t>& tokens) {
    return [&pair, tokens] { pair.model().Evaluate(pair.executor(), tokens, 0); };
  };
  EXPECT_THAT(evaluate({1, kShape.vocabulary}), Refuses("\"tokens\" asks for row 200"));
  EXPECT_THAT(evaluate({-1}), Refuses("asks for row -1"));
  EXPECT_THAT(evaluate(std::vector<int32_t>(kLongestPrompt + 1)), Refuses("no reserved graph"));
  pair.Compare(1, 4);
}

TEST(LlamaErrorTest, ABudgetThatIsTooSmallIsRefused) {
  EXPECT_THAT([] { LlamaPair(GGML_TYPE_F16, OptionsFor("1KiB")); }, Refuses("budget is 1024"));
}

// Small graphs on seeded tensors. Two of these give the same values.
class Workshop {
 public:
  ggml_context* context() { return context_.get(); }

  template <typename AnyExecutor>
  ggml_tensor* Persistent(AnyExecutor& executor, int64_t columns, int64_t rows, float scale = 0.2F,
                          int64_t matrices = 1) {
    ggml_tensor* const tensor =
        ggml_new_tensor_3d(context(), GGML_TYPE_F32, columns, rows, matrices);
    ggml_format_name(tensor, "persistent_%zu", floats_.size());
    executor.AddFromMemory(tensor, Random(ggml_nelements(tensor), scale));
    return tensor;
  }

  ggml_tensor* Input(int64_t columns, int64_t rows) {
    return AsInput(ggml_new_tensor_2d(context(), GGML_TYPE_F32, columns, rows),
                   Random(columns * rows, 1));
  }

  ggml_tensor* Floats(const std::vector<float>& values) {
    return AsInput(ggml_new_tensor_1d(context(), GGML_TYPE_F32, std::ssize(values)),
                   floats_.emplace_back(values).data());
  }

  ggml_tensor* Indices(const std::vector<int32_t>& values) {
    return AsInput(ggml_new_tensor_1d(context(), GGML_TYPE_I32, std::ssize(values)),
                   integers_.emplace_back(values).data());
  }

  ggml_cgraph* GraphOf(const std::vector<ggml_tensor*>& outputs) {
    ggml_cgraph* const graph = ggml_new_graph_custom(context(), 256, /*grads=*/true);
    for (ggml_tensor* const output : outputs) {
      ggml_set_output(output);
      ggml_build_forward_expand(graph, output);
    }
    return graph;
  }

 private:
  static ggml_tensor* AsInput(ggml_tensor* tensor, void* data) {
    ggml_set_input(tensor);
    tensor->data = data;
    return tensor;
  }

  float* Random(int64_t count, float scale) {
    std::vector<float>& values = floats_.emplace_back(count);
    for (float& value : values) value = scale * (static_cast<float>(random_()) * 0x1p-30F - 1);
    return values.data();
  }

  const ggml_context_ptr context_{ggml_init({.mem_size = 4 << 20, .no_alloc = true})};
  std::minstd_rand random_{2};  // NOLINT(bugprone-random-generator-seed)
  std::deque<std::vector<float>> floats_;
  std::deque<std::vector<int32_t>> integers_;
};

// Trains with AdamW, and evaluates a smaller batch after each step. Returns the losses, the
// evaluations, and the last weights and moments. It has no RMS norm, whose gradient is wrong when
// ggml's own allocator runs it in place.
template <typename AnyExecutor>
std::vector<std::string> Train(Workshop& shop, AnyExecutor& executor) {
  constexpr int kWidth = 64;
  ggml_context* const context = shop.context();
  std::vector<ggml_tensor*> weights;
  std::vector<ggml_tensor*> moments;
  for (int i = 0; i < 6; ++i) {
    ggml_set_param(weights.emplace_back(shop.Persistent(executor, kWidth, kWidth)));
    for (int j = 0; j < 2; ++j) moments.push_back(shop.Persistent(executor, kWidth, kWidth, 0));
  }
  const auto forward = [&](const std::vector<int32_t>& tokens) {
    ggml_tensor* x = ggml_get_rows(context, weights[0], shop.Indices(tokens));
    for (size_t i = 1; i < weights.size(); ++i) {
      x = ggml_add(context, x, ggml_silu(context, ggml_mul_mat(context, weights[i], x)));
    }
    return x;
  };

  std::vector<std::string> results;
  for (int step = 0; step < 4; ++step) {
    std::vector<int32_t> tokens(48 - step);
    for (size_t i = 0; i < tokens.size(); ++i) tokens[i] = static_cast<int32_t>(i * 7 % 40) + step;
    ggml_tensor* const labels = ggml_soft_max(context, shop.Input(kWidth, std::ssize(tokens)));
    ggml_tensor* const loss = ggml_cross_entropy_loss(context, forward(tokens), labels);
    ggml_set_loss(loss);
    ggml_cgraph* const training = shop.GraphOf({loss});
    std::vector<ggml_tensor*> seeds(ggml_graph_n_nodes(training));
    seeds.back() = shop.Floats({1});
    ggml_build_backward_expand(context, training, seeds.data());
    ggml_tensor* const settings = shop.Floats({0.01F, 0.9F, 0.999F, 1e-8F, 0.01F, 1, 1});
    for (size_t i = 0; i < weights.size(); ++i) {
      ggml_tensor* const gradient = ggml_graph_get_grad(training, weights[i]);
      ggml_build_forward_expand(training,
                                ggml_opt_step_adamw(context, weights[i], gradient, moments[2 * i],
                                                    moments[2 * i + 1], settings));
    }
    if (step == 0) executor.Reserve(training);
    executor.Compute(training);
    results.push_back(BytesOf(executor, loss));

    // It is first reserved once the weights have changed.
    ggml_tensor* const evaluated = forward({3, 1, 4, 1, 5});
    ggml_cgraph* const evaluation = shop.GraphOf({evaluated});
    if (step == 0) executor.Reserve(evaluation);
    executor.Compute(evaluation);
    results.push_back(BytesOf(executor, evaluated));
  }
  for (const ggml_tensor* each : weights) results.push_back(BytesOf(executor, each));
  for (const ggml_tensor* each : moments) results.push_back(BytesOf(executor, each));
  return results;
}

// The ways in which an op can reach another tensor's bytes, for four steps of changing sizes.
template <typename AnyExecutor>
std::vector<std::string> UseViews(Workshop& shop, AnyExecutor& executor) {
  constexpr int kWidth = 512;
  ggml_context* const context = shop.context();
  ggml_tensor* const by_rows = shop.Persistent(executor, kWidth, 16);
  ggml_tensor* const by_columns = shop.Persistent(executor, 16, kWidth);
  ggml_tensor* const total = shop.Persistent(executor, kWidth, 16);
  ggml_tensor* const tables = shop.Persistent(executor, kWidth, 8, 1, /*matrices=*/2);
  const size_t row = by_rows->nb[1];

  std::vector<std::string> results;
  for (const int count : {4, 2, 3, 1}) {
    ggml_tensor* const x = ggml_scale_inplace(context, shop.Input(kWidth, count), 3);
    ggml_tensor* const chosen = ggml_argmax(context, shop.Input(8, count));
    ggml_tensor* const in_each = ggml_reshape_2d(context, shop.Indices({7, 0, count, 5}), 2, 2);
    ggml_tensor* const halves = ggml_view_3d(context, tables, kWidth / 2, 8, 2, row, 8 * row, 64);
    const std::vector<ggml_tensor*> outputs = {
        ggml_cpy(context, x, ggml_view_2d(context, by_rows, kWidth, count, row, 3 * count * row)),
        ggml_cpy(context, ggml_transpose(context, x),
                 ggml_view_2d(context, by_columns, count, kWidth, by_columns->nb[1], 8 * count)),
        ggml_cpy(context, ggml_view_1d(context, by_rows, kWidth, 3 * count * row),
                 ggml_view_1d(context, by_rows, kWidth, 0)),
        ggml_cpy(context, x, ggml_new_tensor_2d(context, GGML_TYPE_F16, kWidth, count)),
        ggml_cast(context, x, GGML_TYPE_BF16),
        ggml_acc_inplace(context, total, x, row, 16 * row, 16 * row, count * row),
        ggml_get_rows(context, total, chosen),
        ggml_set_rows(context, total, ggml_view_1d(context, x, kWidth, 0),
                      ggml_view_1d(context, chosen, 1, 0)),
        ggml_set_rows(context, tables,
                      ggml_reshape_3d(context, shop.Input(kWidth, 2), kWidth, 1, 2),
                      shop.Indices({count})),
        ggml_get_rows(context, halves, in_each),
        ggml_view_1d(context, ggml_mul(context, x, x), 10, 40),
    };
    ggml_cgraph* const graph = shop.GraphOf(outputs);
    if (results.empty()) executor.Reserve(graph);
    executor.Compute(graph);
    for (const ggml_tensor* each : outputs) results.push_back(BytesOf(executor, each));
  }
  for (const ggml_tensor* each : {by_rows, by_columns, total, tables}) {
    results.push_back(BytesOf(executor, each));
  }
  return results;
}

class SmallGraphTest : public testing::TestWithParam<bool> {
 protected:
  template <typename Program>
  static std::vector<std::string> Compare(const std::string& budget, const Program& program) {
    Workshop shop;
    Workshop plain_shop;
    Executor executor(OptionsFor(budget, GetParam()));
    PlainExecutor plain(kThreads);
    std::vector<std::string> got = program(shop, executor);
    const std::vector<std::string> wanted = program(plain_shop, plain);
    for (size_t i = 0; i < wanted.size(); ++i) EXPECT_TRUE(got.at(i) == wanted[i]) << i;
    EXPECT_GT(executor.counters().to_disk.bytes, 0);
    EXPECT_EQ(executor.counters().planned_steps > 0, GetParam());
    return got;
  }
};

TEST_P(SmallGraphTest, TrainingAndEvaluationShareTheirWeights) {
  const std::vector<std::string> results =
      Compare("25%", [](Workshop& shop, auto& executor) { return Train(shop, executor); });
  EXPECT_TRUE(results[1] != results[3]);  // The same batch, a step apart.
}

TEST_P(SmallGraphTest, ViewsAndInPlaceOpsReachTheRightBytes) {
  Compare("50%", [](Workshop& shop, auto& executor) { return UseViews(shop, executor); });
}

template <typename AnyExecutor>
std::vector<std::string> FillNewTensors(Workshop& shop, AnyExecutor& executor) {
  constexpr int kWidth = 2048;
  ggml_context* const context = shop.context();
  std::vector<ggml_tensor*> totals;
  totals.reserve(8);
  for (int i = 0; i < 8; ++i) totals.push_back(shop.Persistent(executor, kWidth, 2));
  std::vector<std::string> results;
  for (int step = 0; step < 3; ++step) {
    const auto make = [&] { return ggml_new_tensor_2d(context, GGML_TYPE_F32, kWidth, 2); };
    ggml_cgraph* const graph = shop.GraphOf({});
    ggml_tensor* const joined = make();
    ggml_set_output(joined);
    for (int row = 0; row < 2; ++row) {
      ggml_tensor* const half = ggml_view_1d(context, joined, kWidth, row * joined->nb[1]);
      ggml_build_forward_expand(graph, ggml_cpy(context, shop.Input(kWidth, 1), half));
    }
    ggml_tensor* const sum = ggml_add(context, joined, ggml_fill(context, make(), 2));
    for (ggml_tensor* const total : totals) {
      ggml_build_forward_expand(graph, ggml_add_inplace(context, total, sum));
    }
    if (step == 0) executor.Reserve(graph);
    executor.Compute(graph);
    results.push_back(BytesOf(executor, joined));
  }
  for (const ggml_tensor* each : totals) results.push_back(BytesOf(executor, each));
  return results;
}

TEST_P(SmallGraphTest, NewTensorsMayBeFilledInPieces) {
  Compare("50%", [](Workshop& shop, auto& executor) { return FillNewTensors(shop, executor); });
}

TEST_P(SmallGraphTest, OnlyTheBlocksThatAViewCoversAreStored) {
  constexpr int kRows = 4;
  constexpr int kColumns = 16 * 1024;
  Workshop shop;
  ggml_context* const context = shop.context();
  Executor executor(OptionsFor("40%", GetParam()));
  std::vector<ggml_tensor*> caches;
  caches.reserve(6);
  for (int i = 0; i < 6; ++i) caches.push_back(shop.Persistent(executor, kColumns, kRows));
  int64_t before = 0;
  for (int step = 0; step < 6; ++step) {
    ggml_cgraph* const graph = shop.GraphOf({});
    for (ggml_tensor* const cache : caches) {
      ggml_tensor* const column =
          ggml_view_2d(context, cache, 1, kRows, cache->nb[1], step * sizeof(float));
      ggml_tensor* const changed = cache == caches[0] || cache == caches[3]
                                       ? ggml_add_inplace(context, column, shop.Input(1, kRows))
                                       : ggml_cpy(context, shop.Input(1, kRows), column);
      ggml_build_forward_expand(graph, changed);
    }
    if (step == 0) executor.Reserve(graph);
    before = executor.counters().to_disk.bytes;
    executor.Compute(graph);
  }
  const int64_t written = executor.counters().to_disk.bytes - before;
  EXPECT_GT(written, 0);
  EXPECT_LE(written, std::ssize(caches) * kRows * kBlock);
}

INSTANTIATE_TEST_SUITE_P(Plans, SmallGraphTest, testing::Bool());

// llama.cpp asks for no rows in a batch that needs no logits.
TEST(EmptyTensorTest, AStepMayTakeNoRows) {
  Workshop shop;
  ggml_context* const context = shop.context();
  Executor executor(OptionsFor("1MiB"));
  ggml_tensor* const table = shop.Persistent(executor, 8, 4);
  std::vector<std::string> sums;
  for (const int count : {2, 0, 2}) {
    ggml_tensor* const indices = shop.Indices(std::vector<int32_t>(count, 3));
    if (count == 0) indices->data = nullptr;
    ggml_tensor* const sum = ggml_add(context, ggml_get_rows(context, table, indices),
                                      ggml_get_rows(context, ggml_sqr(context, table), indices));
    ggml_cgraph* const graph = shop.GraphOf({sum});
    if (sums.empty()) executor.Reserve(graph);
    executor.Compute(graph);
    sums.push_back(BytesOf(executor, sum));
  }
  EXPECT_EQ(sums[1], "");
  EXPECT_TRUE(sums[0] == sums[2]);
}

TEST(MisuseTest, ErrorsNameTheTensor) {
  Workshop shop;
  ggml_context* const context = shop.context();
  Executor executor(OptionsFor("1MiB"));
  const auto named = [&](const char* name) {
    return ggml_set_name(ggml_new_tensor_2d(context, GGML_TYPE_F32, 8, 2), name);
  };
  const auto reserve = [&](ggml_tensor* output) {
    return [&, output] { executor.Reserve(shop.GraphOf({output})); };
  };

  executor.AddEmpty(named("twice"));
  EXPECT_THAT([&] { executor.AddEmpty(named("twice")); }, Refuses("\"twice\" needs a name"));
  EXPECT_THAT([&] { executor.AddEmpty(ggml_view_tensor(context, named("a"))); }, Refuses("view"));
  EXPECT_THAT(reserve(ggml_sqr(context, named("forgotten"))),
              Refuses("\"forgotten\" has no value"));
  EXPECT_THAT(reserve(ggml_set_rows(context, named("cache"), shop.Input(8, 1), shop.Indices({0}))),
              Refuses("\"cache\" has no value"));
  EXPECT_THAT(
      reserve(ggml_cpy(context, shop.Input(8, 1), ggml_view_1d(context, named("half"), 8, 0))),
      Refuses("\"half\" has no value"));
  EXPECT_THAT(reserve(ggml_sqr_inplace(context, shop.Input(8, 1))), Refuses("lies in an input"));

  ggml_tensor* const lost = named("lost");
  executor.AddFromFile(lost, testing::TempDir() + "/missing.gguf", 0);
  EXPECT_THAT(reserve(ggml_sqr(context, lost)), Refuses("missing.gguf"));

  ggml_tensor* const input = ggml_set_name(shop.Input(8, 1), "x");
  ggml_tensor* const inner = ggml_set_name(ggml_sqr(context, input), "inner");
  ggml_cgraph* const graph = shop.GraphOf({ggml_neg(context, inner)});
  executor.Reserve(graph);
  executor.Compute(graph);
  EXPECT_THAT([&] { BytesOf(executor, inner); }, Refuses("\"inner\" is no output"));
  input->data = nullptr;
  EXPECT_THAT([&] { executor.Compute(graph); }, Refuses("\"x\" is an input, but has no data"));
}

}  // namespace
}  // namespace spillway_ggml
