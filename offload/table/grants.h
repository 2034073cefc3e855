// Access to tensors that has been handed out: to a lease, or to the op that is open.

#ifndef SPILLWAY_OFFLOAD_TABLE_GRANTS_H_
#define SPILLWAY_OFFLOAD_TABLE_GRANTS_H_

#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "memory/device.h"
#include "offload/table/claim.h"
#include "offload/table/entry.h"
#include "offload/table/hazards.h"
#include "proto/memory_space.h"

namespace spillway::offload {

[[gnu::cold]] absl::Status ConflictError(const Entry& entry, Access access);

// Many may read a tensor, or one may write it. Waiting for the other user could deadlock.
inline absl::Status CheckNoConflict(const Entry& entry, Access access) {
  const bool conflicts = entry.being_written() ||
                         (access == Access::kWrite && (entry.being_read() || entry.constant()));
  return conflicts ? ConflictError(entry, access) : absl::OkStatus();
}

// Claims one copy, and counts as its reader or writer, until it ends.
class Grant {
 public:
  // A write makes the copy the only current one, at `version`.
  Grant(Entry& entry, MemorySpace space, Access access, Version version)
      : claim_(Claim::OnCopy(entry, space)), space_(space), access_(access) {
    ++entry.uses_;
    entry.last_use_ = version;
    if (access == Access::kRead) {
      ++entry.readers_;
      if (space == MemorySpace::kHost) ++entry.reads_on_host_;
      return;
    }
    ++entry.writers_;
    if (!entry.current(space)) replaced_ = entry.latest();
    entry.NoteWritten(space, version);
  }
  // For a user that may write, and gives the entry a new version itself if it does.
  static Grant Exclusive(Entry& entry, MemorySpace space) { return {entry, space}; }
  Grant(Grant&& other) noexcept = default;
  Grant& operator=(Grant&& other) noexcept {
    End();
    claim_ = std::move(other.claim_);
    space_ = other.space_;
    access_ = other.access_;
    replaced_ = other.replaced_;
    return *this;
  }
  ~Grant() { End(); }

  // Null once it has ended.
  Entry* entry() const { return claim_.entry(); }
  MemorySpace space() const { return space_; }

  void End() {
    if (entry() == nullptr) return;
    --(access_ == Access::kRead ? entry()->readers_ : entry()->writers_);
    claim_.End();
  }
  // Also books the work that used the copy. There is none if the host did it.
  void End(const std::optional<Fence>& work);
  // For a write that may not have happened: goes back to the old value, if it is in another space.
  void UndoWrite() const;

 private:
  Grant(Entry& entry, MemorySpace space)
      : claim_(Claim::OnCopy(entry, space)), space_(space), access_(Access::kWrite) {
    ++entry.writers_;
  }

  Claim claim_;
  MemorySpace space_;
  Access access_;
  // For a write that does not need the old value, and has not found it in this space: its version.
  std::optional<Version> replaced_;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_TABLE_GRANTS_H_
