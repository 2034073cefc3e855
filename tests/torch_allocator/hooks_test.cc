// Calls the allocator's hooks as PyTorch does, with two CPU devices in the place of GPUs.

#include <array>
#include <cstdint>
#include <memory>
#include <stdexcept>

#include "absl/log/check.h"
#include "base/bytes.h"
#include "c/handles.h"
#include "c/torch_allocator.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "memory/cpu/cpu_device.h"
#include "memory/device.h"
#include "memory/pool/pool.h"
#include "tests/memory/test_util.h"

namespace spillway {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;
using testing::ThrowsMessage;

constexpr Bytes kBlock = 64 * kKiB;
constexpr Bytes kLimit = 8 * kBlock;

// Like the pools and like PyTorch's streams, it lasts as long as the process.
struct Machine {
  Machine() {
    devices[0] = std::make_shared<CpuDevice>(CpuDeviceOptions{.detect_races = true});
    devices[1] = devices[0]->CreatePeer();
    for (int index = 0; index < 2; ++index) {
      CpuDevice& device = *devices[index];
      const spillway_pool pool = {devices[index],
                                  Must(Pool::Create(device, {.limit = kLimit,
                                                             .region_bytes = kLimit,
                                                             .release = ReleasePolicy::kBatched}))};
      CHECK_OK(c::TakeStatus(spillway_torch_attach(index, &pool)));
      defaults[index] = Must(device.WrapStream(nullptr));
      sides[index] = Must(device.CreateStream());
    }
  }

  std::array<std::shared_ptr<CpuDevice>, 2> devices;
  std::array<std::unique_ptr<Stream>, 2> defaults;
  std::array<std::unique_ptr<Stream>, 2> sides;
};

spillway_pool_stats StatsOf(int device) {
  spillway_pool_stats stats;
  CHECK_OK(c::TakeStatus(spillway_torch_get_stats(device, &stats, sizeof(stats))));
  return stats;
}

class TorchAllocator : public testing::Test {
 protected:
  void TearDown() override {
    spillway_torch_empty_cache();
    EXPECT_EQ(StatsOf(0).reserved_bytes + StatsOf(1).reserved_bytes, 0);
    EXPECT_OK(machine.devices[0]->CheckRaces());
  }

  // Whether a reader that is held up still finds a block's bytes, after the block has been freed on
  // device 0 and its own stream has written a new one. PyTorch calls the reader `native`.
  static bool Survives(Stream& reader, void* native, bool record) {
    Stream& owner = *machine.defaults[0];
    void* const block = spillway_torch_allocate(kBlock, 0, nullptr);
    LaunchFill(owner, block, kBlock, 1);
    CHECK_OK(owner.Synchronize());
    Gate gate(reader);
    bool survived = false;
    // It declares no ranges, so that the race detector lets the unrecorded case be.
    CHECK_OK(LaunchOnCpu(reader, {.run = [&] { survived = Holds(block, kBlock, 1); }}));
    if (record) spillway_torch_record_stream(block, native);
    spillway_torch_free(block, kBlock, 0, nullptr);

    void* const next = spillway_torch_allocate(kBlock, 0, nullptr);
    LaunchFill(owner, next, kBlock, 2);
    CHECK_OK(owner.Synchronize());
    gate.Open();
    CHECK_OK(reader.Synchronize());
    spillway_torch_free(next, kBlock, 0, nullptr);
    return survived;
  }

  static inline Machine& machine = *new Machine();
};

TEST_F(TorchAllocator, BytesSurviveAnotherStreamOnlyIfItIsRecorded) {
  Stream& side = *machine.sides[0];
  EXPECT_TRUE(Survives(side, side.native(), /*record=*/true));
  spillway_torch_empty_cache();
  EXPECT_FALSE(Survives(side, side.native(), /*record=*/false));
}

TEST_F(TorchAllocator, RecordsTheStreamsOfAnotherDevice) {
  EXPECT_TRUE(Survives(*machine.sides[1], machine.sides[1]->native(), /*record=*/true));
  spillway_torch_empty_cache();
  EXPECT_TRUE(Survives(*machine.defaults[1], nullptr, /*record=*/true));
}

TEST_F(TorchAllocator, AFullPoolReusesARecordedBlockAfterItsReader) {
  Stream& owner = *machine.defaults[1];
  Stream& reader = *machine.sides[1];
  void* const block = spillway_torch_allocate(kLimit, 1, nullptr);
  LaunchFill(owner, block, kLimit, 1);
  ASSERT_OK(Must(owner.Mark()).OrderBefore(reader));
  Gate gate(reader);
  LaunchCheck(reader, block, kLimit, 1);
  spillway_torch_record_stream(block, reader.native());
  spillway_torch_free(block, kLimit, 1, nullptr);

  EXPECT_EQ(spillway_torch_allocate(kLimit, 1, nullptr), block);
  LaunchFill(owner, block, kLimit, 2);
  LaunchCheck(owner, block, kLimit, 2);
  spillway_torch_free(block, kLimit, 1, nullptr);
}

TEST_F(TorchAllocator, OutOfMemoryThrowsAndLeavesBothDevicesUsable) {
  void* const all = spillway_torch_allocate(kLimit, 0, nullptr);
  LaunchFill(*machine.defaults[0], all, kLimit, 1);
  const int64_t failures = StatsOf(0).failed_allocations;
  EXPECT_THAT([] { spillway_torch_allocate(kBlock, 0, nullptr); },
              ThrowsMessage<std::runtime_error>(
                  AllOf(StartsWith("CUDA out of memory. "), HasSubstr("64.00 KiB"))));
  EXPECT_THROW(spillway_torch_allocate(SIZE_MAX, 0, nullptr), std::runtime_error);
  EXPECT_EQ(StatsOf(0).failed_allocations, failures + 1);

  void* const other = spillway_torch_allocate(kBlock, 1, nullptr);
  EXPECT_EQ(StatsOf(0).live_bytes, kLimit);
  EXPECT_EQ(StatsOf(1).live_bytes, kBlock);
  LaunchCheck(*machine.defaults[0], all, kLimit, 1);
  spillway_torch_free(all, kLimit, 0, nullptr);
  spillway_torch_free(other, kBlock, 1, nullptr);
}

TEST_F(TorchAllocator, IgnoresEmptyTensorsAndMemoryFromElsewhere) {
  EXPECT_EQ(spillway_torch_allocate(0, 0, nullptr), nullptr);
  spillway_torch_free(nullptr, 0, 0, nullptr);
  int elsewhere = 0;
  EXPECT_NO_THROW(spillway_torch_record_stream(nullptr, machine.sides[0]->native()));
  EXPECT_NO_THROW(spillway_torch_record_stream(&elsewhere, machine.sides[0]->native()));
}

TEST_F(TorchAllocator, RefusesWhatItCannotKeepSafe) {
  EXPECT_THAT(spillway_torch_refuse_private_pool,
              ThrowsMessage<std::runtime_error>(HasSubstr("CUDA graphs")));
  EXPECT_THROW(spillway_torch_allocate(kBlock, 999, nullptr), std::runtime_error);
  void* const block = spillway_torch_allocate(kBlock, 0, nullptr);
  int no_stream = 0;
  EXPECT_THROW(spillway_torch_record_stream(block, &no_stream), std::runtime_error);
  spillway_torch_free(block, kBlock, 0, nullptr);
}

// As forward and backward do.
TEST_F(TorchAllocator, ThreadsShareThePools) {
  RunThreads(4, [](int thread) {
    const int device = thread % 2;
    Stream& stream = *(thread < 2 ? machine.defaults : machine.sides)[device];
    void* const native = thread < 2 ? nullptr : stream.native();
    for (uint64_t seed = thread; seed < 400; seed += 4) {
      void* const block = spillway_torch_allocate(kBlock, device, native);
      LaunchFill(stream, block, kBlock, seed);
      LaunchCheck(stream, block, kBlock, seed);
      spillway_torch_free(block, kBlock, device, native);
    }
  });
}

}  // namespace
}  // namespace spillway
