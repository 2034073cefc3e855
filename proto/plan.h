// A plan is a sequential program: running its events one at a time, in order, gives the right
// result. Overlap is derived from it (planner/check/dependencies.h), never written into it.

#ifndef SPILLWAY_PROTO_PLAN_H_
#define SPILLWAY_PROTO_PLAN_H_

#include <array>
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
inline constexpr std::array kStores = {Store::kHost, Store::kDisk};

struct PlanEvent {
  EventType type = EventType::kCompute;
  TensorId tensor;   // All but kCompute.
  OpIndex op;        // kCompute.
  Bytes offset = 0;  // kMalloc and kMove.
  // kMalloc and kMove: if not zero, the tensor lies as in a packed group that pads it to this size.
  // It then takes exactly this room, and its offset need not be aligned.
  Bytes packed_bytes = 0;
  Store store = Store::kHost;  // kSwapIn and kSwapOut.
  bool repeat = false;         // kCompute: the op has run before in this step.

  friend bool operator==(const PlanEvent&, const PlanEvent&) = default;
};

constexpr bool IsSwap(const PlanEvent& event) {
  return event.type == EventType::kSwapIn || event.type == EventType::kSwapOut;
}

constexpr bool IsFirstRun(const PlanEvent& event) {
  return event.type == EventType::kCompute && !event.repeat;
}

// A persistent tensor that is on the device, with its value, whenever a step starts.
struct Resident {
  TensorId tensor;
  Bytes offset = 0;
  Bytes packed_bytes = 0;  // As in PlanEvent.

  friend bool operator==(const Resident&, const Resident&) = default;
};

// Where a tensor's copy lies in a store. It takes the tensor's aligned size.
struct PlannedSlot {
  TensorId tensor;
  Store store = Store::kHost;
  Bytes offset = 0;

  friend bool operator==(const PlannedSlot&, const PlannedSlot&) = default;
};

// Whether the tensor's slot may overlap others, so that a swap-out of one ends the other's copy.
// The executor reads and writes the other kinds between steps, which no event orders.
constexpr bool MayShareSlot(TensorKind kind) {
  return kind == TensorKind::kActivation || kind == TensorKind::kGradient;
}

// Ops that follow each other in the graph, and that all run on one slice before any on the next.
struct SlicedChain {
  OpIndex first_op;
  OpIndex last_op;

  friend bool operator==(const SlicedChain&, const SlicedChain&) = default;
};

// Each slice has `slice_rows` of every `rows` rows of an op, and the last has what is left.
struct Slicing {
  int64_t rows = 0;
  int64_t slice_rows = 0;
  std::vector<SlicedChain> chains;  // In ascending order.

  friend bool operator==(const Slicing&, const Slicing&) = default;
};

inline constexpr uint32_t kPlanVersion = 2;

struct Plan {
  // Fingerprint() of the graph. Empty in a plan that was written by hand.
  std::string graph_fingerprint;
  Bytes budget_bytes = 0;
  // No slot on the host ends past it.
  std::optional<Bytes> host_budget_bytes;
  std::vector<Resident> resident;
  // Persistent tensors and inputs whose value is put on the disk, instead of the host, before the
  // step that first needs it.
  std::vector<TensorId> starts_on_disk;
  IndexedVector<EventIndex, PlanEvent> events;
  // One for each tensor and store between which an event swaps.
  std::vector<PlannedSlot> slots;
  // If set, every other field counts ops and tensors as in the sliced graph (proto/slices.h).
  std::optional<Slicing> slicing;
  // A plan of version 1, as one that is written by hand, states neither its repeats nor its slots.
  // It may also drop a persistent value between its last read and the op that overwrites it. Such a
  // plan is upgraded before it runs (planner/check/upgrade.h).
  uint32_t version = 1;

  friend bool operator==(const Plan&, const Plan&) = default;
};

// The room that a tensor takes at the place that an event or a resident entry gives it.
constexpr Bytes RoomFor(const Tensor& tensor, Bytes packed_bytes) {
  return packed_bytes != 0 ? packed_bytes : AlignUp(tensor.bytes);
}

// Where the highest slot in the store ends.
Bytes StoreBytes(const Graph& graph, const Plan& plan, Store store);

// Marks each op's later runs as repeats, and gives each swapped tensor a slot that overlaps no
// other. This is what a plan of version 1 means. Events with an index out of range are passed over.
Plan WithRepeatsAndSlots(const Graph& graph, Plan plan);

}  // namespace spillway

#endif  // SPILLWAY_PROTO_PLAN_H_
