// What the C interface's handles contain, and the conversions that its functions share.
//
//   spillway_error* spillway_graph_save(const spillway_graph* graph, const char* path) {
//     return Guard([&] {
//       SPILLWAY_REQUIRE(graph, path);
//       return WriteGraph(*graph->graph, path);
//     });
//   }

#ifndef SPILLWAY_C_HANDLES_H_
#define SPILLWAY_C_HANDLES_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "analysis/graph_summary.h"
#include "analysis/planning.h"
#include "base/bytes.h"
#include "base/option_error.h"
#include "base/status_macros.h"
#include "c/spillway.h"
#include "importers/onnx.h"
#include "memory/device.h"
#include "memory/pool/pool.h"
#include "offload/memory_options.h"
#include "offload/observer.h"
#include "offload/operands.h"
#include "planner/plan_options.h"
#include "proto/graph.h"
#include "proto/hardware.h"
#include "proto/plan.h"

// Fails with InvalidArgument, and names the first of these pointers that is null.
#define SPILLWAY_REQUIRE(...) \
  SPILLWAY_RETURN_IF_ERROR(::spillway::c::RequireAll(#__VA_ARGS__, __VA_ARGS__))

// NOLINTBEGIN(readability-identifier-naming): the C header names them.

struct spillway_error {
  absl::StatusCode code;
  std::string message;
  // The parts of the message. `missing` points into `fault`.
  std::string cause;
  std::optional<spillway::OptionFault> fault;
  std::vector<spillway_missing_entry> missing;
};

struct spillway_hardware {
  spillway::Hardware hardware;
};

// It has passed ValidateGraph.
struct spillway_graph {
  std::shared_ptr<const spillway::Graph> graph;
  // Made when it is first asked for.
  mutable std::once_flag summarized;
  mutable spillway::GraphSummary summary;
};

struct spillway_plan {
  const spillway::Plan& plan() const { return result.plan; }

  spillway::PlanResult result;
  bool was_loaded = false;  // So the options that it was made with are not known.
};

struct spillway_device {
  std::shared_ptr<spillway::Device> device;
};

// A copy of a stream or a pool keeps it, and its device, alive.
struct spillway_stream {
  std::shared_ptr<spillway::Device> device;
  std::shared_ptr<spillway::Stream> stream;
};

struct spillway_pool {
  std::shared_ptr<spillway::Device> device;
  std::shared_ptr<spillway::Pool> pool;
};

// NOLINTEND(readability-identifier-naming)

namespace spillway::c {

[[gnu::cold]] spillway_error* ToError(const absl::Status& status);
// For the exception that is being handled.
[[gnu::cold]] spillway_error* ErrorOfException();

// The body of every function that can fail: its status, or its exception, becomes the result.
template <typename Body>
spillway_error* Guard(Body body) {
  try {
    const absl::Status status = body();
    return status.ok() ? nullptr : ToError(status);
  } catch (...) {
    return ErrorOfException();
  }
}

// Destroys the error, which a callback returned.
absl::Status TakeStatus(spillway_error* error);

// `names` has commas between them.
[[gnu::cold]] absl::Status RequirePresent(std::string_view names,
                                          std::initializer_list<bool> present);
template <typename... Pointers>
absl::Status RequireAll(std::string_view names, Pointers... pointers) {
  if (((pointers != nullptr) && ...)) return absl::OkStatus();
  return RequirePresent(names, {(pointers != nullptr)...});
}

// For a C enumeration that mirrors `Enum`, whose values run from zero to `last`.
absl::Status CheckEnum(std::string_view name, int32_t value, int32_t last);
template <typename Enum>
absl::StatusOr<Enum> ToEnum(std::string_view name, int32_t value, Enum last) {
  SPILLWAY_RETURN_IF_ERROR(CheckEnum(name, value, static_cast<int32_t>(last)));
  return static_cast<Enum>(value);
}

// Fills a caller's struct, which may be of an older or a newer version. Unknown members are zero.
template <typename Struct>
absl::Status Fill(Struct* to, size_t size, const Struct& from) {
  std::memset(static_cast<void*>(to), 0, size);
  std::memcpy(static_cast<void*>(to), &from, std::min(size, sizeof(from)));
  return absl::OkStatus();
}

// The body of an `_init` function. Options have `size_t size` as their first member.
template <typename Options>
void InitOptions(Options* options, size_t size, Options defaults) {
  defaults.size = size;
  if (options != nullptr) Fill(options, size, defaults).IgnoreError();
}

// Refuses options that were never initialised, or that set members which this version lacks.
absl::Status CheckOptionsSize(const void* options, size_t size, size_t known_size);

// A caller's options, with defaults for the members that its version lacks, or for all if null.
template <typename Options>
absl::StatusOr<Options> ReadOptions(const Options* given, void (*init)(Options*, size_t)) {
  Options options;
  init(&options, sizeof(options));
  if (given == nullptr) return options;
  SPILLWAY_RETURN_IF_ERROR(CheckOptionsSize(given, given->size, sizeof(options)));
  std::memcpy(&options, given, std::min(given->size, sizeof(options)));
  options.size = sizeof(options);
  return options;
}

inline std::optional<Bytes> IfSet(int64_t bytes) {
  return bytes == SPILLWAY_UNSET ? std::nullopt : std::optional(bytes);
}
inline Stream* StreamOrNull(const spillway_stream* stream) {
  return stream == nullptr ? nullptr : stream->stream.get();
}
const Hardware& HardwareOrDefault(const spillway_hardware* hardware);
// If it is null, the graph's own.
Hardware HardwareFor(const spillway_hardware* hardware, const Graph& graph);
// NaN if the times are not modelled.
double ExpectedErrorOrNan(const Graph& graph);

absl::StatusOr<std::vector<std::string>> ToStrings(std::string_view name,
                                                   const char* const* strings, size_t count);

// Refuses a number that is not below `count`. `noun` is what it numbers, and `owner` what has them.
absl::Status CheckNumber(std::string_view noun, int32_t number, std::string_view owner,
                         size_t count);

// Null options are the defaults in all the conversions below.

absl::StatusOr<OnnxOptions> ToOnnxOptions(const spillway_onnx_options* given);
absl::StatusOr<PlanRules> ToPlanRules(const spillway_plan_options* given);
// An unset budget becomes zero. The lists of tensors are looked up in `graph`.
absl::StatusOr<PlanOptions> ToPlanOptions(const spillway_plan_options* given, const Graph& graph);

// Keep it for as long as whatever is made from `options`.
struct Memory {
  MemoryOptions options;
  std::vector<spillway_pool> pools;
};
absl::StatusOr<Memory> ToMemory(const spillway_memory_options* given);

spillway_counters FromCounters(const Counters& counters);
spillway_operands FromOperands(const Operands& operands);
// Empty for a null kernel.
Kernel ToKernel(spillway_kernel kernel, void* context);

}  // namespace spillway::c

#endif  // SPILLWAY_C_HANDLES_H_
