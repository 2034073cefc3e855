// Hooks this library into PyTorch's dispatcher, for every thread and for the life of the process.

#ifndef SPILLWAY_PYTORCH_INTERCEPTION_H_
#define SPILLWAY_PYTORCH_INTERCEPTION_H_

namespace spillway::pytorch {

// From then on each op that can touch a tensor's bytes comes to RouteCall. Only the first call does
// anything.
void InstallInterception();

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_INTERCEPTION_H_
