// What the stand-ins say of the GPU's architecture. It is an H100's whatever the card, whose preset
// gives only sizes and rates.

#ifndef SPILLWAY_REHEARSAL_LIBRARIES_CARD_H_
#define SPILLWAY_REHEARSAL_LIBRARIES_CARD_H_

#include <cuda_runtime_api.h>

#include "rehearsal/machine/machine.h"

namespace spillway::rehearsal {

bool IsGpu(int ordinal);
cudaDeviceProp PropertiesOf(int ordinal);
// The driver numbers its attributes as the runtime does. One that is not modelled is 0.
Error GetAttribute(int* value, cudaDeviceAttr attribute, int ordinal);

}  // namespace spillway::rehearsal

#endif  // SPILLWAY_REHEARSAL_LIBRARIES_CARD_H_
