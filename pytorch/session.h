// One budget: an eager runtime, and the blocks that live in it. Between Enter and Leave, and under
// a limit, it has a step, and its blocks are sealed. At other times they are exposed. All needs the
// op lock.

#ifndef SPILLWAY_PYTORCH_SESSION_H_
#define SPILLWAY_PYTORCH_SESSION_H_

#include <c10/core/Device.h>
#include <c10/core/StorageImpl.h>
#include <c10/core/Stream.h>
#include <spillway/eager.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <thread>
#include <unordered_set>
#include <utility>

#include "pytorch/block.h"
#include "pytorch/callers.h"
#include "pytorch/deferral.h"
#include "pytorch/errors.h"
#include "pytorch/exposures.h"
#include "pytorch/internals.h"
#include "pytorch/op_memory.h"
#include "pytorch/outsiders.h"
#include "pytorch/parameters.h"
#include "pytorch/platform.h"
#include "pytorch/sites.h"
#include "pytorch/step.h"

namespace spillway::pytorch {

// python/spillway/torch/_offload/_library.py mirrors these two.

struct SessionOptions {
  const char* device = "cpu";
  int64_t budget_bytes = 0;
  int64_t host_budget_bytes = SPILLWAY_UNSET;
  const char* swap_directory = nullptr;
  const char* hardware = nullptr;
  int64_t smallest_bytes = 1;
  bool recompute = true;
  // It is for a limit, and so for steps that nobody has declared to be steady or large.
  bool whole_program = false;
};

struct Usage {
  int64_t planned_steps, on_demand_steps, fitting_steps, plans_made, recomputed_ops;
  int64_t deferred_ops, sliced_ops;
  int64_t budget_bytes, peak_device_bytes, host_bytes, disk_bytes, checkpoint_bytes;
  int64_t swapped_out_bytes, swapped_in_bytes;
  int64_t unmanaged_bytes, peak_unmanaged_bytes, overflow_bytes;
  double stall_us, predicted_step_us;
};

class Session : public BlockOwner, public std::enable_shared_from_this<Session> {
 public:
  static Session& Of(const Block& block) { return static_cast<Session&>(*block.owner()); }
  // The one whose step this thread has entered, if any. Safe without the lock.
  static Session* OfThisThread() { return Callers::SessionOfThisThread(); }
  // Whether this thread has entered a step, or works for one that has, as autograd's threads do.
  // Those carry only a mark, which does not say whose step it is. Safe without the lock.
  static bool ThisThreadWorksForAStep() { return OfThisThread() != nullptr || HasThreadMark(); }
  // Those that have a step.
  static std::span<Session* const> Running();
  static void AfterFork();

  explicit Session(const SessionOptions& options);
  ~Session();

  // Begins a step, or joins one. See Callers.
  void Enter(CallerId caller, StepOptions options);
  // Does nothing if the caller is not inside. The last to leave ends the step, and exposes the
  // blocks however that goes.
  void Leave(CallerId caller, bool abort);
  // See limit.h.
  void BeginLimit(CallerId caller, bool seals_strictly);
  void EndLimit();
  bool is_for_whole_program() const { return whole_program_; }
  // Whether a module or an optimizer is running, under a limit. Safe without the lock.
  bool in_model() const { return in_model_.load(std::memory_order_relaxed); }
  void set_in_model(bool inside) { in_model_ = inside; }
  // A limit until this caller leaves, unless there is one already.
  void TakeInOtherThreads(CallerId caller);
  // Ends the running step and begins another, with the blocks sealed throughout. That happens only
  // at TakeCut, before the next op, so that what is dropped until then need not be saved. With no
  // options, the last cut is taken back if it still can be, and the result says so.
  bool Cut(std::optional<StepOptions> next);
  bool has_cut() const { return next_step_.has_value(); }
  // It may let go of the op lock.
  void TakeCut();
  // Null between steps.
  Step* step() { return step_ ? &*step_ : nullptr; }
  // Runs the ops that have been deferred.
  void CatchUp() {
    if (step_) step_->backlog().CatchUp();
  }
  // The same, and waits for a collective that uses the storage. False if there was one: the op lock
  // was then let go of, and the caller must start again.
  bool FinishWorkOn(const c10::StorageImpl& storage);
  // Whether this thread has entered the step of a session other than this one.
  bool ThisThreadIsAnothers() const {
    const Session* const entered = OfThisThread();
    return entered != nullptr && entered != this;
  }
  Exposures& exposures() { return exposures_; }
  // The threads in other libraries' ops that use exposed blocks, without the op lock. No other
  // thread enters a step meanwhile.
  std::multiset<std::thread::id>& unlocked_ops() { return unlocked_ops_; }
  // For a profiler that starts within the step. See Block::Seal.
  void RelaxSeals();

  c10::Device device() const { return device_; }
  Platform& platform() const { return platform_; }
  spillway_eager* eager() const { return eager_.get(); }
  // Those of the running step, or the last. There are none on the CPU.
  const std::optional<c10::Stream>& stream() const { return stream_; }
  spillway_stream* runtime_stream() const { return runtime_stream_.get(); }
  size_t budget_bytes() const { return budget_bytes_; }
  size_t smallest_bytes() const { return smallest_bytes_; }
  const std::string& swap_directory() const { return swap_directory_; }
  // What may be put outside the budget only because that is quicker.
  size_t outside_allowance_bytes() const;
  Parameters& parameters() { return parameters_; }
  Sites& sites() { return sites_; }
  Deferral& deferral() { return deferral_; }
  Outsiders& outsiders() { return outsiders_; }
  // See gradient_buckets.h.
  std::unordered_set<size_t>& bucket_sizes() { return bucket_sizes_; }

  // Whether the storage is of the kind that the budget is for.
  bool IsLarge(const c10::StorageImpl& storage) const {
    return IsManagedSize(storage.nbytes(), smallest_bytes_) && storage.device() == device_;
  }
  // In a step: null unless the storage has a block of this session, which is then open or sealed.
  Block* OwnBlock(c10::StorageImpl& storage) {
    Block* const block = Block::Of(storage);
    if (block == nullptr || block->owner().get() != this) return nullptr;
    if (block->resting() || block->exposed_at() != nullptr) {
      exposures_.Seal(*block, step_->seals_strictly());
    }
    return block;
  }
  // An op whose recomputation has failed is swapped from then on.
  bool MayRepeat(const Operator& op) const {
    return recomputes_ && (failed_repeats_.empty() || !failed_repeats_.contains(&op));
  }
  void NoteFailedRepeat(const Operator& op) { failed_repeats_.insert(&op); }
  OpMemory::Options MemoryOptions(OpMemory::Shortage shortage, uint32_t* large_allocations) const {
    return {eager(), device_, smallest_bytes_, shortage, large_allocations};
  }

  void NoteOverflow(int64_t bytes) { overflow_bytes_ += bytes; }
  void NoteDeferredOp() { ++deferred_ops_; }
  void NoteSlicedOps(int64_t count) { sliced_ops_ += count; }
  bool has_deferred() const { return deferred_ops_ > 0; }
  // The runtime takes such a step for one that was aborted, and does not count it.
  void NoteDisturbedStep(const char* cause);
  spillway_counters counters() const;
  Usage usage();
  // Why a step last ran on demand, if a reason was given since the last call.
  std::string TakeFallback() { return std::exchange(fallback_, {}); }

 private:
  void CreateRuntime(const SessionOptions& options);
  void BeginStep(StepOptions options);
  void MakeStep(StepOptions options);
  void EndStep(bool abort);
  void UseCurrentStream();

  const c10::Device device_;
  Platform& platform_;
  const size_t budget_bytes_;
  const size_t smallest_bytes_;
  const bool recomputes_;
  const bool whole_program_;
  const std::string swap_directory_;
  Owned<spillway_device, spillway_device_destroy> runtime_device_;
  std::optional<c10::Stream> stream_;
  Owned<spillway_stream, spillway_stream_destroy> runtime_stream_;
  Owned<spillway_eager, spillway_eager_destroy> eager_;

  Callers callers_{*this};
  std::optional<Step> step_;
  std::optional<StepOptions> next_step_;
  std::optional<CallerId> limiting_caller_;
  int64_t last_recorded_kind_ = 0;
  std::atomic<bool> in_model_ = false;
  Exposures exposures_{*this};
  std::multiset<std::thread::id> unlocked_ops_;

  std::unordered_set<const Operator*> failed_repeats_;
  Parameters parameters_;
  std::unordered_set<size_t> bucket_sizes_;
  std::string fallback_;
  int64_t overflow_bytes_ = 0;
  int64_t disturbed_steps_ = 0;
  Sites sites_;
  Deferral deferral_{*this};
  int64_t deferred_ops_ = 0;
  int64_t sliced_ops_ = 0;
  Outsiders outsiders_;
};

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_SESSION_H_
