#include "pytorch/session.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "pytorch/graphs.h"
#include "pytorch/internals.h"
#include "pytorch/interpreter.h"
#include "pytorch/limit.h"
#include "pytorch/transfers.h"

namespace spillway::pytorch {
namespace {

constexpr int32_t kPlansKept = 8;
constexpr int32_t kPlansKeptForProgram = 16;
constexpr size_t kAllowedPartsInBudget = 16;
constexpr size_t kLeastAllowanceBytes = 8 << 20;

std::vector<Session*>& RunningSessions() {
  static auto* const running = new std::vector<Session*>();
  return *running;
}

void RefuseStepInGraph(c10::Device device) {
  if (IsCapturingOn(device)) RefuseGraph("a step cannot be captured into a CUDA graph");
}

}  // namespace

std::span<Session* const> Session::Running() { return RunningSessions(); }

void Session::AfterFork() {
  RunningSessions().clear();
  Limit::End();
  Callers::AfterFork();
}

Session::Session(const SessionOptions& options)
    : device_(options.device),
      platform_(Platform::Of(device_)),
      budget_bytes_(options.budget_bytes),
      smallest_bytes_(options.smallest_bytes),
      recomputes_(options.recompute),
      whole_program_(options.whole_program),
      swap_directory_(options.swap_directory != nullptr ? options.swap_directory : "") {
  platform_.Trim();
  spillway_device* device = nullptr;
  Check(spillway_device_open(options.device, &device));
  runtime_device_.reset(device);
  CreateRuntime(options);
}

Session::~Session() { EndOrphanedExposures(); }

void Session::CreateRuntime(const SessionOptions& options) {
  spillway_memory_options memory;
  spillway_memory_options_init(&memory, sizeof(memory));
  memory.budget_bytes = options.budget_bytes;
  memory.host_budget_bytes = options.host_budget_bytes;
  memory.swap_directory = options.swap_directory;
  // PyTorch has mapped the checkpoint, so much of it is in the page cache already.
  memory.cache_files = true;

  spillway_hardware* hardware = nullptr;
  if (options.hardware != nullptr) Check(spillway_hardware_load(options.hardware, &hardware));
  const Owned<spillway_hardware, spillway_hardware_destroy> owned_hardware(hardware);
  spillway_plan_options planning;
  spillway_plan_options_init(&planning, sizeof(planning));
  planning.hardware = hardware;
  planning.recompute = options.recompute;
  // Exposing the blocks waits for their copies.
  planning.drains_between_steps = 1;
  planning.progress = [](void* /*context*/, double /*done*/) { return !InterruptIsPending(); };

  spillway_eager_options all;
  spillway_eager_options_init(&all, sizeof(all));
  all.memory = &memory;
  all.planning = &planning;
  all.recompute = [](void* session, const spillway_operands* operands) {
    return Guard([&] { static_cast<Session*>(session)->step()->Recompute(*operands); });
  };
  all.on_fallback = [](void* context, const char* cause) {
    Session& session = *static_cast<Session*>(context);
    if (session.step_ && session.step_->recorded()) session.fallback_ = cause;
  };
  all.context = this;
  all.max_plans = whole_program_ ? kPlansKeptForProgram : kPlansKept;
  all.waits_for_search = all.plans_steps_that_fit = !whole_program_;
  spillway_eager* eager = nullptr;
  Check(spillway_eager_create(runtime_device_.get(), &all, &eager));
  eager_.reset(eager);
}

void Session::Enter(CallerId caller, StepOptions options) {
  if (OfThisThread() != nullptr) {
    throw Failure(SPILLWAY_FAILED_PRECONDITION, "the last step has not ended");
  }
  RefuseStepInGraph(device_);
  callers_.AwaitTurn(caller);
  if (step_) {
    step_->StopRecording();
  } else {
    BeginStep(std::move(options));
  }
  callers_.Add(caller);
}

void Session::BeginStep(StepOptions options) {
  if (Error failed{Guard([&] { exposures_.SealAll(options.seals_strictly); })}) {
    // A block that cannot be exposed is still within reach of every op.
    if (spillway_error_code(failed.get()) != SPILLWAY_UNIMPLEMENTED) {
      spillway_error_destroy(Guard([&] { exposures_.ExposeAll(); }));
    }
    Check(failed.release());
  }
  outsiders_.Clear();
  MakeStep(std::move(options));
  RunningSessions().push_back(this);
}

void Session::MakeStep(StepOptions options) {
  ForgetEndedTransfers();
  NoteNewStep();
  options.kind = deferral_.BeginStep(options.kind, options.size);
  // A stretch is known by the step before it.
  const bool recorded = options.kind != StepOptions::kUnrecorded;
  if (recorded) last_recorded_kind_ = options.kind;
  sites_.BeginStep(static_cast<uint64_t>(recorded ? options.kind : ~last_recorded_kind_));
  UseCurrentStream();
  step_.emplace(*this, std::move(options));
}

void Session::BeginLimit(CallerId caller, bool seals_strictly) {
  if (Limit::session() != nullptr || ThisThreadWorksForAStep()) {
    Refuse("a limit cannot begin inside an offloaded step, or another limit");
  }
  callers_.AwaitTurn(caller);
  if (!step_) BeginStep({.seals_strictly = seals_strictly});
  Limit::Begin(*this, device_, smallest_bytes_);
}

void Session::EndLimit() {
  if (Limit::session() != this) return;
  Limit::End();
  if (callers_.empty()) EndStep(/*abort=*/false);
}

void Session::TakeInOtherThreads(CallerId caller) {
  if (Limit::session() != nullptr) return;
  limiting_caller_ = caller;
  Limit::Begin(*this, device_, smallest_bytes_);
}

bool Session::Cut(std::optional<StepOptions> next) {
  if (!step_ || inherited()) return false;
  if (next && next->kind != StepOptions::kUnrecorded && Limit::session() == this) {
    Limit::SetLeader(next->thread);
  }
  return std::exchange(next_step_, std::move(next)).has_value();
}

void Session::TakeCut() {
  if (!next_step_) return;
  RefuseStepInGraph(device_);
  // If this fails, the cut is still to be taken.
  CatchUp();
  // Other threads run during these waits, and may do all that follows themselves.
  while (step_ && !step_->collectives().empty()) Step::Finish(*this, step_->collectives().Oldest());
  if (!step_ || !next_step_) return;
  StepOptions options = *std::exchange(next_step_, std::nullopt);
  if (step_->seals_strictly() && !options.seals_strictly) RelaxSeals();
  Error failed(Guard([&] { step_->End(/*abort=*/false); }));
  outsiders_.ForgetPastIfCheap();
  MakeStep(std::move(options));
  Check(failed.release());
}

bool Session::FinishWorkOn(const c10::StorageImpl& storage) {
  CatchUp();
  const auto collective = step_ ? step_->collectives().Using(&storage) : nullptr;
  if (collective != nullptr) Step::Finish(*this, collective);
  return collective == nullptr;
}

void Session::RelaxSeals() {
  step_->RelaxSeals();
  if (next_step_) next_step_->seals_strictly = false;
  for (const auto& [storage, block] : AwakeBlocks()) {
    if (block->exposed_at() == nullptr && MemoryOf(*storage).get() == nullptr) block->Seal(false);
  }
}

void Session::UseCurrentStream() {
  const std::optional<c10::Stream> current = platform_.CurrentStream(device_);
  if (current == stream_) return;
  spillway_stream* wrapped = nullptr;
  Check(spillway_stream_wrap(runtime_device_.get(), platform_.NativeStream(*current), &wrapped));
  runtime_stream_.reset(wrapped);
  stream_ = current;
}

void Session::Leave(CallerId caller, bool abort) {
  if (inherited() || !callers_.Remove(caller)) return;
  if (limiting_caller_ == caller) {
    limiting_caller_.reset();
    Limit::End();
  }
  if (callers_.empty() && Limit::session() != this) EndStep(abort);
}

void Session::EndStep(bool abort) {
  next_step_.reset();
  Error failed(Guard([&] { step_->End(abort); }));
  step_.reset();
  std::erase(RunningSessions(), this);
  Error not_exposed(Guard([&] { exposures_.ExposeAll(); }));
  Check(failed ? failed.release() : not_exposed.release());
}

size_t Session::outside_allowance_bytes() const {
  return std::max(budget_bytes_ / kAllowedPartsInBudget, kLeastAllowanceBytes);
}

void Session::NoteDisturbedStep(const char* cause) {
  ++disturbed_steps_;
  fallback_ = cause;
}

spillway_counters Session::counters() const {
  spillway_counters counters;
  Check(spillway_eager_get_counters(eager(), &counters, sizeof(counters)));
  return counters;
}

Usage Session::usage() {
  const spillway_counters all = counters();
  if (whole_program_) outsiders_.ForgetPastIfCheap();
  return {.planned_steps = all.planned_steps,
          .on_demand_steps = all.on_demand_steps + disturbed_steps_,
          .fitting_steps = all.fitting_steps,
          .plans_made = all.plans_made,
          .recomputed_ops = all.recomputed_ops,
          .deferred_ops = deferred_ops_,
          .sliced_ops = sliced_ops_,
          .budget_bytes = static_cast<int64_t>(budget_bytes_),
          .peak_device_bytes = all.peak_device_bytes,
          .host_bytes = all.host_bytes,
          .disk_bytes = all.disk_bytes,
          .checkpoint_bytes = all.file_bytes,
          .swapped_out_bytes = all.to_host.bytes + all.to_disk.bytes,
          .swapped_in_bytes = all.from_host.bytes + all.from_disk.bytes,
          .unmanaged_bytes = static_cast<int64_t>(outsiders_.bytes()),
          .peak_unmanaged_bytes = static_cast<int64_t>(outsiders_.peak_bytes()),
          .overflow_bytes = overflow_bytes_,
          .stall_us = all.stall_us,
          .predicted_step_us = all.predicted_step_us};
}

}  // namespace spillway::pytorch
