// The bodies of the functions that rehearsal/stubs.py generates. Each counts its call.

#ifndef SPILLWAY_REHEARSAL_LIBRARIES_GENERATED_H_
#define SPILLWAY_REHEARSAL_LIBRARIES_GENERATED_H_

namespace spillway::rehearsal {

// Answers "not supported", as the runtime and the driver number it.
int Refuse(const char* call);
// Succeeds, and tells the op that called it that it has done work on PyTorch's current stream.
int Compute(const char* call);
int Succeed(const char* call);

}  // namespace spillway::rehearsal

#endif  // SPILLWAY_REHEARSAL_LIBRARIES_GENERATED_H_
