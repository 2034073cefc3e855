#include "benchmarks/ggml/worker.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <thread>

#include "absl/log/check.h"
#include "examples/ggml/executor.h"
#include "examples/ggml/plain_executor.h"

namespace spillway_ggml {
namespace {

struct Request {
  int count, past;
};

int64_t NumberAfter(const char* path, const std::string& label) {
  std::ifstream file(path);
  std::string word;
  while (file >> word && word != label) {
  }
  int64_t number = 0;
  QCHECK(file >> number) << path << " has no " << label;
  return number;
}

int64_t ResidentBytes(const std::string& label) {
  return NumberAfter("/proc/self/status", label) * 1024;
}

template <typename Work>
Measurement Measure(int64_t idle_bytes, const Work& work) {
  Measurement result{};
  const int64_t read = NumberAfter("/proc/self/io", "read_bytes:");
  const int64_t written = NumberAfter("/proc/self/io", "write_bytes:");
  const auto start = std::chrono::steady_clock::now();
  work(result);
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  result.read_bytes = NumberAfter("/proc/self/io", "read_bytes:") - read;
  result.written_bytes = NumberAfter("/proc/self/io", "write_bytes:") - written;
  result.peak_resident_bytes = ResidentBytes("VmHWM:") - idle_bytes;
  return result;
}

// A worker's standard input is its socket.
void Reply(const Measurement& measurement) {
  QCHECK(send(STDIN_FILENO, &measurement, sizeof measurement, 0) == sizeof measurement);
}

template <typename AnyExecutor>
void ServeWith(const Llama& llama, AnyExecutor& executor, int64_t idle_bytes) {
  Reply(Measure(idle_bytes, [&](Measurement& result) {
    llama.Attach(executor, kPromptTokens);
    if constexpr (requires { executor.budget_bytes(); }) {
      result.budget_bytes = executor.budget_bytes();
    }
  }));
  Request request{};
  while (recv(STDIN_FILENO, &request, sizeof request, MSG_WAITALL) == sizeof request) {
    std::vector<int32_t> tokens(request.count);
    for (int i = 0; i < request.count; ++i) {
      tokens[i] = (request.past + i) * 7919 % kBenchmarkShape.vocabulary;
    }
    Reply(Measure(idle_bytes, [&](Measurement& result) {
      std::ranges::copy(llama.Evaluate(executor, tokens, request.past), result.logits);
    }));
  }
}

}  // namespace

void Serve(const std::string& way, const std::string& path) {
  const int64_t idle_bytes = ResidentBytes("VmRSS:");
  const int threads = std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  const Llama llama(path, GGML_TYPE_F32);
  if (way == "plain") {
    PlainExecutor executor(threads);
    ServeWith(llama, executor, idle_bytes);
  } else {
    Executor executor({.budget = "25%",
                       .swap_directory = std::filesystem::path(path).parent_path(),
                       .threads = threads,
                       .plan = way == "planned"});
    ServeWith(llama, executor, idle_bytes);
  }
}

Worker::Worker(const std::string& way, const std::string& path) {
  int sockets[2];
  QCHECK_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets), 0);
  socket_ = sockets[0];
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, sockets[1], STDIN_FILENO);
  std::string words[] = {std::filesystem::read_symlink("/proc/self/exe"), "--worker", way, path};
  char* arguments[] = {words[0].data(), words[1].data(), words[2].data(), words[3].data(), nullptr};
  QCHECK_EQ(posix_spawn(&process_, arguments[0], &actions, nullptr, arguments, environ), 0);
  posix_spawn_file_actions_destroy(&actions);
  close(sockets[1]);
  Receive();
}

Worker::~Worker() {
  close(socket_);
  waitpid(process_, nullptr, 0);
}

void Worker::Run(int count, int past) {
  const Request request{count, past};
  QCHECK(send(socket_, &request, sizeof request, MSG_NOSIGNAL) == sizeof request);
  Receive();
}

void Worker::Receive() {
  Measurement& next = measurements_.emplace_back();
  QCHECK(recv(socket_, &next, sizeof next, MSG_WAITALL) == sizeof next) << "a worker has failed";
}

}  // namespace spillway_ggml
