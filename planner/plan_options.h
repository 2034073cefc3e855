// What a plan is asked to meet, and how hard to look for it.

#ifndef SPILLWAY_PLANNER_PLAN_OPTIONS_H_
#define SPILLWAY_PLANNER_PLAN_OPTIONS_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "base/bytes.h"
#include "proto/graph.h"
#include "proto/hardware.h"

namespace spillway {

enum class Strategy : uint8_t {
  kSearch,
  // MindSpore's method, for comparison: short, small idle gaps stay on the device, and the rest
  // are swapped out right after one use and in right before the next.
  kSpan,
};

inline constexpr double kMaxEffort = 1000;

struct PlanOptions {
  Bytes budget_bytes = 0;
  Hardware hardware;
  Strategy strategy = Strategy::kSearch;

  // Whether ops that are marked recomputable may run again.
  bool recompute = true;

  // Scales the work of the search, from 0 (the first plan found) to kMaxEffort. Work is counted in
  // steps, never in seconds.
  double effort = 1;

  // Tensors that leave the device whenever an op does not use them, and tensors that never do.
  std::vector<TensorId> always_offload;
  std::vector<TensorId> never_offload;

  // Limits the host copies. What does not fit goes to the disk, if `use_disk` allows it.
  std::optional<Bytes> host_budget_bytes;
  bool use_disk = false;
  // Persistent tensors that no op writes, and that lie in files. They swap from the disk whatever
  // the two options above say, and take no room on the host.
  std::vector<TensorId> in_files;

  // The executor lets the device finish each step before it starts the next, so no copy can hide
  // behind the next step unless that step issues it.
  bool drains_between_steps = false;

  // Called now and then, on the calling thread, with the share of the work that is done. Planning
  // stops if it returns false.
  std::function<bool(double)> progress;
};

}  // namespace spillway

#endif  // SPILLWAY_PLANNER_PLAN_OPTIONS_H_
