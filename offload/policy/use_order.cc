#include "offload/policy/use_order.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <numeric>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "proto/liveness.h"

namespace spillway::offload {
namespace {

// The rest of the arena is for the holes between tensors, and for copies that are under way.
constexpr double kFilledShare = 0.97;
// Bounds the work for a long step. Fetching earlier than this hides nothing more.
constexpr int32_t kMostOpsAhead = 512;
// Room is kept for the next fetch during so many ops, or else nothing could overlap it.
constexpr int32_t kLeastOpsAhead = 4;

struct IdleSpan {
  TensorId tensor;
  Bytes bytes = 0;
  int32_t after = 0;  // The op of the use, or -1 before an input's first.
  int32_t end = 0;    // The first op at which it is no longer idle: it is used, or dead.
  bool pinned = false;
  Gap gap;
};

// One for each use, in order of tensor and then of op.
std::vector<IdleSpan> FindIdleSpans(const Graph& graph, const Liveness& liveness) {
  const int32_t ops = graph.ops.next_id().value();
  std::vector<IdleSpan> spans;
  for (const TensorId id : graph.tensors.ids()) {
    const std::span<const TensorUse> uses = liveness.UsesOf(id);
    if (uses.empty()) continue;
    const Tensor& tensor = graph.tensors[id];
    auto range = liveness.RangesOf(id).begin();
    for (size_t number = 0; number < uses.size(); ++number) {
      const OpIndex op = uses[number].op;
      while (range->last < op) ++range;
      IdleSpan span = {id, AlignUp(tensor.bytes), op.value(), range->last.value() + 1};
      const bool last = number + 1 == uses.size();
      if (!last || IsPersistent(tensor.kind)) {
        const TensorUse& next = last ? uses.front() : uses[number + 1];
        span.gap.next_use = next.op.value() + (last ? ops : 0);
        span.gap.needs_value = !next.overwrites();
        span.pinned = !last && next.pinned_since_last_use;
        if (last || range->contains(next.op)) span.end = span.gap.next_use;
      }
      span.gap.fetch_from = span.after + 1;
      spans.push_back(span);
    }
  }
  return spans;
}

// Runs the step twice, so that the second starts with what the first has left on the device.
void ChooseWhatLeaves(std::vector<IdleSpan>& spans, int32_t ops, size_t tensors, Bytes room) {
  std::vector<std::vector<IdleSpan*>> starting(ops);
  for (IdleSpan& span : spans) starting[span.after].push_back(&span);
  std::set<std::pair<int32_t, IdleSpan*>> idle;  // By their ends.
  std::set<std::pair<int32_t, IdleSpan*>> to_fetch;
  IndexedVector<TensorId, bool> pinned(tensors);
  Bytes taken = 0;
  for (int32_t now = 0; now < 2 * ops; ++now) {
    for (; !idle.empty() && idle.begin()->first <= now; idle.erase(idle.begin())) {
      taken -= idle.begin()->second->bytes;
    }
    for (const IdleSpan* const span : starting[now % ops]) {
      if (!pinned[span->tensor]) taken += span->bytes;
      pinned[span->tensor] = span->pinned;
    }
    while (!to_fetch.empty() && to_fetch.begin()->first <= now) to_fetch.erase(to_fetch.begin());
    const auto is_too_full = [&] {
      if (taken > room || to_fetch.empty()) return taken > room;
      const auto& [needed_at, next] = *to_fetch.begin();
      return needed_at <= now + kLeastOpsAhead &&
             idle.rbegin()->first > needed_at + kLeastOpsAhead && taken + next->bytes > room;
    };
    for (; !idle.empty() && is_too_full(); idle.erase(std::prev(idle.end()))) {
      IdleSpan& span = *idle.rbegin()->second;
      span.gap.leaves |= now >= ops || span.end > ops;
      taken -= span.bytes;
      if (span.gap.needs_value) to_fetch.insert(*idle.rbegin());
    }
    for (IdleSpan* const span : starting[now % ops]) {
      if (!span->pinned) idle.emplace(now + span->end - span->after, span);
    }
  }
}

// For each op, the bytes that are there if everything is fetched at the last moment.
std::vector<Bytes> BytesTaken(const std::vector<IdleSpan>& spans, int32_t ops) {
  std::vector<Bytes> taken((2 * static_cast<size_t>(ops)) + 1);
  for (const IdleSpan& span : spans) {
    taken[span.after] += span.bytes;
    taken[span.gap.leaves ? span.after + 1 : span.end] -= span.bytes;
  }
  std::partial_sum(taken.begin(), taken.end(), taken.begin());
  for (int32_t op = 0; op < ops; ++op) taken[op] += taken[op + ops];
  taken.resize(ops);
  return taken;
}

// What is needed first gets the spare room first. It goes no further back than the step's start
// until the others have had theirs, since there it would take that of the step before.
void ScheduleFetches(std::vector<IdleSpan>& spans, std::vector<Bytes> taken, Bytes room) {
  const auto ops = static_cast<int32_t>(taken.size());
  std::vector<IdleSpan*> fetches;
  for (IdleSpan& span : spans) {
    if (!span.gap.leaves) continue;
    span.gap.fetch_from = span.gap.next_use;
    if (span.gap.needs_value) fetches.push_back(&span);
  }
  std::ranges::stable_sort(fetches, {},
                           [&](const IdleSpan* span) { return span->gap.next_use % ops; });
  for (const bool within_step : {true, false}) {
    for (IdleSpan* const span : fetches) {
      const int32_t use = span->gap.next_use;
      const int32_t earliest =
          std::max({span->after + 1, use - kMostOpsAhead, within_step ? use - (use % ops) : 0});
      for (int32_t& from = span->gap.fetch_from; from > earliest; --from) {
        Bytes& before = taken[(from - 1) % ops];
        if (before + span->bytes > room) break;
        before += span->bytes;
      }
    }
  }
}

}  // namespace

UseOrder::UseOrder(std::shared_ptr<const Graph> shared_graph, Bytes arena_bytes)
    : graph_(std::move(shared_graph)),
      first_gaps_(graph_->tensors.size()),
      gaps_(graph_->ops.size()),
      users_(graph_->tensors.size()) {
  const Graph& graph = *graph_;
  const int32_t ops = graph.ops.next_id().value();
  const auto room = static_cast<Bytes>(kFilledShare * static_cast<double>(arena_bytes));
  const Liveness liveness(graph);
  std::vector<IdleSpan> spans = FindIdleSpans(graph, liveness);
  ChooseWhatLeaves(spans, ops, graph.tensors.size(), room);
  std::vector<Bytes> taken = BytesTaken(spans, ops);
  for (const TensorId id : graph.tensors.ids()) {
    const std::span<const TensorUse> uses = liveness.UsesOf(id);
    if (graph.tensors[id].kind != TensorKind::kInput || uses.empty()) continue;
    const Gap gap = {
        .next_use = uses[0].op.value(), .needs_value = !uses[0].overwrites(), .leaves = true};
    spans.push_back({id, AlignUp(graph.tensors[id].bytes), -1, gap.next_use, false, gap});
  }
  ScheduleFetches(spans, std::move(taken), room);

  for (const IdleSpan& span : spans) {
    Gap& first = first_gaps_[span.tensor];
    if (span.after < 0) {
      first = span.gap;
      continue;
    }
    gaps_[OpIndex(span.after)].push_back({span.tensor, span.gap});
    users_[span.tensor].emplace_back(span.after);
    if (span.gap.next_use >= ops && span.gap.next_use != Gap::kNever) {
      first = span.gap;
      first.next_use -= ops;
      first.fetch_from -= ops;
    }
  }
}

}  // namespace spillway::offload
