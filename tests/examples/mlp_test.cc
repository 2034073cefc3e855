#include <vector>

#include "examples/mlp/trainer.h"
#include "gtest/gtest.h"
#include "memory/cpu/cpu_device.h"
#include "memory/open_device.h"
#include "tests/memory/test_util.h"

namespace spillway::mlp {
namespace {

constexpr Model kModel = {.layers = 16, .width = 16, .batch = 256, .steps = 5};

// Trains at a share of the peak, and returns what the planned steps did.
Counters TrainLikeUnconstrained(Device& device, int peak_over_budget, EagerOptions options) {
  const std::vector<StepResult> reference = Must(Train(device, kModel, Unconstrained(kModel)));
  EXPECT_EQ(reference.back().counters.to_host.copies, 0);
  EXPECT_LT(reference.back().loss, reference.front().loss);
  const Bytes budget = reference.back().counters.peak_device_bytes / peak_over_budget;
  options.memory.budget_bytes = budget;
  const std::vector<StepResult> budgeted = Must(Train(device, kModel, options));
  EXPECT_TRUE(SameLosses(reference, budgeted));
  Counters counters = budgeted.back().counters;
  EXPECT_LE(counters.peak_device_bytes, budget);
  EXPECT_EQ(counters.planned_steps, kModel.steps - 1);
  EXPECT_EQ(counters.plans_made, 1);
  counters.to_host.copies -= budgeted[1].counters.to_host.copies;
  counters.to_disk.copies -= budgeted[1].counters.to_disk.copies;
  return counters;
}

// Op times are measured, so only a link at either extreme makes the planner's choice certain.
EagerOptions WithLink(double bytes_per_s) {
  return {.planning = {.hardware = {.h2d_bytes_per_s = bytes_per_s,
                                    .d2h_bytes_per_s = bytes_per_s,
                                    .copy_latency_us = 0},
                       .effort = 0.1}};
}

TEST(Mlp, SwapsOverAFastLink) {
  CpuDevice device;
  EXPECT_GT(TrainLikeUnconstrained(device, 3, WithLink(1e13)).to_host.copies, 0);
}

TEST(Mlp, RecomputesOverASlowLink) {
  CpuDevice device;
  EXPECT_GT(TrainLikeUnconstrained(device, 3, WithLink(1e3)).recomputed_ops, 0);
}

TEST(Mlp, TrainsFromASwapFile) {
  CpuDevice device;
  const EagerOptions options = {
      .memory = {.host_budget_bytes = 0, .swap_file = {{.directory = testing::TempDir()}}},
      .planning = {.recompute = false, .effort = 0.1}};
  const Counters counters = TrainLikeUnconstrained(device, 4, options);
  EXPECT_GT(counters.to_disk.copies, 0);
  EXPECT_EQ(counters.host_bytes, 0);
}

TEST(Mlp, TrainsOnCuda) {
  if (!SPILLWAY_HAS_KERNELS) GTEST_SKIP() << "this build was made without the CUDA Toolkit";
  const absl::StatusOr<std::unique_ptr<Device>> device = OpenDevice("cuda");
  if (!device.ok()) GTEST_SKIP() << device.status().message();
  EXPECT_GT(TrainLikeUnconstrained(**device, 3, WithLink(1e3)).recomputed_ops, 0);
}

}  // namespace
}  // namespace spillway::mlp
