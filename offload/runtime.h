// Runs a known graph, step after step, within a device budget. It follows a plan, or swaps on
// demand if it has none. The executor launches the kernels; the runtime says where the operands
// are.
//
//   auto runtime = *Runtime::Create(device, graph, plan, {.recompute = Launch});
//   runtime->Write(weights, bytes);
//   for (const Batch& batch : batches) {
//     runtime->Write(input, batch.bytes());
//     runtime->BeginStep(&stream);
//     for (const OpIndex op : runtime->order()) {
//       Launch(*runtime->BeginOp(op));
//       runtime->EndOp();
//     }
//     runtime->EndStep();
//     runtime->Read(loss, result);
//   }
//
// Safe to call from several threads. Misuse is FailedPrecondition or InvalidArgument, and changes
// nothing. After any other error no value is lost: repeat the call, which then carries on on
// demand, or abort the step.

#ifndef SPILLWAY_OFFLOAD_RUNTIME_H_
#define SPILLWAY_OFFLOAD_RUNTIME_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "memory/device.h"
#include "offload/memory_options.h"
#include "offload/observer.h"
#include "offload/operands.h"
#include "proto/graph.h"
#include "proto/op_order.h"
#include "proto/plan.h"

namespace spillway {

struct Probe;

namespace offload {
class GraphStepper;
}  // namespace offload

struct RuntimeOptions {
  MemoryOptions memory;
  // Runs an op again, inside a later call. Needed if the plan recomputes.
  Kernel recompute;
};

class Runtime {
 public:
  // Verifies the plan, and reserves all the memory that its steps need. The device must outlive
  // the runtime.
  static absl::StatusOr<std::unique_ptr<Runtime>> Create(Device& device, Graph graph,
                                                         const Plan& plan,
                                                         RuntimeOptions options = {});
  static absl::StatusOr<std::unique_ptr<Runtime>> CreateOnDemand(Device& device, Graph graph,
                                                                 MemoryOptions options);
  // Waits for the work on its memory.
  ~Runtime();

  const Graph& graph() const;
  // The ops in the order in which every step runs them. It is the graph's unless the plan moves
  // some, or slices them. A sliced op comes once for each slice.
  const OpOrder& order() const;

  // Gives a value, or a part of one, to a persistent tensor or an input, between steps. An input
  // needs a new one for each step. Waits only for the copies that still use the old bytes.
  absl::Status Write(TensorId tensor, std::span<const std::byte> from, Bytes offset = 0);
  // At any time at which the tensor has a value. That ends when the op after its last use begins,
  // and for an output when the next step does.
  absl::Status Read(TensorId tensor, std::span<std::byte> to, Bytes offset = 0);
  // The same without waiting, unless the tensor is on the disk or in slices. The host memory is in
  // use until the fence completes.
  absl::StatusOr<Fence> WriteAsync(TensorId tensor, std::span<const std::byte> from,
                                   Bytes offset = 0);
  absl::StatusOr<Fence> ReadAsync(TensorId tensor, std::span<std::byte> to, Bytes offset = 0);

  // With a stream, ops are launched on it, and a planned step makes the host wait only for the
  // disk. The stream must last until the step ends. With none, BeginOp blocks until the operands
  // have arrived, and the executor computes before it calls EndOp.
  absl::Status BeginStep(Stream* stream);
  // Each op of that order in turn, one at a time.
  absl::StatusOr<Operands> BeginOp(OpIndex op);
  absl::Status EndOp();
  absl::Status EndStep();
  // Ends the step at any point. Persistent tensors keep what the ops so far gave them.
  absl::Status AbortStep();
  // All of the above for a whole step, which is aborted if anything fails.
  absl::Status RunStep(Stream* stream, const Kernel& launch);

  // Hints by execution order, for a runtime without a plan. Load starts to bring in what an op
  // reads. Unload sends its operands to a store, and Flush all but the operands of the given ops.
  // Once either of the first two is called, the runtime no longer copies ahead by itself.
  absl::Status Load(OpIndex op);
  absl::Status Unload(OpIndex op);
  absl::Status Flush(std::span<const OpIndex> except = {});

  Counters counters() const;
  // Internal if the runtime's own books do not add up. It takes time for every tensor.
  absl::Status CheckInvariants() const;

 private:
  friend void AttachProbe(Runtime& runtime, std::function<void(const Probe&)> listener);

  explicit Runtime(std::unique_ptr<offload::GraphStepper> stepper);

  const std::unique_ptr<offload::GraphStepper> stepper_;
};

}  // namespace spillway

#endif  // SPILLWAY_OFFLOAD_RUNTIME_H_
