// The calls that are inside a session's step, and those that wait for a step of their own.
//
// Calls take turns, in the order in which they came. But the one whose turn it is may be waiting
// for another, as for a thread pool, and nothing tells of that except that its ops have stopped. So
// a call joins a step that has stalled, and the step ends when the last call has left it.

#ifndef SPILLWAY_PYTORCH_CALLERS_H_
#define SPILLWAY_PYTORCH_CALLERS_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

namespace spillway::pytorch {

class Session;

// Any number that no other unfinished call has.
using CallerId = int64_t;

// All but the static functions need the op lock.
class Callers {
 public:
  // The one whose step a call has entered on this thread, if any.
  static Session* SessionOfThisThread();
  static void AfterFork();

  explicit Callers(Session& session) : session_(session) {}

  // Lets go of the op lock until the session has no step, or one that the caller is to join.
  void AwaitTurn(CallerId caller);
  // From now on this thread's ops are the step's.
  void Add(CallerId caller);
  // On any thread, since a generator may be resumed on any. False if the caller was not inside.
  bool Remove(CallerId caller);
  bool empty() const { return inside_.empty(); }

  // A thread's own session, which another thread can take from it.
  using Seat = std::shared_ptr<std::atomic<Session*>>;

 private:
  struct Inside {
    CallerId caller;
    Seat seat;
  };

  bool MayBegin(CallerId caller) const;

  Session& session_;
  std::vector<Inside> inside_;
  std::deque<CallerId> waiting_;
  // While it is inside, others join at once.
  std::optional<CallerId> stalled_;
  std::condition_variable changed_;
};

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_CALLERS_H_
