// A sweep as it is typed, with lists and ranges, and the searches that it stands for.

#ifndef SPILLWAY_CLI_SWEEP_REQUEST_H_
#define SPILLWAY_CLI_SWEEP_REQUEST_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/planning_flags.h"
#include "cli/sweep/graph_family.h"
#include "cli/sweep/largest.h"
#include "cli/sweep/sweep.h"
#include "proto/hardware.h"

namespace spillway::cli {

// A list has commas or line breaks between its items.
struct SweepRequest {
  PlanningFlags planning = {.effort = kSweepEffort};  // Both budgets and the hardware are lists.
  std::optional<std::string> links;                   // A list.
  int points = 0;                                     // In each range of budgets; zero chooses.
  std::optional<std::string> max_slowdown;
  std::optional<std::string> largest;
  int jobs = 0;
};

// One combination of hardware, link and host budget, as the flags of a single plan.
struct Machine {
  PlanningFlags flags;
  Hardware hardware;
};

absl::StatusOr<SweepOptions> ToSweepOptions(const SweepRequest& request);
absl::StatusOr<std::vector<Machine>> ListMachines(const SweepRequest& request);

// A curve for each graph on each machine. ResourceExhausted if none meets the slowdown.
absl::StatusOr<std::vector<SweepCurve>> SweepBudgets(const SweepRequest& request,
                                                     GraphFamily& family,
                                                     const std::vector<Machine>& machines,
                                                     const SweepOptions& options);

// An answer for each budget on each machine. The request names the dimension.
absl::StatusOr<std::vector<LargestOnMachine>> SweepForLargest(const SweepRequest& request,
                                                              GraphFamily& family,
                                                              const std::vector<Machine>& machines,
                                                              const SweepOptions& options);

}  // namespace spillway::cli

#endif  // SPILLWAY_CLI_SWEEP_REQUEST_H_
