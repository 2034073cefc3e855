// Bytes of the caller's, in a file such as a checkpoint or in memory, that tensors are read from.
// They are never written. Safe from several threads.

#ifndef SPILLWAY_MEMORY_STORE_SOURCE_H_
#define SPILLWAY_MEMORY_STORE_SOURCE_H_

#include <sys/stat.h>

#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "memory/store/direct_io.h"
#include "memory/store/store.h"

namespace spillway {

class Source {
 public:
  Source() = default;
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  virtual Lender lender() const = 0;
  // Whether this read should go through a buffer that is aligned as its position is.
  virtual bool WantsStaging(Bytes position, const std::byte* to, Bytes bytes) const = 0;
  virtual absl::Status Read(Bytes position, std::byte* to, Bytes bytes) const = 0;
  // A private mapping. The result points at `position`.
  virtual absl::StatusOr<std::shared_ptr<std::byte>> Map(Bytes position, Bytes bytes) const = 0;
};

class SourceMemory final : public Source {
 public:
  explicit SourceMemory(const std::byte* data) : data_(data) {}

  Lender lender() const override { return Lender::kMemory; }
  bool WantsStaging(Bytes /*position*/, const std::byte* /*to*/, Bytes /*bytes*/) const override {
    return false;
  }
  absl::Status Read(Bytes position, std::byte* to, Bytes bytes) const override;
  absl::StatusOr<std::shared_ptr<std::byte>> Map(Bytes position, Bytes bytes) const override;

 private:
  const std::byte* const data_;
};

// Reading and mapping fail with DataLoss if the file has changed since it was opened. To rename or
// delete it changes nothing.
//
// With direct I/O, only small reads and the unaligned ends of large ones use the page cache. Those
// are the rows that lookups ask for again and again, and they take little of it.
class SourceFile final : public Source {
 public:
  static absl::StatusOr<std::shared_ptr<const SourceFile>> Open(const std::string& path,
                                                                bool direct_io);
  ~SourceFile() override;

  Bytes size() const { return opened_.st_size; }
  // Whether both are one file, and found it in the same state.
  bool IsSameAs(const SourceFile& other) const;

  Lender lender() const override { return Lender::kFile; }
  bool WantsStaging(Bytes position, const std::byte* to, Bytes bytes) const override;
  absl::Status Read(Bytes position, std::byte* to, Bytes bytes) const override;
  absl::StatusOr<std::shared_ptr<std::byte>> Map(Bytes position, Bytes bytes) const override;

 private:
  explicit SourceFile(std::string path) : path_(std::move(path)) {}

  void OpenDirect();
  bool IsWorthDirectIo(Bytes bytes) const;
  absl::Status ReadFrom(int descriptor, Bytes position, std::byte* to, Bytes bytes) const;
  absl::Status CheckUnchanged() const;
  absl::Status ErrorOf(absl::StatusCode code, const char* action) const;

  const std::string path_;
  int descriptor_ = -1;
  int direct_descriptor_ = -1;
  IoAlignment alignment_;
  struct stat opened_ = {};
};

}  // namespace spillway

#endif  // SPILLWAY_MEMORY_STORE_SOURCE_H_
