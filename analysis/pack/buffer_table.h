// MiniMalloc's table of buffers: the columns id, lower, upper and size, and optionally offset.

#ifndef SPILLWAY_ANALYSIS_PACK_BUFFER_TABLE_H_
#define SPILLWAY_ANALYSIS_PACK_BUFFER_TABLE_H_

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "planner/pack/pack.h"

namespace spillway {

inline constexpr Bytes kMaxTableBytes = 256 * kMiB;
inline constexpr size_t kMaxTableBuffers = 4'000'000;

struct BufferTable {
  std::vector<std::string> ids;
  std::vector<Buffer> buffers;  // These meet Pack's conditions.
  // The user's other columns, ready to append to an output line: each cell follows a comma.
  std::string other_names;
  std::vector<std::string> other_cells;
};

// Errors are InvalidArgument, and name the line.
absl::StatusOr<BufferTable> ParseBufferTable(std::string_view text);

// Errors also name the file.
absl::StatusOr<BufferTable> ReadBufferTable(const std::string& path);

// The rows in their order, as `id,lower,upper,size,offset` followed by the other columns.
std::string FormatBufferTable(const BufferTable& table, std::span<const Bytes> offsets);

}  // namespace spillway

#endif  // SPILLWAY_ANALYSIS_PACK_BUFFER_TABLE_H_
