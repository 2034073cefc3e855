// An executor for any graph, whose kernels compute nothing but know what every byte should be. Each
// takes its op's time, checks all that it reads and writes a fresh pattern.
//
//   executor->SupplyPersistent(runtime);
//   executor->SupplyInputs(runtime);
//   runtime.RunStep(&stream, executor->kernel());
//   executor->CheckKernels(stream);

#ifndef SPILLWAY_STAND_IN_EXECUTOR_H_
#define SPILLWAY_STAND_IN_EXECUTOR_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "base/index.h"
#include "base/random.h"
#include "memory/device.h"
#include "offload/operands.h"
#include "offload/runtime.h"
#include "proto/graph.h"
#include "stand_in/cuda_stand_in.h"

namespace spillway {

class StandInExecutor {
 public:
  // The device and the graph outlive it, and it outlives its kernels.
  static absl::StatusOr<std::unique_ptr<StandInExecutor>> Create(Device& device,
                                                                 const Graph& graph);

  // For first runs and repeats alike. Without a stream it needs the CPU back end.
  Kernel kernel() {
    return [this](const Operands& operands) { return Launch(operands); };
  }

  // Gives tensors fresh values.
  absl::Status Supply(Runtime& runtime, TensorId tensor);
  absl::Status SupplyPersistent(Runtime& runtime);
  absl::Status SupplyInputs(Runtime& runtime);

  // These fail with DataLoss, and name a wrong byte. The first waits for the stream, and covers all
  // that kernels have read. The others read values back: one, or all that outlive a step.
  absl::Status CheckKernels(Stream& stream);
  absl::Status CheckValue(Runtime& runtime, TensorId tensor);
  absl::Status CheckResults(Runtime& runtime);

  Bytes checked_bytes() const { return checked_bytes_; }

 private:
  StandInExecutor(Device& device, const Graph& graph, DriverBuffer log);

  absl::Status Launch(const Operands& operands);
  absl::Status LaunchOnHost(StandInOp op, Stream* stream);

  Device& device_;
  const Graph& graph_;
  const DriverBuffer log_;
  Random random_{0};
  IndexedVector<TensorId, uint64_t> seeds_;  // Of the latest values.
  // What each op read and then wrote in its latest first run.
  IndexedVector<OpIndex, std::vector<uint64_t>> op_seeds_;
  std::vector<std::byte> chunk_;
  Bytes checked_bytes_ = 0;
};

}  // namespace spillway

#endif  // SPILLWAY_STAND_IN_EXECUTOR_H_
