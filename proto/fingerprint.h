// Ties a plan to the graph that it was made for.

#ifndef SPILLWAY_PROTO_FINGERPRINT_H_
#define SPILLWAY_PROTO_FINGERPRINT_H_

#include <string>

#include "proto/graph.h"

namespace spillway {

// Sixteen hexadecimal digits, the same on every machine and in every release. It guards against
// mix-ups, not against forgery.
//
// It covers what decides whether a plan is valid: sizes, kinds, holds, operands, groups and pins.
// Names, times and flops are left out, so that a plan survives a new profile, and so is
// what an op allows, such as `recomputable`, which the verifier checks itself. The order and
// repetition of an op's operands, and of the pins, do not count.
std::string Fingerprint(const Graph& graph);

}  // namespace spillway

#endif  // SPILLWAY_PROTO_FINGERPRINT_H_
