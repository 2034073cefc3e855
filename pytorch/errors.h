// Errors travel as exceptions inside this library, and enter and leave it as the C interface's.

#ifndef SPILLWAY_PYTORCH_ERRORS_H_
#define SPILLWAY_PYTORCH_ERRORS_H_

#include <c10/util/Exception.h>
#include <spillway/spillway.h>

#include <exception>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>

namespace spillway::pytorch {

template <auto kDestroy>
struct Destroyer {
  template <typename Handle>
  void operator()(Handle* handle) const {
    if constexpr (std::is_void_v<decltype(kDestroy(handle))>) {
      kDestroy(handle);
    } else {
      spillway_error_destroy(kDestroy(handle));
    }
  }
};

// A handle of the C interface.
template <typename Handle, auto kDestroy>
using Owned = std::unique_ptr<Handle, Destroyer<kDestroy>>;

using Error = Owned<spillway_error, spillway_error_destroy>;

class Failure : public std::exception {
 public:
  Failure(spillway_code code, std::string message, const char* unfit_op = "")
      : code_(code), message_(std::move(message)), unfit_op_(unfit_op) {}

  spillway_code code() const { return code_; }
  const char* what() const noexcept override { return message_.c_str(); }
  // The name of the op that does not fit the budget, if that is the failure.
  const char* unfit_op() const { return unfit_op_; }

 private:
  spillway_code code_;
  std::string message_;
  const char* unfit_op_;
};

[[noreturn]] inline void Refuse(std::string message) {
  throw Failure(SPILLWAY_UNIMPLEMENTED, std::move(message));
}

inline Failure FailureOf(const spillway_error& error) {
  return {spillway_error_code(&error), spillway_error_message(&error)};
}

[[noreturn, gnu::cold, gnu::noinline]] inline void Throw(Error error) { throw FailureOf(*error); }

inline void Check(spillway_error* result) {
  if (result != nullptr) Throw(Error(result));
}

template <typename Body>
spillway_error* Guard(Body body) {
  try {
    body();
    return nullptr;
  } catch (const Failure& failure) {
    return spillway_error_create(failure.code(), failure.what());
  } catch (const c10::Error& error) {
    return spillway_error_create(SPILLWAY_INTERNAL, error.what_without_backtrace());
  } catch (const std::exception& error) {
    return spillway_error_create(SPILLWAY_INTERNAL, error.what());
  }
}

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_ERRORS_H_
