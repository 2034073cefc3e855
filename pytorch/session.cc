#include "pytorch/session.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "pytorch/internals.h"
#include "pytorch/interpreter.h"
#include "pytorch/transfers.h"

namespace spillway::pytorch {
namespace {

constexpr int32_t kPlansKept = 8;

std::vector<Session*>& RunningSessions() {
  static auto* const running = new std::vector<Session*>();
  return *running;
}

}  // namespace

std::span<Session* const> Session::Running() { return RunningSessions(); }

void Session::AfterFork() {
  RunningSessions().clear();
  Callers::AfterFork();
}

Session::Session(const SessionOptions& options)
    : device_(options.device),
      platform_(Platform::Of(device_)),
      budget_bytes_(options.budget_bytes),
      smallest_bytes_(options.smallest_bytes),
      recomputes_(options.recompute) {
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
  all.on_fallback = [](void* session, const char* cause) {
    static_cast<Session*>(session)->fallback_ = cause;
  };
  all.context = this;
  all.max_plans = kPlansKept;
  spillway_eager* eager = nullptr;
  Check(spillway_eager_create(runtime_device_.get(), &all, &eager));
  eager_.reset(eager);
}

void Session::Enter(CallerId caller, StepOptions options) {
  if (OfThisThread() != nullptr) {
    throw Failure(SPILLWAY_FAILED_PRECONDITION, "the last step has not ended");
  }
  callers_.AwaitTurn(caller);
  if (step_) {
    step_->Share();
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
  ForgetEndedTransfers();
  UseCurrentStream();
  unmanaged_.clear();
  fallback_.clear();
  step_.emplace(*this, std::move(options));
  RunningSessions().push_back(this);
}

void Session::RelaxSeals() {
  step_->RelaxSeals();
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
  if (inherited() || !callers_.Remove(caller) || !callers_.empty()) return;
  Error failed(Guard([&] { step_->End(abort); }));
  step_.reset();
  std::erase(RunningSessions(), this);
  Error not_exposed(Guard([&] { exposures_.ExposeAll(); }));
  Check(failed ? failed.release() : not_exposed.release());
}

Usage Session::usage() const {
  spillway_counters counters;
  Check(spillway_eager_get_counters(eager(), &counters, sizeof(counters)));
  Usage usage = {.planned_steps = counters.planned_steps,
                 .on_demand_steps = counters.on_demand_steps,
                 .plans_made = counters.plans_made,
                 .recomputed_ops = counters.recomputed_ops,
                 .peak_device_bytes = counters.peak_device_bytes,
                 .host_bytes = counters.host_bytes,
                 .disk_bytes = counters.disk_bytes,
                 .swapped_out_bytes = counters.to_host.bytes + counters.to_disk.bytes,
                 .swapped_in_bytes = counters.from_host.bytes + counters.from_disk.bytes,
                 .unmanaged_bytes = 0,
                 .overflow_bytes = overflow_bytes_,
                 .stall_us = counters.stall_us,
                 .predicted_step_us = counters.predicted_step_us};
  for (const auto& [storage, bytes] : unmanaged_) {
    usage.unmanaged_bytes += static_cast<int64_t>(bytes);
  }
  return usage;
}

}  // namespace spillway::pytorch
