// What CUDA keeps for each thread, and what the op observer needs to know of it.

#ifndef SPILLWAY_REHEARSAL_MACHINE_THIS_THREAD_H_
#define SPILLWAY_REHEARSAL_MACHINE_THIS_THREAD_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "rehearsal/machine/machine.h"
#include "rehearsal/machine/order.h"

namespace spillway::rehearsal {

// Trivially destructible, since other threads' and libraries' destructors call CUDA.
struct ThreadState {
  // The GPU whose primary context is current.
  std::optional<int> gpu() const {
    return context_depth == 0 ? std::nullopt : std::optional(contexts[context_depth - 1]);
  }
  // Replaces the top of the stack, as cudaSetDevice and cuCtxSetCurrent do.
  void SetContext(int ordinal) {
    if (context_depth == 0) context_depth = 1;
    contexts[context_depth - 1] = ordinal;
  }

  std::array<int, 16> contexts = {};
  size_t context_depth = 0;
  Error last_error = Error::kNone;
  int capture_mode = 0;

  // How many observed ops the thread is inside.
  int op_depth = 0;
  int64_t launches = 0;
  // Of the latest launch. A library's stand-in does not know its stream, and leaves null.
  Stream* launch_stream = nullptr;
  Work launch;
};

ThreadState& ThisThread();

// The current GPU, as the runtime sees it: on a thread without a context it makes one on GPU 0.
int RuntimeGpu(Machine& machine);

// Notes a kernel that `gpu` launches on the stream with this handle.
Error Launch(Machine& machine, int gpu, void* stream);

}  // namespace spillway::rehearsal

#endif  // SPILLWAY_REHEARSAL_MACHINE_THIS_THREAD_H_
