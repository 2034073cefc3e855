// Carries out a lookup: copies parts of a table, from wherever it is, into an operand of the open
// op.

#ifndef SPILLWAY_OFFLOAD_ENGINE_GATHER_H_
#define SPILLWAY_OFFLOAD_ENGINE_GATHER_H_

#include <cstddef>
#include <vector>

#include "absl/status/status.h"
#include "base/byte_range.h"
#include "memory/device.h"
#include "offload/engine/engine.h"
#include "offload/table/entry.h"

namespace spillway::offload {

struct Gathering {
  Entry* table = nullptr;
  std::vector<ByteRange> parts;
  std::byte* to = nullptr;  // On the device.
};

// `to` is free once `stream`, if there is one, has caught up. It blocks until the parts have
// arrived, and takes the engine's lock itself.
absl::Status Gather(Engine& engine, const Gathering& lookup, Stream* stream);

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_ENGINE_GATHER_H_
