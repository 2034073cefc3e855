// Generates tokens from a model that stays in its GGUF file, in a fraction of its memory. If there
// is no such file, it first writes one of 112 MB with random weights.
//
//   ./bazelw run //examples/ggml:generate -- /var/tmp/seeded.gguf 25%

#include <algorithm>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

#include "examples/ggml/executor.h"
#include "examples/ggml/llama.h"
#include "examples/ggml/seeded_llama.h"

namespace spillway_ggml {
namespace {

constexpr int kNewTokens = 16;

void Generate(const std::filesystem::path& path, const std::string& budget) {
  if (!std::filesystem::exists(path)) {
    const LlamaShape shape{
        .layers = 16, .width = 512, .heads = 8, .hidden = 1408, .vocabulary = 4096, .context = 256};
    WriteSeededLlama(path, shape, GGML_TYPE_F16, /*seed=*/1);
  }
  std::vector<int32_t> tokens = {1, 2, 3, 5, 8, 13, 21, 34};

  const Llama llama(path, GGML_TYPE_F16);
  Executor executor(
      {.budget = budget,
       .swap_directory = std::filesystem::absolute(path).parent_path(),
       .threads = std::max(1, static_cast<int>(std::thread::hardware_concurrency()))});
  llama.Attach(executor, static_cast<int>(tokens.size()));

  std::cout << "tokens:";
  for (int i = 0, past = 0; i < kNewTokens; ++i) {
    const std::vector<float> logits = llama.Evaluate(executor, tokens, past);
    past += static_cast<int>(tokens.size());
    tokens = {static_cast<int32_t>(std::ranges::max_element(logits) - logits.begin())};
    std::cout << ' ' << tokens[0] << std::flush;
  }
  const spillway_counters counters = executor.counters();
  std::cout << "\nA model of " << std::filesystem::file_size(path) / 1000000 << " MB ran in "
            << executor.budget_bytes() / 1000000 << " MB. It read "
            << counters.from_disk.bytes / 1000000 << " MB and wrote "
            << counters.to_disk.bytes / 1000 << " kB.\n";
}

}  // namespace
}  // namespace spillway_ggml

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: generate MODEL.gguf BUDGET\n";
    return 2;
  }
  try {
    spillway_ggml::Generate(argv[1], argv[2]);
  } catch (const std::exception& error) {
    std::cerr << "generate: " << error.what() << '\n';
    return 1;
  }
}
