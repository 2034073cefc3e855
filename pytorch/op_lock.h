// The one lock over all sessions, and over where their storages point. An op that uses a managed
// tensor runs under it, whatever its thread. So an op that finds the lock owned by its own thread
// is part of another's kernel, or of this library's own work, and is passed on untouched.

#ifndef SPILLWAY_PYTORCH_OP_LOCK_H_
#define SPILLWAY_PYTORCH_OP_LOCK_H_

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>

#include "pytorch/interpreter.h"

namespace spillway::pytorch {

class OpLock {
 public:
  // Lets go of the lock for a wait. Any session may have changed by the time it is back.
  class Pause {
   public:
    Pause() { Unlock(); }
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause() { Lock(); }
  };

  OpLock() : outermost_(!owned()) {
    if (outermost_) Lock();
  }
  OpLock(const OpLock&) = delete;
  OpLock& operator=(const OpLock&) = delete;
  ~OpLock() {
    if (outermost_) Unlock();
  }

  // By this thread.
  static bool owned() { return owned_here; }

  // Like a Pause, for a thread that does not have the GIL.
  static void WaitFor(std::condition_variable& signal, std::chrono::milliseconds longest) {
    std::unique_lock lock(mutex, std::adopt_lock);
    signal.wait_for(lock, longest);
    lock.release();
  }

  // In a forked child, where the thread that had the lock may not exist.
  static void AfterFork() {
    if (!owned()) std::construct_at(&mutex);
  }

 private:
  static void Lock() {
    if (!mutex.try_lock()) [[unlikely]] {
      const WithoutGil waiting;
      mutex.lock();
    }
    owned_here = true;
  }
  static void Unlock() {
    owned_here = false;
    mutex.unlock();
  }

  static inline std::mutex mutex;
  static inline thread_local bool owned_here = false;
  const bool outermost_;
};

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_OP_LOCK_H_
