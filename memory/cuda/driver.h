// The part of CUDA's driver API that the back end calls, found in libcuda.so.1 at run time.
//
// Declaring it here means that the build needs no CUDA Toolkit, and that the library brings no
// CUDA runtime of its own into a process that has one. The driver's ABI never changes under a
// symbol's name, so these suit every CUDA 12 and 13 driver. tests/memory/cuda_contract_test.cc
// compares each declaration with cuda.h.

#ifndef SPILLWAY_MEMORY_CUDA_DRIVER_H_
#define SPILLWAY_MEMORY_CUDA_DRIVER_H_

#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace spillway::cuda {

using ContextHandle = struct OpaqueContext*;
using StreamHandle = struct OpaqueStream*;
using EventHandle = struct OpaqueEvent*;
using DeviceHandle = int;
using Address = uint64_t;

// Only the values that the back end tells apart.
enum class Result : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kInvalidHandle = 400,
  kNotReady = 600,
  kIllegalAddress = 700,
  kLaunchFailed = 719,
};
enum class CaptureMode : int { kRelaxed = 2 };
enum class CaptureStatus : int { kNone = 0 };

inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventBlockingSync = 1;
inline constexpr unsigned kEventDisableTiming = 2;
inline constexpr unsigned kHostAllocPortable = 1;
inline constexpr unsigned kHostAllocDeviceMap = 2;
// The values of the two stream handles that nobody creates.
inline constexpr uintptr_t kLegacyStream = 1;
inline constexpr uintptr_t kPerThreadStream = 2;

struct Driver {
  Result (*init)(unsigned flags);
  Result (*get_error_string)(Result result, const char** text);

  Result (*device_get_count)(int* count);
  Result (*device_get)(DeviceHandle* device, int ordinal);
  Result (*device_can_access_peer)(int* possible, DeviceHandle device, DeviceHandle peer);

  Result (*primary_context_retain)(ContextHandle* context, DeviceHandle device);
  Result (*context_get_current)(ContextHandle* context);
  Result (*context_push)(ContextHandle context);
  Result (*context_pop)(ContextHandle* context);
  Result (*context_enable_peer_access)(ContextHandle peer, unsigned flags);
  Result (*exchange_capture_mode)(CaptureMode* mode);

  Result (*memory_get_info)(size_t* free, size_t* total);
  Result (*memory_allocate)(Address* address, size_t bytes);
  Result (*memory_free)(Address address);
  Result (*host_allocate)(void** data, size_t bytes, unsigned flags);
  Result (*host_free)(void* data);

  Result (*copy_to_device)(Address to, const void* from, size_t bytes, StreamHandle stream);
  Result (*copy_to_host)(void* to, Address from, size_t bytes, StreamHandle stream);
  Result (*copy_on_device)(Address to, Address from, size_t bytes, StreamHandle stream);
  Result (*copy_from_peer)(Address to, ContextHandle to_context, Address from,
                           ContextHandle from_context, size_t bytes, StreamHandle stream);

  Result (*stream_create)(StreamHandle* stream, unsigned flags);
  Result (*stream_destroy)(StreamHandle stream);
  Result (*stream_is_capturing)(StreamHandle stream, CaptureStatus* status);
  Result (*stream_wait_event)(StreamHandle stream, EventHandle event, unsigned flags);
  Result (*stream_synchronize)(StreamHandle stream);
  Result (*launch_host_function)(StreamHandle stream, void (*function)(void*), void* argument);

  Result (*event_create)(EventHandle* event, unsigned flags);
  Result (*event_destroy)(EventHandle event);
  Result (*event_record)(EventHandle event, StreamHandle stream);
  Result (*event_query)(EventHandle event);
  Result (*event_synchronize)(EventHandle event);
  Result (*event_elapsed_time)(float* milliseconds, EventHandle start, EventHandle end);
};

// Fills the table from `find`, which gives a symbol's address or null. Unavailable, with the
// symbol's name, if one is missing.
absl::StatusOr<Driver> ResolveDriver(absl::FunctionRef<void*(const char* symbol)> find);

// This machine's driver, loaded at the first call and never unloaded. Unavailable if there is none.
const absl::StatusOr<Driver>& SystemDriver();

}  // namespace spillway::cuda

#endif  // SPILLWAY_MEMORY_CUDA_DRIVER_H_
