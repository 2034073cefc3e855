#include "memory/store/fork_watch.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <mutex>
#include <vector>

namespace spillway {
namespace {

struct ForkWatch {
  struct Child {
    int64_t forks_before = 0;
    int pipe = -1;  // If none could be made, the child counts as alive for good.
  };

  // Never destroyed, since a fork may come while the process exits.
  static ForkWatch& Get() {
    static auto* const watch = new ForkWatch();
    return *watch;
  }

  ForkWatch() {
    pthread_atfork([] { Get().Prepare(); }, [] { Get().InParent(); }, [] { Get().InChild(); });
  }

  void Prepare() {
    mutex.lock();
    ForgetEnded();
    if (pipe2(ends.data(), O_CLOEXEC) != 0) ends = {-1, -1};
    children.push_back({.forks_before = forks++, .pipe = ends[0]});
  }
  void InParent() {
    close(ends[1]);
    mutex.unlock();
  }
  void InChild() {
    for (const Child& child : children) close(child.pipe);
    children.clear();
    mutex.unlock();
  }

  void ForgetEnded() {
    std::erase_if(children, [](const Child& child) {
      pollfd hung_up = {.fd = child.pipe};
      if (poll(&hung_up, 1, 0) != 1) return false;
      close(child.pipe);
      return true;
    });
  }

  std::mutex mutex;
  int64_t forks = 0;
  std::array<int, 2> ends = {};
  std::vector<Child> children;
};

}  // namespace

int64_t ForksSoFar() {
  ForkWatch& watch = ForkWatch::Get();
  const std::lock_guard lock(watch.mutex);
  return watch.forks;
}

bool AnyChildLives(int64_t from, int64_t until) {
  if (from >= until) return false;
  ForkWatch& watch = ForkWatch::Get();
  const std::lock_guard lock(watch.mutex);
  watch.ForgetEnded();
  return std::ranges::any_of(watch.children, [&](const ForkWatch::Child& child) {
    return from <= child.forks_before && child.forks_before < until;
  });
}

int64_t ChildrenEnded() {
  ForkWatch& watch = ForkWatch::Get();
  const std::lock_guard lock(watch.mutex);
  watch.ForgetEnded();
  return watch.forks - std::ssize(watch.children);
}

}  // namespace spillway
