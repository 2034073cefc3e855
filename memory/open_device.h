// Opens a device by the name that a user types.

#ifndef SPILLWAY_MEMORY_OPEN_DEVICE_H_
#define SPILLWAY_MEMORY_OPEN_DEVICE_H_

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "memory/device.h"

namespace spillway {

// "cpu", "cuda" or "cuda:N". Unavailable, with the reason, if this machine has no NVIDIA
// driver or no such GPU; InvalidArgument for any other name.
absl::StatusOr<std::unique_ptr<Device>> OpenDevice(std::string_view name);

}  // namespace spillway

#endif  // SPILLWAY_MEMORY_OPEN_DEVICE_H_
