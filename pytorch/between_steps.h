// Runs a call whose managed operands are all exposed. Needs the op lock, and may let go of it.

#ifndef SPILLWAY_PYTORCH_BETWEEN_STEPS_H_
#define SPILLWAY_PYTORCH_BETWEEN_STEPS_H_

#include "pytorch/call.h"

namespace spillway::pytorch {

void RunBetweenSteps(const Call& call);

// The reason of the outsiders that such calls have updated, or used in an update.
inline constexpr const char* kUpdatedOutside =
    "it is a part of an update that runs outside the step";

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_BETWEEN_STEPS_H_
