// Finds where the compute queue stands idle in a steady step, and what it waits for.
//
//   const auto times = SimulateTimeline(graph, plan, hardware);
//   for (const Stall& stall : FindStalls(graph, plan, times)) {
//     Mark(stall.start_us, stall.end_us, DescribeStall(graph, plan, stall));
//   }

#ifndef SPILLWAY_ANALYSIS_EXPLAIN_STALLS_H_
#define SPILLWAY_ANALYSIS_EXPLAIN_STALLS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/index.h"
#include "planner/check/simulator.h"
#include "proto/graph.h"
#include "proto/plan.h"

namespace spillway {

// Why one event cannot start before a copy has ended.
enum class WaitReason : uint8_t {
  kValue,      // It needs the bytes that the copy brings.
  kRoom,       // It reuses the range that the copy still touches.
  kOverwrite,  // It changes the tensor that the copy still reads.
  kQueue,      // The copy is ahead of it on the same link.
};

// "value", "room", "overwrite" or "queue".
std::string_view WaitReasonName(WaitReason reason);

struct AwaitedCopy {
  EventIndex event;
  bool previous_step = false;
  // Why the entry before this one, or the stalled event if there is none, waits for it.
  WaitReason reason = WaitReason::kValue;
  EventTime time;  // On this step's clock.
};

struct Stall {
  EventIndex event;  // The op or move that starts late.
  double start_us = 0;
  double end_us = 0;
  // The stalled event waits for the first copy, that one for the second, and so on back to the
  // copy that was running, or could first start, when the stall began. It is never empty.
  std::vector<AwaitedCopy> chain;

  double duration_us() const { return end_us - start_us; }
};

// In the order of time. The plan has passed VerifyPlan, and `times` is its SimulateTimeline.
std::vector<Stall> FindStalls(const Graph& graph, const Plan& plan,
                              const IndexedVector<EventIndex, EventTime>& times);

// "op 3 (matmul)", "the load of tensor 7 (w)". Safe to print.
std::string DescribeEvent(const Graph& graph, const PlanEvent& event);

// "op 3 (matmul) needs the load of tensor 7 (w), which is behind 2 other copies". Safe to print.
std::string DescribeStall(const Graph& graph, const Plan& plan, const Stall& stall);

}  // namespace spillway

#endif  // SPILLWAY_ANALYSIS_EXPLAIN_STALLS_H_
