// Packs every CSV file in FOLDER/packing, beside the usual largest-first heuristic, and prints a
// Markdown table.
//
//   ./bazelw run //benchmarks/pack:pack_benchmark -- /absolute/path/to/FOLDER

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "analysis/pack/buffer_table.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "planner/pack/pack.h"
#include "planner/pack/validate.h"

namespace spillway {
namespace {

// MiniMalloc's problems are posed with this capacity. The other files are posed with none.
constexpr Bytes kMiniMallocCapacity = kMiB;

// The baseline: the largest buffer first, each at the lowest offset that is free.
Packing PackLargestFirst(std::span<const Buffer> buffers) {
  std::vector<size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return buffers[i].size; });
  Packing packing = {.offsets = std::vector<Bytes>(buffers.size())};
  std::vector<Buffer> placed;  // By offset.
  for (const size_t index : order) {
    Buffer buffer = buffers[index];
    Bytes offset = 0;
    for (const Buffer& other : placed) {
      if (other.upper <= buffer.lower || buffer.upper <= other.lower) continue;
      if (*other.offset >= offset + buffer.size) break;
      offset = std::max(offset, *other.offset + other.size);
    }
    buffer.offset = packing.offsets[index] = offset;
    packing.height = std::max(packing.height, offset + buffer.size);
    placed.insert(std::ranges::upper_bound(placed, buffer.offset, {}, &Buffer::offset), buffer);
  }
  return packing;
}

// Prints how far above `goal` one method ends and how long it takes, and returns the seconds.
absl::StatusOr<double> PrintCells(const BufferTable& table, Bytes goal,
                                  const std::function<Packing()>& method) {
  const auto start = std::chrono::steady_clock::now();
  const Packing packing = method();
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  SPILLWAY_RETURN_IF_ERROR(ValidatePacking(table.buffers, packing, table.ids));
  const double excess = 100 * (static_cast<double>(packing.height) / static_cast<double>(goal) - 1);
  absl::PrintF(" %s | %.3f |", packing.height <= goal ? "met" : absl::StrFormat("+%.2f%%", excess),
               taken.count());
  return taken.count();
}

// Returns the seconds taken at the default effort.
absl::StatusOr<double> PrintRow(const std::filesystem::path& path, std::optional<Bytes> capacity) {
  SPILLWAY_ASSIGN_OR_RETURN(const BufferTable table, ReadBufferTable(path));
  const Bytes goal = capacity.value_or(LargestLiveSum(table.buffers));
  absl::PrintF("| %s | %d | %s |", Printable(path.stem().string()), table.buffers.size(),
               capacity.has_value() ? "capacity" : "live sum");
  SPILLWAY_RETURN_IF_ERROR(
      PrintCells(table, goal, [&] { return PackLargestFirst(table.buffers); }).status());
  SPILLWAY_RETURN_IF_ERROR(
      PrintCells(table, goal, [&] { return Pack(table.buffers, {capacity, 0}); }).status());
  auto seconds = PrintCells(table, goal, [&] { return Pack(table.buffers, {capacity}); });
  absl::PrintF("\n");
  return seconds;
}

absl::Status Run(const std::filesystem::path& folder) {
  std::error_code error;
  std::vector<std::filesystem::path> paths;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    if (entry.path().extension() == ".csv") paths.push_back(entry.path());
  }
  if (paths.empty()) {
    return absl::InvalidArgumentError(absl::StrCat("no CSV files in ", Printable(folder.string())));
  }
  std::ranges::sort(paths);

  absl::PrintF(
      "| file | buffers | goal | largest first | s | effort 0 | s | effort 1 | s |\n"
      "| --- | ---: | --- | ---: | ---: | ---: | ---: | ---: | ---: |\n");
  double minimalloc_seconds = 0;
  for (const std::filesystem::path& path : paths) {
    std::optional<Bytes> capacity;
    if (path.filename().string().starts_with("minimalloc")) capacity = kMiniMallocCapacity;
    SPILLWAY_ASSIGN_OR_RETURN(const double seconds, PrintRow(path, capacity));
    if (capacity.has_value()) minimalloc_seconds += seconds;
  }
  absl::PrintF("\nThe files with a capacity (%d bytes) take %.2f s together at effort 1.\n",
               kMiniMallocCapacity, minimalloc_seconds);
  return absl::OkStatus();
}

}  // namespace
}  // namespace spillway

int main(int argc, char** argv) {
  const absl::Status status = argc == 2
                                  ? spillway::Run(std::filesystem::path(argv[1]) / "packing")
                                  : absl::InvalidArgumentError("usage: pack_benchmark FOLDER");
  if (!status.ok()) absl::FPrintF(stderr, "%s\n", status.message());
  return status.ok() ? 0 : 1;
}
