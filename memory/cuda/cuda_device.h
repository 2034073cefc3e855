// The CUDA back end. Users reach it through OpenDevice.
//
// It works in the GPU's primary context, the one that every CUDA runtime in the process uses, so
// streams and memory pass freely between it and an executor. Each call leaves the thread's current
// context as it found it, and no context is made on any other GPU.

#ifndef SPILLWAY_MEMORY_CUDA_CUDA_DEVICE_H_
#define SPILLWAY_MEMORY_CUDA_CUDA_DEVICE_H_

#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "memory/cuda/driver.h"
#include "memory/device.h"

namespace spillway {

absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int ordinal);
// `driver` must outlive the device.
absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int ordinal, const cuda::Driver& driver);

// Runs `work` with the device's context current, so that its calls to a CUDA runtime go to that
// GPU. The runtime's own way would end with cudaSetDevice(previous), which makes a context on GPU 0
// if the thread had none.
absl::Status RunInCudaContext(Device& device, absl::FunctionRef<void()> work);

}  // namespace spillway

#endif  // SPILLWAY_MEMORY_CUDA_CUDA_DEVICE_H_
