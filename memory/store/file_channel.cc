#include "memory/store/file_channel.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <mutex>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "memory/device.h"

namespace spillway {

FileRange FileChannel::TakeDirectPart(FileRange& range, const std::byte* memory) const {
  const Bytes block = parts_.file->block();
  const bool direct = parts_.host_reaches_memory && range.position % block == 0 &&
                      reinterpret_cast<intptr_t>(memory) % parts_.file->address_alignment() == 0;
  const FileRange part = {.position = range.position,
                          .bytes = direct ? AlignDown(range.bytes, block) : 0};
  range.position += part.bytes;
  range.bytes -= part.bytes;
  return part;
}

Bytes FileChannel::BlockOf(const FileRange& range) const {
  return range.source != nullptr ? kSwapFileBlock : parts_.file->block();
}

Bytes FileChannel::CountChunks(const FileRange& range) const {
  if (range.bytes == 0) return 0;
  const Bytes span = (range.position % BlockOf(range)) + range.bytes;
  return AlignUp(span, parts_.chunk_bytes) / parts_.chunk_bytes;
}

FileChannel::Chunk FileChannel::ChunkAt(const FileRange& range, Bytes index) const {
  const Bytes block = BlockOf(range);
  const Bytes position = AlignDown(range.position, block) + (index * parts_.chunk_bytes);
  const Bytes begin = std::max(position, range.position);
  const Bytes end = std::min(position + parts_.chunk_bytes, range.position + range.bytes);
  return {.position = position,
          .size = AlignUp(end, block) - position,
          .buffer = parts_.staging + (index % 2 * parts_.chunk_bytes),
          .lead = begin - position,
          .bytes = end - begin,
          .offset_in_range = begin - range.position};
}

absl::Status FileChannel::StartCopy(const FileRange& range, Bytes index, CopyKind kind,
                                    std::byte* to, const std::byte* from) {
  const Bytes bytes = ChunkAt(range, index).bytes;
  // A lone chunk has nothing to overlap with, so it is not worth waking another thread.
  if (parts_.copier == nullptr || (parts_.host_reaches_memory && CountChunks(range) == 1)) {
    std::memcpy(to, from, static_cast<size_t>(bytes));
    return absl::OkStatus();
  }
  if (const absl::Status status = parts_.copier->Copy(kind, to, from, bytes); !status.ok()) {
    return {status.code(), absl::StrCat("disk tier: ", status.message())};
  }
  SPILLWAY_ASSIGN_OR_RETURN(CopyOf(index), parts_.copier->Mark());
  return absl::OkStatus();
}

absl::Status FileChannel::FinishCopies(absl::Status status) {
  for (Fence& copy : copies_) status.Update(std::exchange(copy, {}).Wait());
  return status;
}

// Starts to fill a chunk's buffer, around the bytes of its end blocks that must be preserved.
absl::Status FileChannel::Fill(const FileRange& range, Bytes index, const std::byte* from) {
  const Chunk chunk = ChunkAt(range, index);
  const Bytes block = parts_.file->block();
  if (chunk.lead > 0) {
    SPILLWAY_RETURN_IF_ERROR(parts_.file->Read(chunk.position, chunk.buffer, block));
  }
  if (chunk.lead + chunk.bytes < chunk.size && !range.ends_slot) {
    const Bytes last = chunk.size - block;
    SPILLWAY_RETURN_IF_ERROR(parts_.file->Read(chunk.position + last, chunk.buffer + last, block));
  }
  return StartCopy(range, index, CopyKind::kDeviceToHost, chunk.buffer + chunk.lead,
                   from + chunk.offset_in_range);
}

absl::Status FileChannel::WriteStaged(const FileRange& range, const std::byte* from) {
  const Bytes count = CountChunks(range);
  if (count == 0) return absl::OkStatus();
  const Bytes block = parts_.file->block();
  std::unique_lock lock(*parts_.partial_block_mutex, std::defer_lock);
  if (range.position % block != 0 || (range.bytes % block != 0 && !range.ends_slot)) lock.lock();
  SPILLWAY_RETURN_IF_ERROR(Fill(range, 0, from));
  for (Bytes index = 0; index < count; ++index) {
    if (index + 1 < count) SPILLWAY_RETURN_IF_ERROR(Fill(range, index + 1, from));
    SPILLWAY_RETURN_IF_ERROR(CopyOf(index).Wait());
    const Chunk chunk = ChunkAt(range, index);
    SPILLWAY_RETURN_IF_ERROR(parts_.file->Write(chunk.position, chunk.buffer, chunk.size));
  }
  return absl::OkStatus();
}

absl::Status FileChannel::ReadStaged(const FileRange& range, std::byte* to) {
  for (Bytes index = 0; index < CountChunks(range); ++index) {
    SPILLWAY_RETURN_IF_ERROR(CopyOf(index).Wait());
    const Chunk chunk = ChunkAt(range, index);
    SPILLWAY_RETURN_IF_ERROR(range.source != nullptr
                                 ? range.source->Read(chunk.position + chunk.lead,
                                                      chunk.buffer + chunk.lead, chunk.bytes)
                                 : parts_.file->Read(chunk.position, chunk.buffer, chunk.size));
    SPILLWAY_RETURN_IF_ERROR(StartCopy(range, index, CopyKind::kHostToDevice,
                                       to + chunk.offset_in_range, chunk.buffer + chunk.lead));
  }
  return absl::OkStatus();
}

absl::Status FileChannel::Write(const FileRange& range, const std::byte* from) {
  if (range.bytes == 0) return absl::OkStatus();
  FileRange rest = range;
  const FileRange direct = TakeDirectPart(rest, from);
  SPILLWAY_RETURN_IF_ERROR(parts_.file->Write(direct.position, from, direct.bytes));
  SPILLWAY_RETURN_IF_ERROR(FinishCopies(WriteStaged(rest, from + direct.bytes)));
  return parts_.file->Settle(range.position, range.bytes);
}

absl::Status FileChannel::Read(FileRange range, std::byte* to) {
  if (range.source != nullptr) {
    const bool staged =
        !parts_.host_reaches_memory || range.source->WantsStaging(range.position, to, range.bytes);
    return staged ? FinishCopies(ReadStaged(range, to))
                  : range.source->Read(range.position, to, range.bytes);
  }
  const FileRange direct = TakeDirectPart(range, to);
  SPILLWAY_RETURN_IF_ERROR(parts_.file->Read(direct.position, to, direct.bytes));
  return FinishCopies(ReadStaged(range, to + direct.bytes));
}

}  // namespace spillway
