// More of the recorder that spillway.h declares.

#ifndef SPILLWAY_C_RECORDER_ADDITIONS_H_
#define SPILLWAY_C_RECORDER_ADDITIONS_H_

// NOLINTBEGIN(modernize-*,readability-identifier-naming): this is C.

#include <stdint.h>

#include "spillway.h"

#ifdef __cplusplus
extern "C" {
#endif

spillway_error* spillway_recorder_set_description(spillway_recorder* recorder,
                                                  const char* description);
// A pin over recorded ops, both included, for an executor that learns of it only afterwards. It
// takes the numbers of the tensor and the ops, and may overlap other pins.
spillway_error* spillway_recorder_add_pin(spillway_recorder* recorder, int32_t tensor,
                                          int32_t first_op, int32_t last_op);
// As a release with `hold`, for an executor that can wait for the value to be computed again.
spillway_error* spillway_recorder_release_restorable(spillway_recorder* recorder, uint64_t key);

#ifdef __cplusplus
}  // extern "C"
#endif

// NOLINTEND(modernize-*,readability-identifier-naming)

#endif  // SPILLWAY_C_RECORDER_ADDITIONS_H_
