// A file of the caller's, such as a checkpoint, that tensors are read from. It is never written.
// Reads go through the page cache, since tensors lie at any offset. Safe from several threads.

#ifndef SPILLWAY_MEMORY_STORE_SOURCE_FILE_H_
#define SPILLWAY_MEMORY_STORE_SOURCE_FILE_H_

#include <sys/stat.h>

#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/bytes.h"

namespace spillway {

class SourceFile {
 public:
  static absl::StatusOr<std::shared_ptr<const SourceFile>> Open(const std::string& path);
  SourceFile(const SourceFile&) = delete;
  SourceFile& operator=(const SourceFile&) = delete;
  ~SourceFile();

  Bytes size() const { return opened_.st_size; }
  // Whether both are one file, and found it in the same state.
  bool IsSameAs(const SourceFile& other) const;

  // These two fail with DataLoss if the file has changed since it was opened. To rename or delete
  // it changes nothing.
  absl::Status Read(Bytes position, std::byte* to, Bytes bytes) const;
  // A private mapping. The result points at `position`.
  absl::StatusOr<std::shared_ptr<std::byte>> Map(Bytes position, Bytes bytes) const;

 private:
  explicit SourceFile(std::string path) : path_(std::move(path)) {}

  absl::Status CheckUnchanged() const;
  absl::Status ErrorOf(absl::StatusCode code, const char* action) const;

  const std::string path_;
  int descriptor_ = -1;
  struct stat opened_ = {};
};

}  // namespace spillway

#endif  // SPILLWAY_MEMORY_STORE_SOURCE_FILE_H_
