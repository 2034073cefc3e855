#include "memory/store/source_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <memory>
#include <string>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace spillway {
namespace {

bool HaveSameContents(const struct stat& one, const struct stat& other) {
  return one.st_size == other.st_size && one.st_mtim.tv_sec == other.st_mtim.tv_sec &&
         one.st_mtim.tv_nsec == other.st_mtim.tv_nsec;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const SourceFile>> SourceFile::Open(const std::string& path) {
  std::shared_ptr<SourceFile> file(new SourceFile(path));
  // Opening a pipe would otherwise wait for a writer.
  file->descriptor_ = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file->descriptor_ < 0 || fstat(file->descriptor_, &file->opened_) != 0) {
    return file->ErrorOf(absl::StatusCode::kInvalidArgument, "open");
  }
  if (S_ISREG(file->opened_.st_mode)) return file;
  return absl::InvalidArgumentError(absl::StrCat("\"", Printable(path), "\" is not a file"));
}

SourceFile::~SourceFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

bool SourceFile::IsSameAs(const SourceFile& other) const {
  return opened_.st_dev == other.opened_.st_dev && opened_.st_ino == other.opened_.st_ino &&
         HaveSameContents(opened_, other.opened_);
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

absl::Status SourceFile::Read(Bytes position, std::byte* to, Bytes bytes) const {
  for (Bytes done = 0; done < bytes;) {
    const Bytes got =
        pread(descriptor_, to + done, static_cast<size_t>(bytes - done), position + done);
    if (got > 0) {
      done += got;
    } else if (got == 0 || errno != EINTR) {
      if (got == 0) errno = EIO;
      absl::Status failure = ErrorOf(absl::StatusCode::kInternal, "read");
      SPILLWAY_RETURN_IF_ERROR(CheckUnchanged());
      return failure;
    }
  }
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
