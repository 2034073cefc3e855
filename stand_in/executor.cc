#include "stand_in/executor.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "memory/cpu/cpu_device.h"
#include "memory/cuda/cuda_device.h"
#include "proto/liveness.h"
#include "stand_in/pattern.h"

namespace spillway {
namespace {

static_assert(std::endian::native == std::endian::little, "words and bytes must give one pattern");

// Values go to and from the runtime in pieces, so that a huge tensor needs no huge buffer.
constexpr Bytes kChunkBytes = 16 * kMiB;

void Fill(const PatternRange& range) {
  auto* const data = static_cast<uint8_t*>(range.data);
  const uint64_t seed = range.seed;
  const int64_t words = range.bytes / 8;
  for (int64_t word = 0; word < words; ++word) {
    const uint64_t value = PatternWord(seed, word);
    std::memcpy(data + (8 * word), &value, 8);
  }
  for (Bytes byte = 8 * words; byte < range.bytes; ++byte) data[byte] = PatternByte(seed, byte);
}

std::optional<Bytes> FirstWrongByte(const PatternRange& range) {
  const auto* const data = static_cast<const uint8_t*>(range.data);
  const int64_t words = range.bytes / 8;
  uint64_t difference = 0;
  for (int64_t word = 0; word < words; ++word) {
    uint64_t value = 0;
    std::memcpy(&value, data + (8 * word), 8);
    difference |= value ^ PatternWord(range.seed, word);
  }
  for (Bytes byte = difference == 0 ? 8 * words : 0; byte < range.bytes; ++byte) {
    if (data[byte] != PatternByte(range.seed, byte)) return byte;
  }
  return std::nullopt;
}

void RunOnHost(const StandInOp& op) {
  for (const PatternRange& range : op.reads) {
    const std::optional<Bytes> wrong = FirstWrongByte(range);
    if (wrong && op.log->any_wrong == 0) *op.log = {1, op.op, range.tensor, *wrong};
  }
  for (const PatternRange& range : op.writes) Fill(range);
}

std::vector<AccessedBytes> BytesOf(const std::vector<PatternRange>& ranges) {
  std::vector<AccessedBytes> bytes;
  bytes.reserve(ranges.size());
  for (const PatternRange& range : ranges) bytes.push_back({range.data, range.bytes});
  return bytes;
}

}  // namespace

absl::StatusOr<std::unique_ptr<StandInExecutor>> StandInExecutor::Create(Device& device,
                                                                         const Graph& graph) {
  SPILLWAY_ASSIGN_OR_RETURN(DriverBuffer log,
                            device.Allocate(MemoryKind::kDevice, sizeof(KernelLog)));
  SPILLWAY_ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream, device.CreateStream());
  const KernelLog empty;
  SPILLWAY_RETURN_IF_ERROR(
      stream->Copy(CopyKind::kHostToDevice, log.data(), &empty, sizeof(empty)));
  SPILLWAY_RETURN_IF_ERROR(stream->Synchronize());
  return absl::WrapUnique(new StandInExecutor(device, graph, std::move(log)));
}

StandInExecutor::StandInExecutor(Device& device, const Graph& graph, DriverBuffer log)
    : device_(device),
      graph_(graph),
      log_(std::move(log)),
      seeds_(graph.tensors.size()),
      op_seeds_(graph.ops.size()) {}

absl::Status StandInExecutor::Launch(const Operands& operands) {
  const Op& op = graph_.ops[operands.op];
  std::vector<uint64_t>& seeds = op_seeds_[operands.op];
  // The slices of an op all work on the values that the first one found.
  if (!operands.repeat && operands.first_row == 0) {
    seeds.clear();
    for (const TensorId id : op.reads) seeds.push_back(seeds_[id]);
    for (const TensorId id : op.writes) {
      // A pattern cannot change in parts, so such a tensor is written with the bytes that it has.
      if (!graph_.tensors[id].changed_bytes) seeds_[id] = random_.Next();
    }
    for (const TensorId id : op.writes) seeds.push_back(seeds_[id]);
  }
  auto seed = seeds.begin();
  const auto ranges = [&](const std::vector<TensorId>& ids, std::span<void* const> addresses) {
    std::vector<PatternRange> made;
    made.reserve(ids.size());
    for (const TensorId id : ids) {
      PatternRange& range = made.emplace_back(addresses[made.size()],
                                              SwapInBytes(graph_.tensors[id]), *seed++, id.value());
      if (operands.row_count == 0 || std::ranges::count(op.whole_reads, id) > 0) continue;
      const Bytes row_bytes = graph_.tensors[id].bytes / op.rows;
      range.seed = PatternWord(range.seed, row_bytes * operands.first_row / 8);
      range.bytes = std::clamp<Bytes>(range.bytes - (row_bytes * operands.first_row), 0,
                                      row_bytes * operands.row_count);
    }
    return made;
  };
  const double share = operands.row_count == 0
                           ? 1
                           : static_cast<double>(operands.row_count) / static_cast<double>(op.rows);
  StandInOp launch = {.op = operands.op.value(),
                      .time_us = share * op.time_us,
                      .reads = ranges(op.reads, operands.reads),
                      .writes = ranges(op.writes, operands.writes),
                      .log = reinterpret_cast<KernelLog*>(log_.data())};
  for (const PatternRange& range : launch.reads) checked_bytes_ += range.bytes;
  if (device_.host_addressable()) return LaunchOnHost(std::move(launch), operands.stream);

  if (operands.stream == nullptr) {
    return absl::FailedPreconditionError("a GPU's stand-in kernels need a CUDA stream");
  }
  const char* error = nullptr;
  SPILLWAY_RETURN_IF_ERROR(RunInCudaContext(
      device_, [&] { error = LaunchStandInOnCuda(operands.stream->native(), launch); }));
  if (error == nullptr) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("cannot launch a stand-in kernel: ", error));
}

absl::Status StandInExecutor::LaunchOnHost(StandInOp op, Stream* stream) {
  const std::vector<AccessedBytes> reads = BytesOf(op.reads);
  const std::vector<AccessedBytes> writes = BytesOf(op.writes);
  const Op& described = graph_.ops[OpIndex(op.op)];
  if (stream != nullptr) {
    const double duration_us = op.time_us;
    return LaunchOnCpu(*stream, {.run = [op = std::move(op)] { RunOnHost(op); },
                                 .reads = reads,
                                 .writes = writes,
                                 .duration_us = duration_us,
                                 .name = described.name});
  }
  for (const auto [data, bytes] : reads) device_.NoteHostAccess(Access::kRead, data, bytes);
  for (const auto [data, bytes] : writes) device_.NoteHostAccess(Access::kWrite, data, bytes);
  RunOnHost(op);
  return absl::OkStatus();
}

absl::Status StandInExecutor::Supply(Runtime& runtime, TensorId tensor) {
  const uint64_t seed = random_.Next();
  const Bytes bytes = SwapInBytes(graph_.tensors[tensor]);
  for (Bytes offset = 0; offset == 0 || offset < bytes; offset += kChunkBytes) {
    chunk_.resize(static_cast<size_t>(std::min(bytes - offset, kChunkBytes)));
    Fill({chunk_.data(), std::ssize(chunk_), PatternWord(seed, offset / 8)});
    SPILLWAY_RETURN_IF_ERROR(runtime.Write(tensor, chunk_, offset));
  }
  seeds_[tensor] = seed;
  return absl::OkStatus();
}

absl::Status StandInExecutor::SupplyPersistent(Runtime& runtime) {
  for (const TensorId id : graph_.tensors.ids()) {
    if (IsPersistent(graph_.tensors[id].kind)) SPILLWAY_RETURN_IF_ERROR(Supply(runtime, id));
  }
  return absl::OkStatus();
}

absl::Status StandInExecutor::SupplyInputs(Runtime& runtime) {
  for (const TensorId id : graph_.tensors.ids()) {
    if (graph_.tensors[id].kind == TensorKind::kInput)
      SPILLWAY_RETURN_IF_ERROR(Supply(runtime, id));
  }
  for (const OpIndex index : graph_.ops.ids()) {
    const Op& op = graph_.ops[index];
    // The kernel writes a lookup's result itself.
    for (const Lookup& lookup : op.lookups) {
      SPILLWAY_RETURN_IF_ERROR(runtime.SetParts(index, lookup.table, {}));
    }
    for (const TensorId id : op.writes) {
      if (!graph_.tensors[id].changed_bytes || std::ranges::count(op.reads, id) == 0) continue;
      const ByteRange changed = {0, SwapOutBytes(graph_.tensors[id])};
      SPILLWAY_RETURN_IF_ERROR(runtime.SetParts(index, id, {&changed, 1}));
    }
  }
  return absl::OkStatus();
}

absl::Status StandInExecutor::CheckKernels(Stream& stream) {
  KernelLog log;
  SPILLWAY_RETURN_IF_ERROR(stream.Copy(CopyKind::kDeviceToHost, &log, log_.data(), sizeof(log)));
  SPILLWAY_RETURN_IF_ERROR(stream.Synchronize());
  if (log.any_wrong == 0) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat(Describe(graph_, OpIndex(log.op)),
                                          " read a wrong byte at offset ", log.offset, " of ",
                                          Describe(graph_, TensorId(log.tensor))));
}

absl::Status StandInExecutor::CheckValue(Runtime& runtime, TensorId tensor) {
  const Bytes bytes = SwapInBytes(graph_.tensors[tensor]);
  for (Bytes offset = 0; offset < bytes; offset += kChunkBytes) {
    chunk_.resize(static_cast<size_t>(std::min(bytes - offset, kChunkBytes)));
    SPILLWAY_RETURN_IF_ERROR(runtime.Read(tensor, chunk_, offset));
    const uint64_t seed = PatternWord(seeds_[tensor], offset / 8);
    if (const std::optional<Bytes> wrong =
            FirstWrongByte({chunk_.data(), std::ssize(chunk_), seed})) {
      return absl::DataLossError(
          absl::StrCat(Describe(graph_, tensor), " has a wrong byte at offset ", offset + *wrong));
    }
  }
  checked_bytes_ += bytes;
  return absl::OkStatus();
}

absl::Status StandInExecutor::CheckResults(Runtime& runtime) {
  for (const TensorId id : graph_.tensors.ids()) {
    const TensorKind kind = graph_.tensors[id].kind;
    if (OutlivesStep(kind)) {
      SPILLWAY_RETURN_IF_ERROR(CheckValue(runtime, id));
    }
  }
  return absl::OkStatus();
}

}  // namespace spillway
