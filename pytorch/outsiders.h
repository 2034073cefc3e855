// The large storages that a session has met outside its budget, each with the reason. It needs the
// op lock.

#ifndef SPILLWAY_PYTORCH_OUTSIDERS_H_
#define SPILLWAY_PYTORCH_OUTSIDERS_H_

#include <c10/core/StorageImpl.h>
#include <c10/util/FunctionRef.h>

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "pytorch/internals.h"

namespace spillway::pytorch {

struct Outsider {
  std::string name;
  std::string reason;
  size_t bytes = 0;
  // It has left the budget for a viewer, and comes back at its next use. So it is news to the user
  // only while it has a viewer that gives a reason.
  bool lent = false;
};

class Outsiders {
 public:
  // `describe` is called only for a storage that is new here. A name that was given comes first.
  void Note(c10::StorageImpl& storage, c10::function_ref<Outsider()> describe);
  void GiveName(c10::StorageImpl& storage, const std::string& name);
  void Clear();
  // Those that are gone, or have come into a budget.
  void ForgetPast();
  // The same, unless there are so many that it would slow every step.
  void ForgetPastIfCheap() {
    if (IsWorthALook()) ForgetPast();
  }

  // Of all that have been noted and not forgotten.
  size_t bytes() const { return bytes_; }
  // Whether those that are still there take more than this. `reason` narrows them down.
  bool TakeMoreThan(size_t bytes, std::string_view reason = {});
  // The most that they have taken at once, and the largest of them then.
  size_t peak_bytes() const { return peak_bytes_; }
  std::span<const Outsider> largest() const { return largest_; }

 private:
  // The weak references keep the keys from naming other storages.
  template <typename Value>
  using ByStorage = std::unordered_map<c10::StorageImpl*, std::pair<WeakStorage, Value>>;

  bool IsWorthALook() const;
  void NotePeak();

  ByStorage<Outsider> noted_;
  ByStorage<std::string> names_;
  size_t bytes_ = 0;
  size_t count_at_last_look_ = 0;
  size_t peak_bytes_ = 0;
  std::vector<Outsider> largest_;
};

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_OUTSIDERS_H_
