// Errors, and the checks of arguments.

#include "c/handles.h"

#include <cxxabi.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <initializer_list>
#include <memory>
#include <new>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/option_error.h"
#include "c/spillway.h"

namespace spillway::c {
namespace {

// No struct will grow to this, so a larger size is an uninitialised one.
constexpr size_t kMaxOptionsSize = 4096;

constexpr const char* kNoMemory = "the host is out of memory";
// Reporting this one must not allocate, so it is shared and never destroyed.
spillway_error* const kOutOfMemory =  // NOLINT(misc-misplaced-const)
    new spillway_error{absl::StatusCode::kResourceExhausted, kNoMemory, kNoMemory};

spillway_error* NewError(absl::StatusCode code, std::string_view message) {
  try {
    return new spillway_error{code, std::string(message), std::string(message)};
  } catch (const std::bad_alloc&) {
    return kOutOfMemory;
  }
}

}  // namespace

spillway_error* ToError(const absl::Status& status) {
  auto error = std::make_unique<spillway_error>(
      spillway_error{status.code(), SpellError(status, OptionName), std::string(status.message()),
                     FaultOf(status)});
  if (!error->fault) return error.release();
  for (const MissingEntry& entry : error->fault->missing) {
    error->missing.push_back({OptionName(entry.option), entry.name.c_str(), entry.form.c_str()});
  }
  return error.release();
}

spillway_error* ErrorOfException() {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return kOutOfMemory;
  } catch (const std::exception& exception) {
    return NewError(absl::StatusCode::kInternal, exception.what());
  } catch (const abi::__forced_unwind&) {
    throw;  // The thread is exiting from a callback, and stopping that aborts the process.
  } catch (...) {
    return NewError(absl::StatusCode::kUnknown, "a callback threw an exception");
  }
}

absl::Status TakeStatus(spillway_error* error) {
  if (error == nullptr) return absl::OkStatus();
  absl::Status status(error->code, error->message);
  spillway_error_destroy(error);
  return status;
}

absl::Status RequirePresent(std::string_view names, std::initializer_list<bool> present) {
  for (const bool is_present : present) {
    const std::string_view name = names.substr(0, names.find(','));
    if (!is_present) return absl::InvalidArgumentError(absl::StrCat("'", name, "' is null"));
    names.remove_prefix(std::min(names.size(), name.size() + 2));
  }
  return absl::OkStatus();
}

absl::Status CheckEnum(std::string_view name, int32_t value, int32_t last) {
  if (0 <= value && value <= last) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("'", name, "' is ", value, ", but must be from 0 to ", last));
}

absl::Status CheckNumber(std::string_view noun, int32_t number, std::string_view owner,
                         size_t count) {
  if (number >= 0 && std::cmp_less(number, count)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("there is no ", noun, " ", number, ": the ", owner, " has ", count));
}

absl::Status CheckOptionsSize(const void* options, size_t size, size_t known_size) {
  if (size < sizeof(size) || size > kMaxOptionsSize || size % alignof(size_t) != 0) {
    return absl::InvalidArgumentError("the options did not start from their _init function");
  }
  const auto unknown =
      std::span(static_cast<const char*>(options), size).subspan(std::min(size, known_size));
  if (std::ranges::all_of(unknown, [](char byte) { return byte == 0; })) return absl::OkStatus();
  return absl::UnimplementedError("an option is set that Spillway " SPILLWAY_VERSION " lacks");
}

absl::StatusOr<std::vector<std::string>> ToStrings(std::string_view name,
                                                   const char* const* strings, size_t count) {
  std::vector<std::string> copies;
  for (size_t index = 0; index < count; ++index) {
    if (strings == nullptr || strings[index] == nullptr) {
      return absl::InvalidArgumentError(absl::StrCat("'", name, "[", index, "]' is null"));
    }
    copies.emplace_back(strings[index]);
  }
  return copies;
}

}  // namespace spillway::c

const char* spillway_version() { return SPILLWAY_VERSION; }

spillway_error* spillway_error_create(spillway_code code, const char* message) {
  const bool is_error = SPILLWAY_OK < code && code <= SPILLWAY_DATA_LOSS;
  return spillway::c::NewError(static_cast<absl::StatusCode>(is_error ? code : SPILLWAY_UNKNOWN),
                               message == nullptr ? "" : message);
}

spillway_code spillway_error_code(const spillway_error* error) {
  return static_cast<spillway_code>(error == nullptr ? absl::StatusCode::kOk : error->code);
}

const char* spillway_error_message(const spillway_error* error) {
  return error == nullptr ? "" : error->message.c_str();
}

void spillway_error_get_fault(const spillway_error* error, spillway_fault* fault, size_t size) {
  if (fault == nullptr) return;
  spillway_fault parts{.cause = ""};
  if (error != nullptr) {
    parts = {.option = error->fault ? spillway::OptionName(error->fault->option) : nullptr,
             .cause = error->cause.c_str(),
             .missing = error->missing.data(),
             .missing_count = error->missing.size()};
  }
  spillway::c::Fill(fault, size, parts).IgnoreError();
}

void spillway_error_destroy(spillway_error* error) {
  if (error != spillway::c::kOutOfMemory) delete error;
}
