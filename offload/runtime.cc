#include "offload/runtime.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "offload/engine/graph_stepper.h"
#include "offload/engine/host_copies.h"
#include "offload/engine/shared_tensors.h"
#include "offload/engine/translation.h"
#include "offload/measure_hardware.h"
#include "offload/plan/program.h"
#include "offload/probe.h"
#include "planner/check/upgrade.h"
#include "planner/mem_offload_strategy.h"
#include "proto/liveness.h"
#include "proto/validate.h"

namespace spillway {
namespace {

using offload::CopyMode;
using offload::Entry;
using offload::GraphStepper;
using offload::Program;

// Small enough to go unnoticed beside the budget. The CPU's copies reach their rate sooner.
constexpr Bytes kMeasuredCopyBytes = 16 * kMiB;
constexpr Bytes kMeasuredCpuCopyBytes = kMiB;

// A graph and its plan, if it has one, as the engine runs them.
struct Translated {
  offload::Translation translation;
  std::optional<Plan> plan;
};

absl::StatusOr<Translated> Translate(Graph graph, const Plan* plan) {
  SPILLWAY_RETURN_IF_ERROR(ValidateGraph(graph));
  auto shared_graph = std::make_shared<const Graph>(std::move(graph));
  if (plan == nullptr) return Translated{{std::move(shared_graph), nullptr}};
  SPILLWAY_ASSIGN_OR_RETURN(Plan verified, UpgradePlan(*shared_graph, *plan));
  offload::Translation translation(std::move(shared_graph), &verified);
  verified.slicing.reset();
  Plan renumbered = Renumbered(std::move(verified), PlacesOf(translation.planned_order()));
  return Translated{std::move(translation), std::move(renumbered)};
}

// Fills in what the plan gives, and checks that the rest can serve it.
absl::Status FitOptions(const Translated& translated, MemoryOptions& memory,
                        const Kernel& recompute) {
  if (!translated.plan) return absl::OkStatus();
  const Plan& plan = *translated.plan;
  const Program program = offload::Compile(translated.translation.running(), plan);
  if (!memory.budget_bytes) memory.budget_bytes = plan.budget_bytes;
  if (!memory.host_budget_bytes && plan.host_budget_bytes) {
    memory.host_budget_bytes = std::max(*plan.host_budget_bytes, program.host_bytes);
  } else if (!memory.host_budget_bytes && program.uses_disk) {
    // It has chosen between the stores itself.
    memory.host_budget_bytes = kMaxBytes;
  }
  if (*memory.budget_bytes >= 0 && *memory.budget_bytes < program.arena_bytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the plan needs ", FormatBytes(program.arena_bytes),
                     " of device memory, but the budget is ", FormatBytes(*memory.budget_bytes)));
  }
  if (program.uses_disk && !memory.swap_file) {
    return absl::InvalidArgumentError("the plan swaps to the disk, but no swap file is given");
  }
  if (program.recomputes && !recompute) {
    return absl::InvalidArgumentError("the plan recomputes, but no kernel is given to do so");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<GraphStepper>> CreateFirst(Device& device, Graph graph,
                                                          const Plan* plan,
                                                          RuntimeOptions options) {
  SPILLWAY_ASSIGN_OR_RETURN(Translated translated, Translate(std::move(graph), plan));
  SPILLWAY_RETURN_IF_ERROR(FitOptions(translated, options.memory, options.recompute));
  SPILLWAY_ASSIGN_OR_RETURN(std::shared_ptr<offload::Engine> engine,
                            offload::Engine::Create(device, std::move(options.memory)));
  return GraphStepper::Create(std::make_shared<offload::SharedTensors>(std::move(engine)),
                              std::move(translated.translation), std::move(translated.plan),
                              std::move(options.recompute));
}

absl::Status Lend(GraphStepper& stepper, TensorId id, const CallersBytes& lent) {
  SPILLWAY_ASSIGN_OR_RETURN(const std::vector<Entry*> pieces, stepper.EntriesOf(id));
  if (!IsPersistent(pieces.front()->tensor.kind)) {
    return absl::InvalidArgumentError(
        absl::StrCat(Describe(*pieces.front()), " is not persistent"));
  }
  return Borrow(stepper.engine(), *pieces.front(), lent, offload::TensorOwner::kGraph);
}

absl::StatusOr<Fence> WriteTo(GraphStepper& stepper, TensorId id, std::span<const std::byte> from,
                              Bytes offset, CopyMode mode) {
  SPILLWAY_ASSIGN_OR_RETURN(const std::vector<Entry*> pieces, stepper.EntriesOf(id));
  Entry* const entry = pieces.front();
  if (!ComesFromOutside(entry->tensor.kind)) {
    return absl::InvalidArgumentError(
        absl::StrCat(Describe(*entry), " is neither persistent nor an input"));
  }
  return WriteTensor(stepper.engine(), *entry, from, offset, mode, offload::TensorOwner::kGraph);
}

absl::StatusOr<Fence> ReadFrom(GraphStepper& stepper, TensorId id, std::span<std::byte> to,
                               Bytes offset, CopyMode mode) {
  SPILLWAY_ASSIGN_OR_RETURN(const std::vector<Entry*> pieces, stepper.EntriesOf(id));
  if (pieces.size() == 1) return ReadTensor(stepper.engine(), *pieces.front(), to, offset, mode);
  const Graph& graph = stepper.translation().given();
  if (offset < 0 || offset > graph.tensors[id].bytes - std::ssize(to)) {
    return absl::InvalidArgumentError(
        absl::StrCat(Describe(graph, id), " has ", graph.tensors[id].bytes, " bytes, so ",
                     to.size(), " cannot be read at offset ", offset));
  }
  // One fence cannot stand for several copies, so these always block.
  for (Entry* const piece : pieces) {
    const Bytes count = std::min<Bytes>(piece->tensor.bytes - offset, std::ssize(to));
    if (count > 0) {
      SPILLWAY_RETURN_IF_ERROR(
          ReadTensor(stepper.engine(), *piece, to.first(count), offset, CopyMode::kBlocking)
              .status());
      to = to.subspan(count);
    }
    offset = std::max<Bytes>(offset - piece->tensor.bytes, 0);
  }
  return Fence();
}

absl::Status RunOps(Runtime& runtime, const Kernel& launch) {
  for (const OpIndex op : runtime.order()) {
    SPILLWAY_ASSIGN_OR_RETURN(const Operands operands, runtime.BeginOp(op));
    SPILLWAY_RETURN_IF_ERROR(launch(operands));
    SPILLWAY_RETURN_IF_ERROR(runtime.EndOp());
  }
  return runtime.EndStep();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Runtime>> Runtime::Wrap(
    absl::StatusOr<std::unique_ptr<GraphStepper>> stepper) {
  SPILLWAY_RETURN_IF_ERROR(stepper.status());
  return absl::WrapUnique(new Runtime(*std::move(stepper)));
}

absl::StatusOr<std::unique_ptr<Runtime>> Runtime::Create(Device& device, Graph graph,
                                                         const Plan& plan, RuntimeOptions options) {
  return Wrap(CreateFirst(device, std::move(graph), &plan, std::move(options)));
}

absl::StatusOr<std::unique_ptr<Runtime>> Runtime::CreateOnDemand(Device& device, Graph graph,
                                                                 MemoryOptions options,
                                                                 Kernel recompute) {
  return Wrap(
      CreateFirst(device, std::move(graph), nullptr, {std::move(options), std::move(recompute)}));
}

absl::StatusOr<std::unique_ptr<Runtime>> Runtime::Share(Graph graph, const Plan* plan,
                                                        Kernel recompute) {
  SPILLWAY_ASSIGN_OR_RETURN(Translated translated, Translate(std::move(graph), plan));
  MemoryOptions memory = stepper_->engine().table().options();
  SPILLWAY_RETURN_IF_ERROR(FitOptions(translated, memory, recompute));
  return Wrap(GraphStepper::Create(stepper_->shared(), std::move(translated.translation),
                                   std::move(translated.plan), std::move(recompute)));
}

absl::Status Runtime::PlanItself(PlanOptions options, bool measures_hardware) {
  options.budget_bytes = 0;
  options.host_budget_bytes.reset();
  options.in_files.clear();
  SPILLWAY_RETURN_IF_ERROR(ValidatePlanOptions(graph(), options));
  if (measures_hardware) {
    // The disk is left out, since that would write to it. Its rates show in the steps' own copies.
    Device& device = stepper_->engine().table().device();
    absl::StatusOr<Hardware> measured = MeasureHardware(
        device,
        {.copy_bytes = device.host_addressable() ? kMeasuredCpuCopyBytes : kMeasuredCopyBytes});
    // A device that the budget fills has no room for that.
    if (!absl::IsResourceExhausted(measured.status())) {
      SPILLWAY_ASSIGN_OR_RETURN(options.hardware, std::move(measured));
    }
  }
  return stepper_->PlanItself(std::move(options), /*observes_disk=*/measures_hardware);
}

Runtime::Runtime(std::unique_ptr<GraphStepper> stepper) : stepper_(std::move(stepper)) {}
Runtime::~Runtime() = default;

const Graph& Runtime::graph() const { return stepper_->translation().given(); }
const OpOrder& Runtime::order() const { return stepper_->translation().order(); }
Counters Runtime::counters() const { return stepper_->engine().counters(); }
absl::Status Runtime::CheckInvariants() const { return stepper_->engine().CheckInvariants(); }

void AttachProbe(Runtime& runtime, ProbeListener listener) {
  offload::Engine& engine = runtime.stepper_->engine();
  const offload::Engine::Lock lock(engine);
  engine.table().set_probe_listener([&runtime, listener = std::move(listener)](Probe probe) {
    if (probe.event.type == EventType::kCompute)
      probe.event.op = runtime.stepper_->translation().planned_order()[probe.event.op];
    listener(probe);
  });
}

absl::Status Runtime::UseFile(TensorId tensor, const FilePart& part) {
  return Lend(*stepper_, tensor, part);
}

absl::Status Runtime::UseMemory(TensorId tensor, std::span<const std::byte> memory) {
  return Lend(*stepper_, tensor, memory);
}

absl::Status Runtime::SetSize(TensorId tensor, Bytes bytes) {
  return stepper_->SetSize(tensor, bytes);
}

absl::Status Runtime::SetParts(OpIndex op, TensorId tensor, std::span<const ByteRange> parts) {
  return stepper_->SetParts(op, tensor, parts);
}

absl::Status Runtime::Write(TensorId tensor, std::span<const std::byte> from, Bytes offset) {
  return WriteTo(*stepper_, tensor, from, offset, CopyMode::kBlocking).status();
}

absl::Status Runtime::Read(TensorId tensor, std::span<std::byte> to, Bytes offset) {
  return ReadFrom(*stepper_, tensor, to, offset, CopyMode::kBlocking).status();
}

absl::StatusOr<Fence> Runtime::WriteAsync(TensorId tensor, std::span<const std::byte> from,
                                          Bytes offset) {
  return WriteTo(*stepper_, tensor, from, offset, CopyMode::kAsync);
}

absl::StatusOr<Fence> Runtime::ReadAsync(TensorId tensor, std::span<std::byte> to, Bytes offset) {
  return ReadFrom(*stepper_, tensor, to, offset, CopyMode::kAsync);
}

absl::Status Runtime::BeginStep(Stream* stream) { return stepper_->BeginStep(stream); }
absl::StatusOr<Operands> Runtime::BeginOp(OpIndex op) { return stepper_->BeginOp(op); }
absl::Status Runtime::EndOp() { return stepper_->EndOp(); }
absl::Status Runtime::EndStep() { return stepper_->EndStep(); }
absl::Status Runtime::AbortStep() { return stepper_->AbortStep(); }

absl::Status Runtime::RunStep(Stream* stream, const Kernel& launch) {
  SPILLWAY_RETURN_IF_ERROR(BeginStep(stream));
  absl::Status status = RunOps(*this, launch);
  if (!status.ok()) AbortStep().IgnoreError();
  return status;
}

absl::Status Runtime::Load(OpIndex op) { return stepper_->Load(op); }
absl::Status Runtime::Unload(OpIndex op) {
  return stepper_->Evict({&op, 1}, /*their_operands=*/true);
}
absl::Status Runtime::Flush(std::span<const OpIndex> except) {
  return stepper_->Evict(except, /*their_operands=*/false);
}

}  // namespace spillway
