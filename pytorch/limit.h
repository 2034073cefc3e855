// A limit puts the ops of every thread in one session, whose step then lasts as long as the limit.
// Python finds where the program's steps begin and end, and cuts it there.
//
// Another thread's op comes at no fixed place in a step, and would take it off its plan. So while
// one thread leads, by running steps, the others work beside it: outside the budget, if they use no
// managed tensor and keep little.
//
// Reading is safe without the op lock, and changing needs it.

#ifndef SPILLWAY_PYTORCH_LIMIT_H_
#define SPILLWAY_PYTORCH_LIMIT_H_

#include <c10/core/Device.h>

#include <atomic>
#include <cstddef>
#include <thread>

namespace spillway::pytorch {

class Session;

class Limit {
 public:
  // Null if there is none. Only the owner of the op lock may use the session.
  static Session* session() { return limited.load(std::memory_order_acquire); }
  static c10::Device device() { return limited_device.load(std::memory_order_relaxed); }
  static size_t smallest_bytes() { return smallest.load(std::memory_order_relaxed); }
  static void Begin(Session& session, c10::Device device, size_t smallest_bytes) {
    smallest = smallest_bytes;
    limited_device = device;
    SetLeader({});
    limited = &session;
  }
  static void End() { limited = nullptr; }

  // With no thread, all work in the budget.
  static void SetLeader(std::thread::id thread) { leader = thread; }
  static bool AnotherThreadLeads() {
    const std::thread::id leading = leader.load(std::memory_order_relaxed);
    return leading != std::thread::id() && leading != std::this_thread::get_id();
  }

 private:
  static inline std::atomic<Session*> limited = nullptr;
  static inline std::atomic<c10::Device> limited_device = c10::Device(c10::kCPU);
  static inline std::atomic<size_t> smallest = 0;
  static inline std::atomic<std::thread::id> leader;
};

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_LIMIT_H_
