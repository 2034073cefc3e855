#include "offload/managed/handle.h"

#include <cstddef>
#include <span>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"

namespace spillway::offload {
namespace {

// Takes the group's members out of `ungrouped`.
absl::Status CheckGroup(const TensorGroup& group, absl::flat_hash_set<const Entry*>& ungrouped) {
  const bool packed = !group.padded_bytes.empty();
  if (packed && group.padded_bytes.size() != group.tensors.size()) {
    return absl::InvalidArgumentError(absl::StrCat("a group has ", group.tensors.size(),
                                                   " tensors, but ", group.padded_bytes.size(),
                                                   " padded sizes"));
  }
  Bytes total = 0;
  for (size_t member = 0; member < group.tensors.size(); ++member) {
    const Entry& entry = *EntryOf(group.tensors[member]);
    if (ungrouped.erase(&entry) == 0) {
      return absl::InvalidArgumentError(absl::StrCat(
          Describe(entry), " is in a group, but is not an operand or is in a group already"));
    }
    const Bytes room = packed ? group.padded_bytes[member] : AlignUp(entry.tensor.bytes);
    if (room < entry.tensor.bytes || room > kMaxBytes - total) {
      return absl::InvalidArgumentError(absl::StrCat(Describe(entry), ", of ", entry.tensor.bytes,
                                                     " bytes, cannot take ", room, " in a group"));
    }
    total += room;
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status NotOwnedError(const ManagedTensor& tensor) {
  if (!tensor) return absl::InvalidArgumentError("a tensor handle is empty");
  return absl::InvalidArgumentError(
      absl::StrCat(Describe(*EntryOf(tensor)), " belongs to another manager"));
}

absl::Status CheckGroups(const Engine& engine, const HandleOperands& operands) {
  absl::flat_hash_set<const Entry*> ungrouped;
  for (const ManagedTensor& tensor : operands.reads) ungrouped.insert(EntryOf(tensor).get());
  for (const ManagedTensor& tensor : operands.writes) ungrouped.insert(EntryOf(tensor).get());
  for (const TensorGroup& group : operands.groups) {
    SPILLWAY_RETURN_IF_ERROR(CheckOwned(engine, group.tensors));
    SPILLWAY_RETURN_IF_ERROR(CheckGroup(group, ungrouped));
  }
  return absl::OkStatus();
}

}  // namespace spillway::offload
