#include "importers/onnx/isolate.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstring>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/bytes.h"
#include "base/option_error.h"
#include "proto/file.h"

namespace spillway::importer {
namespace {

constexpr rlim_t kMaxProcessorSeconds = 600;

// Shared between the two processes, and read by the parent only after the child has ended. Unlike
// a pipe, it is not held open by the children of other threads.
struct Mailbox {
  bool finished = false;
  absl::StatusCode code = absl::StatusCode::kOk;
  // The reply is the result or the error's message, and then the error's fault, if it has one.
  size_t length = 0;
  size_t fault_length = 0;
  std::array<char, 1024> place{};
};

// The reply follows the mailbox. Only the pages that it touches take memory.
constexpr size_t kSharedBytes = sizeof(Mailbox) + kMaxFileBytes;

absl::Status CannotStart() {
  return absl::UnavailableError("cannot start a process for ONNX's shape inference: " +
                                std::generic_category().message(errno));
}

[[noreturn]] void Serve(absl::FunctionRef<absl::StatusOr<std::string>(ReportPlace)> work,
                        Mailbox& mailbox, char* reply) {
  // The parent's crash handlers and core dumps are for the parent's crashes.
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) std::signal(signal, SIG_DFL);
  const rlimit no_core{0, 0};
  const rlimit processor{kMaxProcessorSeconds, kMaxProcessorSeconds};
  setrlimit(RLIMIT_CORE, &no_core);
  setrlimit(RLIMIT_CPU, &processor);
  try {
    const absl::StatusOr<std::string> result = work([&](std::string_view place) {
      mailbox.place[place.copy(mailbox.place.data(), mailbox.place.size() - 1)] = '\0';
    });
    mailbox.code = result.status().code();
    mailbox.length = (result.ok() ? *result : result.status().message()).copy(reply, kMaxFileBytes);
    if (const std::optional<OptionFault> fault = FaultOf(result.status())) {
      mailbox.fault_length =
          EncodeFault(*fault).copy(reply + mailbox.length, kMaxFileBytes - mailbox.length);
    }
    mailbox.finished = true;
  } catch (...) {
    _exit(1);  // The child must never unwind into its copy of the caller.
  }
  _exit(0);
}

}  // namespace

absl::StatusOr<std::string> RunIsolated(
    absl::FunctionRef<absl::StatusOr<std::string>(ReportPlace)> work) {
  void* shared = mmap(nullptr, kSharedBytes, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (shared == MAP_FAILED) return CannotStart();
  const absl::Cleanup unmap = [&] { munmap(shared, kSharedBytes); };
  Mailbox& mailbox = *new (shared) Mailbox();
  char* reply = static_cast<char*>(shared) + sizeof(Mailbox);

  const pid_t child = fork();
  if (child < 0) return CannotStart();
  if (child == 0) Serve(work, mailbox, reply);
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (!mailbox.finished) {
    return absl::InvalidArgumentError(
        absl::StrCat(mailbox.place.data(), ": shape inference crashed (",
                     WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "out of memory",
                     "); the node is probably malformed"));
  }
  std::string text(reply, mailbox.length);
  if (mailbox.code == absl::StatusCode::kOk) return text;
  absl::Status error(mailbox.code, text);
  if (mailbox.fault_length == 0) return error;
  return WithFault(error, DecodeFault({reply + mailbox.length, mailbox.fault_length}));
}

}  // namespace spillway::importer
