// The policy with a plan: runs a program's events against the table, step after step.
//
// Between Enter and Leave the whole arena is the plan's, and each of its tensors has an entry that
// is claimed as planned. The table always says where every value is, so Leave can come at any
// event.

#ifndef SPILLWAY_OFFLOAD_PLAN_PLAN_FOLLOWER_H_
#define SPILLWAY_OFFLOAD_PLAN_PLAN_FOLLOWER_H_

#include <memory>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/byte_range.h"
#include "memory/device.h"
#include "offload/operands.h"
#include "offload/plan/planned_queues.h"
#include "offload/plan/program.h"
#include "offload/plan/recovery.h"
#include "offload/plan/shared_slots.h"
#include "offload/policy/on_demand.h"
#include "offload/policy/operand_buffer.h"
#include "offload/table/claim.h"
#include "offload/table/entry.h"
#include "offload/table/table.h"

namespace spillway::offload {

class PlanFollower {
 public:
  // Takes the arena over from `demand`: evicts what the plan has no place for, loads the residents
  // and reserves every slot. `wanted` has each tensor's entry, or null if the step will make one or
  // substitute one.
  //
  // Page-locking is slow, and undoing it waits for the device. So the host pool is cut to size only
  // the `first_time`, and keeps what programs that take turns need.
  //
  // `ahead` of a step, a persistent tensor without a value gets no slot on the disk yet, nor one
  // that no event uses, since it may turn out to lie with the caller.
  static absl::StatusOr<std::unique_ptr<PlanFollower>> Enter(Table& table, OnDemand& demand,
                                                             std::shared_ptr<const Program> program,
                                                             const Entries& wanted, bool first_time,
                                                             bool ahead);
  // Gets ready for a further step. False if that takes more than the plan's own end state gives:
  // leave and enter again then.
  bool Restart(const Entries& wanted);
  // Hands the arena back. The result restores what the plan had dropped.
  std::unique_ptr<Recovery> Leave();

  const Program& program() const { return *program_; }
  const Entries& entries() const { return step_.entries; }
  PlannedQueues& queues() { return queues_; }

  void BeginStep(Stream* stream);
  // Puts an entry that has no value in the place of the one that stood in for it.
  void Adopt(TensorId id, std::shared_ptr<Entry> entry);
  // A quicker way to the same end, if what stands in is the last step's tensor and is of this size:
  // it becomes a new tensor, with no value and no handle yet. Otherwise this returns null.
  std::shared_ptr<Entry> Revive(TensorId id, Bytes bytes);
  // Puts an entry that has a value in the place of the one that was wanted, before the step first
  // uses that. What the plan has loaded already is loaded again, and ops wait for it. After a
  // failure the plan must be left.
  absl::Status Substitute(TensorId id, const std::shared_ptr<Entry>& entry);
  ByteRange RangeOf(TensorId id) const { return *step_.entries[id]->range(); }
  // Runs the events before the next op and waits for its operands. Returns the version it writes.
  absl::StatusOr<Version> BeginOp(const Kernel& recompute);
  absl::Status EndOp();
  absl::Status EndStep(const Kernel& recompute);

 private:
  PlanFollower(Table& table, OnDemand& demand, std::shared_ptr<const Program> program,
               const Entries& wanted);

  absl::Status ClearArena();
  absl::Status MoveResidents(std::vector<TensorId> misplaced);
  absl::Status ClearOutBut(const absl::flat_hash_set<const Entry*>& staying);
  bool IsWorthKeeping(const Entry& entry, MemorySpace space) const;
  absl::Status LoadResidents();
  bool HostSlotWaits(TensorId id) const;
  absl::Status PrepareAllStores(bool first_time);
  absl::Status PrepareStores(TensorId id);
  absl::Status JoinPendingWork();
  absl::Status OrderAllAfterUsersOf(Entry& entry);
  absl::Status SetAside(Entry& entry);
  bool Rebind(TensorId id, const std::shared_ptr<Entry>& wanted);
  bool IsAtStart(TensorId id);
  // Takes the place of whatever entry the tensor had.
  void Bind(TensorId id, std::shared_ptr<Entry> entry);
  std::shared_ptr<Entry> Rescue(const DiskWrite& write);

  absl::Status RunToNextOp(const Kernel& recompute);
  absl::Status Run(const Instruction& instruction, const Kernel& recompute);
  absl::Status Swap(const PlanEvent& event);
  absl::Status Recompute(OpIndex index, const Kernel& recompute);

  Table& table_;
  OnDemand& demand_;
  const std::shared_ptr<const Program> program_;
  PlannedQueues queues_;
  StepHistory step_;
  SharedSlots shared_slots_;
  IndexedVector<TensorId, Claim> claims_;
  // Whether the plan has put a tensor's value from before the step in its range.
  IndexedVector<TensorId, bool> loaded_;
  // Other programs' tensors that stay in the arena, past this one's part of it.
  Entries bystanders_;
  std::vector<Claim> claims_on_bystanders_;
  bool entering_ahead_ = false;
  EventIndex next_event_;
  OperandBuffer operands_;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_PLAN_PLAN_FOLLOWER_H_
