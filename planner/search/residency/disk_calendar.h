// When one of the disk's queues is taken, roughly. The step is cut into equal periods, and repeats.
// A copy takes the free time of one period after another:
//
//   period    0     1     2     3
//   before  |###  |#    |     |     |
//   after   |###++|#++++|++   |     |     a copy of 8 that is ready in period 0 spans three periods

#ifndef SPILLWAY_PLANNER_SEARCH_RESIDENCY_DISK_CALENDAR_H_
#define SPILLWAY_PLANNER_SEARCH_RESIDENCY_DISK_CALENDAR_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "planner/search/problem.h"

namespace spillway::search {

class DiskCalendar {
 public:
  enum class Direction : int8_t { kBackward = -1, kForward = 1 };

  DiskCalendar(Ticks step, int64_t periods, Direction direction);

  // Gives every period this many times its length of free time, on top of what it has.
  void Extend(double factor);
  // How long a copy takes from `time` on, or up to it, with its waiting. None if that is more than
  // `longest`, or than a step.
  std::optional<Ticks> Span(Ticks time, Ticks duration, Ticks longest) const;
  // Takes as much of the copy as the step has free time for.
  void Book(Ticks time, Ticks duration);

 private:
  size_t PeriodAt(Ticks time, int64_t offset) const;

  Ticks period_;
  Direction direction_;
  std::vector<Ticks> free_;
};

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_RESIDENCY_DISK_CALENDAR_H_
