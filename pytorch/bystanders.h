// A bystander is an op that uses no managed tensor and is no part of a step, as a data loader's
// are. It runs without the op lock. The owner of that lock must still wait for bystanders before
// it takes a storage over, or borrows something of the whole process's, such as a generator.

#ifndef SPILLWAY_PYTORCH_BYSTANDERS_H_
#define SPILLWAY_PYTORCH_BYSTANDERS_H_

#include <pthread.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "pytorch/call.h"
#include "pytorch/internals.h"
#include "pytorch/interpreter.h"

namespace spillway::pytorch {

// While it exists, no operand of the call that is ordinary can become managed.
class Bystander {
 public:
  // Whether this thread is in the kernel of one of PyTorch's own ops, whose parts need no care.
  static bool InKernel() { return in_kernel; }
  static void AfterFork();

  explicit Bystander(const Call& call);
  Bystander(const Bystander&) = delete;
  Bystander& operator=(const Bystander&) = delete;
  ~Bystander();

 private:
  static inline thread_local bool in_kernel = false;

  const bool is_aten_;
  const bool draws_;
  // Another library's op may wait for anything, so nothing can wait for it.
  std::vector<Storage> barred_;
};

// Waits for the bystanders that have begun. Needs the op lock.
void WaitForBystanders();

// Keeps bystanders and Python code from running on other threads. Needs the op lock. One from all
// ops may have others inside it.
class Solitude {
 public:
  enum class From : uint8_t { kRandomOps, kAllOps };

  [[gnu::noinline]] explicit Solitude(From from);
  Solitude(const Solitude&) = delete;
  Solitude& operator=(const Solitude&) = delete;
  [[gnu::noinline]] ~Solitude();

 private:
  pthread_rwlock_t* gate_ = nullptr;  // Null inside another.
  std::optional<WithGil> in_python_;
};

// For code that has the GIL, before any op is intercepted: returns once no other thread of the
// process is at work, or after some seconds.
void WaitUntilOthersIdle();

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_BYSTANDERS_H_
