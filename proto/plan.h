// A plan is a sequential program: running its events one at a time, in order, gives the right
// result. Overlap is derived from it (planner/check/dependencies.h), never written into it.

#ifndef SPILLWAY_PROTO_PLAN_H_
#define SPILLWAY_PROTO_PLAN_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/index.h"
#include "proto/graph.h"

namespace spillway {

using EventIndex = Index<struct EventTag>;

enum class EventType : uint8_t { kMalloc, kSwapIn, kSwapOut, kFree, kMove, kCompute };

// Where a swapped-out value waits.
enum class Store : uint8_t { kHost, kDisk };

struct PlanEvent {
  EventType type = EventType::kCompute;
  TensorId tensor;   // All but kCompute.
  OpIndex op;        // kCompute.
  Bytes offset = 0;  // kMalloc and kMove.
  // kMalloc and kMove: if not zero, the tensor lies as in a packed group that pads it to this size.
  // It then takes exactly this room, and its offset need not be aligned.
  Bytes packed_bytes = 0;
  Store store = Store::kHost;  // kSwapIn and kSwapOut.

  friend bool operator==(const PlanEvent&, const PlanEvent&) = default;
};

// A persistent tensor that is on the device, with its value, whenever a step starts.
struct Resident {
  TensorId tensor;
  Bytes offset = 0;
  Bytes packed_bytes = 0;  // As in PlanEvent.

  friend bool operator==(const Resident&, const Resident&) = default;
};

struct Plan {
  // Fingerprint() of the graph. Empty in a plan that was written by hand.
  std::string graph_fingerprint;
  Bytes budget_bytes = 0;
  // Limits the host copies: each tensor that swaps to or from the host has a slot there, of its
  // aligned size.
  std::optional<Bytes> host_budget_bytes;
  std::vector<Resident> resident;
  // Persistent tensors and inputs whose value is put on the disk, instead of the host, before the
  // step that first needs it.
  std::vector<TensorId> starts_on_disk;
  IndexedVector<EventIndex, PlanEvent> events;
  // As format version 1 allows, between a value's last read and the op that overwrites it. Such a
  // plan is upgraded before it runs (planner/check/upgrade.h).
  bool may_drop_persistent_values = false;

  friend bool operator==(const Plan&, const Plan&) = default;
};

// The room that a tensor takes at the place that an event or a resident entry gives it.
constexpr Bytes RoomFor(const Tensor& tensor, Bytes packed_bytes) {
  return packed_bytes != 0 ? packed_bytes : AlignUp(tensor.bytes);
}

}  // namespace spillway

#endif  // SPILLWAY_PROTO_PLAN_H_
