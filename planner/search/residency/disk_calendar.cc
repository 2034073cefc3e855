#include "planner/search/residency/disk_calendar.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <optional>

namespace spillway::search {

DiskCalendar::DiskCalendar(Ticks step, int64_t periods, Direction direction)
    : period_((step / periods) + 1),
      direction_(direction),
      free_(static_cast<size_t>(periods), period_) {}

size_t DiskCalendar::PeriodAt(Ticks time, int64_t offset) const {
  const int64_t period = (time / period_) + (offset * static_cast<int64_t>(direction_));
  return static_cast<size_t>(period + std::ssize(free_)) % free_.size();
}

void DiskCalendar::Extend(double factor) {
  for (Ticks& free : free_) free += static_cast<Ticks>(factor * static_cast<double>(period_));
}

std::optional<Ticks> DiskCalendar::Span(Ticks time, Ticks duration, Ticks longest) const {
  for (int64_t offset = 0; offset < std::ssize(free_) && offset * period_ <= longest; ++offset) {
    const Ticks free = free_[PeriodAt(time, offset)];
    if (duration <= free) return (offset * period_) + std::min(duration, period_);
    duration -= free;
  }
  return std::nullopt;
}

void DiskCalendar::Book(Ticks time, Ticks duration) {
  for (int64_t offset = 0; offset < std::ssize(free_) && duration > 0; ++offset) {
    Ticks& free = free_[PeriodAt(time, offset)];
    const Ticks taken = std::min(free, duration);
    free -= taken;
    duration -= taken;
  }
}

}  // namespace spillway::search
