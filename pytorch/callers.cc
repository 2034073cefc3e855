#include "pytorch/callers.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <thread>
#include <utility>

#include "pytorch/errors.h"
#include "pytorch/internals.h"
#include "pytorch/interpreter.h"
#include "pytorch/op_lock.h"
#include "pytorch/session.h"

namespace spillway::pytorch {
namespace {

// To join a step that is only slow costs it no more than its plan.
constexpr std::chrono::milliseconds kStalledAfter(100);
constexpr std::chrono::milliseconds kLookEvery(10);

thread_local Callers::Seat seat_of_this_thread;

[[gnu::cold, gnu::noinline]] void LeaveSeat() {
  seat_of_this_thread.reset();
  SetThreadMark(false);
}

}  // namespace

Session* Callers::SessionOfThisThread() {
  const Seat& seat = seat_of_this_thread;
  if (seat == nullptr) return nullptr;
  Session* const session = seat->load(std::memory_order_relaxed);
  if (session == nullptr) LeaveSeat();
  return session;
}

void Callers::AfterFork() { LeaveSeat(); }

bool Callers::MayBegin(CallerId caller) const {
  const auto& unlocked = session_.unlocked_ops();
  return session_.step() == nullptr && waiting_.front() == caller &&
         unlocked.size() == unlocked.count(std::this_thread::get_id());
}

void Callers::AwaitTurn(CallerId caller) {
  waiting_.push_back(caller);
  const auto stop_waiting = c10::make_scope_exit([&] {
    std::erase(waiting_, caller);
    changed_.notify_all();
  });
  std::optional<std::pair<CallerId, int64_t>> seen;
  auto seen_since = std::chrono::steady_clock::now();
  while (!stalled_ && !MayBegin(caller)) {
    if (InterruptIsPending()) throw Failure(SPILLWAY_CANCELLED, "the step was interrupted");
    if (!empty()) {
      const std::pair progress(inside_.front().caller, session_.step()->ops());
      const auto now = std::chrono::steady_clock::now();
      if (std::exchange(seen, progress) != progress) seen_since = now;
      if (now - seen_since >= kStalledAfter) stalled_ = progress.first;
    }
    if (!stalled_) OpLock::WaitFor(changed_, kLookEvery);
  }
}

void Callers::Add(CallerId caller) {
  inside_.push_back({caller, std::make_shared<Seat::element_type>(&session_)});
  seat_of_this_thread = inside_.back().seat;
  SetThreadMark(true);
}

bool Callers::Remove(CallerId caller) {
  const auto found = std::ranges::find(inside_, caller, &Inside::caller);
  if (found == inside_.end()) return false;
  *found->seat = nullptr;
  if (found->seat == seat_of_this_thread) LeaveSeat();
  inside_.erase(found);
  if (stalled_ == caller) stalled_.reset();
  changed_.notify_all();
  return true;
}

}  // namespace spillway::pytorch
