#include "memory/store/store.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <memory>
#include <span>
#include <string>
#include <system_error>
#include <utility>

#include "absl/status/status.h"
#include "base/bytes.h"
#include "base/random.h"
#include "gtest/gtest.h"
#include "memory/cpu/cpu_device.h"
#include "memory/device.h"
#include "memory/fault_injector.h"
#include "memory/pool/pool.h"
#include "memory/store/pinned_store.h"
#include "memory/store/swap_file.h"
#include "tests/memory/test_util.h"

namespace spillway {
namespace {

using enum absl::StatusCode;

constexpr Bytes kStaging = 8 * kKiB;
constexpr Bytes kLimit = 256 * kKiB;
constexpr Bytes kLarge = (10 * kStaging) + 77;

class StoreTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    store = Must(GetParam() == "Pinned"
                     ? CreatePinnedStore(*pinned)
                     : CreateSwapFile(device, {
                                                  .directory = testing::TempDir(),
                                                  .limit = kLimit,
                                                  .direct_io = GetParam() != "Cached",
                                                  .staging_bytes = kStaging,
                                                  .always_stage = GetParam() == "Staged",
                                                  .faults = &faults,
                                              }));
  }
  void TearDown() override {
    EXPECT_OK(out->Synchronize());
    EXPECT_OK(in->Synchronize());
    store.reset();
    EXPECT_OK(device.CheckRaces());
  }

  bool SlotHolds(Slot slot, uint64_t seed) {
    Data data(static_cast<size_t>(slot.bytes));
    EXPECT_OK(store->Read(slot, data.data()));
    return Holds(data.data(), slot.bytes, seed);
  }

  FaultInjector faults;
  CpuDevice device{{.detect_races = true, .faults = &faults}};
  DriverBuffer source = Must(device.Allocate(MemoryKind::kDevice, kLimit));
  DriverBuffer target = Must(device.Allocate(MemoryKind::kDevice, kLimit));
  std::unique_ptr<Stream> out = Must(device.CreateStream());
  std::unique_ptr<Stream> in = Must(device.CreateStream());
  std::unique_ptr<Pool> pinned =
      Must(Pool::Create(device, {.kind = MemoryKind::kPinned, .limit = kLimit}));
  std::unique_ptr<BackingStore> store;
};

TEST_P(StoreTest, OddSizesAndAddressesRoundTripAndSpareTheirNeighbours) {
  uint64_t seed = 0;
  for (const Bytes size :
       std::to_array<Bytes>({1, 511, 512, 4097, kStaging, 2 * kStaging, kLarge})) {
    for (const auto& [from, to] : {std::pair(0, 4096), {256, 512}, {4096, 768}, {3, 1}}) {
      const Slot slot = Must(store->Allocate(size, ""));
      std::ranges::fill_n(target.data(), to + size + 1, std::byte{0xee});
      LaunchFill(*out, source.data() + from, size, ++seed);
      const Fence stored = Must(store->CopyOut(slot, source.data() + from, *out));
      ASSERT_OK(Must(store->CopyIn(slot, target.data() + to, *in, {stored})).Wait());
      EXPECT_TRUE(Holds(target.data() + to, size, seed)) << size << " " << from << " " << to;
      EXPECT_EQ(target.data()[to - 1], std::byte{0xee});
      EXPECT_EQ(target.data()[to + size], std::byte{0xee});
      EXPECT_TRUE(SlotHolds(slot, seed));
      ASSERT_OK(store->Free(slot));
    }
  }
}

TEST_P(StoreTest, CopiesAtAnOffsetLeaveTheRestOfTheSlotAlone) {
  const Slot slot = Must(store->Allocate(kLarge, ""));
  Data expected = Pattern(kLarge, 0);
  ASSERT_OK(store->Write(slot, expected.data()));
  Random random(1);
  for (uint64_t i = 1; i < 40; ++i) {
    const Bytes offset = AlignDown(random.Below(kLarge), i % 3 == 0 ? 4096 : 1);
    const Bytes bytes = std::min(kLarge - offset, 1 + random.Below(i % 4 == 0 ? 40 : 4 * kStaging));
    Fill(&expected[offset], bytes, i);
    Fill(source.data(), bytes, i);
    const Slot part = slot.Part(offset, bytes);
    ASSERT_OK(i % 2 == 0 ? store->Write(part, source.data())
                         : Must(store->CopyOut(part, source.data(), *out)).Wait());
    ASSERT_OK(Must(store->CopyIn(part, target.data(), *in)).Wait());
    ASSERT_TRUE(Holds(target.data(), bytes, i));
    ASSERT_OK(store->Read(slot, target.data()));
    ASSERT_TRUE(std::equal(expected.begin(), expected.end(), target.data())) << i;
  }
}

TEST_P(StoreTest, ThreadsWriteNeighbouringPartsOfOneBlock) {
  const Slot slot = Must(store->Allocate(400, ""));
  RunThreads(2, [&](int thread) {
    const Slot part = slot.Part(200 * thread, 200);
    std::byte* const data = source.data() + part.offset;
    for (uint64_t i = 0; i < 30; ++i) {
      Fill(data, 200, i);
      EXPECT_OK(thread == 0 ? store->Write(part, data)
                            : Must(store->CopyOut(part, data, *out)).Wait());
      EXPECT_TRUE(SlotHolds(part, i));
    }
  });
}

TEST_P(StoreTest, AFreedSlotIsNotReusedWhileACopyReadsIt) {
  const Slot slot = Must(store->Allocate(kLimit, ""));
  ASSERT_OK(store->Write(slot, Pattern(kLimit, 1).data()));
  Gate gate(*in);
  ASSERT_OK(LaunchOnCpu(*in, {.duration_us = 5000}));
  const Fence loaded = Must(store->CopyIn(slot, target.data(), *in));
  ASSERT_OK(store->Free(slot));
  EXPECT_EQ(store->stats().pending, kLimit);
  gate.Open();
  ASSERT_OK(store->Write(Must(store->Allocate(kLimit, "")), Pattern(kLimit, 2).data()));
  ASSERT_OK(loaded.Wait());
  EXPECT_TRUE(Holds(target.data(), kLimit, 1));
}

TEST_P(StoreTest, MisuseIsAnError) {
  const Slot slot = Must(store->Allocate(100, ""));
  for (const Slot part :
       {slot.Part(1, 100), slot.Part(-1, 2), slot.Part(0, -1), Slot().Part(0, 1)}) {
    EXPECT_TRUE(Fails(store->CopyOut(part, source.data(), *out).status(), kInvalidArgument));
    EXPECT_TRUE(Fails(store->Read(part, target.data()), kInvalidArgument));
  }
  EXPECT_TRUE(Fails(store->CopyIn(slot, nullptr, *in).status(), kInvalidArgument));
  EXPECT_TRUE(Fails(store->Allocate(-1, "").status(), kInvalidArgument));
  ASSERT_OK(store->Free(slot));
  EXPECT_TRUE(Fails(store->Free(slot), kFailedPrecondition));
  EXPECT_TRUE(Fails(store->CopyIn(slot, target.data(), *in).status(), kFailedPrecondition));
}

TEST_P(StoreTest, EmptySlotsWork) {
  const Slot slot = Must(store->Allocate(0, ""));
  EXPECT_OK(Must(store->CopyOut(slot, nullptr, *out)).Wait());
  EXPECT_OK(Must(store->CopyIn(slot, nullptr, *in)).Wait());
  EXPECT_OK(store->Write(slot, nullptr));
  EXPECT_OK(store->Free(slot));
}

TEST_P(StoreTest, RunningOutNamesTheTierAndTheOwners) {
  const Slot slot = Must(store->Allocate(kLimit - (4 * kKiB), "optimizer"));
  const absl::Status status = store->Allocate(5 * kKiB, "").status();
  EXPECT_TRUE(Fails(status, kResourceExhausted, store->tier()));
  EXPECT_TRUE(Fails(status, kResourceExhausted, "\"optimizer\" 252.00 KiB"));
  ASSERT_OK(store->Free(slot));
  EXPECT_OK(store->Allocate(kLimit, "").status());
}

INSTANTIATE_TEST_SUITE_P(Stores, StoreTest, testing::Values("Pinned", "Direct", "Staged", "Cached"),
                         [](const auto& info) { return info.param; });

class SwapFileTest : public StoreTest {};

TEST_P(SwapFileTest, NothingOrderedAfterAFailedWriteTouchesItsSource) {
  const Slot evicted = Must(store->Allocate(kLarge, ""));
  const Slot wanted = Must(store->Allocate(kLarge, ""));
  ASSERT_OK(store->Write(wanted, Pattern(kLarge, 2).data()));
  const auto other_store = Must(CreatePinnedStore(*pinned));
  const Slot other = Must(other_store->Allocate(kLarge, ""));
  Gate gate(*out);
  LaunchFill(*out, source.data(), kLarge, 1);
  // The write gets part of the way first.
  faults.Fail(Fault::kFileShortTransfer);
  faults.Fail(Fault::kFileWrite, /*after=*/1);
  const Fence stored = Must(store->CopyOut(evicted, source.data(), *out));
  const Fence loaded = Must(store->CopyIn(wanted, source.data(), *in, {stored}));
  gate.Open();
  EXPECT_TRUE(Fails(stored.OrderBefore(*in), kInternal, "disk tier: cannot write"));
  EXPECT_TRUE(Fails(stored.Done().status(), kInternal));
  EXPECT_TRUE(Fails(loaded.Wait(), kInternal, "disk tier: cannot write"));
  EXPECT_TRUE(Fails(other_store->CopyIn(other, source.data(), *in, {stored}).status(), kInternal));
  EXPECT_TRUE(Holds(source.data(), kLarge, 1));
  ASSERT_OK(Must(store->CopyOut(evicted, source.data(), *out)).Wait());
  EXPECT_TRUE(SlotHolds(evicted, 1));
}

TEST_P(SwapFileTest, AReplacementThatFailsAnywhereLeavesTheOldBytes) {
  const Slot slot = Must(store->Allocate(kLarge, ""));
  const Data fresh = Pattern(kLarge, 2);
  for (const Slot part : {slot, slot.Part(5000, kLarge - 9000)}) {
    // With every later write failing too, not even the old bytes can be put back.
    for (const int64_t times : {1, 1000}) {
      for (int64_t after = 0;; ++after) {
        ASSERT_OK(store->Write(slot, Pattern(kLarge, 1).data()));
        faults.Fail(Fault::kFileShortTransfer, 0, 1000);
        faults.Fail(Fault::kFileWrite, after, times);
        const bool replaced = store->Replace(part, fresh.data()).ok();
        ASSERT_TRUE(replaced ? SlotHolds(part, 2) : SlotHolds(slot, 1));
        faults.Clear();
        if (replaced) break;
        ASSERT_OK(Must(store->CopyIn(slot, target.data(), *in)).Wait());
        ASSERT_TRUE(Holds(target.data(), kLarge, 1));
      }
    }
  }
}

TEST_P(SwapFileTest, WhatCannotBeCommittedIsKeptUntilTheDiskTakesIt) {
  const Slot slot = Must(store->Allocate(kLarge, ""));
  ASSERT_OK(store->Write(slot, Pattern(kLarge, 1).data()));
  std::unique_ptr<SlotMapping> mapping = Must(store->Map(slot));
  std::ranges::copy(Pattern(kLarge, 2), mapping->data());
  faults.Fail(Fault::kFileWrite, 2, 1000);
  EXPECT_TRUE(Fails(mapping->Commit(), kInternal, "disk"));
  mapping.reset();
  EXPECT_TRUE(SlotHolds(slot, 2));
  faults.Clear();
  EXPECT_TRUE(Holds(Must(store->Map(slot))->data(), kLarge, 2));
}

TEST_P(SwapFileTest, AChildKeepsWhatWasMappedWhenItWasForked) {
  const Slot slot = Must(store->Allocate(kLarge, ""));
  ASSERT_OK(store->Write(slot, Pattern(kLarge, 1).data()));
  std::unique_ptr<SlotMapping> mapping = Must(store->Map(slot));
  const Data expected = Pattern(kLarge, 1);
  std::array<int, 2> go_on = {};
  ASSERT_EQ(pipe(go_on.data()), 0);
  const pid_t child = fork();
  if (child == 0) {
    char byte = 0;
    const bool told = read(go_on[0], &byte, 1) == 1;
    _exit(told && std::equal(expected.begin(), expected.end(), mapping->data()) ? 0 : 1);
  }
  mapping.reset();
  ASSERT_OK(store->Write(slot.Part(0, 100), Pattern(100, 2).data()));
  EXPECT_TRUE(SlotHolds(slot.Part(0, 100), 2));
  EXPECT_GT(store->stats().pending, kLarge);
  ASSERT_EQ(write(go_on[1], "", 1), 1);
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  ASSERT_OK(store->Free(slot));
  EXPECT_EQ(store->stats().pending, 0);
}

TEST_P(SwapFileTest, BorrowsBytesAtAnyOffsetAndLoadsThemToAnyAddress) {
  const Data lent = Pattern((2 * kLarge) + 4096, 5);
  const std::string path = testing::TempDir() + "/lent";
  std::ofstream(path, std::ios::binary)
      .write(reinterpret_cast<const char*>(lent.data()), std::ssize(lent));
  for (const Bytes size : {Bytes{100}, 64 * kKiB, 2 * kLarge}) {
    // The last of the largest ends with the file, in the middle of a block.
    for (const auto& [offset, to] :
         {std::pair(0, 4096), {32, 512}, {32, 544}, {4095, 1}, {4096, 256}}) {
      const std::span<const std::byte> bytes = std::span(lent).subspan(offset, size);
      for (const CallersBytes& where :
           {CallersBytes(FilePart{path, offset, size}), CallersBytes(bytes)}) {
        const Slot slot = Must(store->Borrow(where, size, ""));
        std::ranges::fill_n(target.data(), to + size + 1, std::byte{0xee});
        ASSERT_OK(Must(store->CopyIn(slot, target.data() + to, *in)).Wait());
        EXPECT_TRUE(std::ranges::equal(bytes, std::span(target.data() + to, size)))
            << size << " " << offset << " " << to;
        EXPECT_EQ(target.data()[to - 1], std::byte{0xee});
        EXPECT_EQ(target.data()[to + size], std::byte{0xee});
        Data rest(size - 7);
        ASSERT_OK(store->Read(slot.Part(7, size - 7), rest.data()));
        EXPECT_TRUE(std::ranges::equal(rest, bytes.subspan(7)));
        ASSERT_OK(store->Free(slot));
      }
    }
  }
  EXPECT_EQ(store->stats().peak_reserved, 0);
}

TEST_P(SwapFileTest, ShortTransfersAreResumed) {
  const Slot slot = Must(store->Allocate(kLarge, ""));
  faults.Fail(Fault::kFileShortTransfer, 0, 1'000'000);
  LaunchFill(*out, source.data(), kLarge, 1);
  const Fence stored = Must(store->CopyOut(slot, source.data(), *out));
  ASSERT_OK(Must(store->CopyIn(slot, target.data(), *in, {stored})).Wait());
  EXPECT_TRUE(Holds(target.data(), kLarge, 1));
  EXPECT_GT(faults.injected(), 4);
}

TEST_P(SwapFileTest, AFullDiskShowsAtAllocation) {
  const Slot slot = Must(store->Allocate(kLarge, ""));
  faults.Fail(Fault::kFileReserve, 0, 1'000'000);
  EXPECT_TRUE(Fails(store->Allocate(1, "").status(), kResourceExhausted, "No space left"));
  ASSERT_OK(store->Write(slot, Pattern(kLarge, 1).data()));
  EXPECT_TRUE(SlotHolds(slot, 1));
  ASSERT_OK(store->Free(slot));
  EXPECT_OK(store->Allocate(kLarge, "").status());
}

TEST_P(SwapFileTest, FencesOutliveTheFile) {
  LaunchFill(*out, source.data(), kLarge, 1);
  const Fence stored = Must(store->CopyOut(Must(store->Allocate(kLarge, "")), source.data(), *out));
  store.reset();
  EXPECT_TRUE(Must(stored.Done()));
}

INSTANTIATE_TEST_SUITE_P(Paths, SwapFileTest, testing::Values("Direct", "Staged", "Cached"),
                         [](const auto& info) { return info.param; });

std::string NewDirectory() {
  std::string path = testing::TempDir() + "/swap-XXXXXX";
  return std::filesystem::canonical(mkdtemp(path.data()));
}

// The status of the file that this process has open in the directory; all zeros if there is none.
struct stat OpenFileIn(const std::string& directory) {
  struct stat info = {};
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code ignored;
    if (std::filesystem::read_symlink(entry, ignored).parent_path() == directory) {
      EXPECT_EQ(stat(entry.path().c_str(), &info), 0);
    }
  }
  return info;
}

TEST(SwapFile, IsPrivateNamelessReservedAndClosed) {
  const std::string directory = NewDirectory();
  CpuDevice device;
  auto store = Must(CreateSwapFile(device, {.directory = directory}));
  Must(store->Allocate(kMiB, ""));
  const struct stat info = OpenFileIn(directory);
  EXPECT_EQ(info.st_mode & ALLPERMS, S_IRUSR | S_IWUSR);
  EXPECT_EQ(info.st_nlink, 0);
  EXPECT_GE(info.st_blocks * 512, kMiB);
  EXPECT_TRUE(Fails(store->Allocate(kMaxBytes / 2, "").status(), kResourceExhausted, "disk tier"));
  EXPECT_EQ(OpenFileIn(directory).st_size, kMiB);
  store.reset();
  EXPECT_EQ(OpenFileIn(directory).st_mode, 0);
  EXPECT_TRUE(std::filesystem::remove(directory));
}

TEST(SwapFileDeathTest, IsGoneAfterAKill) {
  const std::string directory = NewDirectory();
  const auto write_and_die = [&] {
    CpuDevice device;
    const auto store = Must(CreateSwapFile(device, {.directory = directory}));
    CHECK_OK(store->Write(Must(store->Allocate(kKiB, "")), Pattern(kKiB, 1).data()));
    raise(SIGKILL);
  };
  EXPECT_EXIT(write_and_die(), testing::KilledBySignal(SIGKILL), "");
  EXPECT_TRUE(std::filesystem::is_empty(directory));
  std::filesystem::remove(directory);
}

TEST(SwapFileDeathTest, AFileSizeLimitIsAnErrorAndNotASignal) {
  const auto allocate = [] {
    const rlimit limit = {.rlim_cur = kMiB, .rlim_max = kMiB};
    setrlimit(RLIMIT_FSIZE, &limit);
    CpuDevice device;
    const auto store = Must(CreateSwapFile(device, {.directory = testing::TempDir()}));
    _exit(absl::IsResourceExhausted(store->Allocate(2 * kMiB, "").status()) ? 0 : 1);
  };
  EXPECT_EXIT(allocate(), testing::ExitedWithCode(0), "");
}

TEST(Stores, BadOptionsAreRefused) {
  CpuDevice device;
  const std::string directory = testing::TempDir();
  const auto create = [&](const SwapFileOptions& options) {
    return CreateSwapFile(device, options).status();
  };
  EXPECT_TRUE(Fails(create({.directory = directory + "/missing"}), kInvalidArgument,
                    "/missing\": No such file or directory"));
  EXPECT_TRUE(Fails(create({.directory = ""}), kInvalidArgument));
  EXPECT_TRUE(Fails(create({.directory = directory, .limit = -1}), kInvalidArgument));
  EXPECT_TRUE(Fails(create({.directory = directory, .staging_bytes = 1000}), kInvalidArgument));
  const auto empty = Must(CreateSwapFile(device, {.directory = directory, .limit = 0}));
  EXPECT_TRUE(Fails(empty->Allocate(1, "").status(), kResourceExhausted));
  EXPECT_TRUE(
      Fails(CreatePinnedStore(*Must(Pool::Create(device, {}))).status(), kFailedPrecondition));
}

}  // namespace
}  // namespace spillway
