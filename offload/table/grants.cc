#include "offload/table/grants.h"

#include <optional>

#include "absl/strings/str_cat.h"
#include "proto/memory_space.h"

namespace spillway::offload {

absl::Status ConflictError(const Entry& entry, Access access) {
  const char* problem = entry.being_written() ? " is being written" : " is being read";
  if (access == Access::kWrite && entry.constant()) problem = " is a constant";
  return absl::FailedPreconditionError(absl::StrCat(Describe(entry), problem, ", so it cannot be ",
                                                    access == Access::kWrite ? "written" : "read"));
}

void Grant::End(const std::optional<Fence>& work) {
  Hazards& hazards = entry()->hazards(space_);
  if (!work) {
    if (access_ == Access::kWrite) hazards.Clear();
  } else if (access_ == Access::kWrite) {
    hazards.NoteWrite(*work);
  } else {
    hazards.NoteRead(*work);
  }
  if (work && space_ == MemorySpace::kHost) entry()->LendHostSlot();
  End();
}

void Grant::UndoWrite() const {
  if (!replaced_) return;
  entry()->RevertTo(*replaced_);
  entry()->NoteCopy(space_, kNoValue);
}

}  // namespace spillway::offload
