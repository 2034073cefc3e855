// A private, nameless file: the system calls under the swap file.

#ifndef SPILLWAY_MEMORY_STORE_DISK_FILE_H_
#define SPILLWAY_MEMORY_STORE_DISK_FILE_H_

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "memory/fault_injector.h"
#include "memory/store/direct_io.h"
#include "memory/store/swap_file.h"

namespace spillway {

// Reads and writes are safe from several threads. Errors name the disk and the directory.
class DiskFile {
 public:
  static absl::StatusOr<std::unique_ptr<DiskFile>> Create(const SwapFileOptions& options);
  // For a store that has no room.
  static std::unique_ptr<DiskFile> None();
  DiskFile(const DiskFile&) = delete;
  DiskFile& operator=(const DiskFile&) = delete;
  ~DiskFile();

  // As in IoAlignment.
  Bytes block() const { return direct_.value_or(IoAlignment()).block; }
  Bytes address_alignment() const { return direct_.value_or(IoAlignment()).address; }

  Bytes size() const { return size_; }
  // Takes real disk space up to a multiple of kSwapFileBlock. From one thread at a time.
  absl::Status GrowTo(Bytes size);

  // All of the bytes, or an error.
  absl::Status Read(Bytes position, std::byte* to, Bytes bytes) const;
  absl::Status Write(Bytes position, const std::byte* from, Bytes bytes) const;
  // Without direct I/O a write's error shows only here. Also drops the range from the page cache.
  absl::Status Settle(Bytes position, Bytes bytes) const;
  // A private mapping of all that is in the file now. Few are made, however many are asked for,
  // since a process can have only some thousands. From one thread at a time.
  absl::StatusOr<std::shared_ptr<std::byte>> Map();

 private:
  explicit DiskFile(const SwapFileOptions& options)
      : directory_(options.directory), faults_(options.faults) {}

  absl::Status Open();
  // These return an errno value, or zero.
  int CheckRoom(Bytes size) const;
  int FillWithZeros(Bytes size) const;
  int Transfer(Fault fault, Bytes bytes,
               absl::FunctionRef<Bytes(Bytes done, size_t count)> call) const;
  absl::Status ToStatus(int error, std::string_view action) const;

  const std::string directory_;
  FaultInjector* const faults_;
  int descriptor_ = -1;
  std::optional<IoAlignment> direct_;
  Bytes size_ = 0;
  std::shared_ptr<std::byte> mapping_;
  Bytes mapped_bytes_ = 0;
  mutable std::mutex sync_mutex_;
  mutable int sync_error_ = 0;
};

}  // namespace spillway

#endif  // SPILLWAY_MEMORY_STORE_DISK_FILE_H_
