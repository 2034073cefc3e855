// The order in which a step uses its tensors, and what that suggests to a step that has no plan.
// Only bytes are counted, so the advice holds for any addresses and for somewhat different sizes.
//
// Whenever an op does not fit, the idle tensor that is needed last leaves. Each is then fetched as
// early as there is room for it. With room for two of these tensors:
//
//   op    0   1   2   3   4
//   a     W . . . . . f---R      It leaves after op 0, and may be fetched from op 3 on.
//   b         W---R
//   c         W-------R

#ifndef SPILLWAY_OFFLOAD_POLICY_USE_ORDER_H_
#define SPILLWAY_OFFLOAD_POLICY_USE_ORDER_H_

#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "base/index.h"
#include "proto/graph.h"

namespace spillway::offload {

// The time between a use of a tensor and its next. Ops past the step's last are the next step's.
struct Gap {
  static constexpr int32_t kNever = std::numeric_limits<int32_t>::max();

  int32_t next_use = kNever;
  int32_t fetch_from = 0;
  bool needs_value = false;  // At the next use.
  bool leaves = false;
};

class UseOrder {
 public:
  struct GapAfterUse {
    TensorId tensor;
    Gap gap;
  };

  UseOrder(std::shared_ptr<const Graph> shared_graph, Bytes arena_bytes);

  const Graph& graph() const { return *graph_; }
  const Gap& BeforeFirstUse(TensorId id) const { return first_gaps_[id]; }
  std::span<const GapAfterUse> After(OpIndex op) const { return gaps_[op]; }
  // In order.
  std::span<const OpIndex> UsersOf(TensorId id) const { return users_[id]; }

 private:
  const std::shared_ptr<const Graph> graph_;
  IndexedVector<TensorId, Gap> first_gaps_;
  IndexedVector<OpIndex, std::vector<GapAfterUse>> gaps_;
  IndexedVector<TensorId, std::vector<OpIndex>> users_;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_POLICY_USE_ORDER_H_
