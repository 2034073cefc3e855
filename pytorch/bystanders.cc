#include "pytorch/bystanders.h"

#include <pthread.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <system_error>
#include <thread>

#include "pytorch/bars.h"

namespace spillway::pytorch {
namespace {

constexpr std::chrono::seconds kMostWaitForIdle(5);

// Bystanders pass them as readers, the first before the second. Busy ones cannot starve a writer.
constexpr pthread_rwlock_t kOpenGate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
pthread_rwlock_t gate_of_all = kOpenGate;
pthread_rwlock_t gate_of_random = kOpenGate;

thread_local bool alone_with_all_ops = false;

void Pass(pthread_rwlock_t& gate) {
  if (pthread_rwlock_tryrdlock(&gate) == 0) return;
  const WithoutGil waiting;
  pthread_rwlock_rdlock(&gate);
}

void Shut(pthread_rwlock_t& gate) {
  if (pthread_rwlock_trywrlock(&gate) == 0) return;
  const WithoutGil waiting;
  pthread_rwlock_wrlock(&gate);
}

bool AnotherThreadRuns() {
  std::error_code ignored;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task", ignored)) {
    std::string line;
    std::getline(std::ifstream(task.path() / "stat"), line);
    // The state follows the name, which is in parentheses and may contain any.
    const bool runs = line.rfind(") R ") != std::string::npos;
    if (runs && task.path().filename() != std::to_string(gettid())) return true;
  }
  return false;
}

}  // namespace

void Bystander::AfterFork() { gate_of_all = gate_of_random = kOpenGate; }

Bystander::Bystander(const Call& call)
    : is_aten_(call.op().is_aten), draws_(call.traits().has(kRandom)) {
  if (!is_aten_) {
    call.ForEachStorage([this](c10::StorageImpl& storage, uint8_t /*role*/) {
      Bar(*barred_.emplace_back(Retain(storage)));
    });
    return;
  }
  Pass(gate_of_all);
  if (draws_) Pass(gate_of_random);
  in_kernel = true;
}

Bystander::~Bystander() {
  for (const Storage& storage : barred_) Unbar(*storage);
  if (!is_aten_) return;
  in_kernel = false;
  if (draws_) pthread_rwlock_unlock(&gate_of_random);
  pthread_rwlock_unlock(&gate_of_all);
}

void WaitForBystanders() {
  if (alone_with_all_ops) return;
  Shut(gate_of_all);
  pthread_rwlock_unlock(&gate_of_all);
}

Solitude::Solitude(From from) {
  if (alone_with_all_ops) return;
  alone_with_all_ops = from == From::kAllOps;
  gate_ = alone_with_all_ops ? &gate_of_all : &gate_of_random;
  Shut(*gate_);
  in_python_.emplace();
}

Solitude::~Solitude() {
  if (gate_ == nullptr) return;
  alone_with_all_ops = false;
  pthread_rwlock_unlock(gate_);
}

void WaitUntilOthersIdle() {
  const auto deadline = std::chrono::steady_clock::now() + kMostWaitForIdle;
  while (AnotherThreadRuns() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace spillway::pytorch
