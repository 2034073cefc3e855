// Errors travel as exceptions inside the shim, and leave it as the C interface's.

#pragma once

#include <c10/util/Exception.h>
#include <spillway/spillway.h>

#include <exception>
#include <memory>
#include <string>

namespace spillway::shim {

template <auto kDestroy>
struct Destroyer {
  template <typename Handle>
  void operator()(Handle* handle) const {
    kDestroy(handle);
  }
};

template <typename Handle, auto kDestroy>
using Owned = std::unique_ptr<Handle, Destroyer<kDestroy>>;

using Error = Owned<spillway_error, spillway_error_destroy>;

class Failure : public std::exception {
 public:
  Failure(spillway_code code, std::string message) : code_(code), message_(std::move(message)) {}

  spillway_code code() const { return code_; }
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  spillway_code code_;
  std::string message_;
};

inline void Check(spillway_error* result) {
  const Error error(result);
  if (error) throw Failure(spillway_error_code(result), spillway_error_message(result));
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

}  // namespace spillway::shim
