// What a spillway_sweep contains.

#ifndef SPILLWAY_C_SWEEP_H_
#define SPILLWAY_C_SWEEP_H_

#include <cstddef>
#include <optional>
#include <vector>

#include "analysis/sweep/sweep.h"
#include "c/analysis.h"
#include "report/printout.h"

struct spillway_sweep {  // NOLINT(readability-identifier-naming): the C header names it.
  struct Row {
    size_t curve = 0;
    size_t index = 0;  // In the curve.
    spillway_answer answer = SPILLWAY_ANSWER_NONE;
  };

  // A search for the largest value gives a curve of one row for each answer.
  std::vector<spillway::SweepCurve> curves;
  bool of_largest = false;
  std::optional<double> max_slowdown;
  std::vector<Row> rows;
  spillway::Printout printout;
};

namespace spillway::c {

// Options under which a sweep tells the function of its progress, and stops if it says so.
SweepOptions WatchedBy(spillway_progress progress, void* context);

}  // namespace spillway::c

#endif  // SPILLWAY_C_SWEEP_H_
