#include "planner/bound/gaps.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/index.h"
#include "proto/graph.h"
#include "proto/liveness.h"

namespace spillway::bound {
namespace {

// The bytes of each op's operands and pinned tensors.
std::vector<Bytes> BytesInUse(const Graph& graph, const Liveness& liveness) {
  std::vector<Bytes> in_use;
  in_use.reserve(graph.ops.size());
  Bytes pinned = 0;
  for (const OpIndex op : graph.ops.ids()) {
    Bytes bytes = pinned;
    for (const TensorUse& use : liveness.UsesAt(op)) {
      const Bytes size = graph.tensors[use.tensor].bytes;
      if (!use.pinned_since_last_use) bytes += size;
      if (use.starts_pin) pinned += size;
      if (use.ends_pin) pinned -= size;
    }
    in_use.push_back(bytes);
  }
  return in_use;
}

// Finds the gaps between each tensor's uses, and after its last.
class GapFinder {
 public:
  GapFinder(const Graph& graph, const Liveness& liveness, Skipped skipped)
      : graph_(graph), op_count_(graph.ops.next_id().value()), skipped_(skipped) {
    IndexedVector<TensorId, bool> counts(graph.tensors.size(), skipped.all_but.empty());
    for (const TensorId id : skipped.all_but) counts[id] = true;
    for (const TensorId id : graph.tensors.ids()) {
      if (const std::optional<LiveRange> extent = liveness.ExtentOf(id); extent && counts[id]) {
        Follow(id, liveness.UsesOf(id), extent->last);
      }
    }
  }

  std::vector<Gap> TakeGaps() {
    // A value's gaps become neighbours, in order, also where it lives across the step boundary.
    const auto value_of = [&](const Found& found) {
      return std::pair(found.tensor, found.gap.dirty ? Wrap(found.gap.written) : -1);
    };
    std::ranges::sort(found_, {}, [&](const Found& found) {
      return std::pair(value_of(found), found.gap.to - found.gap.written);
    });
    std::vector<Gap> gaps(found_.size());
    int32_t life = 0;
    for (size_t index = found_.size(); index-- > 0;) {
      Gap& gap = gaps[index] = found_[index].gap;
      const auto value = value_of(found_[index]);
      if (index + 1 == found_.size() || value_of(found_[index + 1]) != value) {
        life = gap.to - gap.written;
      }
      gap.dies = gap.written + life;
      gap.is_first = index == 0 || value_of(found_[index - 1]) != value;
    }
    return gaps;
  }

 private:
  struct Found {
    TensorId tensor;
    Gap gap;
  };

  int32_t Wrap(int32_t op) const { return op < 0 ? op + op_count_ : op; }

  void Follow(TensorId id, std::span<const TensorUse> uses, OpIndex last_live) {
    const TensorKind kind = graph_.tensors[id].kind;
    int32_t last_use = -1;
    std::optional<int32_t> written;
    if (IsPersistent(kind)) {
      // Its first value comes from the step before.
      last_use = uses.back().op.value() - op_count_;
      for (const TensorUse& use : uses) {
        if (use.writes) written = use.op.value() - op_count_;
      }
    }
    bool arrives = kind == TensorKind::kInput;
    for (const TensorUse& use : uses) {
      const bool has_value = written || ComesFromOutside(kind);
      if (has_value && !use.overwrites() && !use.pinned_since_last_use) {
        Add(id, written, {.from = last_use, .to = use.op.value(), .arrives = arrives});
      }
      arrives = false;
      last_use = use.op.value();
      if (use.writes) written = last_use;
    }
    // If the next step reads the last value, the gap that ends there has been added above.
    if (!written || (IsPersistent(kind) && !uses.front().overwrites())) return;
    Add(id, written, {.from = last_use, .to = last_live.value() + 1, .is_read = false});
  }

  void Add(TensorId id, std::optional<int32_t> written, Gap gap) {
    const Tensor& tensor = graph_.tensors[id];
    gap.bytes = SwapInBytes(tensor);
    // A store of only the changed parts counts as free.
    gap.dirty = written && SwapOutBytes(tensor) == gap.bytes;
    gap.recomputable = written && graph_.ops[OpIndex(Wrap(*written))].recomputable;
    gap.written = written.value_or(0);
    if (gap.bytes == 0 || (gap.arrives ? skipped_.arriving : gap.to <= gap.from + 1)) return;
    if (gap.recomputable && skipped_.recomputable) return;
    found_.push_back({id, gap});
  }

  const Graph& graph_;
  int32_t op_count_;
  Skipped skipped_;
  std::vector<Found> found_;
};

}  // namespace

Gaps::Gaps(const Graph& graph, Bytes budget_bytes, Skipped skipped)
    : op_count_(graph.ops.next_id().value()), time_before_us_(1) {
  const Liveness liveness(graph);
  for (const Bytes in_use : BytesInUse(graph, liveness)) {
    room_.push_back(std::max<Bytes>(budget_bytes - in_use, 0));
  }
  for (int32_t op = 0; op < 2 * op_count_; ++op) {
    time_before_us_.push_back(time_before_us_.back() + graph.ops[OpIndex(Wrap(op))].time_us);
  }
  std::vector<Gap> gaps = GapFinder(graph, liveness, skipped).TakeGaps();
  by_end_ = Tabulate(gaps, &Gap::to);
  by_start_ = Tabulate(gaps, &Gap::from);
  std::erase_if(gaps, [](const Gap& gap) { return !gap.dirty; });
  by_writer_ = Tabulate(gaps, &Gap::written);
  FindExcess();
  tightest_op_ = TightestOp(0, op_count_);
}

std::vector<Gap> Gaps::IdleAt(int32_t op) const {
  std::vector<Gap> idle;
  for (const Gap& gap : all()) {
    if (gap.Covers(op)) idle.push_back(gap);
    if (gap.Covers(op - op_count_)) idle.push_back(gap.Shifted(op_count_));
  }
  return idle;
}

Gaps::Table Gaps::Tabulate(std::span<const Gap> gaps, int32_t Gap::* key) const {
  Table table{std::vector<Gap>(gaps.size()), std::vector<uint32_t>(room_.size() + 1)};
  const auto row = [&](const Gap& gap) { return static_cast<size_t>(Wrap(gap.*key)); };
  for (const Gap& gap : gaps) ++table.first[row(gap)];
  std::partial_sum(table.first.begin(), table.first.end(), table.first.begin());
  for (const Gap& gap : gaps) {
    table.gaps[--table.first[row(gap)]] = gap.Shifted(Wrap(gap.*key) - gap.*key);
  }
  return table;
}

int32_t Gaps::TightestOp(int32_t first, int32_t end) const {
  const auto ops = excess_.begin();
  return static_cast<int32_t>(std::max_element(ops + first, ops + end) - ops);
}

void Gaps::FindExcess() {
  Bytes idle = 0;
  for (const Gap& gap : all()) idle += gap.from < 0 ? gap.bytes : 0;
  for (int32_t op = 0; op < op_count_; ++op) {
    ForEachEndingAt(op, [&](const Gap& gap) { idle -= gap.bytes; });
    excess_.push_back(idle - Room(op));
    ForEachStartingAt(op, [&](const Gap& gap) { idle += gap.bytes; });
  }
}

}  // namespace spillway::bound
