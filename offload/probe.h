// Lets this project's own tools time each event of a planned step. It is no part of the public
// interface.
//
//   AttachProbe(*runtime, [&](const Probe& probe) { recorder.Note(probe); });

#ifndef SPILLWAY_OFFLOAD_PROBE_H_
#define SPILLWAY_OFFLOAD_PROBE_H_

#include <functional>
#include <span>

#include "memory/device.h"
#include "proto/plan.h"

namespace spillway {

class Runtime;

// The start, and then the end, of each planned op, move and swap is reported as it is enqueued.
// That moment comes once `stream` has done its work so far and the fences have completed.
struct Probe {
  PlanEvent event;
  bool ends = false;
  Stream* stream = nullptr;  // Null for file I/O, and for an op on the executor's thread.
  std::span<const Fence> after;
};

// It runs inside the call that enqueues the event, and must not call back into the runtime.
using ProbeListener = std::function<void(const Probe&)>;

void AttachProbe(Runtime& runtime, ProbeListener listener);

}  // namespace spillway

#endif  // SPILLWAY_OFFLOAD_PROBE_H_
