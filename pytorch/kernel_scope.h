// The thread's state for a kernel that runs in a step.

#ifndef SPILLWAY_PYTORCH_KERNEL_SCOPE_H_
#define SPILLWAY_PYTORCH_KERNEL_SCOPE_H_

#include <ATen/autocast_mode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <atomic>

#include "pytorch/internals.h"
#include "pytorch/operator.h"

namespace spillway::pytorch {

class KernelScope {
 public:
  // Whether another library's kernel is running. It may be waiting for any thread.
  static bool AnyIsForeign() { return foreign_kernels.load(std::memory_order_relaxed) > 0; }

  explicit KernelScope(const Operator& op)
      : is_foreign_(!op.is_aten),
        hides_mark_(!op.is_aten && HasThreadMark()),
        hides_casts_((!op.is_aten || Autocasts()) && at::autocast::is_autocast_cache_enabled()) {
    if (is_foreign_) ++foreign_kernels;
    // Threads that take over this one's state, as gloo's do, are not the step's.
    if (hides_mark_) SetThreadMark(false);
    // What autocast has cached is no operand of the op, and what it would cache outlives the op.
    if (hides_casts_) at::autocast::set_autocast_cache_enabled(false);
  }
  KernelScope(const KernelScope&) = delete;
  KernelScope& operator=(const KernelScope&) = delete;
  ~KernelScope() {
    if (hides_casts_) at::autocast::set_autocast_cache_enabled(true);
    if (hides_mark_) SetThreadMark(true);
    if (is_foreign_) --foreign_kernels;
  }

 private:
  // PyTorch's own kernels never turn it on.
  static bool Autocasts() {
    constexpr c10::DispatchKeySet kKeys(
        {c10::DispatchKey::AutocastCPU, c10::DispatchKey::AutocastCUDA});
    return !c10::impl::tls_local_dispatch_key_set().excluded_.isSupersetOf(kKeys);
  }

  static inline std::atomic<int> foreign_kernels = 0;

  const bool is_foreign_;
  const bool hides_mark_;
  const bool hides_casts_;
};

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_KERNEL_SCOPE_H_
