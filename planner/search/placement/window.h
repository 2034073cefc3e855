// Finds the range of the arena that is cheapest to take. Sliding a window changes its cost only
// where it meets an obstacle, so the offsets right beside obstacles are the only ones to try.

#ifndef SPILLWAY_PLANNER_SEARCH_PLACEMENT_WINDOW_H_
#define SPILLWAY_PLANNER_SEARCH_PLACEMENT_WINDOW_H_

#include <cstddef>
#include <limits>
#include <optional>
#include <vector>

#include "base/byte_range.h"
#include "base/bytes.h"

namespace spillway::search {

inline constexpr double kImmovable = std::numeric_limits<double>::infinity();

// A range that a window can overlap, at a cost.
struct Obstacle {
  ByteRange range;
  double cost = 0;
};

struct WindowQuery {
  Bytes size = 0;
  ByteRange bounds;
  std::vector<Obstacle> present;    // Sorted and disjoint.
  std::vector<ByteRange> reserved;  // Likewise, and not to be overlapped at any cost.
  // What is hinted to lie there later. Together they cost at most one move out of their way.
  std::vector<Obstacle> future;
  double move_cost = 0;
  std::optional<Bytes> preferred_offset;  // Wins ties.
  size_t shortlist =
      1;  // So many of the windows that are cheapest now are priced against `future`.
};

struct Window {
  Bytes offset = 0;
  double cost = 0;
};

std::optional<Window> FindWindow(const WindowQuery& query);

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_PLACEMENT_WINDOW_H_
