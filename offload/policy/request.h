// The tensors that an op or a lease needs on the device at once.

#ifndef SPILLWAY_OFFLOAD_POLICY_REQUEST_H_
#define SPILLWAY_OFFLOAD_POLICY_REQUEST_H_

#include <vector>

#include "absl/container/inlined_vector.h"
#include "base/byte_range.h"
#include "base/bytes.h"
#include "memory/device.h"
#include "offload/table/entry.h"
#include "proto/graph.h"

namespace spillway::offload {

struct Use {
  Entry* entry = nullptr;
  bool reads = false;
  bool writes = false;

  Access access() const { return writes ? Access::kWrite : Access::kRead; }
};

// Tensors that lie back to back. A lone tensor is a block of one.
struct Block {
  struct Member {
    Entry* entry = nullptr;
    ByteRange range;  // From the start of the block.
  };

  void Add(Entry& entry, Bytes room) {
    members.push_back({.entry = &entry, .range = ByteRange::At(bytes, room)});
    bytes += room;
  }

  absl::InlinedVector<Member, 1> members;
  Bytes bytes = 0;
};

struct Request {
  // Leaves one use of each tensor, in an order that does not depend on addresses.
  void MergeUses();

  absl::InlinedVector<Use, 8> uses;
  std::vector<Block> groups;  // Of tensors in `uses`.
  // Others that must not be evicted for this request.
  std::vector<Entry*> spared;
};

// The request of an op, in which `entry_of` gives each operand's entry.
template <typename EntryOf>
Request RequestOf(const Op& op, EntryOf entry_of) {
  Request request;
  for (const TensorId id : op.reads) request.uses.push_back({.entry = entry_of(id), .reads = true});
  for (const TensorId id : op.writes) {
    request.uses.push_back({.entry = entry_of(id), .writes = true});
  }
  request.MergeUses();
  for (const ContiguousGroup& group : op.contiguous) {
    Block& block = request.groups.emplace_back();
    for (size_t member = 0; member < group.tensors.size(); ++member) {
      Entry& entry = *entry_of(group.tensors[member]);
      block.Add(entry, group.padded_bytes.empty() ? AlignUp(entry.tensor.bytes)
                                                  : group.padded_bytes[member]);
    }
  }
  return request;
}

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_POLICY_REQUEST_H_
