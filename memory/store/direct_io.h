// Reading and writing a file past the page cache.

#ifndef SPILLWAY_MEMORY_STORE_DIRECT_IO_H_
#define SPILLWAY_MEMORY_STORE_DIRECT_IO_H_

#include <optional>

#include "base/bytes.h"

namespace spillway {

// What a transfer's position and size, and what its address, must be multiples of. Both divide
// kSwapFileBlock.
struct IoAlignment {
  Bytes block = 1;
  Bytes address = 1;
};

// Turns direct I/O on for the descriptor, unless its file system cannot do that.
std::optional<IoAlignment> TryDirectIo(int descriptor);

}  // namespace spillway

#endif  // SPILLWAY_MEMORY_STORE_DIRECT_IO_H_
