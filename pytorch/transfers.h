// The collectives that no step keeps track of, and that may go on after their calls return. Their
// buffers stay out of every budget until they have ended. All needs the op lock.

#ifndef SPILLWAY_PYTORCH_TRANSFERS_H_
#define SPILLWAY_PYTORCH_TRANSFERS_H_

#include "pytorch/call.h"

namespace spillway::pytorch {

// It lets go of the op lock.
void StartTransfer(const Call& call);
// Lets the buffers of those that have ended be taken over again.
void ForgetEndedTransfers();

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_TRANSFERS_H_
