#include "pytorch/op_memory.h"

#include <ATen/Context.h>
#include <c10/util/Exception.h>
#include <pthread.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <unordered_map>
#include <utility>

namespace spillway::pytorch {
namespace {

// An allocation that has been large is managed down to this part of the smallest size.
constexpr size_t kMostShrinkage = 32;
constexpr size_t kMostTrialBytes = 4 << 20;

// Deleters run under the GIL, so the mutex is never locked across a call that can take the GIL.
struct OutstandingMemory {
  static OutstandingMemory& Get() {
    static auto* const outstanding = new OutstandingMemory();
    return *outstanding;
  }

  [[gnu::cold, gnu::noinline]] OutstandingMemory() {
    const auto unlock = [] { Get().mutex.unlock(); };
    pthread_atfork([] { Get().mutex.lock(); }, unlock, unlock);
  }

  std::mutex mutex;
  OpMemory* open = nullptr;
  // The handle is null for one that the runtime has already taken back.
  std::unordered_map<const void*, TensorHandle> strays;
};

thread_local OpMemory* memory_of_this_thread = nullptr;

bool Erase(OpMemory::Addresses& addresses, void* address) {
  auto* const found = std::ranges::find(addresses, address);
  if (found == addresses.end()) return false;
  addresses.erase(found);
  return true;
}

}  // namespace

OpMemory::OpMemory(const Options& options) : options_(options) { memory_of_this_thread = this; }

OpMemory::~OpMemory() {
  memory_of_this_thread = nullptr;
  if (restores_onednn_) [[unlikely]]
    at::globalContext().setUserEnabledMkldnn(true);
  if (published_) Withdraw();
}

[[gnu::noinline]] void OpMemory::Withdraw() {
  OutstandingMemory& outstanding = OutstandingMemory::Get();
  const std::lock_guard lock(outstanding.mutex);
  outstanding.open = nullptr;
  for (void* const address : loose_) outstanding.strays[address] = nullptr;
}

bool OpMemory::IsOpenOnThisThread() { return memory_of_this_thread != nullptr; }

[[gnu::hot, gnu::flatten]] void* OpMemory::AllocateIfInOp(c10::Device device, size_t bytes) {
  OpMemory* const memory = memory_of_this_thread;
  const bool ours =
      memory != nullptr && device == memory->options_.device && memory->IsToServe(bytes);
  return ours ? memory->Allocate(bytes) : nullptr;
}

bool OpMemory::IsToServe(size_t bytes) {
  const size_t smallest_bytes = options_.smallest_bytes;
  if (!IsManagedSize(bytes, std::max<size_t>(smallest_bytes / kMostShrinkage, 1))) return false;
  const uint32_t bit = std::exchange(next_bit_, next_bit_ << 1U);
  if (bytes >= smallest_bytes) *options_.large_allocations |= bit != 0 ? bit : 1U << 31U;
  return bytes >= smallest_bytes || (*options_.large_allocations & bit) != 0;
}

// A matrix product takes a refusal of memory for a fault, and turns oneDNN off.
void OpMemory::NoteRefusal() { restores_onednn_ |= at::globalContext().userEnabledMkldnn(); }

// Some kernels complain of a refusal, so a trial is stopped only if it would take much.
[[gnu::cold, gnu::noinline]] void OpMemory::StopTrialIfLarge(size_t bytes) {
  if (bytes <= kMostTrialBytes) return;
  NoteRefusal();
  TORCH_CHECK(false, "the op needs room in the budget");
}

[[gnu::cold, gnu::noinline]] void OpMemory::OverflowOrRefuse(size_t bytes, Error refusal) {
  if (options_.shortage == Shortage::kOverflow) {
    overflow_bytes_ += static_cast<int64_t>(bytes);
    return;
  }
  failure_ = FailureOf(*refusal);
  NoteRefusal();
  TORCH_CHECK(options_.shortage == Shortage::kOutOfMemory, failure_->what());
  TORCH_CHECK_WITH(OutOfMemoryError, false, failure_->what());
}

void* OpMemory::Allocate(size_t bytes) {
  if (options_.shortage == Shortage::kTrial) {
    StopTrialIfLarge(bytes);
    return nullptr;
  }
  FlushFrees();
  void* address = nullptr;
  if (Error refusal{spillway_eager_allocate(options_.eager, RoomFor(bytes), &address)}) {
    OverflowOrRefuse(bytes, std::move(refusal));
    return nullptr;
  }
  OutstandingMemory& outstanding = OutstandingMemory::Get();
  const std::lock_guard lock(outstanding.mutex);
  outstanding.open = this;
  published_ = true;
  loose_.push_back(address);
  return address;
}

bool OpMemory::FreeIfOurs(void* address) {
  TensorHandle stray;  // Destroyed without the mutex.
  OutstandingMemory& outstanding = OutstandingMemory::Get();
  const std::lock_guard lock(outstanding.mutex);
  if (outstanding.open != nullptr && Erase(outstanding.open->loose_, address)) {
    outstanding.open->freed_.push_back(address);
    outstanding.open->any_freed_.store(true, std::memory_order_release);
    return true;
  }
  auto node = outstanding.strays.extract(address);
  if (node) stray = std::move(node.mapped());
  return !node.empty();
}

void OpMemory::FlushFrees() {
  if (any_freed_.load(std::memory_order_acquire)) [[unlikely]]
    ReportFrees();
}

[[gnu::noinline]] void OpMemory::ReportFrees() {
  std::unique_lock lock(OutstandingMemory::Get().mutex);
  any_freed_ = false;
  const Addresses freed = std::exchange(freed_, {});
  lock.unlock();
  for (void* const address : freed) Check(spillway_eager_free(options_.eager, address));
}

OpMemory::Addresses OpMemory::Loose() {
  FlushFrees();
  if (!published_) return {};
  const std::lock_guard lock(OutstandingMemory::Get().mutex);
  return loose_;
}

TensorHandle OpMemory::Keep(void* address) {
  spillway_tensor* tensor = nullptr;
  Check(spillway_eager_keep(options_.eager, address, /*in_place=*/false, &tensor));
  OutstandingMemory& outstanding = OutstandingMemory::Get();
  const std::lock_guard lock(outstanding.mutex);
  Erase(loose_, address);
  if (loose_.empty()) {
    outstanding.open = nullptr;
    published_ = false;
  }
  return TensorHandle(tensor);
}

[[gnu::cold, gnu::noinline]] void OpMemory::KeepAsStray(void* address) {
  spillway_tensor* tensor = nullptr;
  Check(spillway_eager_keep(options_.eager, address, /*in_place=*/true, &tensor));
  TensorHandle handle(tensor);
  OutstandingMemory& outstanding = OutstandingMemory::Get();
  const std::lock_guard lock(outstanding.mutex);
  // Another thread may have freed it since it was seen to be loose.
  if (Erase(loose_, address)) outstanding.strays[address] = std::move(handle);
}

}  // namespace spillway::pytorch
