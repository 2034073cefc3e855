// What the graphs that run on one engine have in common: their persistent tensors, by name, and the
// step, which is one graph's at a time. All but the engine needs the engine's lock.

#ifndef SPILLWAY_OFFLOAD_ENGINE_SHARED_TENSORS_H_
#define SPILLWAY_OFFLOAD_ENGINE_SHARED_TENSORS_H_

#include <memory>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "offload/engine/engine.h"
#include "offload/table/entry.h"
#include "proto/graph.h"

namespace spillway::offload {

class GraphStepper;

class SharedTensors {
 public:
  explicit SharedTensors(std::shared_ptr<Engine> engine) : engine_(std::move(engine)) {}

  Engine& engine() const { return *engine_; }

  // An entry for each of the graph's tensors. A failure changes nothing.
  absl::StatusOr<Entries> Join(const Graph& graph);
  // Releases those that no other graph has.
  void Leave(const Graph& graph, const Entries& entries);
  int graphs() const { return graphs_; }

  // The one whose step is running, or began last. Null once that is gone.
  GraphStepper* last_stepper() const { return last_stepper_; }
  void set_last_stepper(GraphStepper* stepper) { last_stepper_ = stepper; }

 private:
  struct Named {
    std::shared_ptr<Entry> entry;  // Null if one graph has several tensors of this name.
    int users = 0;
  };

  const std::shared_ptr<Engine> engine_;
  absl::flat_hash_map<std::string, Named> named_;
  int graphs_ = 0;
  GraphStepper* last_stepper_ = nullptr;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_ENGINE_SHARED_TENSORS_H_
