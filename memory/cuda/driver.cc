#include "memory/cuda/driver.h"

#include <dlfcn.h>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace spillway::cuda {
namespace {

absl::StatusOr<Driver> LoadDriver() {
  void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return absl::UnavailableError(
        absl::StrCat("CUDA is unavailable: there is no NVIDIA driver (", dlerror(), ")"));
  }
  return ResolveDriver([library](const char* symbol) { return dlsym(library, symbol); });
}

}  // namespace

absl::StatusOr<Driver> ResolveDriver(absl::FunctionRef<void*(const char* symbol)> find) {
  const char* missing = nullptr;
  const auto bind = [&]<typename Function>(Function*& function, const char* symbol) {
    function = reinterpret_cast<Function*>(find(symbol));
    if (function == nullptr) missing = symbol;
  };
  // cuda.h renames many functions by macro. The driver also exports the names without _v2, but
  // those are older functions, some with 32-bit sizes and addresses.
  Driver driver = {};
  bind(driver.init, "cuInit");
  bind(driver.get_error_string, "cuGetErrorString");
  bind(driver.device_get_count, "cuDeviceGetCount");
  bind(driver.device_get, "cuDeviceGet");
  bind(driver.device_can_access_peer, "cuDeviceCanAccessPeer");
  bind(driver.primary_context_retain, "cuDevicePrimaryCtxRetain");
  bind(driver.context_get_current, "cuCtxGetCurrent");
  bind(driver.context_push, "cuCtxPushCurrent_v2");
  bind(driver.context_pop, "cuCtxPopCurrent_v2");
  bind(driver.context_enable_peer_access, "cuCtxEnablePeerAccess");
  bind(driver.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode");
  bind(driver.memory_get_info, "cuMemGetInfo_v2");
  bind(driver.memory_allocate, "cuMemAlloc_v2");
  bind(driver.memory_free, "cuMemFree_v2");
  bind(driver.host_allocate, "cuMemHostAlloc");
  bind(driver.host_free, "cuMemFreeHost");
  bind(driver.copy_to_device, "cuMemcpyHtoDAsync_v2");
  bind(driver.copy_to_host, "cuMemcpyDtoHAsync_v2");
  bind(driver.copy_on_device, "cuMemcpyDtoDAsync_v2");
  bind(driver.copy_from_peer, "cuMemcpyPeerAsync");
  bind(driver.stream_create, "cuStreamCreate");
  bind(driver.stream_destroy, "cuStreamDestroy_v2");
  bind(driver.stream_is_capturing, "cuStreamIsCapturing");
  bind(driver.stream_wait_event, "cuStreamWaitEvent");
  bind(driver.stream_synchronize, "cuStreamSynchronize");
  bind(driver.launch_host_function, "cuLaunchHostFunc");
  bind(driver.event_create, "cuEventCreate");
  bind(driver.event_destroy, "cuEventDestroy_v2");
  bind(driver.event_record, "cuEventRecord");
  bind(driver.event_query, "cuEventQuery");
  bind(driver.event_synchronize, "cuEventSynchronize");
  // Early CUDA 12 drivers have only the first version, which has the same signature.
  const char* const newer = "cuEventElapsedTime_v2";
  bind(driver.event_elapsed_time, find(newer) != nullptr ? newer : "cuEventElapsedTime");
  if (missing != nullptr) {
    return absl::UnavailableError(
        absl::StrCat("CUDA is unavailable: the NVIDIA driver is too old to have ", missing));
  }
  return driver;
}

const absl::StatusOr<Driver>& SystemDriver() {
  // Never destroyed, since other static objects' destructors may still call the driver.
  static const auto* const driver = new absl::StatusOr<Driver>(LoadDriver());
  return *driver;
}

}  // namespace spillway::cuda
