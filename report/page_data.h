// All that the page draws, as the JSON that page/data.js reads.

#ifndef SPILLWAY_REPORT_PAGE_DATA_H_
#define SPILLWAY_REPORT_PAGE_DATA_H_

#include <span>
#include <string>
#include <string_view>

#include "analysis/sweep/sweep.h"

namespace spillway {

struct PageContents {
  std::span<const SweepCurve> curves;
  const SweepCurve& curve;  // The one of `curves` whose graph and hardware the plan is for.
  const SweepRow& row;      // The plan that is drawn in detail.
  std::string_view curve_note;
};

std::string PageData(const PageContents& contents);

}  // namespace spillway

#endif  // SPILLWAY_REPORT_PAGE_DATA_H_
