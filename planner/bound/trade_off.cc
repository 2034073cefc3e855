#include "planner/bound/trade_off.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/bytes.h"
#include "base/index.h"
#include "planner/bound/gaps.h"
#include "planner/bound/link.h"
#include "proto/graph.h"

namespace spillway::bound {
namespace {

// Each narrows the search by a third.
constexpr int kSearchSteps = 64;

struct Rerun {
  double bytes = 0;
  double us = 0;
};

class TradeOff {
 public:
  TradeOff(const Graph& graph, const Gaps& gaps, const Links& links)
      : links_(links),
        before_us_(gaps.TimeBetweenUs(-1, gaps.tightest_op())),
        during_us_(graph.ops[OpIndex(gaps.tightest_op())].time_us),
        after_us_(gaps.TimeBetweenUs(gaps.tightest_op(), gaps.op_count())) {
    const int32_t op = gaps.tightest_op();
    IndexedVector<OpIndex, Bytes> droppable(graph.ops.size());
    Bytes fresh = 0;
    Bytes older = 0;
    for (const Gap& gap : gaps.IdleAt(op)) {
      if (!gap.is_read) continue;
      if (gap.dirty && gap.written >= 0 && gap.to < gaps.op_count()) {
        fresh += gap.bytes;
        if (gap.recomputable) droppable[OpIndex(gap.written)] += gap.bytes;
      } else if (!gap.recomputable) {
        older += gap.bytes;
      }
    }
    fresh_excess_ = static_cast<double>(fresh - gaps.Room(op));
    excess_ = static_cast<double>(fresh + older - gaps.Room(op));
    RankReruns(graph, droppable);
  }

  // The step time is convex in the bytes dropped, so a ternary search brackets its minimum.
  double LeastStepUs() const {
    double low = 0;
    double high = totals_.back().bytes;
    for (int step = 0; step < kSearchSteps; ++step) {
      const double left = low + ((high - low) / 3);
      const double right = high - ((high - low) / 3);
      if (StepUs(left, left) <= StepUs(right, right)) {
        high = right;
      } else {
        low = left;
      }
    }
    return StepUs(low, high);
  }

 private:
  void RankReruns(const Graph& graph, const IndexedVector<OpIndex, Bytes>& droppable) {
    std::vector<Rerun> reruns;
    for (const OpIndex op : graph.ops.ids()) {
      if (droppable[op] == 0) continue;
      reruns.push_back({static_cast<double>(droppable[op]), graph.ops[op].time_us});
    }
    std::ranges::stable_sort(reruns, {}, [](const Rerun& rerun) { return rerun.us / rerun.bytes; });
    for (const Rerun& rerun : reruns) {
      totals_.push_back({totals_.back().bytes + rerun.bytes, totals_.back().us + rerun.us});
    }
  }

  // The cheapest bytes first, and the last op in part.
  double RerunUs(double dropped) const {
    const auto next = std::ranges::upper_bound(totals_, dropped, {}, &Rerun::bytes);
    const Rerun& whole = *(next - 1);
    if (next == totals_.end()) return whole.us;
    return whole.us +
           ((next->us - whole.us) * (dropped - whole.bytes) / (next->bytes - whole.bytes));
  }

  // No plan that drops from `least` to `most` bytes is faster.
  double StepUs(double least, double most) const {
    const double swapped = fresh_excess_ - most;
    const double there_and_back_us =
        std::max(before_us_, swapped * links_.store.us_per_byte) + during_us_ +
        std::max(after_us_ + RerunUs(least), swapped * links_.load.us_per_byte);
    return std::max(there_and_back_us, (excess_ - most) * links_.load.us_per_byte);
  }

  Links links_;
  double before_us_;
  double during_us_;
  double after_us_;
  // By how much the idle values exceed the room: those that this step wrote, and all of them.
  double fresh_excess_ = 0;
  double excess_ = 0;
  std::vector<Rerun> totals_{1};  // Of the cheapest reruns, from none to all.
};

}  // namespace

double TradeOffBoundUs(const Graph& graph, const Gaps& gaps, const Links& links) {
  return TradeOff(graph, gaps, links).LeastStepUs();
}

}  // namespace spillway::bound
