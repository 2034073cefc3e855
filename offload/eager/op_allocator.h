// Serves what a kernel allocates while its op is open: from the parts that the plan has placed for
// as long as the kernel does as it was recorded, and otherwise on demand. Needs the engine's lock.

#ifndef SPILLWAY_OFFLOAD_EAGER_OP_ALLOCATOR_H_
#define SPILLWAY_OFFLOAD_EAGER_OP_ALLOCATOR_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/byte_range.h"
#include "base/bytes.h"
#include "offload/eager/allocation_pattern.h"
#include "offload/engine/engine.h"
#include "offload/table/entry.h"
#include "proto/graph.h"

namespace spillway::offload {

// For an op's first run.
class OpAllocator {
 public:
  struct Outcome {
    AllocationPattern pattern;
    absl::InlinedVector<std::shared_ptr<Entry>, 4> parts;
  };

  // The name outlives it.
  OpAllocator(Engine& engine, std::string_view name) : engine_(engine), name_(name) {}

  // The plan has placed the parts of this pattern, which are these tensors. Both outlive the op.
  void Follow(const AllocationPattern& pattern, std::span<const TensorId> parts) {
    planned_ = &pattern;
    planned_parts_ = parts;
    follower_.emplace(pattern);
    engine_.set_op_needs_plan(true);
  }

  absl::StatusOr<void*> Allocate(Bytes bytes);
  absl::Status Free(const void* address);
  // The caller gives the entry its handle.
  absl::StatusOr<std::shared_ptr<Entry>> Keep(const void* address, bool in_place);
  // Before the op ends. Frees all that was not kept.
  Outcome Finish();

 private:
  struct Allocation {
    size_t number = 0;
    ByteRange range;
    Bytes bytes = 0;
    std::shared_ptr<Entry> entry;  // Null while it lies in the plan's scratch.
    bool kept = false;
  };

  bool on_plan() const { return follower_.has_value(); }
  std::shared_ptr<Entry> NewEntry(Bytes bytes);
  bool PlaceByPlan(Allocation& allocation);
  absl::Status PlaceOnDemand(Allocation& allocation);
  void LeavePlan(std::string_view what);
  Allocation* FindLoose(const void* address);
  absl::Status NotLooseError() const;
  void Release(Allocation& allocation);
  void AddScratch(Outcome& outcome) const;

  Engine& engine_;
  const std::string_view name_;
  absl::InlinedVector<Allocation, 4> live_;
  absl::InlinedVector<AllocationEvent, 8> events_;
  size_t next_number_ = 0;

  const AllocationPattern* planned_ = nullptr;
  std::span<const TensorId> planned_parts_;
  std::optional<PatternFollower> follower_;
};

// For a recomputation, whose parts are the last of its `writes`.
class RepeatAllocator {
 public:
  RepeatAllocator(const AllocationPattern& pattern, std::span<void* const> writes)
      : follower_(pattern), parts_(writes.last(pattern.parts())) {}

  absl::StatusOr<void*> Allocate(Bytes bytes);
  void Free(const void* address);

 private:
  PatternFollower follower_;
  std::span<void* const> parts_;
  const std::byte* scratch_ = nullptr;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_EAGER_OP_ALLOCATOR_H_
