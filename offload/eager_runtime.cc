#include "offload/eager_runtime.h"

#include <memory>
#include <utility>

#include "absl/memory/memory.h"
#include "base/status_macros.h"
#include "offload/eager/eager_stepper.h"
#include "offload/managed/handle.h"
#include "proto/validate.h"

namespace spillway {
namespace {

absl::StatusOr<ManagedTensor> WithHandle(std::shared_ptr<offload::Engine> engine,
                                         absl::StatusOr<std::shared_ptr<offload::Entry>> entry) {
  SPILLWAY_RETURN_IF_ERROR(entry.status());
  return offload::Handle::Wrap(
      std::make_shared<offload::Handle>(std::move(engine), *std::move(entry)));
}

}  // namespace

absl::StatusOr<std::unique_ptr<EagerRuntime>> EagerRuntime::Create(Device& device,
                                                                   EagerOptions options) {
  if (options.max_plans < 0) return absl::InvalidArgumentError("max_plans is negative");
  if (!options.planning.always_offload.empty() || !options.planning.never_offload.empty()) {
    return absl::InvalidArgumentError(
        "an eager runtime has no graph whose tensors could be listed");
  }
  SPILLWAY_RETURN_IF_ERROR(ValidateHardware(options.planning.hardware));
  SPILLWAY_ASSIGN_OR_RETURN(std::unique_ptr<TensorManager> tensors,
                            TensorManager::Create(device, options.memory));
  return absl::WrapUnique(new EagerRuntime(std::move(tensors), std::move(options)));
}

EagerRuntime::EagerRuntime(std::unique_ptr<TensorManager> tensors, EagerOptions options)
    : tensors_(std::move(tensors)),
      stepper_(std::make_unique<offload::EagerStepper>(
          *tensors_->engine_,
          offload::PlanningRules{std::move(options.planning), options.waits_for_search,
                                 options.plans_steps_that_fit},
          options.max_plans)) {}

EagerRuntime::~EagerRuntime() = default;

absl::Status EagerRuntime::BeginStep(Stream* stream, std::span<const ManagedTensor> inputs,
                                     StepHint hint) {
  return stepper_->BeginStep(stream, inputs, hint);
}

[[gnu::hot, gnu::flatten]] absl::StatusOr<Operands> EagerRuntime::BeginOp(const EagerOp& op,
                                                                          const Kernel& recompute) {
  return stepper_->BeginOp(op, recompute);
}

absl::Status EagerRuntime::Run(const EagerOp& op, const Kernel& kernel) {
  if (!kernel) return absl::InvalidArgumentError("no kernel is given");
  SPILLWAY_ASSIGN_OR_RETURN(const Operands operands,
                            BeginOp(op, op.recomputable ? kernel : nullptr));
  absl::Status status = kernel(operands);
  if (status.ok()) return EndOp();
  AbortStep().IgnoreError();
  return status;
}

[[gnu::hot, gnu::flatten]] absl::Status EagerRuntime::EndOp() { return stepper_->EndOp(); }
absl::Status EagerRuntime::CancelOp() { return stepper_->CancelOp(); }
absl::Status EagerRuntime::EndStep() { return stepper_->EndStep(); }
absl::Status EagerRuntime::AbortStep() { return stepper_->AbortStep(); }
absl::Status EagerRuntime::AbandonStep() { return stepper_->AbandonStep(); }
[[gnu::hot, gnu::flatten]] absl::StatusOr<void*> EagerRuntime::Allocate(Bytes bytes) {
  return stepper_->Allocate(bytes);
}
absl::Status EagerRuntime::Free(const void* address) { return stepper_->Free(address); }

[[gnu::hot, gnu::flatten]] absl::StatusOr<ManagedTensor> EagerRuntime::Keep(const void* address) {
  return WithHandle(tensors_->engine_, stepper_->Keep(address, /*in_place=*/false));
}

absl::StatusOr<ManagedTensor> EagerRuntime::KeepInPlace(const void* address) {
  return WithHandle(tensors_->engine_, stepper_->Keep(address, /*in_place=*/true));
}

absl::Status EagerRuntime::KeepPinned(const ManagedTensor& tensor) {
  return stepper_->KeepPinned(tensor);
}

bool EagerRuntime::may_recompute() const { return stepper_->MayRecompute(); }
absl::StatusOr<Graph> EagerRuntime::RecordedGraph() const { return stepper_->RecordedGraph(); }
absl::StatusOr<Graph> EagerRuntime::MainGraph() const { return stepper_->MainGraph(); }
const Hardware& EagerRuntime::hardware() const { return stepper_->hardware(); }

}  // namespace spillway
