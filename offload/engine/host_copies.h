// Copies between a tensor and the executor's own host memory, from or to wherever the tensor is.
// They take the engine's lock themselves.

#ifndef SPILLWAY_OFFLOAD_ENGINE_HOST_COPIES_H_
#define SPILLWAY_OFFLOAD_ENGINE_HOST_COPIES_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/byte_range.h"
#include "base/bytes.h"
#include "memory/device.h"
#include "offload/engine/engine.h"
#include "offload/table/entry.h"

namespace spillway::offload {

// A blocking copy has ended on return, and its fence is complete.
enum class CopyMode : uint8_t { kBlocking, kAsync };
// A graph's tensor is written only between steps. It is about to be used, so it goes to the device
// instead of the disk if there is room.
enum class TensorOwner : uint8_t { kManager, kGraph };

// Needs the lock. After this, each copy that the entry calls current really has the value.
absl::Status EnsureValue(Engine& engine, Entry& entry);

absl::StatusOr<Fence> ReadTensor(Engine& engine, Entry& entry, std::span<std::byte> to,
                                 Bytes offset, CopyMode mode);
// If it fails, the tensor has its old value.
absl::StatusOr<Fence> WriteTensor(Engine& engine, Entry& entry, std::span<const std::byte> from,
                                  Bytes offset, CopyMode mode,
                                  TensorOwner owner = TensorOwner::kManager);

// Reads the parts into `to`, back to back, and blocks. They lie within the tensor.
absl::Status ReadParts(Engine& engine, Entry& entry, std::span<const ByteRange> parts,
                       std::byte* to);

// Needs the lock. Gives a graph's tensor that has no value one of which nothing is filled.
absl::Status StartEmpty(Engine& engine, Entry& entry);

// Gives the tensor the value that lies with the caller.
absl::Status Borrow(Engine& engine, Entry& entry, const CallersBytes& lent,
                    TensorOwner owner = TensorOwner::kManager);

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_ENGINE_HOST_COPIES_H_
