#include "offload/table/entry.h"

#include <algorithm>
#include <memory>
#include <span>
#include <string>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "memory/store/swap_file.h"

namespace spillway::offload {

void Entry::NoteChangedParts(Version before, std::span<const ByteRange> parts) {
  for (const MemorySpace space : kStoreSpaces) {
    Copy& copy = copies_[space];
    if (!copy.slot) continue;
    if (copy.changes == nullptr) copy.changes = std::make_unique<Changes>();
    copy.changes->Note(copy.version, before, latest_, parts);
  }
}

// Never nothing, so that the copy of an empty cache is ordered like any other.
Bytes Entry::bytes_to_copy() const {
  return std::min(tensor.bytes, AlignUp(std::max<Bytes>(filled_, 1), kSwapFileBlock));
}

std::string Describe(const Entry& entry) {
  const std::string number = entry.id() == kNoTensor ? "" : absl::StrCat(" ", entry.id());
  if (entry.tensor.name.empty()) return absl::StrCat("tensor", number);
  return absl::StrCat("tensor", number, " (", Printable(entry.tensor.name), ")");
}

}  // namespace spillway::offload
