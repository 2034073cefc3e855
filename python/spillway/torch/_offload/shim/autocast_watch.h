// Notes whether autocast is on as each op is called.
//
// PyTorch turns it off before a dispatch mode sees the op, but in a plain run it stays on within a
// kernel that has no autocast rule, and casts for the ops that this kernel calls. The state that
// PyTorch saves for modes is that of the outermost op, which may have turned it off since.

#pragma once

#include <ATen/record_function.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <cstdint>
#include <memory>
#include <utility>

namespace spillway::shim {

class AutocastWatch {
 public:
  enum Device : uint8_t { kOnCpu = 1, kOnCuda = 2 };
  static constexpr uint8_t kUnseen = 4;

  // For this thread, and for those that autograd passes its state to.
  static void Begin() {
    callback = at::addThreadLocalCallback(
        at::RecordFunctionCallback(&OnCall, &OnReturn).scopes({at::RecordScope::FUNCTION}));
  }
  static void End() {
    if (callback != 0) at::removeCallback(std::exchange(callback, 0));
  }

  // The devices for which it was on, at the call of this thread's innermost op, or kUnseen.
  static uint8_t AsCalled() { return innermost; }

 private:
  struct Outer : at::ObserverContext {
    uint8_t devices = innermost;
  };

  static uint8_t IfOn(c10::DispatchKey key, Device device) {
    return c10::impl::tls_is_dispatch_key_excluded(key) ? 0 : device;
  }

  static std::unique_ptr<at::ObserverContext> OnCall(const at::RecordFunction& op) {
    const auto now = static_cast<uint8_t>(IfOn(c10::DispatchKey::AutocastCPU, kOnCpu) |
                                          IfOn(c10::DispatchKey::AutocastCUDA, kOnCuda));
    // The call of a mode is reported too, but is no operator.
    if (now == innermost || !op.operator_name()) return nullptr;
    auto outer = std::make_unique<Outer>();
    innermost = now;
    return outer;
  }
  static void OnReturn(const at::RecordFunction& /*op*/, at::ObserverContext* outer) {
    if (outer != nullptr) innermost = static_cast<Outer*>(outer)->devices;
  }

  static inline thread_local at::CallbackHandle callback = 0;
  static inline thread_local uint8_t innermost = kUnseen;
};

}  // namespace spillway::shim
