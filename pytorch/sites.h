// Keeps a step's ops the same while its sizes vary. Small storages are left to PyTorch, so one that
// is small in some steps would come and go, and no plan would serve them all. A site remembers
// which of its allocations have ever been large, and those stay managed.
//
// A site is the n-th call of an op in the steps of one kind. All needs the op lock.

#ifndef SPILLWAY_PYTORCH_SITES_H_
#define SPILLWAY_PYTORCH_SITES_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

#include "pytorch/call.h"

namespace spillway::pytorch {

struct Site {
  // A bit for each allocation, in their order.
  uint32_t large_allocations = 0;
  // It has read a large tensor that is outside the budget, and so cannot be repeated.
  bool reads_outside = false;
  // What else must be the same for a call to be at this site.
  uint16_t signature = 0;
};

class Sites {
 public:
  // Kinds that share their sites are only a little slower to settle.
  void BeginStep(uint64_t kind) {
    current_ = &by_kind_[kind % by_kind_.size()];
    ++step_;
  }
  // The result is never destroyed.
  Site& Next(const Call& call);

 private:
  struct Link {
    Site site;
    Link* next = nullptr;
  };
  // The sites of one op.
  struct Calls {
    Link* first = nullptr;
    Link* last = nullptr;
    size_t count = 0;
    // Where they stand in this step. Null past the last.
    int64_t step = 0;
    Link* next = nullptr;
  };
  using ByOperator = std::vector<Calls>;

  Link* Extend(Calls& calls);

  std::array<ByOperator, 251> by_kind_;
  ByOperator* current_ = by_kind_.data();
  int64_t step_ = 0;
  Site forgetful_;
  // In the order of their first calls, which is the order in which later steps read them.
  std::deque<Link> links_;
};

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_SITES_H_
