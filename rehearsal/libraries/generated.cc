#include "rehearsal/libraries/generated.h"

#include "rehearsal/libraries/handles.h"
#include "rehearsal/machine/machine.h"
#include "rehearsal/machine/this_thread.h"

namespace spillway::rehearsal {

int Refuse(const char* call) {
  Enter(call);
  return static_cast<int>(Error::kNotSupported);
}

int Compute(const char* call) {
  ThreadState& thread = ThisThread();
  ++thread.launches;
  thread.launch_stream = nullptr;
  return Succeed(call);
}

int Succeed(const char* call) {
  Enter(call);
  return kSuccess;
}

}  // namespace spillway::rehearsal
