#include "memory/store/direct_io.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <optional>

#include "base/bytes.h"
#include "memory/store/swap_file.h"

namespace spillway {

std::optional<IoAlignment> TryDirectIo(int descriptor) {
  Bytes block = kSwapFileBlock;
  Bytes address = kSwapFileBlock;
#ifdef STATX_DIOALIGN
  struct statx info = {};
  if (statx(descriptor, "", AT_EMPTY_PATH, STATX_DIOALIGN, &info) == 0 &&
      (info.stx_mask & STATX_DIOALIGN) != 0) {
    block = info.stx_dio_offset_align;
    address = info.stx_dio_mem_align;
  }
#endif
  if (block == 0 || std::max(block, address) > kSwapFileBlock) return std::nullopt;
  if (fcntl(descriptor, F_SETFL, O_DIRECT) != 0) return std::nullopt;
  // A transfer that resumes after some blocks must still be at an aligned address.
  return IoAlignment{.block = std::max(block, address), .address = std::max<Bytes>(1, address)};
}

}  // namespace spillway
