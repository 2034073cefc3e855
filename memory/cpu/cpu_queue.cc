#include "memory/cpu/cpu_queue.h"

#include <sys/prctl.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

namespace spillway {
namespace {

CpuTime Now() { return std::chrono::steady_clock::now(); }

CpuTime::duration FromMicroseconds(double microseconds) {
  // A month: far from overflow, and far longer than anyone waits. NaN counts as zero.
  constexpr double kLongestUs = 2.6e12;
  const double bounded = microseconds > 0 ? std::min(microseconds, kLongestUs) : 0;
  return std::chrono::ceil<CpuTime::duration>(std::chrono::duration<double, std::micro>(bounded));
}

}  // namespace

CpuQueue::CpuQueue(std::weak_ptr<CpuEngine> engine, size_t number, bool threaded)
    : engine_(std::move(engine)), number_(number), threaded_(threaded) {}

CpuQueue::~CpuQueue() { Join(); }

void CpuQueue::Push(CpuTask&& task) {
  task.enqueued = Now();
  bool wake = false;
  {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    enqueued_.store(enqueued() + 1, std::memory_order_release);
    // A burst of tasks pays for one wake-up.
    wake = std::exchange(worker_asleep_, false);
    if (threaded_ && !worker_.joinable()) worker_ = std::thread([this] { Work(); });
  }
  if (wake) has_work_.notify_one();
}

// This publishes wake_at_ and then reads finished_; Finish does the reverse. So one sees the other.
void CpuQueue::BlockUntil(int64_t count) {
  if (finished() >= count) return;
  std::unique_lock lock(mutex_);
  progressed_.wait(lock, [&] {
    if (finished() >= count) return true;
    wake_at_ = std::min(wake_at_.load(), count);
    return finished() >= count;
  });
}

void CpuQueue::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  has_work_.notify_one();
}

void CpuQueue::Join() {
  Close();
  if (worker_.joinable()) worker_.join();
}

bool CpuQueue::CanRunNext() {
  const std::lock_guard lock(mutex_);
  return !tasks_.empty() && tasks_.front().wait.reached();
}

void CpuQueue::RunNext() {
  std::unique_lock lock(mutex_);
  CpuTask task = std::move(tasks_.front());
  tasks_.pop_front();
  lock.unlock();
  Run(task);
}

void CpuQueue::Work() {
  // By default the kernel may add 50 microseconds to every sleep.
  prctl(PR_SET_TIMERSLACK, 1000UL);
  std::deque<CpuTask> batch;
  while (true) {
    {
      std::unique_lock lock(mutex_);
      while (tasks_.empty()) {
        if (closed_) return;
        worker_asleep_ = true;
        has_work_.wait(lock);
      }
      batch.swap(tasks_);
    }
    for (; !batch.empty(); batch.pop_front()) Run(batch.front());
  }
}

// A task is due to start when its predecessors were due to end, not when a late thread got to it.
// So after oversleeping, the next sleeps are that much shorter.
void CpuQueue::Run(CpuTask& task) {
  due_ = std::max(due_, task.enqueued);
  if (CpuQueue* const other = task.wait.queue.get()) {
    other->BlockUntil(task.wait.count);
    due_ = std::max(due_, other->DueEnd(task.wait.count).load(std::memory_order_relaxed));
  }
  CpuTime::duration worked{0};
  if (task.copy_bytes > 0 || task.run) {
    const CpuTime start = Now();
    if (task.copy_bytes > 0) {
      std::memcpy(task.copy_to, task.copy_from, static_cast<size_t>(task.copy_bytes));
    }
    if (task.run) task.run();
    // What the function owns must be gone before anyone learns that it has run.
    task.run = nullptr;
    worked = Now() - start;
  }
  const CpuTime::duration duration = FromMicroseconds(task.duration_us);
  due_ += std::max(worked, duration);
  if (threaded_ && duration > worked) std::this_thread::sleep_until(due_);
  if (task.stamp) *task.stamp = due_;
  Finish();
}

void CpuQueue::Finish() {
  const int64_t count = finished() + 1;
  DueEnd(count).store(due_, std::memory_order_relaxed);
  finished_ = count;
  if (wake_at_ > count) return;
  {
    const std::lock_guard lock(mutex_);
    wake_at_ = kNobodyWaits;
  }
  progressed_.notify_all();
}

}  // namespace spillway
