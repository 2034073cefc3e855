// Serves the allocations of the op that is running on this thread from the session's arena.

#pragma once

#include <c10/util/Exception.h>
#include <spillway/eager.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "block.h"
#include "errors.h"
#include "platform.h"

namespace spillway::shim {

// Whole pages keep every tensor aligned for direct I/O.
inline int64_t RoomFor(size_t bytes) {
  constexpr size_t kPage = 4096;
  return static_cast<int64_t>((bytes + kPage - 1) / kPage * kPage);
}

class OpMemory {
 public:
  // What a request that finds no room comes to.
  enum class Shortage : uint8_t {
    kOverflow,     // PyTorch serves it, outside the budget.
    kFail,         // The op fails, even if its kernel recovers from the error.
    kOutOfMemory,  // cuDNN answers this one by choosing another algorithm, with other bits.
  };

  struct Options {
    spillway_eager* eager;
    Platform* platform;
    c10::Device device;
    size_t smallest;
    Shortage shortage;
  };

  explicit OpMemory(const Options& options) : options_(options) {
    options_.platform->BeginIntercepting();
    current = this;
  }
  OpMemory(const OpMemory&) = delete;
  OpMemory& operator=(const OpMemory&) = delete;
  // Whatever is still loose is forgotten, so that freeing it later does nothing.
  ~OpMemory() {
    current = nullptr;
    options_.platform->EndIntercepting();
    for (void* const address : Loose()) Disown(address, nullptr);
  }

  void* Allocate(c10::Device device, size_t bytes) {
    if (paused || bytes < options_.smallest || device != options_.device) return nullptr;
    FlushFrees();
    void* address = nullptr;
    try {
      Check(spillway_eager_allocate(options_.eager, RoomFor(bytes), &address));
    } catch (const Failure& failure) {
      if (options_.shortage == Shortage::kOverflow) {
        overflow_bytes_ += static_cast<int64_t>(bytes);
        return nullptr;
      }
      failure_ = failure;
      TORCH_CHECK(options_.shortage == Shortage::kOutOfMemory, failure.what());
      TORCH_CHECK_WITH(OutOfMemoryError, false, failure.what());
    }
    const std::lock_guard lock(Registry::Get().mutex);
    loose_.push_back(address);
    Owners()[address] = this;
    return address;
  }

  // From any thread. The runtime hears of it on the op's own.
  static bool FreeIfOurs(void* address) {
    TensorHandle stray;
    const std::lock_guard lock(Registry::Get().mutex);
    if (auto owner = Owners().extract(address)) {
      std::erase(owner.mapped()->loose_, address);
      owner.mapped()->freed_.push_back(address);
      return true;
    }
    auto node = Registry::Get().strays.extract(address);
    if (node) stray = std::move(node.mapped());
    return !node.empty();
  }

  void FlushFrees() {
    std::unique_lock lock(Registry::Get().mutex);
    const std::vector<void*> freed = std::exchange(freed_, {});
    lock.unlock();
    for (void* const address : freed) Check(spillway_eager_free(options_.eager, address));
  }

  // What is neither freed nor kept, in the order in which it was allocated.
  std::vector<void*> Loose() const {
    const std::lock_guard lock(Registry::Get().mutex);
    return loose_;
  }

  // The caller sees to it that PyTorch never frees the address.
  TensorHandle Keep(void* address) {
    TensorHandle tensor = KeepInRuntime(address, /*in_place=*/false);
    const std::lock_guard lock(Registry::Get().mutex);
    Owners().erase(address);
    std::erase(loose_, address);
    return tensor;
  }

  void KeepAsStray(void* address) { Disown(address, KeepInRuntime(address, /*in_place=*/true)); }

  const std::optional<Failure>& failure() const { return failure_; }
  bool must_fail() const { return failure_ && options_.shortage == Shortage::kFail; }
  int64_t overflow_bytes() const { return overflow_bytes_; }

  static inline thread_local OpMemory* current = nullptr;
  // For Spillway's own allocations, which are no part of the op.
  bool paused = false;

 private:
  // Guarded by the registry's mutex, as are `loose_` and `freed_`.
  static std::unordered_map<void*, OpMemory*>& Owners() {
    static auto* const owners = new std::unordered_map<void*, OpMemory*>();
    return *owners;
  }

  TensorHandle KeepInRuntime(void* address, bool in_place) const {
    spillway_tensor* tensor = nullptr;
    Check(spillway_eager_keep(options_.eager, address, in_place, &tensor));
    return TensorHandle(tensor);
  }

  void Disown(void* address, TensorHandle tensor) {
    const std::lock_guard lock(Registry::Get().mutex);
    std::erase(loose_, address);
    if (Owners().erase(address) > 0) Registry::Get().strays[address] = std::move(tensor);
  }

  const Options options_;
  std::vector<void*> loose_;
  std::vector<void*> freed_;
  std::optional<Failure> failure_;
  int64_t overflow_bytes_ = 0;
};

inline void* AllocateInOp(c10::Device device, size_t bytes) {
  return OpMemory::current != nullptr ? OpMemory::current->Allocate(device, bytes) : nullptr;
}

inline bool FreeIfOurs(void* address) { return OpMemory::FreeIfOurs(address); }

}  // namespace spillway::shim
