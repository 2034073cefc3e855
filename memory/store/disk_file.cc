#include "memory/store/disk_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <system_error>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "memory/fault_injector.h"
#include "memory/store/direct_io.h"
#include "memory/store/swap_file.h"

namespace spillway {

absl::StatusOr<std::unique_ptr<DiskFile>> DiskFile::Create(const SwapFileOptions& options) {
  std::unique_ptr<DiskFile> file(new DiskFile(options));
  SPILLWAY_RETURN_IF_ERROR(file->Open());
  if (options.direct_io) file->direct_ = TryDirectIo(file->descriptor_);
  return file;
}

std::unique_ptr<DiskFile> DiskFile::None() { return std::unique_ptr<DiskFile>(new DiskFile({})); }

DiskFile::~DiskFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::Status DiskFile::Open() {
  const auto refuse = [&](int error) {
    const absl::Status status = ToStatus(error, "create");
    return absl::IsResourceExhausted(status) ? status
                                             : absl::InvalidArgumentError(status.message());
  };
  if (ShouldFail(faults_, Fault::kFileOpen)) return refuse(EACCES);
  // O_EXCL forbids ever giving the file a name.
  descriptor_ =
      open(directory_.c_str(), O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (descriptor_ < 0 && errno == EOPNOTSUPP) {
    // On network file systems the file has a name for a moment, while it is still empty.
    std::string path = directory_ + "/spillway-swap-XXXXXX";
    descriptor_ = mkostemp(path.data(), O_CLOEXEC);
    if (descriptor_ >= 0 && unlink(path.c_str()) != 0) return refuse(errno);
  }
  return descriptor_ >= 0 ? absl::OkStatus() : refuse(errno);
}

// Asked first, since a hopeless reservation would fill the disk for everyone before it failed, and
// one past the process's file size limit would raise SIGXFSZ.
int DiskFile::CheckRoom(Bytes size) const {
  if (ShouldFail(faults_, Fault::kFileReserve)) return ENOSPC;
  rlimit limit = {};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && static_cast<rlim_t>(size) > limit.rlim_cur) {
    return EFBIG;
  }
  struct statvfs disk = {};
  if (fstatvfs(descriptor_, &disk) != 0 || disk.f_blocks == 0) return 0;
  return static_cast<uint64_t>(size - size_) / disk.f_frsize > disk.f_bavail ? ENOSPC : 0;
}

int DiskFile::FillWithZeros(Bytes size) const {
  struct alignas(kSwapFileBlock) Zeros {
    std::array<std::byte, kMiB> bytes = {};
  };
  const auto zeros = std::make_unique<Zeros>();
  return Transfer(Fault::kFileWrite, size - size_, [&](Bytes done, size_t count) {
    return pwrite(descriptor_, zeros.get(), std::min(count, sizeof(Zeros)), size_ + done);
  });
}

absl::Status DiskFile::GrowTo(Bytes size) {
  if (size <= size_) return absl::OkStatus();
  int error = CheckRoom(size);
  while (error == 0 && fallocate(descriptor_, 0, size_, size - size_) != 0) {
    if (errno != EINTR) error = errno;
  }
  if (error == EOPNOTSUPP) error = FillWithZeros(size);
  if (error == 0) {
    size_ = size;
  } else {
    // Gives back what a partial reservation took. The first error is the one to report.
    [[maybe_unused]] const int truncated = ftruncate(descriptor_, size_);
  }
  return ToStatus(error, "extend");
}

int DiskFile::Transfer(Fault fault, Bytes bytes,
                       absl::FunctionRef<Bytes(Bytes, size_t)> call) const {
  for (Bytes done = 0; done < bytes;) {
    if (ShouldFail(faults_, fault)) return EIO;
    Bytes count = bytes - done;
    if (ShouldFail(faults_, Fault::kFileShortTransfer)) {
      count = std::max(block(), AlignDown(count / 2, block()));
    }
    const Bytes moved = call(done, static_cast<size_t>(count));
    if (moved == 0) return EIO;
    if (moved < 0 && errno != EINTR) return errno;
    done += std::max<Bytes>(0, moved);
  }
  return 0;
}

absl::Status DiskFile::Read(Bytes position, std::byte* to, Bytes bytes) const {
  const auto read = [&](Bytes done, size_t count) {
    return pread(descriptor_, to + done, count, position + done);
  };
  return ToStatus(Transfer(Fault::kFileRead, bytes, read), "read");
}

absl::Status DiskFile::Write(Bytes position, const std::byte* from, Bytes bytes) const {
  const auto write = [&](Bytes done, size_t count) {
    return pwrite(descriptor_, from + done, count, position + done);
  };
  return ToStatus(Transfer(Fault::kFileWrite, bytes, write), "write");
}

absl::Status DiskFile::Settle(Bytes position, Bytes bytes) const {
  if (direct_) return absl::OkStatus();
  // The kernel reports a lost write once, and perhaps to another write's thread. So it is kept.
  const std::lock_guard lock(sync_mutex_);
  if (sync_error_ == 0 && fdatasync(descriptor_) != 0) sync_error_ = errno;
  posix_fadvise(descriptor_, position, bytes, POSIX_FADV_DONTNEED);
  return ToStatus(sync_error_, "write");
}

// Being private, it never dirties the page cache, which direct I/O to a neighbour would race with.
absl::StatusOr<std::shared_ptr<std::byte>> DiskFile::Map() {
  if (mapped_bytes_ >= size_) return mapping_;
  const auto bytes = static_cast<size_t>(size_ + (size_ / 2));
  void* const pages =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, descriptor_, 0);
  if (pages == MAP_FAILED) return ToStatus(errno, "map");
  mapping_.reset(static_cast<std::byte*>(pages), [bytes](void* old) { munmap(old, bytes); });
  mapped_bytes_ = static_cast<Bytes>(bytes);
  return mapping_;
}

absl::Status DiskFile::ToStatus(int error, std::string_view action) const {
  if (error == 0) return absl::OkStatus();
  const bool full = error == ENOSPC || error == EDQUOT || error == EFBIG;
  return {full ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kInternal,
          absl::StrCat("disk tier: cannot ", action, " the swap file in \"", Printable(directory_),
                       "\": ", std::generic_category().message(error))};
}

}  // namespace spillway
