// Copies between a tensor and the executor's own host memory, from or to wherever the tensor is.
// They take the engine's lock themselves.

#ifndef SPILLWAY_OFFLOAD_ENGINE_HOST_COPIES_H_
#define SPILLWAY_OFFLOAD_ENGINE_HOST_COPIES_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "memory/device.h"
#include "offload/engine/engine.h"
#include "offload/table/entry.h"

namespace spillway::offload {

// A blocking copy has ended on return, and its fence is complete.
enum class CopyMode : uint8_t { kBlocking, kAsync };
enum class WriteWhen : uint8_t { kAnyTime, kBetweenSteps };

// Needs the lock. After this, each copy that the entry calls current really has the value.
absl::Status EnsureValue(Engine& engine, Entry& entry);

absl::StatusOr<Fence> ReadTensor(Engine& engine, Entry& entry, std::span<std::byte> to,
                                 Bytes offset, CopyMode mode);
// If it fails, the tensor has its old value.
absl::StatusOr<Fence> WriteTensor(Engine& engine, Entry& entry, std::span<const std::byte> from,
                                  Bytes offset, CopyMode mode,
                                  WriteWhen when = WriteWhen::kAnyTime);

// Gives the tensor the value that lies in the part.
absl::Status UseFile(Engine& engine, Entry& entry, const FilePart& part);

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_ENGINE_HOST_COPIES_H_
