#include "pytorch/interpreter.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <cstddef>
#include <cstdint>

#include "pytorch/internals.h"

// Declared here so that users need no Python headers, and weak so that tests need no Python.
extern "C" {
[[gnu::weak, gnu::visibility("default")]] int PyGILState_Check();
[[gnu::weak, gnu::visibility("default")]] void* PyEval_SaveThread();
[[gnu::weak, gnu::visibility("default")]] void PyEval_RestoreThread(void* state);
[[gnu::weak, gnu::visibility("default")]] int PyType_IsSubtype(void* type, void* base);
[[gnu::weak, gnu::visibility("default")]] int PyGILState_Ensure();
[[gnu::weak, gnu::visibility("default")]] void PyGILState_Release(int state);
[[gnu::weak, gnu::visibility("default")]] void* PyGILState_GetThisThreadState();
[[gnu::weak, gnu::visibility("default")]] int PyOS_InterruptOccurred();
[[gnu::weak, gnu::visibility("default")]] void PyErr_SetInterrupt();
}

namespace spillway::pytorch {
namespace {

void* parameter_type = nullptr;
size_t offset_of_type = 0;

}  // namespace

WithoutGil::WithoutGil() {
  if (&PyGILState_Check != nullptr && PyGILState_Check() != 0) state_ = PyEval_SaveThread();
}

WithoutGil::~WithoutGil() noexcept(false) {
  if (state_ != nullptr) PyEval_RestoreThread(state_);
}

WithGil::WithGil() {
  if (&PyGILState_Ensure != nullptr) state_ = PyGILState_Ensure();
}

WithGil::~WithGil() {
  if (&PyGILState_Release != nullptr) PyGILState_Release(state_);
}

[[gnu::noinline]] bool IsPythonThread() {
  return &PyGILState_GetThisThreadState == nullptr || PyGILState_GetThisThreadState() != nullptr;
}

// The handler itself cannot run here, in the middle of an op.
bool InterruptIsPending() {
  if (&PyOS_InterruptOccurred == nullptr) return false;
  const WithGil in_python;
  if (PyOS_InterruptOccurred() == 0) return false;
  PyErr_SetInterrupt();
  return true;
}

void SetParameterType(void* type, size_t type_offset) {
  parameter_type = type;
  offset_of_type = type_offset;
}

// The tensor keeps its object alive, and that its type.
bool IsParameter(const c10::TensorImpl& tensor) {
  const auto* const object = reinterpret_cast<const std::byte*>(PythonObjectOf(tensor));
  if (object == nullptr || parameter_type == nullptr) return false;
  void* const type = *reinterpret_cast<void* const*>(object + offset_of_type);
  return PyType_IsSubtype(type, parameter_type) != 0;
}

// An exception of an op that is written in Python passes through PyTorch with its type intact.
[[gnu::cold, gnu::noinline]] void Raise(const Failure& failure) {
  if (const auto op = c10::Dispatcher::singleton().findSchema({"spillway::raise_error", ""})) {
    c10::Stack arguments = {static_cast<int64_t>(failure.code()), failure.what(),
                            failure.unfit_op()};
    op->redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &arguments);
  }
  throw Failure(failure);
}

}  // namespace spillway::pytorch
