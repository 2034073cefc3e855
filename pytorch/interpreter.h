// The little that this library needs of Python. It also works in a process that has none.

#ifndef SPILLWAY_PYTORCH_INTERPRETER_H_
#define SPILLWAY_PYTORCH_INTERPRETER_H_

#include <c10/core/TensorImpl.h>

#include <cstddef>

#include "pytorch/errors.h"

namespace spillway::pytorch {

// Lets go of the GIL, if this thread has it, for a wait on a thread that may need it.
class WithoutGil {
 public:
  [[gnu::noinline]] WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  // An interpreter that is shutting down ends the thread from here, by unwinding it.
  [[gnu::noinline]] ~WithoutGil() noexcept(false);

 private:
  void* state_ = nullptr;
};

// Keeps every other thread out of Python.
class WithGil {
 public:
  WithGil();
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil();

 private:
  int state_ = 0;
};

// False for a library's own threads, which may fill the tensors that they make through pointers.
bool IsPythonThread();

// Whether Ctrl-C waits for this thread to return to Python. It goes on waiting.
bool InterruptIsPending();

// `type` is torch.nn.Parameter, and `type_offset` is where an object names its type.
void SetParameterType(void* type, size_t type_offset);
bool IsParameter(const c10::TensorImpl& tensor);

// Throws what Python sees as the package's own exception for the failure's code.
[[noreturn]] void Raise(const Failure& failure);

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_INTERPRETER_H_
