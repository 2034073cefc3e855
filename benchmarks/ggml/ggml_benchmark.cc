// Runs a transformer of 800 MB from its GGUF file at a quarter of its peak, beside plain ggml. The
// folder takes the model and the swap files, and must be on a disk.
//
//   ggml_benchmark [FOLDER]

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_format.h"
#include "benchmarks/ggml/worker.h"
#include "examples/ggml/seeded_llama.h"

namespace spillway_ggml {
namespace {

// The runtime times the first prompt, and plans as the second begins. It does the same for tokens.
constexpr int kPrompts = 5;
constexpr int kTokens = 48;
// The first token of a burst is not timed, since its first weights were read during the pause.
constexpr int kBurst = 4;
constexpr int kUnsteady = 2;

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

// A virtual disk is a copy by the host, which is faster while its target stays in the CPU's cache.
// The weights of a model do not, so the disk is measured both ways.
struct DiskSpeeds {
  std::vector<double> into_one_chunk;
  std::vector<double> into_memory;
};
constexpr size_t kChunksPastCache = 8;

// Reads the whole file in order, past the page cache, into each of so many chunks in turn.
double DiskBytesPerSecond(const std::string& path, size_t targets) {
  constexpr size_t kChunk = 16 << 20;
  const std::unique_ptr<void, decltype(&std::free)> buffer(
      std::aligned_alloc(kChunk, targets * kChunk), std::free);
  // Huge pages let the disk take larger requests, and no page fault should be timed.
  madvise(buffer.get(), targets * kChunk, MADV_HUGEPAGE);
  std::memset(buffer.get(), 1, targets * kChunk);
  const int file = open(path.c_str(), O_RDONLY | O_DIRECT | O_CLOEXEC);
  QCHECK_GE(file, 0) << "cannot open " << path << " for direct I/O";
  QCHECK_EQ(fsync(file), 0);
  const size_t chunks = std::filesystem::file_size(path) / kChunk;
  const auto start = std::chrono::steady_clock::now();
  for (size_t i = 0; i < chunks; ++i) {
    QCHECK(read(file, static_cast<char*>(buffer.get()) + (i % targets * kChunk), kChunk) == kChunk);
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  close(file);
  return static_cast<double>(chunks * kChunk) / time.count();
}

const Measurement& StartUp(const Worker& worker) { return worker.measurements()[0]; }
const Measurement& Prompt(const Worker& worker, int i) { return worker.measurements()[1 + i]; }
const Measurement& Token(const Worker& worker, int i) { return Prompt(worker, kPrompts + i); }

// Over the steady ones of `count` rounds.
double MedianOver(int count, const std::function<double(int)>& value) {
  std::vector<double> values;
  for (int i = kUnsteady; i < count; ++i) values.push_back(value(i));
  return Median(values);
}

double MedianOverTimedTokens(const std::function<double(int)>& value) {
  std::vector<double> values;
  for (int i = kBurst; i < kTokens; ++i) {
    if (i % kBurst > 0) values.push_back(value(i));
  }
  return Median(values);
}

bool HaveSameBits(const Worker& a, const Worker& b) {
  return std::ranges::equal(a.measurements(), b.measurements(), [](const auto& x, const auto& y) {
    return std::ranges::equal(std::as_bytes(std::span(x.logits)),
                              std::as_bytes(std::span(y.logits)));
  });
}

// Plain ggml, planned and on demand.
using Workers = std::array<Worker, 3>;

void PrintTable(const Llama& llama, const Workers& workers, const DiskSpeeds& speeds) {
  const Worker& plain = workers[0];
  const auto row = [&](const char* name, int digits, const auto& value, bool for_plain = true) {
    absl::PrintF("%-50s", name);
    for (const Worker& worker : workers) {
      const bool shown = for_plain || &worker != &plain;
      absl::PrintF("%11s", shown ? absl::StrFormat("%.*f", digits, value(worker)) : "");
    }
    absl::PrintF("\n");
  };
  const auto prompt_ratio = [&](const Worker& w, int i) {
    return Prompt(w, i).seconds / Prompt(plain, i).seconds;
  };
  const auto token_seconds = [](const Worker& w) {
    return MedianOverTimedTokens([&](int i) { return Token(w, i).seconds; });
  };
  // The mean, so that a rare large write counts.
  const auto token_written = [](const Worker& w) {
    double bytes = 0;
    for (int i = kUnsteady; i < kTokens; ++i) bytes += Token(w, i).written_bytes;
    return bytes / (kTokens - kUnsteady);
  };
  const double budget = StartUp(workers[1]).budget_bytes;
  const double changed = llama.CacheBytesPerToken();
  const double filled = changed * MedianOver(kTokens, [](int i) { return kPromptTokens + i + 1; });
  const double unfit = llama.WeightBytesPerToken() + filled - budget;
  const double speed = Median(speeds.into_memory);
  const double cached_speed = Median(speeds.into_one_chunk);

  absl::PrintF("The budget is %.0f MB, and a prompt has %d tokens. A token changes %.0f kB.\n",
               budget / 1e6, kPromptTokens, changed / 1e3);
  absl::PrintF("It uses %.0f MB of weights and %.0f MB of cache, of which %.0f MB do not fit.\n",
               llama.WeightBytesPerToken() / 1e6, filled / 1e6, unfit / 1e6);
  absl::PrintF("The disk reads %.2f GB/s (from %.2f to %.2f), and so those in %.0f ms.\n",
               speed / 1e9, std::ranges::min(speeds.into_memory) / 1e9,
               std::ranges::max(speeds.into_memory) / 1e9, unfit / speed * 1e3);
  absl::PrintF("Into one buffer of 16 MiB it reads %.2f GB/s.\n\n", cached_speed / 1e9);
  absl::PrintF("%-50s%11s%11s%11s\n", "", "plain", "planned", "on demand");
  absl::PrintF("%-50s%11s%11s%11s\n", "The same bits", "",
               HaveSameBits(plain, workers[1]) ? "yes" : "NO",
               HaveSameBits(plain, workers[2]) ? "yes" : "NO");
  row("Start-up, ms", 0, [](auto& w) { return StartUp(w).seconds * 1e3; });
  row("Written at start-up, kB", 0, [](auto& w) { return StartUp(w).written_bytes / 1e3; });
  row("Written for the first prompt, MB", 1,
      [](auto& w) { return Prompt(w, 0).written_bytes / 1e6; });
  row("Written for each token, kB", 0, [&](auto& w) { return token_written(w) / 1e3; });
  row("  over what changed", 2, [&](auto& w) { return token_written(w) / changed; }, false);
  row("A prompt, s", 2,
      [](auto& w) { return MedianOver(kPrompts, [&](int i) { return Prompt(w, i).seconds; }); });
  row("  over plain: the first, which has no plan", 2, [&](auto& w) { return prompt_ratio(w, 0); });
  row("  the second, with the time to plan", 2, [&](auto& w) { return prompt_ratio(w, 1); });
  row("  later ones", 2,
      [&](auto& w) { return MedianOver(kPrompts, [&](int i) { return prompt_ratio(w, i); }); });
  row("The second token, with the time to plan, ms", 0,
      [](auto& w) { return Token(w, 1).seconds * 1e3; });
  row("A later token, ms", 0, [&](auto& w) { return token_seconds(w) * 1e3; });
  row(
      "  over the time to read what does not fit", 2,
      [&](auto& w) { return token_seconds(w) / (unfit / speed); }, false);
  row(
      "  at the speed of reads into one buffer", 2,
      [&](auto& w) { return token_seconds(w) / (unfit / cached_speed); }, false);
  row("  read, MB", 0, [](auto& w) {
    return MedianOverTimedTokens([&](int i) { return Token(w, i).read_bytes / 1e6; });
  });
  const auto resident = [](auto& w) { return w.measurements().back().peak_resident_bytes / 1e6; };
  row("Peak resident memory above the idle process, MB", 0, resident);
  row("  over the budget", 2, [&](auto& w) { return resident(w) * 1e6 / budget; });
}

// Returns whether all gave the same bits.
bool Compare(const std::string& path) {
  const Llama llama(path, GGML_TYPE_F32);
  absl::PrintF("The file has %.0f MB, and the whole cache %.0f MB.\n",
               std::filesystem::file_size(path) / 1e6,
               llama.CacheBytesPerToken() * llama.shape().context / 1e6);
  DiskBytesPerSecond(path, 1);  // Also flushes the new file.
  Workers workers = {{{"plain", path}, {"planned", path}, {"on-demand", path}}};
  for (int i = 0; i < kPrompts; ++i) {
    for (Worker& worker : workers) worker.Run(kPromptTokens, 0);
  }
  // A disk's speed can drift, so it is measured beside each burst.
  DiskSpeeds speeds;
  for (int first = 0; first < kTokens; first += kBurst) {
    speeds.into_one_chunk.push_back(DiskBytesPerSecond(path, 1));
    speeds.into_memory.push_back(DiskBytesPerSecond(path, kChunksPastCache));
    for (Worker& worker : workers) {
      for (int i = first; i < first + kBurst; ++i) worker.Run(1, kPromptTokens + i);
    }
  }
  PrintTable(llama, workers, speeds);
  return HaveSameBits(workers[0], workers[1]) && HaveSameBits(workers[0], workers[2]);
}

}  // namespace
}  // namespace spillway_ggml

int main(int argc, char** argv) {
  if (argc == 4 && std::strcmp(argv[1], "--worker") == 0) {
    spillway_ggml::Serve(argv[2], argv[3]);
    return 0;
  }
  QCHECK_LE(argc, 2) << "usage: ggml_benchmark [FOLDER]";
  const std::filesystem::path folder = std::filesystem::absolute(argc == 2 ? argv[1] : "/var/tmp");
  QCHECK(std::filesystem::is_directory(folder)) << folder << " is not a folder";
  // For all the workers. Threads that spin between ops would take the cores from the copies.
  setenv("OMP_WAIT_POLICY", "passive", /*overwrite=*/0);
  const std::string path = folder / absl::StrFormat("ggml_benchmark_%d.gguf", getpid());
  spillway_ggml::WriteSeededLlama(path, spillway_ggml::kBenchmarkShape, GGML_TYPE_F32, /*seed=*/1);
  const bool same = spillway_ggml::Compare(path);
  std::filesystem::remove(path);
  return same ? 0 : 1;
}
