// Replays PyTorch allocation traces through the pool and through a textbook best fit, or with
// `cuda` through the pool and cudaMallocAsync.
//
//   ./bazelw run //benchmarks/memory:allocator_benchmark -- FOLDER_WITH_pytorch-*.csv [cuda]

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "analysis/pack/buffer_table.h"
#include "base/bytes.h"
#include "base/random.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "benchmarks/memory/allocators.h"
#include "benchmarks/memory/driver_pool.h"
#include "memory/cpu/cpu_device.h"
#include "memory/device.h"
#include "memory/open_device.h"

namespace spillway {
namespace {

struct Trace {
  struct Step {
    size_t buffer;
    Bytes bytes;  // Zero frees the buffer.
  };
  std::string name;
  std::vector<Step> steps;
  std::vector<Bytes> sizes;
  Bytes peak = 0;
};

absl::StatusOr<Trace> ReadTrace(const std::filesystem::path& path) {
  SPILLWAY_ASSIGN_OR_RETURN(const BufferTable table, ReadBufferTable(path));
  Trace trace = {.name = Printable(path.stem().string())};
  std::vector<std::tuple<int64_t, bool, size_t>> moments;
  for (const auto& buffer : table.buffers) {
    if (buffer.size == 0 || buffer.lower == buffer.upper) continue;
    moments.emplace_back(buffer.lower, true, trace.sizes.size());
    moments.emplace_back(buffer.upper, false, trace.sizes.size());
    trace.sizes.push_back(buffer.size);
  }
  std::ranges::sort(moments);
  Bytes live = 0;
  for (const auto& [time, allocates, buffer] : moments) {
    trace.steps.push_back({.buffer = buffer, .bytes = allocates ? trace.sizes[buffer] : 0});
    live += (allocates ? 1 : -1) * AlignUp(trace.sizes[buffer]);
    trace.peak = std::max(trace.peak, live);
  }
  return trace;
}

// Whether every allocation succeeded.
template <typename Allocator>
bool Replay(const Trace& trace, Allocator& allocator) {
  std::vector<Bytes> addresses(trace.sizes.size());
  for (const auto& [buffer, bytes] : trace.steps) {
    if (bytes == 0) {
      allocator.Free(addresses[buffer]);
      continue;
    }
    addresses[buffer] = allocator.Allocate(bytes);
    if (addresses[buffer] == 0) return false;
  }
  return true;
}

// The first arena that fits, in steps of a thousandth of the peak.
template <typename Allocator>
Bytes LeastArena(const Trace& trace) {
  for (Bytes arena = trace.peak;; arena += AlignUp((trace.peak / 1000) + 1)) {
    Allocator allocator(arena);
    if (Replay(trace, allocator)) return arena;
  }
}

// Does some allocations and frees, and says how many pairs.
using Round = std::function<size_t()>;

template <typename Allocator>
Round ReplayRound(const Trace& trace, Allocator& allocator) {
  return [&] {
    CHECK(Replay(trace, allocator)) << trace.name << " does not fit";
    return trace.sizes.size();
  };
}

double ThreadNanoseconds() {
  timespec now = {};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return (1e9 * static_cast<double>(now.tv_sec)) + static_cast<double>(now.tv_nsec);
}

// The median nanoseconds a pair for each contender. They take turns, so that noise hits all alike.
std::vector<double> Time(const std::vector<Round>& contenders) {
  constexpr size_t kTurns = 9;
  constexpr size_t kPairsPerTurn = 20'000;
  std::vector<std::vector<double>> samples(contenders.size());
  for (size_t turn = 0; turn < kTurns; ++turn) {
    for (size_t i = 0; i < contenders.size(); ++i) {
      contenders[i]();
      const double start = ThreadNanoseconds();
      size_t pairs = 0;
      while (pairs < kPairsPerTurn) pairs += contenders[i]();
      samples[i].push_back((ThreadNanoseconds() - start) / static_cast<double>(pairs));
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& times : samples) {
    std::ranges::sort(times);
    medians.push_back(times[kTurns / 2]);
  }
  return medians;
}

void PrintReplays(const std::vector<Trace>& traces) {
  absl::PrintF(
      "| trace | textbook ns | pool ns | speed-up | pool on a CPU stream ns | textbook arena | "
      "pool arena |\n| --- | ---: | ---: | ---: | ---: | ---: | ---: |\n");
  CpuDevice cpu;
  const auto stream = cpu.CreateStream().value();
  for (const Trace& trace : traces) {
    const Bytes arena = LeastArena<TextbookBestFit>(trace);
    TextbookBestFit textbook(arena);
    PublicPool pool(arena);
    PublicPool ordered(arena, stream.get());
    const std::vector<double> ns =
        Time({ReplayRound(trace, textbook), ReplayRound(trace, pool), ReplayRound(trace, ordered)});
    absl::PrintF("| %s | %.1f | %.1f | %.2f | %.1f | %s | %s |\n", trace.name, ns[0], ns[1],
                 ns[0] / ns[1], ns[2], FormatBytes(arena),
                 FormatBytes(LeastArena<PublicPool>(trace)));
  }
}

// An allocator that has `count` blocks of the trace's sizes, with holes between them where half
// as many again were freed.
template <typename Allocator>
struct Crowd {
  Crowd(const Trace& trace, size_t count) : sizes(trace.sizes) {
    while (blocks.size() < count * 3 / 2) Add();
    while (blocks.size() > count) Remove();
  }
  void Add() { blocks.push_back(allocator.Allocate(sizes[random.Below(sizes.size())])); }
  void Remove() {
    std::swap(blocks[random.Below(blocks.size())], blocks.back());
    allocator.Free(blocks.back());
    blocks.pop_back();
  }
  Round Churn() {
    return [this] {
      Remove();
      Add();
      return 1;
    };
  }

  const std::vector<Bytes>& sizes;
  Random random{1};
  Allocator allocator{kMaxBytes};
  std::vector<Bytes> blocks;
};

void PrintScaling(const Trace& trace) {
  constexpr size_t kFew = 1'000;
  constexpr size_t kMany = 1'000'000;
  Crowd<TextbookBestFit> textbook_few(trace, kFew);
  Crowd<TextbookBestFit> textbook_many(trace, kMany);
  Crowd<PublicPool> few(trace, kFew);
  Crowd<PublicPool> many(trace, kMany);
  const auto print = [&](const char* pattern, const std::vector<double>& ns) {
    absl::PrintF("| %s | %s | %.1f | %.1f | %.1f | %.1f | %.2f |\n", trace.name, pattern, ns[0],
                 ns[1], ns[2], ns[3], ns[3] / ns[2]);
  };
  print("replay", Time({ReplayRound(trace, textbook_few.allocator),
                        ReplayRound(trace, textbook_many.allocator),
                        ReplayRound(trace, few.allocator), ReplayRound(trace, many.allocator)}));
  print("free any block",
        Time({textbook_few.Churn(), textbook_many.Churn(), few.Churn(), many.Churn()}));
}

absl::Status PrintGpu([[maybe_unused]] const std::vector<Trace>& traces) {
#ifdef SPILLWAY_HAS_CUDA
  SPILLWAY_ASSIGN_OR_RETURN(const auto gpu, OpenDevice("cuda"));
  absl::PrintF(
      "| trace | cudaMallocAsync ns | pool ns | pool, batched ns |\n"
      "| --- | ---: | ---: | ---: |\n");
  const auto stream = gpu->CreateStream().value();
  for (const Trace& trace : traces) {
    if (2 * trace.peak > gpu->GetMemoryInfo().value().free) {
      absl::PrintF("| %s | too large for this GPU | | |\n", trace.name);
      continue;
    }
    DriverPool driver(*stream);
    PublicPool pool(2 * trace.peak, stream.get());
    PublicPool batched(2 * trace.peak, stream.get(), ReleasePolicy::kBatched);
    const std::vector<double> ns =
        Time({ReplayRound(trace, driver), ReplayRound(trace, pool), ReplayRound(trace, batched)});
    absl::PrintF("| %s | %.1f | %.1f | %.1f |\n", trace.name, ns[0], ns[1], ns[2]);
  }
  return absl::OkStatus();
#else
  return absl::UnavailableError("this was built without the CUDA Toolkit");
#endif
}

int Run(const std::string& folder, bool on_gpu) {
  std::vector<Trace> traces;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (!entry.path().filename().string().starts_with("pytorch-")) continue;
    absl::StatusOr<Trace> trace = ReadTrace(entry.path());
    if (!trace.ok()) {
      absl::FPrintF(stderr, "%s\n", trace.status().message());
      return 2;
    }
    if (!trace->sizes.empty()) traces.push_back(*std::move(trace));
  }
  if (traces.empty()) {
    absl::FPrintF(stderr,
                  "usage: allocator_benchmark FOLDER [cuda]; FOLDER contains pytorch-*.csv\n");
    return 2;
  }
  std::ranges::sort(traces, {}, &Trace::name);
  // Until a process has had a second thread, the C library leaves the atomics out of its mutexes.
  std::thread([] {}).join();

  if (on_gpu) {
    const absl::Status status = PrintGpu(traces);
    if (!status.ok()) absl::FPrintF(stderr, "%s\n", status.message());
    return status.ok() ? 0 : 1;
  }
  absl::PrintF("CPU time for one allocation and one free, and the least arena that fits.\n\n");
  PrintReplays(traces);
  absl::PrintF(
      "\nThe same beside a thousand and a million other live blocks.\n\n"
      "| trace | pattern | textbook 1e3 ns | textbook 1e6 ns | pool 1e3 ns | pool 1e6 ns | "
      "pool growth |\n| --- | --- | ---: | ---: | ---: | ---: | ---: |\n");
  for (const Trace& trace : traces) PrintScaling(trace);
  return 0;
}

}  // namespace
}  // namespace spillway

int main(int argc, char** argv) {
  const bool on_gpu = argc == 3 && std::string_view(argv[2]) == "cuda";
  return spillway::Run(argc == 2 || on_gpu ? argv[1] : "", on_gpu);
}
