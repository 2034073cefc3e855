// How a kernel that allocates as it runs uses memory, and where its allocations go the next time.
//
// Such an op writes, after the tensors that it declared, one tensor for each allocation that it
// kept, and then one scratch tensor for all the rest. These are its parts.

#ifndef SPILLWAY_OFFLOAD_EAGER_ALLOCATION_PATTERN_H_
#define SPILLWAY_OFFLOAD_EAGER_ALLOCATION_PATTERN_H_

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <span>

#include "absl/container/inlined_vector.h"
#include "base/bytes.h"

namespace spillway::offload {

struct AllocationPattern {
  struct Result {
    size_t number = 0;  // Allocations count from zero in each op.
    Bytes bytes = 0;
  };

  size_t parts() const { return results.size() + (scratch_bytes > 0 ? 1 : 0); }
  // Whether it keeps the same allocations, whatever their sizes.
  bool HasPartsOf(const AllocationPattern& other) const {
    return parts() == other.parts() &&
           std::ranges::equal(results, other.results, {}, &Result::number, &Result::number);
  }

  absl::InlinedVector<Result, 1> results;  // In the order of their numbers.
  Bytes scratch_bytes = 0;
};

// An allocation, or with no bytes the free of one.
struct AllocationEvent {
  size_t number = 0;
  Bytes bytes = 0;
};

// The scratch that PatternFollower needs for the allocations that are not results.
Bytes ScratchBytesOf(std::span<const AllocationEvent> events,
                     std::span<const AllocationPattern::Result> results);

// Places one run's allocations in the parts of a pattern, which outlives it.
class PatternFollower {
 public:
  // Where an allocation starts.
  struct PartOffset {
    size_t part = 0;
    Bytes offset = 0;
  };

  explicit PatternFollower(const AllocationPattern& pattern) : pattern_(pattern) {}

  // For the next allocation. None if it does not fit.
  std::optional<PartOffset> Take(Bytes bytes) {
    const size_t number = next_number_++;
    const auto& results = pattern_.results;
    if (next_result_ == results.size() || results[next_result_].number != number) {
      return TakeScratch(bytes);
    }
    const size_t part = next_result_++;
    return bytes <= results[part].bytes ? std::optional(PartOffset{.part = part}) : std::nullopt;
  }
  // False unless an allocation starts at this offset of the scratch.
  bool GiveBack(Bytes offset) { return scratch_.erase(offset) > 0; }
  bool IsScratch(PartOffset where) const { return where.part == pattern_.results.size(); }
  // The most that it has needed so far.
  Bytes scratch_bytes() const { return scratch_bytes_; }

 private:
  std::optional<PartOffset> TakeScratch(Bytes bytes);

  const AllocationPattern& pattern_;
  size_t next_number_ = 0;
  size_t next_result_ = 0;
  Bytes scratch_bytes_ = 0;
  std::map<Bytes, Bytes> scratch_;  // The end of each live allocation, by its offset.
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_EAGER_ALLOCATION_PATTERN_H_
