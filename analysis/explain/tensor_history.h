// Follows one tensor through a steady step of a plan: where it is, and why.
//
//   const auto times = SimulateTimeline(graph, plan, hardware);
//   for (const Episode& episode : FollowTensor(graph, plan, hardware, times, tensor)) {
//     Log(episode.time.start_us, SpaceName(episode.space), episode.reason);
//   }

#ifndef SPILLWAY_ANALYSIS_EXPLAIN_TENSOR_HISTORY_H_
#define SPILLWAY_ANALYSIS_EXPLAIN_TENSOR_HISTORY_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/index.h"
#include "base/option_error.h"
#include "planner/check/simulator.h"
#include "proto/graph.h"
#include "proto/hardware.h"
#include "proto/memory_space.h"
#include "proto/plan.h"

namespace spillway {

enum class Happening : uint8_t {
  kStarts,  // Where the step finds it.
  kWritten,
  kRead,
  kRecomputed,
  kKept,    // Idle on the device.
  kPinned,  // Likewise, because the graph demands it.
  kLoaded,
  kStored,
  kMoved,
  kEvicted,   // It leaves the device, and its value waits in a store.
  kDropped,   // It leaves the device, and its value will be computed again.
  kReleased,  // Nothing needs its value any more.
};

// In lower case: "device" or "nowhere", and "evicted".
std::string_view SpaceName(std::optional<MemorySpace> space);
std::string_view HappeningName(Happening happening);

struct Episode {
  Happening happening = Happening::kStarts;
  // Where its value is afterwards: the device if it is there at all, and none if it has no value.
  std::optional<MemorySpace> space;
  std::optional<Bytes> offset;  // On the device.
  // For a stay, in a store or idle on the device, how long that lasts within this step.
  EventTime time;
  // The op whose first run is, or comes next after, the episode's start. None after the last op.
  std::optional<OpIndex> at_op;
  // The op that it happens for: the one that uses the tensor, or that needs its room.
  std::optional<OpIndex> for_op;
  std::optional<TensorId> displaced_by;  // The first tensor to take the range that it gave up.
  // The option by which the user asked for this. The plan does not say, so Explain sets it.
  std::optional<Option> rule;
  std::string reason;  // Safe to print.
};

// In the plan's order. The plan has passed VerifyPlan, and `times` is its SimulateTimeline.
std::vector<Episode> FollowTensor(const Graph& graph, const Plan& plan, const Hardware& hardware,
                                  const IndexedVector<EventIndex, EventTime>& times,
                                  TensorId tensor);

}  // namespace spillway

#endif  // SPILLWAY_ANALYSIS_EXPLAIN_TENSOR_HISTORY_H_
