#include "memory/cpu/cpu_device.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "base/bytes.h"
#include "base/random.h"
#include "gtest/gtest.h"
#include "memory/device.h"
#include "memory/fault_injector.h"
#include "tests/memory/test_util.h"

namespace spillway {
namespace {

using enum absl::StatusCode;
using enum CopyKind;

// Upload, compute, download and reuse over three streams, and then a look from the host. It needs
// four waits, of which it leaves one out. The device is only told about the accesses, so that there
// is no real race.
absl::Status RunPipeline(std::optional<uint64_t> seed, int dropped_wait) {
  CpuDevice device({.detect_races = true, .interleaving_seed = seed});
  const std::array<char, 256> bytes = {};
  const AccessedBytes input = {bytes.data(), 100};
  const AccessedBytes result = {&bytes[100], 100};
  const AccessedBytes host = {&bytes[200], 50};
  const auto upload = Must(device.CreateStream());
  const auto compute = Must(device.CreateStream());
  const auto download = Must(device.CreateStream());
  int waits = 0;
  const auto order = [&](Stream& before, Stream& after) {
    if (waits++ != dropped_wait) {
      EXPECT_OK(Must(before.Mark()).OrderBefore(after));
    }
  };
  EXPECT_OK(LaunchOnCpu(*upload, {.run = [] {}, .writes = {input}}));
  order(*upload, *compute);
  EXPECT_OK(LaunchOnCpu(*compute, {.run = [] {}, .reads = {input}, .writes = {result}}));
  order(*compute, *download);
  EXPECT_OK(LaunchOnCpu(*download, {.run = [] {}, .reads = {result}, .writes = {host}}));
  order(*download, *upload);
  EXPECT_OK(LaunchOnCpu(*upload, {.run = [] {}, .writes = {{&bytes[199], 1}}}));
  if (waits != dropped_wait) {
    EXPECT_OK(upload->Synchronize());
  }
  device.NoteHostAccess(Access::kRead, host.data, host.bytes);
  return device.CheckRaces();
}

TEST(RaceDetection, DroppingAnyWaitIsCaughtWhateverTheInterleaving) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    const auto mode = seed < 4 ? std::nullopt : std::optional(seed);
    EXPECT_OK(RunPipeline(mode, -1));
    for (int wait = 0; wait < 4; ++wait) {
      EXPECT_TRUE(Fails(RunPipeline(mode, wait), kInternal, "nothing orders them")) << wait;
    }
  }
}

// Compares with a search of every pair of tasks, over sets of ancestors.
TEST(RaceDetection, AgreesWithBruteForce) {
  struct Task {
    Bytes begin, end;
    bool writes;
  };
  const std::array<char, 64> memory = {};
  int racy = 0;
  constexpr int kPrograms = 400;
  for (uint64_t seed = 0; seed < kPrograms; ++seed) {
    Random random(seed);
    CpuDevice device({.detect_races = true, .interleaving_seed = seed});
    const std::array streams = {Must(device.CreateStream()), Must(device.CreateStream()),
                                Must(device.CreateStream())};
    std::array<uint64_t, 3> ancestors = {};
    std::vector<Task> tasks;
    bool expected = false;
    while (tasks.size() < 24 && !expected) {
      const size_t on = random.Below(3U);
      const size_t other = random.Below(3U);
      if (random.Chance(0.7)) {
        ASSERT_OK(Must(streams[other]->Mark()).OrderBefore(*streams[on]));
        ancestors[on] |= ancestors[other];
        continue;
      }
      const Bytes begin = random.Below(48);
      const Task task = {begin, begin + 1 + random.Below(16), random.Chance(0.2)};
      for (size_t i = 0; i < tasks.size(); ++i) {
        expected |= ((ancestors[on] >> i) & 1U) == 0 && (task.writes || tasks[i].writes) &&
                    task.begin < tasks[i].end && tasks[i].begin < task.end;
      }
      ancestors[on] |= uint64_t{1} << tasks.size();
      tasks.push_back(task);
      const AccessedBytes range = {memory.data() + begin, task.end - begin};
      CpuKernel kernel;
      (task.writes ? kernel.writes : kernel.reads) = {&range, 1};
      ASSERT_OK(LaunchOnCpu(*streams[on], std::move(kernel)));
      ASSERT_EQ(!device.CheckRaces().ok(), expected) << "seed " << seed;
    }
    racy += expected ? 1 : 0;
  }
  EXPECT_GT(racy, 0);
  EXPECT_LT(racy, kPrograms);
}

TEST(RaceDetection, TheHostMustNotReadBeforeACopyLands) {
  CpuDevice device({.detect_races = true});
  const DriverBuffer from = Must(device.Allocate(MemoryKind::kDevice, 512));
  const DriverBuffer to = Must(device.Allocate(MemoryKind::kPinned, 512));
  const auto stream = Must(device.CreateStream());
  ASSERT_OK(stream->Copy(kDeviceToHost, to.data(), from.data(), 512));
  device.NoteHostAccess(Access::kRead, from.data(), 512);
  EXPECT_OK(device.CheckRaces());
  device.NoteHostAccess(Access::kRead, to.data() + 500, 4);
  EXPECT_TRUE(Fails(device.CheckRaces(), kInternal, "the host reads 4 bytes"));
  EXPECT_TRUE(Fails(device.CheckRaces(), kInternal, "\"copy to host\""));
  ASSERT_OK(stream->Synchronize());
}

TEST(RaceDetection, FreeingMemoryInUseIsARace) {
  CpuDevice device({.detect_races = true});
  DriverBuffer buffer = Must(device.Allocate(MemoryKind::kDevice, 512));
  ASSERT_OK(LaunchOnCpu(*Must(device.CreateStream()), {.reads = {{buffer.data(), 1}}}));
  buffer = {};
  EXPECT_TRUE(Fails(device.CheckRaces(), kInternal, "freeing a buffer"));
}

TEST(RaceDetection, CopiesMustStayWithinDeviceMemory) {
  CpuDevice device({.detect_races = true});
  const DriverBuffer buffer = Must(device.Allocate(MemoryKind::kDevice, 512));
  Data host(1024);
  const auto stream = Must(device.CreateStream());
  EXPECT_TRUE(
      Fails(stream->Copy(kHostToDevice, buffer.data(), host.data(), 513), kInvalidArgument));
  EXPECT_TRUE(Fails(stream->Copy(kHostToDevice, host.data(), buffer.data(), 8), kInvalidArgument));
}

TEST(RaceDetection, CoversPeers) {
  for (const bool ordered : {true, false}) {
    CpuDevice device({.detect_races = true, .interleaving_seed = 1});
    const auto peer = device.CreatePeer();
    const DriverBuffer here = Must(device.Allocate(MemoryKind::kDevice, 512));
    const DriverBuffer there = Must(peer->Allocate(MemoryKind::kDevice, 512));
    const auto producer = Must(device.CreateStream());
    const auto consumer = Must(peer->CreateStream());
    LaunchFill(*producer, here.data(), 512, 3);
    if (ordered) {
      ASSERT_OK(Must(producer->Mark()).OrderBefore(*consumer));
    }
    ASSERT_OK(consumer->CopyFromPeer(there.data(), device, here.data(), 512));
    if (ordered) LaunchCheck(*consumer, there.data(), 512, 3);
    ASSERT_OK(consumer->Synchronize());
    ASSERT_OK(producer->Synchronize());
    EXPECT_EQ(device.CheckRaces().ok(), ordered);
  }
}

// Runs "abc" on one stream and "xyz" on another, with z after a.
std::string Interleave(uint64_t seed) {
  std::string order;
  CpuDevice device({.interleaving_seed = seed});
  const auto left = Must(device.CreateStream());
  const auto right = Must(device.CreateStream());
  const auto add = [&](Stream& stream, char name) {
    EXPECT_OK(stream.AddCallback([&order, name] { order += name; }));
  };
  add(*left, 'a');
  const Fence after_a = Must(left->Mark());
  add(*right, 'x');
  add(*left, 'b');
  add(*right, 'y');
  add(*left, 'c');
  EXPECT_OK(after_a.OrderBefore(*right));
  add(*right, 'z');
  const Fence end = Must(right->Mark());
  while (!Must(end.Done())) {
  }
  EXPECT_OK(left->Synchronize());
  return order;
}

TEST(Interleaving, SeedsRepeatAndReachEveryLegalOrder) {
  std::set<std::string> seen;
  for (uint64_t seed = 0; seed < 1500; ++seed) {
    const std::string order = Interleave(seed);
    if (seed < 20) {
      EXPECT_EQ(order, Interleave(seed));
    }
    ASSERT_LT(order.find('a'), order.find('z'));
    seen.insert(order);
  }
  // The 20 merges of two sequences of three, less "xyzabc".
  EXPECT_EQ(seen.size(), 19);
}

TEST(Pacing, DurationsAndLinkSpeedsAddUpAcrossStreams) {
  CpuDevice device({.host_to_device = {.bytes_per_s = 1e7, .latency_us = 50}});
  const DriverBuffer buffer = Must(device.Allocate(MemoryKind::kDevice, 1000));
  const Data host(1000);
  const auto copy = Must(device.CreateStream());
  const auto compute = Must(device.CreateStream());
  const auto start = Must(device.CreateEvent(EventKind::kTimed));
  const auto end = Must(device.CreateEvent(EventKind::kTimed));
  const auto began = std::chrono::steady_clock::now();
  ASSERT_OK(copy->Record(*start));
  for (int i = 0; i < 50; ++i) {
    ASSERT_OK(copy->Copy(kHostToDevice, buffer.data(), host.data(), 1000));
    ASSERT_OK(Must(copy->Mark()).OrderBefore(*compute));
    ASSERT_OK(LaunchOnCpu(*compute, {.duration_us = 50}));
    ASSERT_OK(Must(compute->Mark()).OrderBefore(*copy));
  }
  ASSERT_OK(copy->Record(*end));
  ASSERT_OK(end->Wait());
  // Lower bounds only, which hold however loaded the machine is.
  EXPECT_GE(Must(end->MicrosecondsSince(*start)), 50 * (150 + 50));
  EXPECT_GE(std::chrono::steady_clock::now() - began, std::chrono::microseconds(50 * (150 + 50)));
}

TEST(CpuDevice, InjectedFaultsHitTheChosenOperationOnly) {
  FaultInjector faults;
  CpuDevice device({.faults = &faults});
  faults.Fail(Fault::kAllocate, /*after=*/1);
  const DriverBuffer buffer = Must(device.Allocate(MemoryKind::kDevice, 8));
  EXPECT_TRUE(Fails(device.Allocate(MemoryKind::kPinned, 8).status(), kResourceExhausted));
  EXPECT_OK(device.Allocate(MemoryKind::kPinned, 8).status());

  const auto stream = Must(device.CreateStream());
  const Data good = Pattern(8, 1);
  const Data bad = Pattern(8, 2);
  faults.Fail(Fault::kCopy, /*after=*/1);
  ASSERT_OK(stream->Copy(kHostToDevice, buffer.data(), good.data(), 8));
  EXPECT_TRUE(Fails(stream->Copy(kHostToDevice, buffer.data(), bad.data(), 8), kInternal));
  faults.Fail(Fault::kCreate);
  EXPECT_TRUE(Must(Must(stream->Mark()).Done()));
  EXPECT_TRUE(Holds(buffer.data(), 8, 1));
  EXPECT_EQ(faults.injected(), 3);
}

TEST(CpuDevice, CapacityIsEnforced) {
  CpuDevice device({.capacity = 1000});
  DriverBuffer buffer = Must(device.Allocate(MemoryKind::kDevice, 600));
  EXPECT_EQ(Must(device.GetMemoryInfo()).free, 400);
  EXPECT_TRUE(Fails(device.Allocate(MemoryKind::kDevice, 401).status(), kResourceExhausted));
  buffer = {};
  EXPECT_OK(device.Allocate(MemoryKind::kDevice, 1000).status());
}

TEST(CpuDevice, RefusesWhatIsNotItsOwn) {
  CpuDevice device;
  CpuDevice other;
  const auto stream = Must(other.CreateStream());
  EXPECT_TRUE(Fails(device.WrapStream(stream->native()).status(), kInvalidArgument));
  EXPECT_TRUE(Fails(stream->Record(*Must(device.CreateEvent())), kInvalidArgument));
  EXPECT_TRUE(Fails(device.CheckRaces(), kFailedPrecondition));
}

TEST(CpuDevice, FinishesTheWorkOfDestroyedStreams) {
  std::array<bool, 50> ran = {};
  {
    CpuDevice device;
    for (bool& flag : ran) {
      ASSERT_OK(LaunchOnCpu(*Must(device.CreateStream()),
                            {.run = [&flag] { flag = true; }, .duration_us = 100}));
    }
  }
  EXPECT_EQ(std::ranges::count(ran, true), 50);
}

}  // namespace
}  // namespace spillway
