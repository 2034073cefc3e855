// Times a graph's ops as they run, and plans for those times. Needs the engine's lock.
//
//   step       1        2             3 ...       n                     n + 1
//   timed      yes      yes, since    no          yes, since tensors    ...
//                       1 was cold                have grown
//   before it           plans         plans if the times                plans
//                                     were far off
//
// A step that is not short of room needs no plan, and stays on demand.

#ifndef SPILLWAY_OFFLOAD_ENGINE_SELF_PLANNER_H_
#define SPILLWAY_OFFLOAD_ENGINE_SELF_PLANNER_H_

#include <optional>

#include "absl/status/status.h"
#include "base/bytes.h"
#include "memory/device.h"
#include "offload/engine/graph_plan.h"
#include "offload/engine/op_timer.h"
#include "offload/table/entry.h"
#include "offload/table/table.h"
#include "planner/plan_options.h"
#include "proto/graph.h"

namespace spillway::offload {

class SelfPlanner {
 public:
  // The graph is the one that the engine runs, and the options' lists number its tensors. If it
  // `observes_disk`, the rates of the disk's copies so far replace the hardware's.
  SelfPlanner(const Graph& graph, PlanOptions options, bool observes_disk);

  // Before a step. After a failure the old plan stays, and the same times are not tried again.
  absl::Status PlanIfDue(Table& table, const Entries& entries, GraphPlan& plan);

  void BeginStep(const Table& table, const Entries& entries, Stream* stream);
  void BeginOp() {
    if (timing_) timer_.Start();
  }
  void EndOp() {
    if (timing_) timer_.Pause();
  }
  // The step goes on without its times, since an op was taken back.
  void GiveUpTiming() { timing_ = false; }
  void EndStep(const Entries& entries, bool short_of_room);

 private:
  PlanOptions OptionsFor(const Table& table, const Entries& entries, const GraphPlan& plan) const;

  Graph graph_;  // With the times and the fills that were measured last.
  const PlanOptions options_;
  const bool observes_disk_;
  OpTimer timer_;

  bool timing_ = false;
  bool times_next_ = true;
  bool due_ = false;
  // The step that is timed only checks the times of the one before.
  bool checking_ = false;
  Bytes bytes_at_start_ = 0;
  std::optional<Bytes> bytes_when_timed_;  // Unset until a step has been short of room.
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_ENGINE_SELF_PLANNER_H_
