#include "pytorch/collectives.h"

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <utility>
#include <vector>

#include "pytorch/interpreter.h"

namespace spillway::pytorch {
namespace {

// It takes microseconds, once the back end's thread has a processor.
constexpr std::chrono::milliseconds kLongestWaitToLetGo(50);
constexpr std::chrono::microseconds kPauseBetweenLooks(20);

c10::intrusive_ptr<c10::ivalue::Future> FutureOf(c10d::Work& work) {
  try {
    return work.getFuture();
  } catch (const c10::Error&) {
    return nullptr;
  }
}

// Stands between the program and the back end's work, for two reasons.
//
// A work without a future may do its last part in `wait`, and in every `wait`: gloo copies the
// result of a reduce-scatter there. Both the program and the step wait, in either order, and a
// second copy would undo what the program has written since the first.
//
// And since the program does not refer to the back end's work, its count of owners tells when the
// back end's threads have let go of it, and so of its buffers.
class WatchedWork final : public c10d::Work {
 public:
  explicit WatchedWork(c10::intrusive_ptr<c10d::Work> work)
      : Work(/*rank=*/-1, work->retrieveOpType()),
        work_(std::move(work)),
        has_future_(FutureOf(*work_) != nullptr) {}

  bool has_future() const { return has_future_; }
  bool IsLetGo() const { return work_.use_count() == 1; }

  bool wait(std::chrono::milliseconds timeout) override {
    if (has_future_) return work_->wait(timeout);
    const std::lock_guard lock(ending_);
    if (failure_) std::rethrow_exception(failure_);
    if (!outcome_) {
      const Loan::Borrower borrower;
      outcome_ = work_->wait(timeout);
    }
    return *outcome_;
  }

  // For one without a future. The buffers are not used after this, however it goes.
  void End() {
    try {
      wait(kNoTimeout);
    } catch (const std::exception&) {
      const std::lock_guard lock(ending_);
      failure_ = std::current_exception();
    }
  }

  bool isCompleted() override { return work_->isCompleted(); }
  bool isSuccess() const override { return work_->isSuccess(); }
  std::exception_ptr exception() const override { return work_->exception(); }
  std::vector<at::Tensor> result() override { return work_->result(); }
  void synchronize() override { work_->synchronize(); }
  void abort() override { work_->abort(); }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return work_->getFuture(); }
  c10::intrusive_ptr<c10::ivalue::Future> getFutureResult() override {
    return work_->getFutureResult();
  }
  float getDuration() const override { return work_->getDuration(); }
  uint64_t getSequencenumber() const override { return work_->getSequencenumber(); }

 private:
  const c10::intrusive_ptr<c10d::Work> work_;
  const bool has_future_;
  std::mutex ending_;
  std::optional<bool> outcome_;
  std::exception_ptr failure_;
};

}  // namespace

c10::intrusive_ptr<c10d::Work> WorkOf(const Call& call) {
  if (call.results().empty() || !call.results().back().isObject()) return nullptr;
  return c10::static_intrusive_pointer_cast<c10d::Work>(
      call.results().back().toObjectRef().getSlot(0).toCapsule());
}

c10::intrusive_ptr<c10d::Work> WorkOnLoan(const Call& call, c10::Device device) {
  c10::intrusive_ptr<c10d::Work> work = WorkOf(call);
  if (!work || (!device.is_cpu() && FutureOf(*work))) return work;
  work = c10::make_intrusive<WatchedWork>(std::move(work));
  call.results().back().toObjectRef().setSlot(0, c10::IValue::make_capsule(work));
  return work;
}

// A weak pointer to a work keeps its tensors alive, since it puts off the work's destructor. But a
// GPU's future is complete as soon as the work is enqueued.
std::function<bool()> WatchForEnd(const c10::intrusive_ptr<c10d::Work>& work, bool on_cpu) {
  if (const auto future = on_cpu ? FutureOf(*work) : nullptr) {
    const auto ended = std::make_shared<std::atomic<bool>>(false);
    future->addCallback([ended](c10::ivalue::Future& /*future*/) { *ended = true; });
    return [ended] { return ended->load(); };
  }
  return [weak = c10::weak_intrusive_ptr<c10d::Work>(work)] {
    const c10::intrusive_ptr<c10d::Work> alive = weak.lock();
    return !alive || alive->isCompleted();
  };
}

// Unlike the work, its future is complete while its callbacks run, and they may be what calls.
// Its failure is for the program to meet, when it waits.
void WaitFor(const c10::intrusive_ptr<c10d::Work>& work) {
  if (!work) return;
  auto* const watched = dynamic_cast<WatchedWork*>(work.get());
  if (watched != nullptr && !watched->has_future()) {
    watched->End();
  } else if (const auto future = FutureOf(*work)) {
    future->wait();
  } else {
    work->wait();  // A back end without futures has no callbacks either.
  }
}

void WaitUntilLetGo(const c10::intrusive_ptr<c10d::Work>& work) {
  const auto* const watched = dynamic_cast<const WatchedWork*>(work.get());
  if (watched == nullptr || watched->IsLetGo()) return;
  const WithoutGil for_callbacks;
  const auto deadline = std::chrono::steady_clock::now() + kLongestWaitToLetGo;
  while (!watched->IsLetGo() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(kPauseBetweenLooks);
  }
}

bool Collectives::Remove(const std::shared_ptr<Collective>& collective) {
  return std::erase(pending_, collective) > 0;
}

std::shared_ptr<Collective> Collectives::Using(const c10::StorageImpl* storage) const {
  for (const std::shared_ptr<Collective>& each : pending_) {
    for (const Operand& buffer : each->buffers) {
      if (buffer.storage.get() == storage) return each;
    }
  }
  return nullptr;
}

size_t Collectives::pinned_bytes() const {
  size_t bytes = 0;
  for (const std::shared_ptr<Collective>& each : pending_) {
    for (const Operand& buffer : each->buffers) bytes += buffer.storage->nbytes();
  }
  return bytes;
}

}  // namespace spillway::pytorch
