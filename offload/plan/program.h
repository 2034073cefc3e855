// A verified plan in the form in which it is run.

#ifndef SPILLWAY_OFFLOAD_PLAN_PROGRAM_H_
#define SPILLWAY_OFFLOAD_PLAN_PROGRAM_H_

#include <memory>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "base/byte_range.h"
#include "base/bytes.h"
#include "base/index.h"
#include "offload/table/entry.h"
#include "planner/check/dependencies.h"
#include "proto/graph.h"
#include "proto/plan.h"

namespace spillway::offload {

struct Instruction {
  PlanEvent event;
  ByteRange range;  // kMalloc and kMove.
  bool awaited = false;
  bool arrival = false;  // See input_arrival.h.
  absl::InlinedVector<Wait, 2> waits;
};

// What a tensor must have whenever a step starts.
struct StartState {
  std::optional<ByteRange> resident;
  PerSpace<bool> slot;   // One of its own.
  bool rests = false;    // No event uses that slot.
  PerSpace<bool> value;  // The step relies on this store having it.
};

struct Program {
  std::shared_ptr<const Graph> graph;
  IndexedVector<EventIndex, Instruction> instructions;
  IndexedVector<TensorId, StartState> start;
  // The host slots that overlap others, as parts of one block. The disk has no budget, so each
  // tensor has a slot of its own there whatever the plan's offsets.
  IndexedVector<TensorId, std::optional<ByteRange>> shared_slots;
  Bytes shared_bytes = 0;
  IndexedVector<OpIndex, bool> repeated;
  Bytes arena_bytes = 0;
  // With the values that rest on the host although no event touches them there.
  Bytes host_bytes = 0;
  bool uses_disk = false;
  bool recomputes = false;
  // For the sake of other programs, a persistent tensor keeps a slot on the disk that this has no
  // use for, and one that this does not know stays in the arena if there is room past
  // `arena_bytes`.
  bool keeps_disk_slots = false;
  bool keeps_bystanders = false;
  double predicted_step_us = 0;  // Set by whoever has the prediction.
};

// The plan has passed VerifyPlan, is of the present version, and runs its ops in graph order.
Program Compile(std::shared_ptr<const Graph> graph, const Plan& plan);

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_PLAN_PROGRAM_H_
