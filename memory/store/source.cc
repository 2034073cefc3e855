#include "memory/store/source.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace spillway {
namespace {

constexpr Bytes kLeastDirectBytes = 64 * kKiB;

bool IsSameFile(const struct stat& one, const struct stat& other) {
  return one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

bool HaveSameContents(const struct stat& one, const struct stat& other) {
  return one.st_size == other.st_size && one.st_mtim.tv_sec == other.st_mtim.tv_sec &&
         one.st_mtim.tv_nsec == other.st_mtim.tv_nsec;
}

}  // namespace

absl::Status SourceMemory::Read(Bytes position, std::byte* to, Bytes bytes) const {
  if (bytes > 0) std::memmove(to, data_ + position, static_cast<size_t>(bytes));
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<std::byte>> SourceMemory::Map(Bytes /*position*/,
                                                             Bytes /*bytes*/) const {
  return absl::UnimplementedError("the caller's memory cannot be mapped");
}

absl::StatusOr<std::shared_ptr<const SourceFile>> SourceFile::Open(const std::string& path,
                                                                   bool direct_io) {
  std::shared_ptr<SourceFile> file(new SourceFile(path));
  // Opening a pipe would otherwise wait for a writer.
  file->descriptor_ = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file->descriptor_ < 0 || fstat(file->descriptor_, &file->opened_) != 0) {
    return file->ErrorOf(absl::StatusCode::kInvalidArgument, "open");
  }
  if (!S_ISREG(file->opened_.st_mode)) {
    return absl::InvalidArgumentError(absl::StrCat("\"", Printable(path), "\" is not a file"));
  }
  if (direct_io) file->OpenDirect();
  return file;
}

void SourceFile::OpenDirect() {
  const int descriptor = open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return;
  struct stat found = {};
  std::optional<IoAlignment> alignment;
  if (fstat(descriptor, &found) == 0 && IsSameFile(found, opened_)) {
    alignment = TryDirectIo(descriptor);
  }
  if (!alignment) {
    close(descriptor);
    return;
  }
  direct_descriptor_ = descriptor;
  alignment_ = *alignment;
  // Reading ahead of a tensor's first bytes would bring the rest into the page cache after all.
  posix_fadvise(descriptor_, 0, 0, POSIX_FADV_RANDOM);
}

SourceFile::~SourceFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (direct_descriptor_ >= 0) close(direct_descriptor_);
}

bool SourceFile::IsSameAs(const SourceFile& other) const {
  return IsSameFile(opened_, other.opened_) && HaveSameContents(opened_, other.opened_);
}

absl::Status SourceFile::ErrorOf(absl::StatusCode code, const char* action) const {
  const std::string cause = std::generic_category().message(errno);
  return {code, absl::StrCat("cannot ", action, " \"", Printable(path_), "\": ", cause)};
}

absl::Status SourceFile::CheckUnchanged() const {
  struct stat now = {};
  if (fstat(descriptor_, &now) != 0) return ErrorOf(absl::StatusCode::kInternal, "read");
  if (HaveSameContents(now, opened_)) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrCat("\"", Printable(path_),
                   "\" has changed, but tensors that were loaded from it still lie there"));
}

bool SourceFile::IsWorthDirectIo(Bytes bytes) const {
  return direct_descriptor_ >= 0 && bytes >= kLeastDirectBytes;
}

bool SourceFile::WantsStaging(Bytes position, const std::byte* to, Bytes bytes) const {
  return IsWorthDirectIo(bytes) &&
         (reinterpret_cast<intptr_t>(to) - position) % alignment_.address != 0;
}

absl::Status SourceFile::ReadFrom(int descriptor, Bytes position, std::byte* to,
                                  Bytes bytes) const {
  for (Bytes done = 0; done < bytes;) {
    const Bytes got =
        pread(descriptor, to + done, static_cast<size_t>(bytes - done), position + done);
    if (got > 0) {
      done += got;
    } else if (got == 0 || errno != EINTR) {
      if (got == 0) errno = EIO;
      absl::Status failure = ErrorOf(absl::StatusCode::kInternal, "read");
      SPILLWAY_RETURN_IF_ERROR(CheckUnchanged());
      return failure;
    }
  }
  return absl::OkStatus();
}

absl::Status SourceFile::Read(Bytes position, std::byte* to, Bytes bytes) const {
  // The bytes from `first` to `last` are read past the page cache.
  Bytes first = bytes;
  Bytes last = bytes;
  if (IsWorthDirectIo(bytes) && !WantsStaging(position, to, bytes)) {
    first = AlignUp(position, alignment_.block) - position;
    last = AlignDown(position + bytes, alignment_.block) - position;
  }
  SPILLWAY_RETURN_IF_ERROR(ReadFrom(descriptor_, position, to, first));
  SPILLWAY_RETURN_IF_ERROR(
      ReadFrom(direct_descriptor_, position + first, to + first, last - first));
  SPILLWAY_RETURN_IF_ERROR(ReadFrom(descriptor_, position + last, to + last, bytes - last));
  // Afterwards, since a write changes the time before it changes the bytes.
  return CheckUnchanged();
}

absl::StatusOr<std::shared_ptr<std::byte>> SourceFile::Map(Bytes position, Bytes bytes) const {
  SPILLWAY_RETURN_IF_ERROR(CheckUnchanged());
  const Bytes lead = position % sysconf(_SC_PAGESIZE);
  const auto length = static_cast<size_t>(lead + bytes);
  void* const pages = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                           descriptor_, position - lead);
  if (pages == MAP_FAILED) return ErrorOf(absl::StatusCode::kInternal, "map");
  return std::shared_ptr<std::byte>(static_cast<std::byte*>(pages) + lead,
                                    [=](std::byte* /*data*/) { munmap(pages, length); });
}

}  // namespace spillway
