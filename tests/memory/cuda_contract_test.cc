// Runs the CUDA back end against a stand-in for the driver, to check how it calls it: contexts,
// flags, errors, graph capture and leaks. It shows nothing about a GPU.
//
// The stand-in defines the functions that cuda.h declares, under the symbols that its macros give
// them, and the back end finds them by name as it does in a real driver.

#include <cuda.h>
#include <dlfcn.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "base/bytes.h"
#include "gtest/gtest.h"
#include "memory/cuda/cuda_device.h"
#include "memory/cuda/driver.h"
#include "memory/device.h"
#include "tests/memory/test_util.h"

namespace {

struct FakeDriver {
  // What every logged call returns.
  CUresult result = CUDA_SUCCESS;
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  std::set<CUdevice> with_context;
  int pushes = 0;
  std::vector<std::string> log;
  std::set<uintptr_t> live;
  uintptr_t last_handle = 0;
};
FakeDriver fake;
thread_local std::vector<CUcontext> context_stack;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

CUcontext ContextOf(CUdevice device) { return reinterpret_cast<CUcontext>(intptr_t{device} + 1); }
intptr_t DeviceOf(CUcontext context) { return reinterpret_cast<intptr_t>(context) - 1; }
CUcontext Current() { return context_stack.empty() ? nullptr : context_stack.back(); }

CUresult Call(std::string_view name, uintptr_t argument = 0) {
  fake.log.push_back(absl::StrCat(name, "(", argument, ") on ", DeviceOf(Current())));
  return fake.result;
}

// A call that would invalidate another stream's capture unless the thread's mode is relaxed.
CUresult Unsafe(std::string_view name, uintptr_t argument = 0) {
  EXPECT_EQ(capture_mode, CU_STREAM_CAPTURE_MODE_RELAXED) << name;
  return Call(name, argument);
}

template <typename Handle>
CUresult Create(std::string_view name, Handle* handle, unsigned flags = 0) {
  if (fake.result == CUDA_SUCCESS) {
    fake.live.insert(fake.last_handle += spillway::kMiB);
    if constexpr (std::is_pointer_v<Handle>) {
      *handle = reinterpret_cast<Handle>(fake.last_handle);
    } else {
      *handle = fake.last_handle;
    }
  }
  return Unsafe(name, flags);
}

CUresult Destroy(std::string_view name, const void* handle) {
  EXPECT_EQ(fake.live.erase(reinterpret_cast<uintptr_t>(handle)), 1) << name;
  return Call(name);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): CUDA's are in another style.
CUresult cuInit(unsigned) { return fake.result; }
CUresult cuGetErrorString(CUresult, const char** text) {
  *text = "some error";
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetCount(int* count) {
  *count = 2;
  return CUDA_SUCCESS;
}
CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return CUDA_SUCCESS;
}
CUresult cuDeviceCanAccessPeer(int* possible, CUdevice, CUdevice) {
  *possible = 1;
  return CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  fake.with_context.insert(device);
  *context = ContextOf(device);
  return CUDA_SUCCESS;
}
CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = Current();
  return CUDA_SUCCESS;
}
CUresult cuCtxPushCurrent(CUcontext context) {
  ++fake.pushes;
  context_stack.push_back(context);
  return CUDA_SUCCESS;
}
CUresult cuCtxPopCurrent(CUcontext* context) {
  *context = context_stack.back();
  context_stack.pop_back();
  return CUDA_SUCCESS;
}
CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned) {
  Call("enable peer", DeviceOf(peer));
  return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
}
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}
CUresult cuMemGetInfo(size_t*, size_t*) { return Unsafe("info"); }
CUresult cuMemAlloc(CUdeviceptr* address, size_t) { return Create("malloc", address); }
CUresult cuMemFree(CUdeviceptr address) {
  return Destroy("free", reinterpret_cast<void*>(address));
}
CUresult cuMemHostAlloc(void** data, size_t, unsigned flags) { return Create("pin", data, flags); }
CUresult cuMemFreeHost(void* data) { return Destroy("unpin", data); }
CUresult cuMemcpyHtoDAsync(CUdeviceptr, const void*, size_t bytes, CUstream) {
  return Call("upload", bytes);
}
CUresult cuMemcpyDtoHAsync(void*, CUdeviceptr, size_t bytes, CUstream) {
  return Call("download", bytes);
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr, CUdeviceptr, size_t bytes, CUstream) {
  return Call("move", bytes);
}
CUresult cuMemcpyPeerAsync(CUdeviceptr, CUcontext to, CUdeviceptr, CUcontext from, size_t,
                           CUstream) {
  EXPECT_EQ(to, Current());
  return Call("copy from", DeviceOf(from));
}
CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return Create("stream", stream, flags);
}
CUresult cuStreamDestroy(CUstream stream) { return Destroy("end stream", stream); }
CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus* status) {
  *status = fake.capture;
  return CUDA_SUCCESS;
}
CUresult cuStreamWaitEvent(CUstream, CUevent, unsigned) { return Call("stream wait"); }
CUresult cuStreamSynchronize(CUstream) { return Unsafe("spin"); }
CUresult cuLaunchHostFunc(CUstream, CUhostFn function, void* argument) {
  if (fake.result == CUDA_SUCCESS) function(argument);
  return Call("callback");
}
CUresult cuEventCreate(CUevent* event, unsigned flags) { return Create("event", event, flags); }
CUresult cuEventDestroy(CUevent event) { return Destroy("end event", event); }
CUresult cuEventRecord(CUevent, CUstream) { return Call("record"); }
CUresult cuEventQuery(CUevent) { return Unsafe("query"); }
CUresult cuEventSynchronize(CUevent) { return Unsafe("sleep"); }
CUresult cuEventElapsedTime(float*, CUevent, CUevent) { return Unsafe("time"); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace spillway {
namespace {

using enum absl::StatusCode;
using Log = std::vector<std::string>;

void* FindInStandIn(const char* symbol) { return dlsym(RTLD_DEFAULT, symbol); }

// Our name for a type of cuda.h.
template <typename Theirs>
struct Ours : std::type_identity<Theirs> {};
template <typename Theirs>
struct Ours<Theirs*> : std::add_pointer<typename Ours<Theirs>::type> {};
template <typename Returned, typename... Parameters>
struct Ours<Returned(Parameters...)>
    : std::type_identity<typename Ours<Returned>::type(typename Ours<Parameters>::type...)> {};
template <typename Theirs, typename Own>
struct Renamed : std::type_identity<Own> {
  static_assert(sizeof(Theirs) == sizeof(Own));
};
template <>
struct Ours<CUcontext> : std::type_identity<cuda::ContextHandle> {};
template <>
struct Ours<CUstream> : std::type_identity<cuda::StreamHandle> {};
template <>
struct Ours<CUevent> : std::type_identity<cuda::EventHandle> {};
template <>
struct Ours<CUdeviceptr> : Renamed<CUdeviceptr, cuda::Address> {};
template <>
struct Ours<CUresult> : Renamed<CUresult, cuda::Result> {};
template <>
struct Ours<CUstreamCaptureMode> : Renamed<CUstreamCaptureMode, cuda::CaptureMode> {};
template <>
struct Ours<CUstreamCaptureStatus> : Renamed<CUstreamCaptureStatus, cuda::CaptureStatus> {};

constexpr bool Equal(auto ours, auto theirs) {
  return static_cast<int64_t>(ours) == static_cast<int64_t>(theirs);
}
static_assert(Equal(cuda::Result::kSuccess, CUDA_SUCCESS));
static_assert(Equal(cuda::Result::kInvalidValue, CUDA_ERROR_INVALID_VALUE));
static_assert(Equal(cuda::Result::kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY));
static_assert(Equal(cuda::Result::kInvalidHandle, CUDA_ERROR_INVALID_HANDLE));
static_assert(Equal(cuda::Result::kNotReady, CUDA_ERROR_NOT_READY));
static_assert(Equal(cuda::Result::kIllegalAddress, CUDA_ERROR_ILLEGAL_ADDRESS));
static_assert(Equal(cuda::Result::kLaunchFailed, CUDA_ERROR_LAUNCH_FAILED));
static_assert(Equal(cuda::CaptureMode::kRelaxed, CU_STREAM_CAPTURE_MODE_RELAXED));
static_assert(Equal(cuda::CaptureStatus::kNone, CU_STREAM_CAPTURE_STATUS_NONE));
static_assert(Equal(cuda::kStreamNonBlocking, CU_STREAM_NON_BLOCKING));
static_assert(Equal(cuda::kEventBlockingSync, CU_EVENT_BLOCKING_SYNC));
static_assert(Equal(cuda::kEventDisableTiming, CU_EVENT_DISABLE_TIMING));
static_assert(Equal(cuda::kHostAllocPortable, CU_MEMHOSTALLOC_PORTABLE));
static_assert(Equal(cuda::kHostAllocDeviceMap, CU_MEMHOSTALLOC_DEVICEMAP));

TEST(CudaDriver, EachFunctionHasTheSignatureAndTheSymbolThatTheHeaderGives) {
  const cuda::Driver driver = Must(cuda::ResolveDriver(FindInStandIn));
  size_t checked = 0;
  const auto same = [&]<typename Own, typename Theirs>(Own* ours, Theirs* theirs) {
    static_assert(std::is_same_v<Own, typename Ours<Theirs>::type>);
    EXPECT_EQ(reinterpret_cast<void*>(ours), reinterpret_cast<void*>(theirs)) << checked;
    ++checked;
  };
  same(driver.init, cuInit);
  same(driver.get_error_string, cuGetErrorString);
  same(driver.device_get_count, cuDeviceGetCount);
  same(driver.device_get, cuDeviceGet);
  same(driver.device_can_access_peer, cuDeviceCanAccessPeer);
  same(driver.primary_context_retain, cuDevicePrimaryCtxRetain);
  same(driver.context_get_current, cuCtxGetCurrent);
  same(driver.context_push, cuCtxPushCurrent);
  same(driver.context_pop, cuCtxPopCurrent);
  same(driver.context_enable_peer_access, cuCtxEnablePeerAccess);
  same(driver.exchange_capture_mode, cuThreadExchangeStreamCaptureMode);
  same(driver.memory_get_info, cuMemGetInfo);
  same(driver.memory_allocate, cuMemAlloc);
  same(driver.memory_free, cuMemFree);
  same(driver.host_allocate, cuMemHostAlloc);
  same(driver.host_free, cuMemFreeHost);
  same(driver.copy_to_device, cuMemcpyHtoDAsync);
  same(driver.copy_to_host, cuMemcpyDtoHAsync);
  same(driver.copy_on_device, cuMemcpyDtoDAsync);
  same(driver.copy_from_peer, cuMemcpyPeerAsync);
  same(driver.stream_create, cuStreamCreate);
  same(driver.stream_destroy, cuStreamDestroy);
  same(driver.stream_is_capturing, cuStreamIsCapturing);
  same(driver.stream_wait_event, cuStreamWaitEvent);
  same(driver.stream_synchronize, cuStreamSynchronize);
  same(driver.launch_host_function, cuLaunchHostFunc);
  same(driver.event_create, cuEventCreate);
  same(driver.event_destroy, cuEventDestroy);
  same(driver.event_record, cuEventRecord);
  same(driver.event_query, cuEventQuery);
  same(driver.event_synchronize, cuEventSynchronize);
  same(driver.event_elapsed_time, cuEventElapsedTime);
  EXPECT_EQ(checked, sizeof(driver) / sizeof(void*));
}

TEST(CudaDriver, AnOlderTimerServesAndAMissingFunctionIsNamed) {
  const auto without_newer_timer = [](std::string_view symbol) -> void* {
    if (symbol == "cuEventElapsedTime") return reinterpret_cast<void*>(cuEventElapsedTime);
    return symbol == "cuEventElapsedTime_v2" ? nullptr : FindInStandIn(std::string(symbol).c_str());
  };
  EXPECT_OK(cuda::ResolveDriver(without_newer_timer).status());
  const auto without_callbacks = [](const char* symbol) {
    return std::string_view(symbol) == "cuLaunchHostFunc" ? nullptr : FindInStandIn(symbol);
  };
  EXPECT_TRUE(
      Fails(cuda::ResolveDriver(without_callbacks).status(), kUnavailable, "cuLaunchHostFunc"));
}

// The caller has GPU 0's context current, and the back end works on GPU 1.
class CudaContract : public testing::Test {
 protected:
  void SetUp() override {
    fake = {};
    context_stack = {ContextOf(0)};
    device = Must(OpenCudaDevice(1, driver));
    stream = Must(device->CreateStream());
  }
  void TearDown() override {
    stream.reset();
    device.reset();
    TakeLog();
    EXPECT_TRUE(fake.live.empty());
  }
  // Also checks that the thread is as the caller left it.
  static Log TakeLog() {
    EXPECT_EQ(context_stack, std::vector{ContextOf(0)});
    EXPECT_EQ(capture_mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
    return std::exchange(fake.log, {});
  }

  const cuda::Driver driver = Must(cuda::ResolveDriver(FindInStandIn));
  std::unique_ptr<Device> device;
  std::unique_ptr<Stream> stream;
};

TEST_F(CudaContract, StreamsAreNonBlockingAndWaitsSleep) {
  EXPECT_EQ(TakeLog().back(), absl::StrCat("stream(", CU_STREAM_NON_BLOCKING, ") on 1"));
  const std::string ordering =
      absl::StrCat("event(", CU_EVENT_BLOCKING_SYNC + CU_EVENT_DISABLE_TIMING, ") on 1");
  const auto timed = Must(device->CreateEvent(EventKind::kTimed));
  const Fence fence = Must(stream->Mark());
  ASSERT_OK(stream->Synchronize());
  EXPECT_EQ(TakeLog(), (Log{absl::StrCat("event(", CU_EVENT_BLOCKING_SYNC, ") on 1"), ordering,
                            "record(0) on 1", ordering, "record(0) on 1", "sleep(0) on 1",
                            "end event(0) on 1"}));
}

TEST_F(CudaContract, ANewThreadIsLeftWithoutAContextAndMakesNoneElsewhere) {
  TakeLog();
  std::thread([&] {
    EXPECT_OK(Must(stream->Mark()).Wait());
    EXPECT_OK(RunInCudaContext(*device, [] { Call("launch"); }));
    EXPECT_TRUE(context_stack.empty());
  }).join();
  EXPECT_EQ(TakeLog(), (Log{"event(3) on 1", "record(0) on 1", "sleep(0) on 1", "launch(0) on 1"}));
  EXPECT_EQ(fake.with_context, std::set<CUdevice>{1});
}

TEST_F(CudaContract, AContextThatIsCurrentIsNotPushedAgain) {
  context_stack.push_back(ContextOf(1));
  fake.pushes = 0;
  EXPECT_OK(Must(stream->Mark()).OrderBefore(*stream));
  EXPECT_EQ(fake.pushes, 0);
  context_stack.pop_back();
}

TEST_F(CudaContract, CopiesGoTheRightWayAndPeerAccessIsTriedOnce) {
  const auto peer = Must(OpenCudaDevice(0, driver));
  const DriverBuffer here = Must(device->Allocate(MemoryKind::kDevice, 8));
  const DriverBuffer there = Must(peer->Allocate(MemoryKind::kPinned, 8));
  EXPECT_EQ(TakeLog().back(),
            absl::StrCat("pin(", CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP, ") on 0"));
  ASSERT_OK(stream->Copy(CopyKind::kHostToDevice, here.data(), there.data(), 8));
  ASSERT_OK(stream->Copy(CopyKind::kDeviceToHost, there.data(), here.data(), 8));
  ASSERT_OK(stream->Copy(CopyKind::kDeviceToDevice, here.data(), here.data() + 4, 4));
  ASSERT_OK(stream->CopyFromPeer(here.data(), *peer, there.data(), 8));
  ASSERT_OK(stream->CopyFromPeer(here.data(), *peer, there.data(), 8));
  EXPECT_EQ(TakeLog(), (Log{"upload(8) on 1", "download(8) on 1", "move(4) on 1",
                            "enable peer(0) on 1", "copy from(0) on 1", "copy from(0) on 1"}));
}

TEST_F(CudaContract, ErrorsAreTranslated) {
  const Fence fence = Must(stream->Mark());
  EXPECT_TRUE(Fails(OpenCudaDevice(2, driver).status(), kUnavailable, "number of GPUs here is 2"));
  fake.result = CUDA_ERROR_NOT_READY;
  EXPECT_FALSE(Must(fence.Done()));
  fake.result = CUDA_ERROR_OUT_OF_MEMORY;
  EXPECT_TRUE(Fails(device->Allocate(MemoryKind::kPinned, kMiB).status(), kResourceExhausted,
                    "1.00 MiB of pinned host memory on cuda:1"));
  fake.result = CUDA_ERROR_NO_DEVICE;
  EXPECT_TRUE(Fails(OpenCudaDevice(0, driver).status(), kUnavailable, "some error (100)"));
  for (const CUresult sticky : {CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_LAUNCH_FAILED}) {
    fake.result = sticky;
    EXPECT_TRUE(Fails(fence.Wait(), kDataLoss, "the device is lost"));
    EXPECT_TRUE(Fails(fence.Done().status(), kDataLoss));
  }
}

TEST_F(CudaContract, CallbacksAreDestroyedWhetherOrNotTheyRun) {
  const auto calls = std::make_shared<int>(0);
  EXPECT_OK(stream->AddCallback([calls] { ++*calls; }));
  fake.result = CUDA_ERROR_LAUNCH_FAILED;
  EXPECT_FALSE(stream->AddCallback([calls] { ++*calls; }).ok());
  EXPECT_EQ(*calls, 1);
  EXPECT_EQ(calls.use_count(), 1);
}

TEST_F(CudaContract, ACapturingStreamIsLeftAlone) {
  const Fence fence = Must(stream->Mark());
  const auto event = Must(device->CreateEvent());
  TakeLog();
  fake.capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  EXPECT_TRUE(Fails(fence.OrderBefore(*stream), kFailedPrecondition, "captures a CUDA graph"));
  EXPECT_TRUE(Fails(stream->Record(*event), kFailedPrecondition));
  EXPECT_TRUE(Fails(stream->Synchronize(), kFailedPrecondition));
  EXPECT_EQ(TakeLog(), Log());
}

TEST_F(CudaContract, WrappedStreamsAreNotDestroyed) {
  TakeLog();
  EXPECT_EQ(Must(device->WrapStream(stream->native()))->native(), stream->native());
  EXPECT_EQ(Must(device->WrapStream(nullptr))->native(), CU_STREAM_LEGACY);
  EXPECT_TRUE(Fails(device->WrapStream(CU_STREAM_PER_THREAD).status(), kInvalidArgument));
  EXPECT_EQ(TakeLog(), Log());
}

TEST_F(CudaContract, DestructorsSurviveTheDriverShuttingDown) {
  {
    const DriverBuffer memory = Must(device->Allocate(MemoryKind::kDevice, 8));
    const StreamRef reference(*stream);
    const Fence fence = Must(stream->Mark());
    fake.result = CUDA_ERROR_DEINITIALIZED;
    stream.reset();
    EXPECT_FALSE(reference.Mark().ok());
  }
  EXPECT_EQ(TakeLog().back(), "free(0) on 1");
}

}  // namespace
}  // namespace spillway
