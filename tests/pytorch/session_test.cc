// Steps through libtorch with no Python, so that the sanitizers see the whole library.

#include "pytorch/session.h"

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/batch_norm.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>
#include <c10/util/ScopeExit.h>

#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "gtest/gtest.h"
#include "pytorch/interception.h"
#include "pytorch/op_lock.h"
#include "pytorch/takeover.h"

// OpenMP keeps a block for each thread that has ended.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" const char* __lsan_default_suppressions() { return "leak:__kmp_allocate"; }

namespace spillway::pytorch {
namespace {

constexpr int64_t kWidth = 64;
constexpr int64_t kMatrixBytes = kWidth * kWidth * 4;

at::Tensor Filled(double value) { return at::full({kWidth, kWidth}, value, at::kFloat); }

bool SameBytes(const at::Tensor& first, const at::Tensor& second) {
  return first.nbytes() == second.nbytes() &&
         std::memcmp(first.const_data_ptr(), second.const_data_ptr(), first.nbytes()) == 0;
}

class Network {
 public:
  Network() {
    at::manual_seed(0);
    for (int layer = 0; layer < 6; ++layer) {
      weights_.push_back(at::randn({kWidth, kWidth}).div(8).requires_grad_());
    }
  }

  at::Tensor Train(int seed) {
    at::manual_seed(seed);
    at::Tensor hidden = at::randn({kWidth, kWidth});
    for (const at::Tensor& weight : weights_) {
      hidden = at::batch_norm(hidden.mm(weight), {}, {}, mean_, variance_, /*training=*/true, 0.1,
                              1e-5, /*cudnn_enabled=*/false);
      hidden = at::dropout(hidden.tanh(), 0.25, /*train=*/true);
    }
    hidden.square().mean().backward();
    const at::NoGradGuard updating;
    std::vector<at::Tensor> gradients;
    gradients.reserve(weights_.size());
    for (at::Tensor& weight : weights_) gradients.push_back(std::move(weight.mutable_grad()));
    at::_foreach_add_(weights_, gradients, -0.1);
    return hidden.detach();
  }

  bool HasBytesOf(const Network& other) const {
    return std::ranges::equal(weights_, other.weights_, SameBytes) &&
           SameBytes(mean_, other.mean_) && SameBytes(variance_, other.variance_);
  }

 private:
  std::vector<at::Tensor> weights_;
  at::Tensor mean_ = at::zeros({kWidth});
  at::Tensor variance_ = at::ones({kWidth});
};

class SessionTest : public testing::Test {
 protected:
  void Open(int64_t matrices, const char* hardware = "h100") {
    InstallInterception();
    const OpLock lock;
    session_ = std::make_shared<Session>(SessionOptions{
        .budget_bytes = matrices * kMatrixBytes, .hardware = hardware, .smallest_bytes = 4096});
  }

  void RunStep(const std::function<void()>& body) {
    {
      const OpLock lock;
      session_->Enter(/*caller=*/0, {.kind = 0});
    }
    bool failed = true;
    const auto leave = c10::make_scope_exit([&] {
      const OpLock lock;
      session_->Leave(/*caller=*/0, failed);
    });
    body();
    failed = false;
  }

  // Returns the usage.
  Usage TrainTwins() {
    Network plain;
    Network offloaded;
    for (int seed = 0; seed < 5; ++seed) {
      at::Tensor result;
      RunStep([&] { result = offloaded.Train(seed); });
      EXPECT_TRUE(SameBytes(result, plain.Train(seed)));
      EXPECT_TRUE(offloaded.HasBytesOf(plain));
    }
    return session_->usage();
  }

  // Pushes everything else out of the arena.
  static void Crowd() {
    std::vector<at::Tensor> crowd(16);
    for (at::Tensor& each : crowd) each = Filled(-1);
  }

  std::shared_ptr<Session> session_;
};

TEST_F(SessionTest, SwapsWithThePlainBytes) {
  Open(12);
  const Usage usage = TrainTwins();
  EXPECT_EQ(usage.planned_steps, 3);
  EXPECT_GT(usage.swapped_in_bytes, 0);
  EXPECT_LE(usage.peak_device_bytes, 12 * kMatrixBytes);
}

TEST_F(SessionTest, RecomputesWithThePlainBytes) {
  Open(20, "h100-pcie5@1MB/s");
  EXPECT_GT(TrainTwins().recomputed_ops, 0);
}

TEST_F(SessionTest, AnotherThreadReadsAndWritesWhileAStepRuns) {
  Open(8);
  at::Tensor shared;
  at::Tensor seen;
  RunStep([&] {
    shared = Filled(3);
    Crowd();
    std::thread visitor([&] { seen = shared.add_(1).mul(2); });
    Crowd();
    visitor.join();
  });
  EXPECT_TRUE(SameBytes(shared, Filled(4)));
  EXPECT_TRUE(SameBytes(seen, Filled(8)));
}

TEST_F(SessionTest, AWriteBetweenStepsOutlastsEviction) {
  Open(8);
  at::Tensor state;
  RunStep([&] {
    state = Filled(1);
    Crowd();
    state.sum();
  });
  state.mul_(5);
  RunStep(Crowd);
  EXPECT_TRUE(SameBytes(state, Filled(5)));
}

TEST_F(SessionTest, AFillThatFailsKeepsTheOldValue) {
  Open(8);
  at::Tensor state;
  RunStep([&] {
    state = Filled(7);
    Crowd();
    EXPECT_THROW(state.copy_(at::ones({3})), c10::Error);
  });
  EXPECT_TRUE(SameBytes(state, Filled(7)));
}

TEST_F(SessionTest, AnOpThatDoesNotFitIsNamed) {
  Open(2);
  try {
    RunStep([] { Filled(1).mm(Filled(2)); });
    ADD_FAILURE();
  } catch (const Failure& failure) {
    EXPECT_EQ(failure.code(), SPILLWAY_RESOURCE_EXHAUSTED);
    EXPECT_TRUE(std::string(failure.what()).starts_with("aten.mm.default does not fit"));
  }
}

TEST_F(SessionTest, ATensorIsResizedMovedOutAndOutlivesItsSession) {
  Open(8);
  at::Tensor grown;
  at::Tensor moved;
  RunStep([&] {
    grown = Filled(2).resize_({2 * kWidth, kWidth});
    moved = Filled(9);
    Crowd();
    const OpLock lock;
    LeaveToPyTorch(*StorageOf(moved), "a test asked");
  });
  session_.reset();
  EXPECT_TRUE(SameBytes(grown.narrow(0, 0, kWidth), Filled(2)));
  EXPECT_TRUE(SameBytes(moved, Filled(9)));
  EXPECT_FALSE(Block::MayHaveOne(*StorageOf(moved)));
}

}  // namespace
}  // namespace spillway::pytorch
