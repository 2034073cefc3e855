#include "memory/store/store.h"

#include <cstddef>
#include <span>
#include <variant>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "base/bytes.h"

namespace spillway {

Bytes SizeOf(const CallersBytes& lent) {
  const auto* const part = std::get_if<FilePart>(&lent);
  return part != nullptr ? part->bytes : std::ssize(std::get<std::span<const std::byte>>(lent));
}

absl::Status BackingStore::CheckAccess(Slot slot, Bytes allocated, const void* memory) const {
  if (slot.offset < 0 || slot.bytes < 0 || slot.offset > allocated ||
      slot.bytes > allocated - slot.offset) {
    return absl::InvalidArgumentError(absl::StrCat(slot.bytes, " bytes at offset ", slot.offset,
                                                   " are not within a ", tier(), " slot of ",
                                                   allocated, " bytes"));
  }
  if (memory == nullptr && slot.bytes > 0) {
    return absl::InvalidArgumentError("cannot copy to or from a null pointer");
  }
  return absl::OkStatus();
}

}  // namespace spillway
