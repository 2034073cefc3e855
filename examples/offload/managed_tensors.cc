// Works on eight tensors in the room of two, with no graph and no plan.

#include <iostream>
#include <memory>
#include <span>
#include <vector>

#include "absl/log/check.h"
#include "memory/cpu/cpu_device.h"
#include "offload/tensor_manager.h"

using spillway::Lease;
using spillway::ManagedTensor;

int main() {
  constexpr size_t kCount = 4096;
  constexpr spillway::Bytes kBytes = kCount * sizeof(int);
  spillway::CpuDevice device;
  const auto stream = device.CreateStream().value();
  const auto manager =
      spillway::TensorManager::Create(device, {.budget_bytes = 2 * kBytes}).value();

  const std::vector<int> ones(kCount, 1);
  const ManagedTensor one = manager->Constant(std::as_bytes(std::span(ones))).value();
  std::vector<ManagedTensor> sums;
  for (int i = 0; i < 7; ++i) {
    sums.push_back(manager->NewTensor({.name = "sum", .bytes = kBytes}).value());
    CHECK_OK(sums.back().CopyFrom(one));
  }

  for (const ManagedTensor& sum : sums) {
    // The addresses are valid for the work that is enqueued before the lease ends.
    const Lease lease =
        manager->OnDevice({.reads = {sum, one}, .writes = {sum}, .stream = stream.get()}).value();
    const auto add = [y = static_cast<int*>(lease.writes()[0]),
                      x = static_cast<const int*>(lease.reads()[1])] {
      for (size_t i = 0; i < kCount; ++i) y[i] += x[i];
    };
    CHECK_OK(LaunchOnCpu(*stream, {.run = add}));
  }

  for (const ManagedTensor& sum : sums) {
    const Lease lease = manager->OnHost({.reads = {sum}}).value();
    CHECK_EQ(static_cast<const int*>(lease.reads()[0])[kCount - 1], 2);
  }
  std::cout << manager->counters().to_host.copies << " copies went to the host\n";
}
