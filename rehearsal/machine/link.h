// One direction of a GPU's link to the host. It carries one copy at a time, whatever the stream.

#ifndef SPILLWAY_REHEARSAL_MACHINE_LINK_H_
#define SPILLWAY_REHEARSAL_MACHINE_LINK_H_

#include <algorithm>
#include <iterator>
#include <map>

namespace spillway::rehearsal {

class Link {
 public:
  // Books the first gap after `ready_s` that is long enough, and returns when the copy ends. So a
  // copy that still waits for an event delays no other stream's.
  double Book(double now_s, double ready_s, double duration_s) {
    ends_.erase(ends_.begin(), FirstEndingAfter(now_s));
    double start_s = ready_s;
    auto next = FirstEndingAfter(ready_s);
    for (; next != ends_.end() && next->first < start_s + duration_s; ++next) {
      start_s = std::max(start_s, next->second);
    }
    ends_.emplace_hint(next, start_s, start_s + duration_s);
    return start_s + duration_s;
  }

 private:
  std::map<double, double>::iterator FirstEndingAfter(double time_s) {
    const auto after = ends_.upper_bound(time_s);
    return after != ends_.begin() && std::prev(after)->second > time_s ? std::prev(after) : after;
  }

  // The end of each booking, by its start. Bookings do not overlap.
  std::map<double, double> ends_;
};

}  // namespace spillway::rehearsal

#endif  // SPILLWAY_REHEARSAL_MACHINE_LINK_H_
