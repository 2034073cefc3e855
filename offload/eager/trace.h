// The ops and tensors of the eager step that is running.
//
// Tensors are numbered in the order in which a step first names them, its inputs first. Two steps
// that do the same thing therefore have equal ops, whatever handles they use. While a step's ops
// equal those of a model, such as the recording that it follows, they are only counted.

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

// A planned step reads one of these for each op, so the usual op has nothing on the heap.
struct TracedOp {
  std::string_view name() const { return {name_bytes.data(), name_bytes.size()}; }
  std::span<const TensorId> declared_writes() const {
    return std::span(writes).first(writes.size() - pattern.parts());
  }
  std::span<const TensorId> parts() const { return std::span(writes).last(pattern.parts()); }

  TensorId first_new;
  bool recomputable = false;
  bool allocates = false;
  bool is_plain = true;  // It has no pins, unpins or groups.
  double time_us = 0;    // Only in a recording.
  absl::InlinedVector<char, 40> name_bytes;
  TensorIds reads;
  TensorIds writes;           // With the parts, once the op has ended.
  AllocationPattern pattern;  // Known once the op has ended.
  TensorIds pins;
  TensorIds unpins;
  std::vector<ContiguousGroup> contiguous;
};

using TracedOps = IndexedVector<OpIndex, TracedOp>;

class Trace {
 public:
  // The model may be null, and otherwise lasts until the next call of this or of Clear.
  void Begin(const Entries& inputs, const TracedOps* model);
  // Numbers the op's new tensors, and appends it. The result lasts until the next call.
  const Op& AddOp(const EagerOp& eager);
  // Appends what the last op allocated to its writes.
  void AddParts(const AllocationPattern& pattern, std::span<const std::shared_ptr<Entry>> parts);
  // For an op that could not begin, and for one that was cancelled.
  void RemoveLastOp();
  void WithdrawLastOp();
  // Gives the trace ops of its own, and lets go of the model.
  void WriteOut();
  void Clear();
  // The entry's last handle has gone, after so many ops had begun.
  void NoteReleased(const Entry& entry, OpIndex ops_begun);

  const Entries& entries() const { return entries_; }
  const IndexedVector<TensorId, Origin>& origins() const { return origins_; }
  // The first op that began after the tensor's last handle had gone.
  std::optional<OpIndex> released_before(TensorId id) const { return released_before_[id]; }
  // Whether all ops so far are the model's, but for the sizes of their tensors.
  bool repeats_model() const { return model_ != nullptr; }
  OpIndex next_op() const { return next_op_; }
  // Its pattern may have the model's sizes, and the model's parts before it has ended.
  const TracedOp& op(OpIndex index) const { return (repeats_model() ? *model_ : ops_)[index]; }
  const TracedOp& last_op() const { return op(OpIndex(next_op_.value() - 1)); }
  // For an op that has ended, with the sizes that it had in this step.
  AllocationPattern PatternOf(OpIndex index) const;
  // Needs WriteOut.
  const TracedOps& ops() const { return ops_; }
  // The tensors that the op is the first to name are those from the first of these to the second.
  std::pair<TensorId, TensorId> NewIn(OpIndex index) const {
    const OpIndex next(index.value() + 1);
    return {op(index).first_new, next < next_op_ ? op(next).first_new : entries_.next_id()};
  }

 private:
  TensorId Number(const std::shared_ptr<Entry>& entry, Origin origin);
  std::optional<TensorId> Find(const Entry& entry) const;
  TensorId IdOf(const std::shared_ptr<Entry>& entry);
  // These two are for the op whose operands `last_op_` has.
  bool IsNextOfModel(const EagerOp& eager, TensorId first_new) const;
  void Append(const EagerOp& eager, TensorId first_new);

  // By the entry's row. It is never cleared, so what it says must be checked.
  std::vector<TensorId> ids_;
  Entries entries_;
  IndexedVector<TensorId, Origin> origins_;
  IndexedVector<TensorId, std::optional<OpIndex>> released_before_;
  const TracedOps* model_ = nullptr;
  TracedOps ops_;  // Empty while there is a model.
  OpIndex next_op_;
  bool awaits_parts_ = false;  // The last op allocates, and has not ended.
  Op last_op_;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_EAGER_TRACE_H_
