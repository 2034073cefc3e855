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
#include "base/byte_range.h"
#include "base/bytes.h"
#include "memory/device.h"
#include "memory/store/store.h"
#include "offload/memory_options.h"
#include "offload/observer.h"
#include "offload/operands.h"
#include "planner/plan_options.h"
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
  // Verifies the plan, and reserves all the memory that its steps need. A persistent tensor gets
  // its room on the disk with its value. The device must outlive the runtime.
  static absl::StatusOr<std::unique_ptr<Runtime>> Create(Device& device, Graph graph,
                                                         const Plan& plan,
                                                         RuntimeOptions options = {});
  static absl::StatusOr<std::unique_ptr<Runtime>> CreateOnDemand(Device& device, Graph graph,
                                                                 MemoryOptions options,
                                                                 Kernel recompute = nullptr);
  // A runtime for another graph, in the same memory. Persistent tensors that have the same name are
  // one tensor, which lasts as long as any runtime that has it, and the counters are common. One
  // step runs at a time, and ends the outputs of all. Without a plan it swaps on demand.
  absl::StatusOr<std::unique_ptr<Runtime>> Share(Graph graph, const Plan* plan = nullptr,
                                                 Kernel recompute = nullptr);
  // Waits for the work on its memory.
  ~Runtime();

  const Graph& graph() const;
  // The ops in the order in which every step runs them. It is the graph's unless the plan moves
  // some, or slices them. A sliced op comes once for each slice.
  const OpOrder& order() const;

  // From now on it times the ops of a step that is short of room, and plans for those times as the
  // next step begins. The ops keep their order. The options' budgets and disk are replaced by the
  // runtime's, and so is their hardware by what it measures, unless that is turned off.
  absl::Status PlanItself(PlanOptions options = {}, bool measures_hardware = true);

  // Between steps, gives a persistent tensor the value that lies in a file or in host memory. It is
  // loaded from there until it is changed, and takes no room in a store. Neither is ever written.
  // Loading fails with DataLoss once the file has changed. The memory must stay as it is until the
  // tensor is gone, or has been given another value. Bytes that they do not cover are unspecified.
  absl::Status UseFile(TensorId tensor, const FilePart& part);
  absl::Status UseMemory(TensorId tensor, std::span<const std::byte> memory);

  // Between steps. In the next step a tensor that is not persistent needs only its first `bytes`,
  // and no more of it is copied. One that ops write in parts forgets what it has past them, at
  // once.
  absl::Status SetSize(TensorId tensor, Bytes bytes);
  // For one step, at any time before the op begins: the parts that it looks up in the tensor, or
  // the only ones that it changes there. A write without any counts as changing the whole tensor.
  absl::Status SetParts(OpIndex op, TensorId tensor, std::span<const ByteRange> parts);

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
  // disk and for lookups. The stream must last until the step ends. With none, BeginOp blocks until
  // the operands have arrived, and the executor computes before it calls EndOp.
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

  static absl::StatusOr<std::unique_ptr<Runtime>> Wrap(
      absl::StatusOr<std::unique_ptr<offload::GraphStepper>> stepper);
  explicit Runtime(std::unique_ptr<offload::GraphStepper> stepper);

  const std::unique_ptr<offload::GraphStepper> stepper_;
};

}  // namespace spillway

#endif  // SPILLWAY_OFFLOAD_RUNTIME_H_
