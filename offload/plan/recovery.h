// Restores the values that a plan had dropped, when a step leaves that plan midway.
//
// A valid plan can compute each of them again from copies that exist, though these may be old
// values of their tensors. So each such copy moves to an entry of its own, which swaps on demand
// like any other, and the ops that are needed run again in their first order.

#ifndef SPILLWAY_OFFLOAD_PLAN_RECOVERY_H_
#define SPILLWAY_OFFLOAD_PLAN_RECOVERY_H_

#include <map>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "base/index.h"
#include "memory/device.h"
#include "offload/operands.h"
#include "offload/policy/on_demand.h"
#include "offload/table/claim.h"
#include "offload/table/entry.h"
#include "offload/table/table.h"
#include "proto/graph.h"

namespace spillway::offload {

// Enough to tell which version each op of a planned step has read and written.
struct StepHistory {
  Version WrittenBy(OpIndex op) const { return first_version + op.value(); }

  std::shared_ptr<const Graph> graph;
  Entries entries;
  IndexedVector<TensorId, Version> at_start;
  Version first_version = kNoValue;
  OpIndex ops_run;
};

class Recovery {
 public:
  // `rescued` are values that are in no entry of the step. All that is not needed is discarded.
  Recovery(Table& table, OnDemand& demand, StepHistory step,
           std::span<const std::pair<TensorId, std::shared_ptr<Entry>>> rescued);
  Recovery(const Recovery&) = delete;
  Recovery& operator=(const Recovery&) = delete;
  // Gives each tensor the value that was restored for it. One that has none by now loses it.
  ~Recovery();

  // Can be called again after a failure.
  absl::Status Run(const Kernel& recompute, Stream* stream);

  // Whether a value is still missing, other than those of these entries.
  bool MissesValue(const Entries& dispensable) const;

 private:
  using Key = std::pair<TensorId, Version>;
  struct Value {
    std::shared_ptr<Entry> entry;  // Null until it has been computed.
    Claim claim;
    int users = 0;
  };
  struct Rerun {
    OpIndex op;
    std::vector<Key> reads;
  };

  void Need(Key key);
  void Schedule();
  static void Keep(Value& value, std::shared_ptr<Entry> entry);
  absl::Status RunOp(const Rerun& rerun, const Kernel& recompute, Stream* stream);
  absl::Status Launch(OpIndex index, const std::map<TensorId, std::shared_ptr<Entry>>& operands,
                      const Kernel& recompute, Stream* stream);

  Table& table_;
  OnDemand& demand_;
  const StepHistory step_;
  std::map<Key, Value> values_;
  std::vector<Key> lost_;
  std::vector<Claim> claims_on_lost_;
  std::vector<Rerun> reruns_;  // The next one last.
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_PLAN_RECOVERY_H_
