// Seeded random graphs that pass ValidateGraph, for property tests.
//
//   for (uint64_t seed = 0; seed < 100; ++seed) Check(RandomGraph(seed, {.ops = 30, .pins = 0.1}));

#ifndef SPILLWAY_TESTS_SUPPORT_RANDOM_GRAPH_H_
#define SPILLWAY_TESTS_SUPPORT_RANDOM_GRAPH_H_

#include <cstdint>

#include "base/bytes.h"
#include "proto/graph.h"

namespace spillway {

// The fractions are probabilities, for each tensor or op that they can apply to.
struct RandomGraphOptions {
  int ops = 20;
  // Layers with a forward pass, a backward pass and an update, instead of unstructured ops. The op
  // count is then approximate.
  bool training = false;

  Bytes max_tensor_bytes = 4096;
  double max_op_time_us = 20;
  double odd_sizes = 0.3;  // Not a multiple of kAlignment.
  double zero_sizes = 0.03;

  double in_place = 0.2;
  double overwrites = 0.1;  // An op overwrites an existing tensor whole.
  double extra_outputs = 0.2;
  double workspace = 0.1;
  double duplicates = 0.05;  // An operand is listed twice.
  double untouched = 0.05;
  double recomputable = 0.6;
  double movable = 0;
  // If not zero, every size is also rounded up to whole rows.
  double row_wise = 0;

  double groups = 0.1;
  double packed = 0;  // Of the groups.
  // A pinned tensor is in at most one group while it is pinned, and no group has two such tensors,
  // so some budget always has a plan.
  double pins = 0;
  double holds = 0;
  double restorable = 0.5;  // Of the holds.

  double parts = 0;    // Of the persistent tensors: they have changed_bytes, and most filled_bytes.
  double lookups = 0;  // Of the ops that can have one. Each adds a table that is no operand.
};

// Options with packed groups, pins and held values switched on as well.
constexpr RandomGraphOptions WithEveryFeature(RandomGraphOptions options = {}) {
  options.groups = 0.2;
  options.packed = 0.5;
  options.pins = 0.1;
  options.holds = 0.1;
  return options;
}

Graph RandomGraph(uint64_t seed, const RandomGraphOptions& options = {});

}  // namespace spillway

#endif  // SPILLWAY_TESTS_SUPPORT_RANDOM_GRAPH_H_
