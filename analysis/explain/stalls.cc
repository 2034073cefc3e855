#include "analysis/explain/stalls.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "base/index.h"
#include "planner/check/dependencies.h"
#include "planner/check/simulator.h"
#include "proto/graph.h"
#include "proto/liveness.h"
#include "proto/plan.h"

namespace spillway {
namespace {

// Times within this share of the step are equal but for rounding.
constexpr double kRounding = 1e-9;

class StallFinder {
 public:
  StallFinder(const Graph& graph, const Plan& plan,
              const IndexedVector<EventIndex, EventTime>& times)
      : graph_(graph),
        plan_(plan),
        times_(times),
        liveness_(graph),
        dependencies_(graph, plan),
        ahead_(plan.events.size()) {
    // The first pass finds each queue's last event, which is ahead of the next step's first.
    PerQueue<Wait> last;
    for (const bool previous_step : {true, false}) {
      for (const EventIndex index : plan.events.ids()) {
        const std::optional<Queue> queue = QueueOf(plan.events[index]);
        if (queue) ahead_[index] = std::exchange(last[*queue], {index, previous_step});
        if (queue == Queue::kCompute) step_us_ = times[index].end_us;
      }
    }
  }

  std::vector<Stall> Find() const {
    std::vector<Stall> stalls;
    double idle_from_us = 0;
    for (const EventIndex index : plan_.events.ids()) {
      if (QueueOf(plan_.events[index]) != Queue::kCompute) continue;
      Stall stall{index, std::exchange(idle_from_us, times_[index].end_us), times_[index].start_us};
      if (stall.duration_us() <= kRounding * step_us_) continue;
      FollowChain(stall);
      if (!stall.chain.empty()) stalls.push_back(std::move(stall));
    }
    return stalls;
  }

 private:
  // Each link is earlier in the program than the one before, and none is older than the previous
  // step, so this ends.
  void FollowChain(Stall& stall) const {
    AwaitedCopy waiter{.event = stall.event, .time = times_[stall.event]};
    while (waiter.time.start_us > stall.start_us + (kRounding * step_us_)) {
      const std::optional<AwaitedCopy> copy = LastCopyBefore(waiter);
      if (!copy) return;
      waiter = stall.chain.emplace_back(*copy);
    }
  }

  // Of the copies that must end before the waiter starts, the one that ends last.
  std::optional<AwaitedCopy> LastCopyBefore(const AwaitedCopy& waiter) const {
    std::optional<AwaitedCopy> last;
    const auto consider = [&](const Wait& wait) {
      const PlanEvent& copy = plan_.events[wait.event];
      if (QueueOf(copy) == Queue::kCompute || (wait.previous_step && waiter.previous_step)) return;
      const bool previous_step = wait.previous_step || waiter.previous_step;
      const double shift_us = previous_step ? step_us_ : 0;
      const EventTime time{times_[wait.event].start_us - shift_us,
                           times_[wait.event].end_us - shift_us};
      if (last && last->time.end_us >= time.end_us) return;
      last = {wait.event, previous_step, ReasonFor(plan_.events[waiter.event], copy), time};
    };
    for (const Wait& wait : dependencies_.WaitsOf(waiter.event)) consider(wait);
    consider(ahead_[waiter.event]);
    return last;
  }

  WaitReason ReasonFor(const PlanEvent& waiter, const PlanEvent& copy) const {
    if (QueueOf(waiter) == QueueOf(copy)) return WaitReason::kQueue;
    const bool loads = copy.type == EventType::kSwapIn;
    if (waiter.type != EventType::kCompute) {
      const bool same_bytes =
          waiter.tensor == copy.tensor &&
          (loads ? waiter.type != EventType::kSwapIn
                 : waiter.type == EventType::kSwapIn && waiter.store == copy.store);
      return same_bytes ? WaitReason::kValue : WaitReason::kRoom;
    }
    const Op& op = graph_.ops[waiter.op];
    const bool writes = absl::c_linear_search(op.writes, copy.tensor);
    if (!loads) return writes ? WaitReason::kOverwrite : WaitReason::kRoom;
    const bool needs = std::ranges::any_of(liveness_.UsesAt(waiter.op), [&](const TensorUse& use) {
      return use.tensor == copy.tensor && (use.reads || use.starts_pin || use.ends_pin);
    });
    return needs ? WaitReason::kValue : WaitReason::kRoom;
  }

  const Graph& graph_;
  const Plan& plan_;
  const IndexedVector<EventIndex, EventTime>& times_;
  Liveness liveness_;
  Dependencies dependencies_;
  IndexedVector<EventIndex, Wait> ahead_;  // The event before each one on its own queue.
  double step_us_ = 0;
};

}  // namespace

std::string_view WaitReasonName(WaitReason reason) {
  constexpr std::array<std::string_view, 4> kNames = {"value", "room", "overwrite", "queue"};
  return kNames[static_cast<size_t>(reason)];
}

std::vector<Stall> FindStalls(const Graph& graph, const Plan& plan,
                              const IndexedVector<EventIndex, EventTime>& times) {
  return StallFinder(graph, plan, times).Find();
}

std::string DescribeEvent(const Graph& graph, const PlanEvent& event) {
  if (event.type == EventType::kCompute) return Describe(graph, event.op);
  const std::string tensor = Describe(graph, event.tensor);
  const bool disk = event.store == Store::kDisk;
  switch (event.type) {
    case EventType::kSwapIn:
      return absl::StrCat("the load of ", tensor, disk ? " from disk" : "");
    case EventType::kSwapOut:
      return absl::StrCat("the store of ", tensor, disk ? " to disk" : "");
    case EventType::kMove:
      return "the move of " + tensor;
    case EventType::kMalloc:
      return "the allocation of " + tensor;
    default:
      return "the release of " + tensor;
  }
}

std::string DescribeStall(const Graph& graph, const Plan& plan, const Stall& stall) {
  constexpr std::array<std::string_view, 4> kVerbs = {" needs ", " needs the room freed by ",
                                                      " must not overtake ", " is behind "};
  const auto link = [&](const AwaitedCopy& copy) {
    return absl::StrCat(kVerbs[static_cast<size_t>(copy.reason)],
                        DescribeEvent(graph, plan.events[copy.event]),
                        copy.previous_step ? " in the step before" : "");
  };
  std::string text = DescribeEvent(graph, plan.events[stall.event]) + link(stall.chain.front());
  if (stall.chain.size() == 2) absl::StrAppend(&text, ", which", link(stall.chain.back()));
  if (stall.chain.size() > 2) {
    absl::StrAppend(&text, ", which is behind ", stall.chain.size() - 1, " other copies");
  }
  return text;
}

}  // namespace spillway
