// Checks of what a C function returns, and owners for its handles.

#ifndef SPILLWAY_TESTS_C_CALLS_H_
#define SPILLWAY_TESTS_C_CALLS_H_

#include <string>
#include <string_view>

#include "gtest/gtest.h"
#include "spillway/spillway.h"
#include "tests/proto/scratch.h"

namespace spillway {

// Destroys the error.
inline testing::AssertionResult Fails(spillway_error* error, spillway_code expected,
                                      std::string_view cause = "") {
  const spillway_code code = spillway_error_code(error);
  const std::string message = spillway_error_message(error);
  spillway_error_destroy(error);
  if (code != expected) return testing::AssertionFailure() << "code " << code << ": " << message;
  return Mentions(message, {cause});
}
inline testing::AssertionResult Ok(spillway_error* error) { return Fails(error, SPILLWAY_OK); }
inline testing::AssertionResult Invalid(spillway_error* error, std::string_view cause = "") {
  return Fails(error, SPILLWAY_INVALID_ARGUMENT, cause);
}

template <typename Handle, void (*destroy)(Handle*)>
class Owned {
 public:
  Owned() = default;
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() { destroy(handle_); }

  operator Handle*() const { return handle_; }  // NOLINT(google-explicit-constructor)
  // Destroys the handle, and gives the place for a new one.
  Handle** Reset() {
    destroy(handle_);
    handle_ = nullptr;
    return &handle_;
  }

 private:
  Handle* handle_ = nullptr;
};

using OwnedDevice = Owned<spillway_device, spillway_device_destroy>;
using OwnedGraph = Owned<spillway_graph, spillway_graph_destroy>;
using OwnedHardware = Owned<spillway_hardware, spillway_hardware_destroy>;
using OwnedPlan = Owned<spillway_plan, spillway_plan_destroy>;
using OwnedPool = Owned<spillway_pool, spillway_pool_destroy>;
using OwnedRecorder = Owned<spillway_recorder, spillway_recorder_destroy>;
using OwnedRuntime = Owned<spillway_runtime, spillway_runtime_destroy>;
using OwnedStream = Owned<spillway_stream, spillway_stream_destroy>;

template <typename Options>
Options Defaults(void (*init)(Options*, size_t)) {
  Options options;
  init(&options, sizeof(options));
  return options;
}

}  // namespace spillway

#endif  // SPILLWAY_TESTS_C_CALLS_H_
