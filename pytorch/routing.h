// Decides, for each call of an op in the process, whose it is:
//
//   inside another op's kernel                                            straight on
//   on a stream that captures a CUDA graph                                the graph's; see graphs.h
//   with nothing managed, outside a step                                  a bystander
//   on a step's thread or autograd's, and on its device                   the step's own op
//   under a limit, on any of Python's threads, and on its device          the same; see limit.h
//   from elsewhere, with a tensor of a running step                       a visit to that step
//   with exposed tensors                                                  between steps

#ifndef SPILLWAY_PYTORCH_ROUTING_H_
#define SPILLWAY_PYTORCH_ROUTING_H_

#include "pytorch/bystanders.h"
#include "pytorch/call.h"
#include "pytorch/op_lock.h"

namespace spillway::pytorch {

inline bool IsInKernel() { return OpLock::owned() || Bystander::InKernel(); }

// Whether this thread is in a kernel or helps one, and so works on operands that are open.
bool CallsGoStraightOn();

// For any other call of an op that needs care.
void RouteCall(const Call& call);

// For code that reaches the bytes of what it allocates: while it lasts, this thread's ops only
// visit their step. Calls of `except` remain the step's own.
class Visit {
 public:
  explicit Visit(const Operator* except = nullptr);
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit();

  // Whether this thread's calls of the op are visits.
  static bool Covers(const Operator& op);
  // The same for Python, which cannot be sure to end a scope.
  static void Set(bool lasts);

 private:
  const Visit* const outer_;
  const Operator* const except_;
};

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_ROUTING_H_
