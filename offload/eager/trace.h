// The ops and tensors of the eager step that is running.
//
// Tensors are numbered in the order in which a step first names them, its inputs first. Two steps
// that do the same thing therefore have equal ops, whatever handles they use.

#ifndef SPILLWAY_OFFLOAD_EAGER_TRACE_H_
#define SPILLWAY_OFFLOAD_EAGER_TRACE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "base/index.h"
#include "offload/eager/allocation_pattern.h"
#include "offload/eager_op.h"
#include "offload/table/entry.h"
#include "proto/graph.h"

namespace spillway::offload {

enum class Origin : uint8_t {
  kInput,    // Given to BeginStep, and known by its position there.
  kLasting,  // Had a value from before. See lasting_tensors.h.
  kMade,     // Gets its first value from an op.
};

using TensorIds = absl::InlinedVector<TensorId, 4>;

// A planned step writes one of these for each op and reads another, so the usual op has nothing on
// the heap.
struct TracedOp {
  std::string_view name() const { return {name_bytes.data(), name_bytes.size()}; }
  std::span<const TensorId> declared_writes() const {
    return std::span(writes).first(writes.size() - pattern.parts());
  }
  std::span<const TensorId> parts() const { return std::span(writes).last(pattern.parts()); }

  absl::InlinedVector<char, 40> name_bytes;
  TensorIds reads;
  TensorIds writes;  // With the parts, once the op has ended.
  TensorIds pins;
  TensorIds unpins;
  std::vector<ContiguousGroup> contiguous;
  AllocationPattern pattern;  // Known once the op has ended.
  TensorId first_new;
  bool recomputable = false;
  bool allocates = false;
};

class Trace {
 public:
  void Begin(const Entries& inputs);
  // Numbers the op's new tensors, and appends it. The result lasts until the next call.
  const Op& AddOp(const EagerOp& eager);
  // Appends what the last op allocated to its writes.
  void AddParts(AllocationPattern pattern, std::span<const std::shared_ptr<Entry>> parts);
  // For an op that could not begin, and for one that was cancelled.
  void RemoveLastOp();
  void WithdrawLastOp();
  void Clear();
  // The entry's last handle has gone, after so many ops had begun.
  void NoteReleased(const Entry& entry, OpIndex ops_begun);

  const Entries& entries() const { return entries_; }
  const IndexedVector<TensorId, Origin>& origins() const { return origins_; }
  // The first op that began after the tensor's last handle had gone.
  std::optional<OpIndex> released_before(TensorId id) const { return released_before_[id]; }
  const IndexedVector<OpIndex, TracedOp>& ops() const { return ops_; }
  // The tensors that the op is the first to name are those from the first of these to the second.
  std::pair<TensorId, TensorId> NewIn(OpIndex op) const;

 private:
  TensorId Number(const std::shared_ptr<Entry>& entry, Origin origin);
  std::optional<TensorId> Find(const Entry& entry) const;

  // By the entry's row. It is never cleared, so what it says must be checked.
  std::vector<TensorId> ids_;
  Entries entries_;
  IndexedVector<TensorId, Origin> origins_;
  IndexedVector<TensorId, std::optional<OpIndex>> released_before_;
  IndexedVector<OpIndex, TracedOp> ops_;
  Op last_op_;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_EAGER_TRACE_H_
