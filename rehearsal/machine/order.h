// What is known to have happened before what, as vector clocks over the streams.

#ifndef SPILLWAY_REHEARSAL_MACHINE_ORDER_H_
#define SPILLWAY_REHEARSAL_MACHINE_ORDER_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace spillway::rehearsal {

// The `count`th piece of work of a stream. Counts start at 1, so a default one is before
// everything.
struct Work {
  size_t stream = 0;
  int64_t count = 0;
};

// The work that has certainly ended by some point.
class Past {
 public:
  bool Includes(Work work) const {
    return work.count <= (work.stream < counts_.size() ? counts_[work.stream] : 0);
  }

  void Join(const Past& other) {
    if (counts_.size() < other.counts_.size()) counts_.resize(other.counts_.size());
    for (size_t i = 0; i < other.counts_.size(); ++i) {
      counts_[i] = std::max(counts_[i], other.counts_[i]);
    }
  }

  Work AddWorkOf(size_t stream) {
    if (counts_.size() <= stream) counts_.resize(stream + 1);
    return {.stream = stream, .count = ++counts_[stream]};
  }

 private:
  std::vector<int64_t> counts_;
};

// A place in a stream. The time says when it is reached in this run; the past says what the program
// has guaranteed, whatever the times are. Faults are judged by the past alone.
struct Point {
  void Join(const Point& other) {
    time_s = std::max(time_s, other.time_s);
    past.Join(other.past);
  }

  double time_s = 0;
  Past past;
};

}  // namespace spillway::rehearsal

#endif  // SPILLWAY_REHEARSAL_MACHINE_ORDER_H_
