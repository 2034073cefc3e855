// What the executor has said of one step beyond its graph: the parts that ops look up or change,
// and the tensors that are smaller than they were recorded. It tells the entries, so that only
// those bytes are copied. Needs the engine's lock.

#ifndef SPILLWAY_OFFLOAD_ENGINE_STEP_PARTS_H_
#define SPILLWAY_OFFLOAD_ENGINE_STEP_PARTS_H_

#include <map>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "base/byte_range.h"
#include "base/bytes.h"
#include "base/index.h"
#include "offload/engine/gather.h"
#include "offload/engine/translation.h"
#include "offload/operands.h"
#include "offload/table/entry.h"
#include "proto/graph.h"

namespace spillway::offload {

class StepParts {
 public:
  // Both outlive it.
  StepParts(const Translation& translation, const Entries& entries);

  // These two take the executor's numbers, which are in range. The ops before `next_place` have
  // begun.
  absl::Status SetParts(OpIndex op, TensorId tensor, std::span<const ByteRange> parts,
                        OpIndex next_place);
  absl::Status SetSize(TensorId tensor, Bytes bytes);
  bool IsEmpty(TensorId tensor) const { return sizes_.contains(tensor) && sizes_.at(tensor) == 0; }

  void BeginStep();
  // Around the engine's beginning of the op at this place. The first fails if a lookup has not been
  // given its parts, and the second returns the lookups that are now to be carried out.
  absl::Status BeforeOp(OpIndex place);
  std::vector<Gathering> NoteBegun(OpIndex place, const Operands& operands);
  void Clear();

 private:
  // Null if none were given.
  const std::vector<ByteRange>* PartsOf(OpIndex op, TensorId tensor) const;
  void NoteWrites(OpIndex op);

  const Translation& translation_;
  const Graph& graph_;  // The executor's.
  const Entries& entries_;
  IndexedVector<OpIndex, OpIndex> first_places_;
  std::map<std::pair<OpIndex, TensorId>, std::vector<ByteRange>> parts_;
  std::map<TensorId, Bytes> sizes_;
  // The values that the op which is beginning changes in parts.
  std::map<TensorId, Version> changing_;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_ENGINE_STEP_PARTS_H_
