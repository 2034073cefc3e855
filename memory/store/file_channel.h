// Moves any range of bytes between memory and a DiskFile, whatever its size and alignment.
//
// What the file can take straight from memory goes straight. The rest passes through two staging
// buffers in turn, so that one chunk is copied while the disk works on the other.

#ifndef SPILLWAY_MEMORY_STORE_FILE_CHANNEL_H_
#define SPILLWAY_MEMORY_STORE_FILE_CHANNEL_H_

#include <array>
#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>

#include "absl/status/status.h"
#include "base/bytes.h"
#include "memory/device.h"
#include "memory/store/disk_file.h"
#include "memory/store/source.h"

namespace spillway {

struct FileRange {
  Bytes position = 0;
  Bytes bytes = 0;
  // Whether only padding follows in the last block, which a write then need not preserve.
  bool ends_slot = false;
  // If set, the range is of the caller's bytes, and can only be read.
  std::shared_ptr<const Source> source;
};

// Calls block, and come from one thread at a time. On return, even with an error, nothing touches
// the memory any more.
class FileChannel {
 public:
  struct Parts {
    const DiskFile* file;
    // Shared by a file's channels, since writing part of a block rewrites all of it.
    std::mutex* partial_block_mutex;
    // Two chunks, aligned to kSwapFileBlock.
    std::byte* staging;
    Bytes chunk_bytes;
    // Copies between memory and staging. May be null if the host can reach the memory.
    std::unique_ptr<Stream> copier;
    bool host_reaches_memory;
  };
  explicit FileChannel(Parts parts) : parts_(std::move(parts)) {}

  absl::Status Write(const FileRange& range, const std::byte* from);
  absl::Status Read(FileRange range, std::byte* to);

 private:
  // Whole blocks of the file in a staging buffer, and the part of the range that lies in them.
  struct Chunk {
    Bytes position;
    Bytes size;
    std::byte* buffer;
    Bytes lead;  // From the buffer's start to the range's bytes.
    Bytes bytes;
    Bytes offset_in_range;
  };

  // Takes from the front of the range what needs no staging.
  FileRange TakeDirectPart(FileRange& range, const std::byte* memory) const;
  Bytes BlockOf(const FileRange& range) const;
  Bytes CountChunks(const FileRange& range) const;
  Chunk ChunkAt(const FileRange& range, Bytes index) const;
  Fence& CopyOf(Bytes index) { return copies_[static_cast<size_t>(index % 2)]; }
  absl::Status StartCopy(const FileRange& range, Bytes index, CopyKind kind, std::byte* to,
                         const std::byte* from);
  absl::Status FinishCopies(absl::Status status);
  absl::Status Fill(const FileRange& range, Bytes index, const std::byte* from);
  absl::Status WriteStaged(const FileRange& range, const std::byte* from);
  absl::Status ReadStaged(const FileRange& range, std::byte* to);

  const Parts parts_;
  // The last copy through each staging buffer.
  std::array<Fence, 2> copies_;
};

}  // namespace spillway

#endif  // SPILLWAY_MEMORY_STORE_FILE_CHANNEL_H_
