#include "memory/pool/pool.h"

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "base/bytes.h"
#include "gtest/gtest.h"
#include "memory/cpu/cpu_device.h"
#include "memory/device.h"
#include "memory/fault_injector.h"
#include "tests/memory/test_util.h"

namespace spillway {
namespace {

using enum absl::StatusCode;

class PoolTest : public testing::Test {
 protected:
  std::unique_ptr<Pool> Create(const PoolOptions& options) {
    return Must(Pool::Create(device, options));
  }
  void TearDown() override {
    EXPECT_OK(device.CheckRaces());
    EXPECT_EQ(device.counters().device_bytes + device.counters().pinned_bytes, 0);
  }

  FaultInjector faults;
  CpuDevice device{{.detect_races = true, .faults = &faults}};
  std::unique_ptr<Stream> first = Must(device.CreateStream());
  std::unique_ptr<Stream> second = Must(device.CreateStream());
};

TEST_F(PoolTest, EveryByteOfAnArenaIsAllocatable) {
  const auto pool = Create({.limit = 7 * kAlignment});
  std::vector<void*> blocks;
  for (uint64_t i = 0; i < 7; ++i) {
    blocks.push_back(Must(pool->Allocate(kAlignment)));
    Fill(blocks.back(), kAlignment, i);
  }
  EXPECT_TRUE(Fails(pool->Allocate(1).status(), kResourceExhausted));
  for (const uint64_t i : {3, 0, 6, 1, 5, 2, 4}) {
    EXPECT_TRUE(Holds(blocks[i], kAlignment, i));
    ASSERT_OK(pool->Free(blocks[i]));
  }
  EXPECT_EQ(Must(pool->Allocate(7 * kAlignment)), blocks[0]);
  EXPECT_EQ(device.counters().driver_allocations, 1);
}

TEST_F(PoolTest, TheHalvesOfASplitBlockAreFreedApart) {
  const auto pool = Create({.limit = 3 * kAlignment});
  void* const block = Must(pool->Allocate(3 * kAlignment, {.stream = first.get()}));
  for (const Bytes offset : {Bytes{0}, Bytes{100}, 3 * kAlignment}) {
    EXPECT_TRUE(Fails(pool->Split(block, offset).status(), kInvalidArgument, "cannot be split"));
  }
  void* const rest = Must(pool->Split(block, kAlignment));
  EXPECT_EQ(rest, static_cast<std::byte*>(block) + kAlignment);
  Fill(rest, 2 * kAlignment, 7);
  ASSERT_OK(pool->Free(block));
  EXPECT_EQ(Must(pool->Allocate(kAlignment)), block);
  EXPECT_TRUE(Holds(rest, 2 * kAlignment, 7));
  ASSERT_OK(pool->Free(rest));
  EXPECT_EQ(pool->stats().live, kAlignment);
}

TEST_F(PoolTest, SizesAreCheckedAndZeroMeansZero) {
  EXPECT_TRUE(Fails(Pool::Create(device, {.limit = -1}).status(), kInvalidArgument, "-1"));
  EXPECT_TRUE(Fails(Pool::Create(device, {.region_bytes = -1}).status(), kInvalidArgument));
  EXPECT_TRUE(Fails(Pool::Create(device, {.limit = kMaxBytes}).status(), kResourceExhausted));
  EXPECT_TRUE(Fails(Create({.limit = 0})->Allocate(1).status(), kResourceExhausted));
  EXPECT_TRUE(
      Fails(Create({.limit = 0, .region_bytes = kMiB})->Allocate(1).status(), kResourceExhausted));
  const auto pool = Create({.limit = kMiB});
  EXPECT_EQ(Must(pool->Allocate(0)), nullptr);
  EXPECT_OK(pool->Free(nullptr));
  EXPECT_TRUE(Fails(pool->Allocate(-1).status(), kInvalidArgument));
  EXPECT_TRUE(Fails(pool->Allocate(std::numeric_limits<Bytes>::max()).status(), kInvalidArgument));
  EXPECT_TRUE(Fails(pool->Allocate(kMaxBytes).status(), kResourceExhausted));
  EXPECT_TRUE(Fails(pool->Allocate(1, {.alignment = 768}).status(), kInvalidArgument));
  EXPECT_TRUE(Fails(pool->AllocateContiguous({kMaxBytes, kMaxBytes}).status(), kInvalidArgument));
  EXPECT_TRUE(Fails(pool->AllocateContiguous({5, -5}).status(), kInvalidArgument));
  EXPECT_EQ(pool->stats().live, 0);
}

TEST_F(PoolTest, ReportsSizesAndPeaks) {
  const auto pool = Create({.limit = kMiB});
  void* const small = Must(pool->Allocate(1000));
  void* const aligned = Must(pool->Allocate(5000, {.alignment = 64 * kKiB}));
  EXPECT_EQ(reinterpret_cast<intptr_t>(aligned) % (64 * kKiB), 0);
  EXPECT_EQ(Must(pool->SizeOf(small)).requested, 1000);
  EXPECT_EQ(Must(pool->SizeOf(small)).granted, 1024);
  ASSERT_OK(pool->Free(aligned));
  const PoolStats stats = pool->stats();
  EXPECT_EQ(stats.live, 1024);
  EXPECT_EQ(stats.free, kMiB - 1024);
  EXPECT_EQ(stats.largest_hole, kMiB - 1024);
  EXPECT_EQ(stats.peak_live, 1024 + 5120);
  EXPECT_EQ(stats.live_blocks, 1);
  EXPECT_EQ(stats.allocations, 2);
  pool->ResetPeaks();
  EXPECT_EQ(pool->stats().peak_live, 1024);
}

TEST_F(PoolTest, DoubleAndForeignFreesAreErrors) {
  const auto pool = Create({.limit = kMiB});
  const auto other = Create({.limit = kMiB});
  auto* const block = static_cast<std::byte*>(Must(pool->Allocate(1024)));
  EXPECT_TRUE(Fails(other->Free(block), kFailedPrecondition));
  EXPECT_TRUE(Fails(pool->Free(block + kAlignment), kFailedPrecondition));
  const Gate gate(*first);
  ASSERT_OK(pool->Free(block, {.stream = first.get()}));
  EXPECT_TRUE(Fails(pool->Free(block), kFailedPrecondition, "freed already"));
  EXPECT_TRUE(Fails(pool->RecordUse(block, *first), kFailedPrecondition));
  void* const plain = Must(other->Allocate(1));
  ASSERT_OK(other->Free(plain));
  EXPECT_TRUE(Fails(other->Free(plain), kFailedPrecondition));
  EXPECT_TRUE(Fails(other->SizeOf(plain).status(), kFailedPrecondition));
}

TEST_F(PoolTest, ContiguousBlocksAreFreedOneByOne) {
  const auto pool = Create({.limit = 2048});
  const std::vector<void*> blocks = Must(pool->AllocateContiguous({300, 0, 1024, 257, 0}));
  auto* const start = static_cast<std::byte*>(blocks[0]);
  EXPECT_EQ(blocks, (std::vector<void*>{start, nullptr, start + 512, start + 1536, nullptr}));
  EXPECT_EQ(Must(pool->SizeOf(blocks[0])).requested, 300);
  EXPECT_EQ(Must(pool->SizeOf(blocks[3])).requested, 257);
  ASSERT_OK(pool->Free(blocks[2]));
  EXPECT_TRUE(Fails(pool->AllocateContiguous({1024, 1}).status(), kResourceExhausted));
  EXPECT_EQ(Must(pool->Allocate(1024)), blocks[2]);
}

TEST_F(PoolTest, GrowsToItsLimitAndTrimsWithVisitorsTold) {
  std::map<void*, Bytes> registered;
  auto pool = Create({
      .limit = 3 * kMiB,
      .region_bytes = kMiB,
      .on_region_added = [&](void* region, Bytes bytes) { registered[region] = bytes; },
      .on_region_removed =
          [&](void* region, Bytes bytes) { EXPECT_EQ(registered.extract(region).mapped(), bytes); },
  });
  EXPECT_EQ(pool->stats().reserved, 0);
  void* const small = Must(pool->Allocate(kKiB));
  void* const large = Must(pool->Allocate(2 * kMiB));
  EXPECT_EQ(registered, (std::map<void*, Bytes>{{small, kMiB}, {large, 2 * kMiB}}));
  EXPECT_TRUE(Fails(pool->Allocate(kMiB).status(), kResourceExhausted));
  ASSERT_OK(pool->Free(large));
  EXPECT_EQ(Must(pool->Trim()), 2 * kMiB);
  EXPECT_EQ(device.counters().device_bytes, kMiB);
  // At the limit, free regions are traded for one that fits.
  ASSERT_OK(pool->Free(small));
  EXPECT_OK(pool->Allocate(3 * kMiB).status());
  EXPECT_EQ(registered.size(), 1);
  pool.reset();
  EXPECT_TRUE(registered.empty());
}

TEST_F(PoolTest, SettlesForASmallerRegionAndSaysWhenTheDriverRefuses) {
  const auto pool = Create({.limit = kGiB, .region_bytes = kMiB});
  faults.Fail(Fault::kAllocate);
  EXPECT_OK(pool->Allocate(kKiB).status());
  EXPECT_EQ(pool->stats().reserved, kKiB);
  faults.Fail(Fault::kAllocate, 0, 2);
  EXPECT_TRUE(Fails(pool->Allocate(kKiB).status(), kResourceExhausted, "injected fault"));
  EXPECT_OK(pool->Allocate(kKiB).status());
}

TEST_F(PoolTest, PinnedSlabsAreSharedAndNotRoundedUp) {
  const auto pool = Create({.kind = MemoryKind::kPinned, .limit = kGiB, .region_bytes = 4 * kMiB});
  for (int i = 0; i < 100; ++i) Must(pool->Allocate(10 * kKiB));
  EXPECT_EQ(device.counters().driver_allocations, 1);
  for (const Bytes size : {(2 * kMiB) + 1, (4 * kMiB) + 1, 1400 * kKiB}) {
    for (int i = 0; i < 20; ++i) Must(pool->Allocate(size));
  }
  EXPECT_LT(device.counters().pinned_bytes, pool->stats().live * 103 / 100);
}

TEST_F(PoolTest, OutOfMemoryExplainsItself) {
  const auto pool = Create({.kind = MemoryKind::kPinned, .limit = 16 * kKiB});
  Must(pool->Allocate(2 * kKiB, {.owner = "weights"}));
  void* const hole = Must(pool->Allocate(3 * kKiB, {.owner = "gone"}));
  Must(pool->Allocate(4 * kKiB, {.owner = "weights"}));
  Must(pool->Allocate(5 * kKiB, {.owner = "cache\n"}));
  ASSERT_OK(pool->Free(hole));
  EXPECT_EQ(pool->Allocate(4 * kKiB, {.owner = "logits"}).status().message(),
            "out of pinned host memory for 4.00 KiB (\"logits\"): 11.00 KiB live, 0 B pending, "
            "5.00 KiB free, largest hole 3.00 KiB, limit 16.00 KiB; top owners: "
            "\"weights\" 6.00 KiB, \"cache\\n\" 5.00 KiB");
  EXPECT_EQ(pool->stats().failed_allocations, 1);
  EXPECT_NE(pool->Dump().find("2.00 KiB         1     2.00 KiB         2     5.00 KiB"),
            std::string::npos)
      << pool->Dump();
}

TEST_F(PoolTest, WaitsForAnotherThreadsFreeButNotForEver) {
  const auto pool = Create({.limit = kKiB});
  void* const block = Must(pool->Allocate(kKiB));
  constexpr std::chrono::milliseconds kBriefly(5);
  constexpr auto kForEver = std::chrono::milliseconds::max();
  const auto start = std::chrono::steady_clock::now();
  EXPECT_TRUE(Fails(pool->Allocate(1, {.max_wait = kBriefly}).status(), kResourceExhausted));
  EXPECT_GE(std::chrono::steady_clock::now() - start, kBriefly);
  EXPECT_TRUE(Fails(pool->Allocate(kMiB, {.max_wait = kForEver}).status(), kResourceExhausted));
  const std::jthread other([&] {
    std::this_thread::sleep_for(kBriefly);
    EXPECT_OK(pool->Free(block));
  });
  EXPECT_EQ(Must(pool->Allocate(kKiB, {.max_wait = kForEver})), block);
}

TEST_F(PoolTest, ImmediateReleaseTracksNothing) {
  const auto pool = Create({.limit = kKiB, .release = ReleasePolicy::kImmediate});
  const Gate gate(*first);
  bool released = false;
  void* const block = Must(pool->Allocate(kKiB, {.stream = first.get()}));
  ASSERT_OK(pool->Free(block, {.on_release = [&] { released = true; }}));
  EXPECT_TRUE(released);
  EXPECT_EQ(Must(pool->Allocate(kKiB)), block);
  EXPECT_EQ(device.counters().events_created, 0);
}

TEST_F(PoolTest, ABatchIsReleasedOnceItReachesItsThreshold) {
  const auto pool =
      Create({.limit = kMiB, .release = ReleasePolicy::kBatched, .batch_bytes = 4 * kKiB});
  const std::vector<void*> blocks = Must(pool->AllocateContiguous({kKiB, kKiB, kKiB, kKiB}));
  int released = 0;
  for (size_t i = 0; i < 4; ++i) {
    EXPECT_EQ(released, 0);
    EXPECT_EQ(device.counters().events_created, 0);
    ASSERT_OK(pool->Free(blocks[i], {.stream = i % 2 == 0 ? first.get() : second.get(),
                                     .on_release = [&] { ++released; }}));
  }
  EXPECT_EQ(released, 4);
  EXPECT_EQ(pool->stats().free, kMiB);
}

class DeferredRelease : public PoolTest, public testing::WithParamInterface<ReleasePolicy> {
 protected:
  std::unique_ptr<Pool> Arena(Bytes limit) {
    return Create({.limit = limit, .release = GetParam()});
  }
  // Enqueues a write and a read of a new block, and frees it.
  static void* UseAndFree(Pool& pool, Stream& stream, Bytes bytes, uint64_t seed) {
    void* const block = Must(pool.Allocate(bytes, {.stream = &stream}));
    LaunchFill(stream, block, bytes, seed);
    LaunchCheck(stream, block, bytes, seed);
    EXPECT_OK(pool.Free(block));
    return block;
  }
};

TEST_P(DeferredRelease, ABlockIsReusedAtOnceOnItsOwnStreamOnly) {
  const auto pool = Arena(kMiB);
  const Gate gate(*first);
  void* const block = UseAndFree(*pool, *first, kKiB, 1);
  EXPECT_EQ(UseAndFree(*pool, *first, kKiB, 2), block);
  EXPECT_EQ(pool->stats().pending, kKiB);
  EXPECT_NE(UseAndFree(*pool, *second, kKiB, 3), block);
  EXPECT_NE(Must(pool->Allocate(kKiB)), block);
  EXPECT_EQ(device.counters().host_waits, 0);
  // The other stream was not made to wait for the stalled one.
  ASSERT_OK(second->Synchronize());
}

TEST_P(DeferredRelease, PendingBlocksMergeAcrossStreamsBeforeAnAllocationFails) {
  const auto pool = Arena(2 * kKiB);
  const auto third = Must(device.CreateStream());
  const Gate first_gate(*first);
  const Gate second_gate(*second);
  void* const start = UseAndFree(*pool, *first, kKiB, 1);
  UseAndFree(*pool, *second, kKiB, 2);
  EXPECT_EQ(UseAndFree(*pool, *third, 2 * kKiB, 3), start);
  EXPECT_EQ(device.counters().host_waits, 0);
}

TEST_P(DeferredRelease, ARecordedUseIsWaitedForEvenOnTheBlocksOwnStream) {
  const auto pool = Arena(kKiB);
  void* const block = Must(pool->Allocate(kKiB, {.stream = first.get()}));
  LaunchFill(*first, block, kKiB, 1);
  ASSERT_OK(Must(first->Mark()).OrderBefore(*second));
  const Gate gate(*second);
  LaunchCheck(*second, block, kKiB, 1);
  ASSERT_OK(pool->RecordUse(block, *second));
  ASSERT_OK(pool->Free(block));
  EXPECT_EQ(UseAndFree(*pool, *first, kKiB, 2), block);
}

TEST_P(DeferredRelease, WhatIsLeftOfAReusedBlockStaysGuarded) {
  const auto pool = Arena(3 * kKiB);
  const Gate gate(*first);
  UseAndFree(*pool, *first, 3 * kKiB, 1);
  UseAndFree(*pool, *first, kKiB, 2);
  UseAndFree(*pool, *second, 2 * kKiB, 3);
}

TEST_P(DeferredRelease, TheHostGetsABlockOnlyAfterItsWork) {
  const auto pool = Arena(kKiB);
  ASSERT_OK(LaunchOnCpu(*first, {.duration_us = 5000}));
  UseAndFree(*pool, *first, kKiB, 1);
  void* const block = Must(pool->Allocate(kKiB));
  device.NoteHostAccess(Access::kWrite, block, kKiB);
  Fill(block, kKiB, 2);
}

TEST_P(DeferredRelease, ThePeakDoesNotDependOnHowFarAheadTheHostIs) {
  const auto peak = [&](bool ahead) {
    const auto pool = Create({.limit = kGiB, .region_bytes = 4 * kKiB, .release = GetParam()});
    Gate gate(*first);
    if (!ahead) gate.Open();
    for (uint64_t i = 0; i < 200; ++i) {
      Stream& stream = i % 2 == 0 ? *first : *second;
      UseAndFree(*pool, stream, 4 * kKiB, i);
      if (!ahead) {
        EXPECT_OK(pool->WaitForPending());
      }
    }
    return pool->stats().peak_reserved;
  };
  EXPECT_EQ(peak(true), 4 * kKiB);
  EXPECT_EQ(peak(false), 4 * kKiB);
}

TEST_P(DeferredRelease, FreeingAfterTheStreamIsGoneWorks) {
  const auto pool = Arena(kKiB);
  void* const block = Must(pool->Allocate(kKiB, {.stream = first.get()}));
  const Gate gate(*first);
  LaunchFill(*first, block, kKiB, 1);
  LaunchCheck(*first, block, kKiB, 1);
  // The new stream may well get the old one's address.
  first.reset();
  first = Must(device.CreateStream());
  ASSERT_OK(pool->Free(block));
  EXPECT_EQ(UseAndFree(*pool, *first, kKiB, 2), block);
}

TEST_P(DeferredRelease, EventsArePooled) {
  const auto pool = Arena(kKiB);
  for (uint64_t i = 0; i < 100; ++i) {
    UseAndFree(*pool, *first, kKiB, i);
    ASSERT_OK(pool->WaitForPending());
  }
  EXPECT_LE(device.counters().events_created, 2);
}

TEST_P(DeferredRelease, TheCallbackFollowsTheWorkAndMayUseThePool) {
  const auto pool = Arena(kMiB);
  void* const block = Must(pool->Allocate(kKiB, {.stream = first.get()}));
  Gate gate(*first);
  LaunchFill(*first, block, kKiB, 1);
  int calls = 0;
  ASSERT_OK(pool->Free(block, {.on_release = [&] {
                         ++calls;
                         EXPECT_TRUE(Holds(block, kKiB, 1));
                         EXPECT_EQ(pool->stats().free, kMiB);
                       }}));
  ASSERT_OK(pool->Poll());
  EXPECT_EQ(calls, 0);
  gate.Open();
  ASSERT_OK(pool->WaitForPending());
  EXPECT_EQ(calls, 1);
}

TEST_P(DeferredRelease, RegionsInUseAreNotReturnedToTheDriver) {
  const auto pool = Create({.limit = 8 * kKiB, .region_bytes = 4 * kKiB, .release = GetParam()});
  Gate gate(*first);
  UseAndFree(*pool, *first, 4 * kKiB, 1);
  ASSERT_OK(pool->Free(Must(pool->Allocate(kKiB, {.stream = first.get()}))));
  EXPECT_TRUE(Fails(pool->Allocate(kMiB).status(), kResourceExhausted));
  EXPECT_EQ(Must(pool->Trim()), 0);
  ASSERT_OK(LaunchOnCpu(*first, {.duration_us = 5000}));
  UseAndFree(*pool, *first, 4 * kKiB, 2);
  gate.Open();
  void* const whole = Must(pool->Allocate(8 * kKiB, {.stream = second.get()}));
  // The pool's destructor must wait for the work on this live block.
  LaunchFill(*second, whole, 8 * kKiB, 3);
}

INSTANTIATE_TEST_SUITE_P(Policies, DeferredRelease,
                         testing::Values(ReleasePolicy::kStreamOrdered, ReleasePolicy::kBatched),
                         [](const auto& info) {
                           return info.param == ReleasePolicy::kBatched ? "Batched" : "Ordered";
                         });

}  // namespace
}  // namespace spillway
