#include "rehearsal/machine/this_thread.h"

#include "rehearsal/machine/machine.h"

namespace spillway::rehearsal {

ThreadState& ThisThread() {
  thread_local ThreadState state;
  return state;
}

int RuntimeGpu(Machine& machine) {
  ThreadState& thread = ThisThread();
  if (!thread.gpu().has_value()) {
    machine.CreateContext(0);
    thread.SetContext(0);
  }
  return *thread.gpu();
}

Error Launch(Machine& machine, int gpu, void* stream) {
  Stream* const found = machine.FindStream(stream, gpu);
  if (found == nullptr || found->gpu != gpu) return Error::kInvalidHandle;
  ThreadState& thread = ThisThread();
  ++thread.launches;
  thread.launch_stream = found;
  thread.launch = machine.Enqueue(*found);
  if (thread.op_depth == 0) ++machine.ledger().counters.unobserved_launches;
  return Error::kNone;
}

}  // namespace spillway::rehearsal
