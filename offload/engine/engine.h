// The table with its two policies, the step that is running, and the lock over all of them. Every
// public class of this folder is a thin layer on one of these.

#ifndef SPILLWAY_OFFLOAD_ENGINE_ENGINE_H_
#define SPILLWAY_OFFLOAD_ENGINE_ENGINE_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/status_macros.h"
#include "memory/device.h"
#include "offload/memory_options.h"
#include "offload/operands.h"
#include "offload/plan/plan_follower.h"
#include "offload/plan/program.h"
#include "offload/plan/recovery.h"
#include "offload/policy/lookahead.h"
#include "offload/policy/on_demand.h"
#include "offload/policy/operand_buffer.h"
#include "offload/table/entry.h"
#include "offload/table/grants.h"
#include "offload/table/stopwatch.h"
#include "offload/table/table.h"

namespace spillway::offload {

class Engine {
 public:
  // Locks the engine. A kernel or an observer runs under it, so a call from one of those
  // finds it locked by its own thread, and must not go on.
  class Lock {
   public:
    explicit Lock(Engine& engine) : engine_(engine) {
      const std::thread::id thread = std::this_thread::get_id();
      reentered_ = engine.locked_by_.load(std::memory_order_relaxed) == thread;
      if (reentered_) [[unlikely]]
        return;
      engine.mutex_.lock();
      engine.locked_by_.store(thread, std::memory_order_relaxed);
      engine.DrainReleased();
    }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock() {
      if (reentered_) [[unlikely]]
        return;
      engine_.DrainReleased();
      engine_.demand_.Sweep();
      engine_.locked_by_.store({}, std::memory_order_relaxed);
      engine_.mutex_.unlock();
    }

    absl::Status status() const { return reentered_ ? ReentryError() : absl::OkStatus(); }

   private:
    [[gnu::cold]] static absl::Status ReentryError();

    Engine& engine_;
    bool reentered_;
  };

  static absl::StatusOr<std::shared_ptr<Engine>> Create(Device& device, MemoryOptions options);
  explicit Engine(std::unique_ptr<Table> table);
  // Waits for all work on its memory.
  ~Engine();

  // These three take the lock themselves. Release never blocks on it: the entry is noted, and dealt
  // with by whoever has the lock next.
  void Release(const std::shared_ptr<Entry>& entry);
  Counters counters();
  absl::Status CheckInvariants();

  // All the rest needs the lock.

  Table& table() { return *table_; }
  OnDemand& demand() { return demand_; }
  PlanFollower* follower() { return follower_.get(); }

  // Null unless the step is on demand and has been given an order of uses.
  Lookahead* lookahead() { return lookahead_.get(); }
  // For the rest of a step that follows no plan. The arguments are Lookahead's.
  void LookAhead(std::shared_ptr<const UseOrder> order, const Entries& known, OpIndex next);

  // The arena was flushed, perhaps for an op that needs all of it. So the next op's tensors are put
  // side by side, whatever is advised.
  void NoteFlushed() { flushed_ = true; }

  // See TensorManager::Trim.
  absl::Status Trim();

  // Puts the table in the state in which a step of this program starts.
  // `ahead` is as for PlanFollower::Enter.
  absl::Status Follow(const std::shared_ptr<const Program>& program, const Entries& wanted,
                      bool ahead = false);
  // Makes the arena the on-demand policy's, with every value restored. `cause` is reported if that
  // takes a step off its plan.
  absl::Status FallBack(std::string_view cause);
  // The first half of that, which runs no kernel.
  void LeavePlan(std::string_view cause);
  // The second half: restores values, unless an earlier call has.
  absl::Status Settle();
  void NoteFallback(std::string_view cause);

  bool in_step() const { return step_.has_value(); }
  bool in_op() const { return step_ && step_->op_open; }
  OpIndex next_op() const { return step_->next_op; }
  // Whether anything has been evicted for it, as a plan may have done.
  bool step_was_short_of_room() const {
    return step_->began_on_plan || demand_.shortages() > step_->shortages_before;
  }
  Stream* step_stream() const { return step_->stream; }

  absl::Status CheckCanBeginStep(const Stream* stream) const;
  absl::Status CheckBetweenOps() const {
    const bool is_between = step_ && !step_->aborting && !step_->op_open && exposed_tensors_ == 0;
    return is_between ? absl::OkStatus() : NotBetweenOpsError();
  }
  // Follows the program if it can, and otherwise runs on demand. `recompute` outlives the step.
  absl::Status BeginStep(Stream* stream, const Kernel& recompute,
                         const std::shared_ptr<const Program>& program, const Entries& wanted);
  // `beside` are tensors that must be on the device, although the op does not use them.
  absl::StatusOr<Operands> BeginOp(const Op& op, const Entries& entries,
                                   std::span<const TensorId> beside = {});
  absl::Status EndOp();
  // Takes the open op back, and the step off its plan.
  void WithdrawOp();
  absl::Status EndStep();
  // The values of the `transient` entries end with the step.
  absl::Status AbortStep(const Entries& transient = {});
  // Ends a step whatever has failed: waits for it, and uses neither its stream nor its kernels. So
  // a value that its plan has dropped is lost.
  void AbandonStep();

  // For entries that the open op makes as it runs. The first is for one that has its range.
  void GrantToOp(Entry& entry);
  absl::Status AcquireForOp(Entry& entry);
  void RemoveFromOp(Entry& entry);
  void ClaimUntilReleased(Entry& entry);
  // While this is set, the open op uses memory that only the plan knows of.
  void set_op_needs_plan(bool needs) { step_->op_needs_plan = needs; }

  // Whether the entry lies only in a store that it need never leave, and no step expects it.
  bool IsAtRest(const Entry& entry) const;
  // No step or op begins while there are any that are not at rest.
  int64_t& exposed_tensors() { return exposed_tensors_; }

  // Told of each entry whose last handle goes.
  void set_on_release(std::function<void(const Entry&)> tell) { on_release_ = std::move(tell); }

  // The tensor's value will never be read again.
  void Kill(Entry& entry);

  // Runs an on-demand request, and reports it as a stall if it needed copies or waited for some.
  template <typename Function>
  absl::Status CountingStalls(Function function);

 private:
  // Booking a request takes far less, so one that takes this long has waited for a copy.
  static constexpr double kWaitedFromUs = 50;

  struct Step {
    Stream* stream = nullptr;
    std::optional<StreamRef> stream_ref;
    const Kernel* recompute = nullptr;
    int64_t shortages_before = 0;
    OpIndex next_op;
    bool began_on_plan = false;
    bool op_open = false;
    bool op_needs_plan = false;
    Version planned_version = kNoValue;  // What the open op writes.
    bool aborting = false;               // An abort has failed, and only another can end the step.
  };

  bool IsLockedHere() const {
    return locked_by_.load(std::memory_order_relaxed) == std::this_thread::get_id();
  }
  void DrainReleased() {
    if (any_released_.load(std::memory_order_acquire)) [[unlikely]]
      TakeReleased();
  }
  void TakeReleased();
  void ReleaseLater(const std::shared_ptr<Entry>& entry);
  void EndClaimAtRelease(Entry& entry);
  [[gnu::cold]] absl::Status NotBetweenOpsError() const;
  void NoteReleased(Entry& entry);
  absl::Status OpenPlannedOp(const Op& op, const Entries& entries);
  absl::Status OpenOpOnDemand(const Op& op, const Entries& entries,
                              std::span<const TensorId> beside);
  void CloseOp(const std::optional<Fence>& work);
  void CancelOp();
  void DropStep(const Entries& transient);
  int64_t swaps_started() const;

  std::mutex mutex_;
  std::atomic<std::thread::id> locked_by_;
  std::mutex released_mutex_;
  std::vector<std::shared_ptr<Entry>> released_;
  std::atomic<bool> any_released_ = false;

  const std::unique_ptr<Table> table_;
  OnDemand demand_;
  // At most one of these two exists.
  std::unique_ptr<PlanFollower> follower_;
  std::unique_ptr<Recovery> recovery_;
  std::unique_ptr<Lookahead> lookahead_;
  std::set<std::weak_ptr<const Program>, std::owner_less<>> entered_;

  std::map<const Entry*, Claim> claimed_until_released_;
  std::function<void(const Entry&)> on_release_;
  int64_t exposed_tensors_ = 0;
  bool flushed_ = false;
  std::optional<Step> step_;
  std::vector<Grant> op_grants_;
  OperandBuffer operands_;
};

template <typename Function>
absl::Status Engine::CountingStalls(Function function) {
  const int64_t swaps = swaps_started();
  const Stopwatch stopwatch;
  absl::Status status = function();
  const double took_us = stopwatch.microseconds();
  if (swaps_started() != swaps || (lookahead_ != nullptr && took_us > kWaitedFromUs)) {
    table_->NoteStall(took_us);
  }
  return status;
}

}  // namespace spillway::offload

// Takes the engine's lock for the rest of the scope, or returns an error.
#define SPILLWAY_LOCK_OR_RETURN(engine)                          \
  const ::spillway::offload::Engine::Lock engine_lock((engine)); \
  SPILLWAY_RETURN_IF_ERROR(engine_lock.status())

#endif  // SPILLWAY_OFFLOAD_ENGINE_ENGINE_H_
