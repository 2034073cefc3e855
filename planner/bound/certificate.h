// Says how good a plan is: a step time that no plan can beat, and what slows this one down.
// docs/bound.md has the proofs.
//
//   const Prediction prediction = Simulate(graph, plan, hardware);
//   const Certificate certificate = Certify(graph, plan, hardware, prediction, true);
//   Log(prediction.step_us, certificate.bound_us, certificate.gap, LimitName(certificate.limit));

#ifndef SPILLWAY_PLANNER_BOUND_CERTIFICATE_H_
#define SPILLWAY_PLANNER_BOUND_CERTIFICATE_H_

#include <cstdint>
#include <span>
#include <string_view>

#include "planner/check/simulator.h"
#include "proto/graph.h"
#include "proto/hardware.h"
#include "proto/plan.h"

namespace spillway {

enum class Limit : uint8_t {
  kCompute,
  kHostToDevice,
  kDeviceToHost,
  kDisk,
  // No queue is busy throughout: they take turns, for want of memory to work ahead in.
  kRoom,
  // The host cannot launch the work as fast as the device does it.
  kHost,
};

// "compute", "host to device", "device to host", "disk", "room" or "host".
std::string_view LimitName(Limit limit);

// The bounds are for the plan's budget, and count on the disk's speed only if the plan uses it.
struct Certificate {
  // No plan without recomputation has a shorter step.
  double swap_only_bound_us = 0;
  // No plan under this plan's options has a shorter step.
  double bound_us = 0;
  // Whether `bound_us` allows for recomputation. If not, the two bounds are the same.
  bool with_recomputation = false;
  // Some ops are movable or row-wise. The bounds then hold for plans with this plan's order and
  // slices.
  bool assumes_plan_order = false;
  // The predicted step over `bound_us`, minus one: 0.03 means at most 3% slower than the best plan.
  double gap = 0;
  Limit limit = Limit::kCompute;

  friend bool operator==(const Certificate&, const Certificate&) = default;
};

// The plan has passed VerifyPlan, and `prediction` is its own. `in_files` is as in PlanOptions.
Certificate Certify(const Graph& given, const Plan& plan, const Hardware& hardware,
                    const Prediction& prediction, bool recompute_allowed,
                    std::span<const TensorId> in_files = {});

}  // namespace spillway

#endif  // SPILLWAY_PLANNER_BOUND_CERTIFICATE_H_
