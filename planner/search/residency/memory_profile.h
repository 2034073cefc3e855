// Bytes in use at each position, with additions and maxima over ranges in logarithmic time.

#ifndef SPILLWAY_PLANNER_SEARCH_RESIDENCY_MEMORY_PROFILE_H_
#define SPILLWAY_PLANNER_SEARCH_RESIDENCY_MEMORY_PROFILE_H_

#include <algorithm>
#include <bit>
#include <cstddef>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "planner/search/problem.h"

namespace spillway::search {

class MemoryProfile {
 public:
  explicit MemoryProfile(std::span<const Bytes> bytes)
      : leaves_(std::bit_ceil(bytes.size() + 2)), rise_(2 * leaves_, kNothing) {
    std::ranges::copy(bytes, rise_.begin() + static_cast<ptrdiff_t>(Leaf(0)));
    for (size_t node = leaves_ - 1; node > 0; --node) {
      rise_[node] = 0;
      Lift(node);
    }
  }

  // Both take the positions strictly between the two, as a gap does.
  void Add(Position after, Position before, Bytes bytes) {
    size_t left = Leaf(after);
    size_t right = Leaf(before);
    for (; left / 2 != right / 2; left /= 2, right /= 2) {
      if (left % 2 == 0) rise_[left + 1] += bytes;
      if (right % 2 == 1) rise_[right - 1] += bytes;
      Lift(left / 2);
      Lift(right / 2);
    }
    for (; left > 1; left /= 2) Lift(left / 2);
  }

  // Negative if there is no position between.
  Bytes Max(Position after, Position before) const {
    size_t left = Leaf(after);
    size_t right = Leaf(before);
    Bytes from_left = kNothing;
    Bytes from_right = kNothing;
    for (; left / 2 != right / 2; left /= 2, right /= 2) {
      if (left % 2 == 0) from_left = std::max(from_left, rise_[left + 1]);
      if (right % 2 == 1) from_right = std::max(from_right, rise_[right - 1]);
      from_left += rise_[left / 2];
      from_right += rise_[right / 2];
    }
    Bytes most = std::max(from_left, from_right);
    for (; left > 1; left /= 2) most += rise_[left / 2];
    return most;
  }

  Bytes Peak() const { return rise_[1]; }

  Position PeakPosition() const {
    size_t node = 1;
    while (node < leaves_) node = rise_[2 * node] == 0 ? 2 * node : (2 * node) + 1;
    return static_cast<Position>(node - Leaf(0));
  }

 private:
  static constexpr Bytes kNothing = -2 * kMaxBytes;

  size_t Leaf(Position position) const { return leaves_ + static_cast<size_t>(position + 1); }

  // Restores the invariant of `rise_` at a node whose children have changed.
  void Lift(size_t node) {
    const Bytes most = std::max(rise_[2 * node], rise_[(2 * node) + 1]);
    rise_[2 * node] -= most;
    rise_[(2 * node) + 1] -= most;
    rise_[node] += most;
  }

  size_t leaves_;
  // A segment tree. Each node has the maximum below it, less the maximum below its parent, so
  // adding to a whole subtree changes one node. A spare leaf on each side stands for the open ends.
  std::vector<Bytes> rise_;
};

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_RESIDENCY_MEMORY_PROFILE_H_
