// Packs a CSV file of buffers with known lifetimes, and writes the same with offsets.

#ifndef SPILLWAY_ANALYSIS_PACK_PACK_FILE_H_
#define SPILLWAY_ANALYSIS_PACK_PACK_FILE_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "planner/pack/pack.h"

namespace spillway {

struct PackSummary {
  int64_t buffers = 0;
  Bytes largest_live_sum = 0;  // No packing is lower.
  Bytes height = 0;
};

// Packs the buffers of `input_path`, checks the result and writes it to `output_path`. Returns
// InvalidArgument for a bad file or option, and ResourceExhausted if the capacity is impossible or
// was not reached. After any error `output_path` is as it was.
absl::StatusOr<PackSummary> PackFile(const std::string& input_path, const std::string& output_path,
                                     const PackOptions& options);

}  // namespace spillway

#endif  // SPILLWAY_ANALYSIS_PACK_PACK_FILE_H_
