// Early returns for absl::Status and absl::StatusOr.

#ifndef SPILLWAY_BASE_STATUS_MACROS_H_
#define SPILLWAY_BASE_STATUS_MACROS_H_

#include <utility>

#include "absl/status/status.h"

#define SPILLWAY_RETURN_IF_ERROR(expression)                                               \
  do {                                                                                     \
    if (absl::Status spillway_status = (expression); !spillway_status.ok()) [[unlikely]] { \
      return spillway_status;                                                              \
    }                                                                                      \
  } while (false)

// SPILLWAY_ASSIGN_OR_RETURN(const Graph graph, ReadGraph(path));
#define SPILLWAY_ASSIGN_OR_RETURN(target, expression) \
  SPILLWAY_ASSIGN_THROUGH(SPILLWAY_JOIN(spillway_result_, __LINE__), target, expression)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define SPILLWAY_ASSIGN_THROUGH(result, target, expression) \
  auto result = (expression);                               \
  if (!result.ok()) [[unlikely]]                            \
    return std::move(result).status();                      \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define SPILLWAY_JOIN(left, right) SPILLWAY_JOIN_EXPANDED(left, right)
#define SPILLWAY_JOIN_EXPANDED(left, right) left##right

#endif  // SPILLWAY_BASE_STATUS_MACROS_H_
