#include "analysis/pack/pack_file.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "analysis/pack/buffer_table.h"
#include "base/status_macros.h"
#include "planner/pack/validate.h"
#include "proto/file.h"

namespace spillway {
namespace {

absl::Status CheckOptions(const PackOptions& options) {
  if (options.capacity.value_or(0) < 0) {
    return absl::InvalidArgumentError("the capacity must not be negative");
  }
  if (!std::isfinite(options.effort) || options.effort < 0) {
    return absl::InvalidArgumentError("the effort must be a number, 0 or more");
  }
  return absl::OkStatus();
}

absl::Status Impossible(Bytes capacity, std::string_view reason) {
  return absl::ResourceExhaustedError(
      absl::StrCat("no packing fits in ", capacity, " bytes: ", reason));
}

// Refuses, without any search, a capacity that plainly is too small.
absl::Status CheckCapacity(const BufferTable& table, Bytes live_sum, Bytes capacity) {
  if (live_sum > capacity) {
    return Impossible(capacity, absl::StrCat(live_sum, " bytes are live at once"));
  }
  Bytes fixed_top = 0;
  for (const Buffer& buffer : table.buffers) {
    if (buffer.offset.has_value()) fixed_top = std::max(fixed_top, *buffer.offset + buffer.size);
  }
  if (fixed_top <= capacity) return absl::OkStatus();
  return Impossible(capacity, absl::StrCat("the offset column fixes a buffer that ends at ",
                                           fixed_top, "; empty that column to pack afresh"));
}

absl::StatusOr<Packing> PackTable(const BufferTable& table, Bytes live_sum,
                                  const PackOptions& options) {
  const Bytes capacity = options.capacity.value_or(kMaxBytes);
  SPILLWAY_RETURN_IF_ERROR(CheckCapacity(table, live_sum, capacity));
  Packing packing = Pack(table.buffers, options);
  if (packing.lower_bound > capacity) {
    return Impossible(capacity, absl::StrCat("a complete search ruled it out; the lowest found is ",
                                             packing.height));
  }
  if (packing.height > capacity) {
    return absl::ResourceExhaustedError(absl::StrCat("found no packing in ", capacity,
                                                     " bytes; the lowest found is ", packing.height,
                                                     ", and more effort may lower it"));
  }
  if (const absl::Status valid = ValidatePacking(table.buffers, packing, table.ids); !valid.ok()) {
    return absl::InternalError(absl::StrCat("the packing is wrong: ", valid.message()));
  }
  return packing;
}

}  // namespace

absl::StatusOr<PackSummary> PackFile(const std::string& input_path, const std::string& output_path,
                                     const PackOptions& options) {
  SPILLWAY_RETURN_IF_ERROR(CheckOptions(options));
  SPILLWAY_ASSIGN_OR_RETURN(const BufferTable table, ReadBufferTable(input_path));
  SPILLWAY_RETURN_IF_ERROR(CheckWritable(output_path));
  const Bytes live_sum = LargestLiveSum(table.buffers);
  const absl::StatusOr<Packing> packing = PackTable(table, live_sum, options);
  if (!packing.ok()) return InFile(input_path, packing.status());
  SPILLWAY_RETURN_IF_ERROR(WriteFile(output_path, FormatBufferTable(table, packing->offsets)));
  return PackSummary{.buffers = std::ssize(table.buffers),
                     .largest_live_sum = live_sum,
                     .height = packing->height};
}

}  // namespace spillway
