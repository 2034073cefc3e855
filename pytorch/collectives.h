// The collectives of a step that have not been waited for, whose buffers are pinned meanwhile.
//
// A pin ends at a point that depends only on the step's ops, never on timing, so that plans last.

#ifndef SPILLWAY_PYTORCH_COLLECTIVES_H_
#define SPILLWAY_PYTORCH_COLLECTIVES_H_

#include <ATen/core/ivalue.h>

#include <cstddef>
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
// Must not have the op lock if the collective has callbacks, which may need it.
void WaitFor(const c10::intrusive_ptr<c10d::Work>& work);

struct Collective {
  OperandList buffers;
  // The back end's threads run ops on the buffers.
  std::optional<Loan> loan;
  c10::intrusive_ptr<c10d::Work> work;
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
