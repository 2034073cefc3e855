// The kinds of tensors, spelled as in a graph file.

#ifndef SPILLWAY_REPORT_KIND_NAMES_H_
#define SPILLWAY_REPORT_KIND_NAMES_H_

#include <array>
#include <cstddef>
#include <string_view>

#include "proto/graph.h"

namespace spillway {

// In the order of TensorKind.
inline constexpr std::array<std::string_view, 7> kKindNames = {
    "ACTIVATION", "GRADIENT", "INPUT", "OUTPUT", "PARAMETER", "OPTIMIZER_STATE", "BUFFER"};
static_assert(kKindNames.size() == static_cast<size_t>(TensorKind::kBuffer) + 1);

constexpr std::string_view KindName(TensorKind kind) {
  return kKindNames[static_cast<size_t>(kind)];
}

}  // namespace spillway

#endif  // SPILLWAY_REPORT_KIND_NAMES_H_
