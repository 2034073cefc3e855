// Decides which of a step's own ops join its backlog. There are two reasons:
//
//   order    Where weights and optimizer state take much of the budget, the backward pass and the
//            update wait for each other, so that each weight is finished while it is on the device.
//   slices   A large row-wise op waits for its neighbours, so that they can run as a chain.
//
// An op waits only if the program cannot tell: it must be known not to fail, and it draws no
// numbers. All needs the op lock.

#ifndef SPILLWAY_PYTORCH_DEFERRAL_H_
#define SPILLWAY_PYTORCH_DEFERRAL_H_

#include <c10/core/StorageImpl.h>

#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "pytorch/call.h"
#include "pytorch/deferred_op.h"
#include "pytorch/internals.h"
#include "pytorch/known_calls.h"

namespace spillway::pytorch {

// Catches up in every session whose blocks the call uses. False if there was nothing to do.
bool CatchUpFor(const Call& call);

class Deferral {
 public:
  explicit Deferral(Session& session) : session_(session) {}

  // Takes those of its StepOptions. Returns the kind that tells the runtime its order too.
  int64_t BeginStep(int64_t kind, int64_t size);
  void RunOrDefer(const Call& call);

  // Whether nothing but ops can reach the memory of a storage that is too small to be managed.
  bool CanTakeSmallMemory(c10::StorageImpl& storage);

 private:
  enum class Phase : uint8_t { kBackward, kUpdate, kOther };

  struct OfStep {
    int64_t kind = 0;
    int64_t size = 0;
    bool learns = false;
    bool has_known_size = false;
    bool defers_backward = false;
    bool has_backward = false;
    // Its backward pass has made a call that was not known.
    bool has_new_shapes = false;
    size_t updated_bytes = 0;
  };

  void LearnFrom(const OfStep& ended);
  Phase PhaseOf(const Call& call);
  void NoteUpdate(const Call& call);
  bool CouldWait(const Call& call, Phase phase) const;
  bool WaitsForOrder(const Call& call, Phase phase) const;
  bool WaitsForSlices(const Call& call, const Outcome& outcome, Terms& terms) const;
  void Consider(const Call& call, Phase phase, bool is_large);
  void OrderAfterDeferredOps(const Call& call);
  void RunNow(const Call& call);

  Session& session_;
  KnownCalls known_;
  OfStep step_;
  bool reorders_ = false;
  bool has_updated_ = false;
  // In other steps a backward pass has nothing to wait for.
  std::unordered_set<int64_t> updating_kinds_;
  int32_t backward_passes_ = 0;
  // An unknown call ends the wait, and so gives its step another order and another plan. Backward
  // passes therefore run at once until steps have stopped having new sizes and shapes.
  std::unordered_set<int64_t> known_kinds_;
  std::unordered_set<size_t> known_sizes_;
  int32_t surprises_ = 0;
  int32_t steady_steps_wanted_ = 0;
  // Those that were found to lie in a private mapping, which is slow to find out, and where.
  std::unordered_map<const c10::StorageImpl*, std::pair<WeakStorage, const void*>> mapped_;
};

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_DEFERRAL_H_
