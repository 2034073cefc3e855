// The collectives of a step that have not been waited for, whose buffers are pinned meanwhile.
//
// A pin ends at a point that depends only on the step's ops, never on timing, so that plans last.

#ifndef SPILLWAY_PYTORCH_COLLECTIVES_H_
#define SPILLWAY_PYTORCH_COLLECTIVES_H_

#include <ATen/core/ivalue.h>
#include <c10/core/Event.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <utility>
#include <vector>

#include "pytorch/call.h"
#include "pytorch/internals.h"
#include "pytorch/loan.h"
#include "pytorch/operand_list.h"

namespace spillway::pytorch {

// Of a call that has just started a collective. Null if it has none.
c10::intrusive_ptr<c10d::Work> WorkOf(const Call& call);
// The same, for one whose buffers are lent until WaitFor has returned. It may give the program
// another work in the place of the back end's.
c10::intrusive_ptr<c10d::Work> WorkOnLoan(const Call& call, c10::Device device);
// Returns a test of whether the work has ended, for as long as anything uses it.
std::function<bool()> WatchForEnd(const c10::intrusive_ptr<c10d::Work>& work, bool on_cpu);
// Must not have the op lock if the collective has callbacks, which may need it.
void WaitFor(const c10::intrusive_ptr<c10d::Work>& work);
// Gloo's thread refers to the buffers for a moment after their work has ended. A plan needs them to
// be freed at the same op in every step.
void WaitUntilLetGo(const c10::intrusive_ptr<c10d::Work>& work);

struct Collective {
  OperandList buffers;
  // The back end's threads run ops on the buffers.
  std::optional<Loan> loan;
  c10::intrusive_ptr<c10d::Work> work;
  // Its end on the stream that the program chose, if that is not the step's.
  std::optional<c10::Event> on_side_stream;
};

class Collectives {
 public:
  void Add(std::shared_ptr<Collective> started) { pending_.push_back(std::move(started)); }
  // False if another thread has removed it already.
  bool Remove(const std::shared_ptr<Collective>& collective);

  // These return null if there is none.
  std::shared_ptr<Collective> Oldest() const { return empty() ? nullptr : pending_.front(); }
  std::shared_ptr<Collective> Using(const c10::StorageImpl* storage) const;

  bool empty() const { return pending_.empty(); }
  size_t pinned_bytes() const;

 private:
  std::vector<std::shared_ptr<Collective>> pending_;
};

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_COLLECTIVES_H_
