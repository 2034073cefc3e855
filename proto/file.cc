#include "proto/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <iterator>
#include <memory>
#include <random>
#include <string>
#include <string_view>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/bytes.h"
#include "base/option_error.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

constexpr unsigned kChunkBytes = 256 * kKiB;

std::string LastSystemError() { return std::generic_category().message(errno); }

absl::Status TooLarge(Bytes limit) {
  return absl::InvalidArgumentError(
      absl::StrCat("larger than the limit of ", FormatBytes(limit), ", uncompressed"));
}

absl::Status ReadError(int zlib_error) {
  if (zlib_error == Z_ERRNO) {
    return absl::InvalidArgumentError("cannot read: " + LastSystemError());
  }
  return absl::InvalidArgumentError(zlib_error == Z_BUF_ERROR ? "the gzip data is truncated"
                                                              : "the gzip data is damaged");
}

// zlib passes a file that is not gzipped through unchanged.
absl::StatusOr<std::string> ReadThroughZlib(const std::string& path, Bytes limit) {
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> file(gzopen(path.c_str(), "rbe"), gzclose);
  if (!file) return ReadError(Z_ERRNO);
  gzbuffer(file.get(), kChunkBytes);

  std::string contents;
  if (struct stat status{}; stat(path.c_str(), &status) == 0) {
    if (status.st_size > limit) return TooLarge(limit);
    contents.reserve(status.st_size);
  }
  std::string chunk(kChunkBytes, '\0');
  while (true) {
    const int count = gzread(file.get(), chunk.data(), kChunkBytes);
    // A truncated file still yields bytes, and the next read would clear its error.
    int error = Z_OK;
    gzerror(file.get(), &error);
    if (error != Z_OK) return ReadError(error);
    if (count <= 0) return contents;
    if (std::ssize(contents) + count > limit) return TooLarge(limit);
    contents.append(chunk, 0, count);
  }
}

bool WriteThroughZlib(int descriptor, std::string_view contents, bool compress) {
  // zlib closes the descriptor that it is given, and the caller still has to sync its own.
  gzFile file = gzdopen(fcntl(descriptor, F_DUPFD_CLOEXEC, 0), compress ? "wb" : "wbT");
  if (file == nullptr) return false;
  const bool written = gzfwrite(contents.data(), 1, contents.size(), file) == contents.size();
  return gzclose(file) == Z_OK && written;
}

// The file that a path stands for. A symbolic link is followed, so that it survives the rename.
absl::StatusOr<fs::path> WritableTarget(const std::string& path) {
  const auto refuse = [&](std::string_view cause) {
    return InFile(path, absl::InvalidArgumentError(absl::StrCat("cannot write: ", cause)));
  };
  std::error_code error;
  fs::path target = fs::absolute(path, error);
  if (!error) target = fs::weakly_canonical(target, error);
  if (error) return refuse(error.message());
  if (fs::exists(target, error)) {
    if (!fs::is_regular_file(target, error)) return refuse("it is not a regular file");
    if (access(target.c_str(), W_OK) != 0) return refuse(LastSystemError());
  }
  if (access((target.parent_path() / ".").c_str(), W_OK) != 0) return refuse(LastSystemError());
  return target;
}

}  // namespace

absl::Status InFile(const std::string& path, const absl::Status& status) {
  return WithPrefix(Printable(path), status);
}

absl::StatusOr<std::string> ReadFile(const std::string& path, Bytes limit) {
  absl::StatusOr<std::string> contents = ReadThroughZlib(path, limit);
  if (!contents.ok()) return InFile(path, contents.status());
  return contents;
}

absl::Status CheckWritable(const std::string& path) { return WritableTarget(path).status(); }

absl::Status WriteFile(const std::string& path, std::string_view contents) {
  SPILLWAY_ASSIGN_OR_RETURN(const fs::path target, WritableTarget(path));
  const auto failure = [&] {
    return InFile(path, absl::UnavailableError("cannot write: " + LastSystemError()));
  };

  const fs::path draft =
      target.parent_path() / absl::StrCat(".spillway-", getpid(), "-", std::random_device()());
  const int descriptor = open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) return failure();
  const absl::Cleanup discard_draft = [&] {
    close(descriptor);
    unlink(draft.c_str());
  };
  // Not every file system has permissions, so failing to keep them is no error.
  if (struct stat old{}; stat(target.c_str(), &old) == 0) fchmod(descriptor, old.st_mode & 0777U);
  if (!WriteThroughZlib(descriptor, contents, absl::EndsWithIgnoreCase(path, ".gz")) ||
      fsync(descriptor) != 0 || std::rename(draft.c_str(), target.c_str()) != 0) {
    return failure();
  }
  return absl::OkStatus();
}

}  // namespace spillway
