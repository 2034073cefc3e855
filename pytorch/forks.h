// A forked child gets every tensor as it was at the fork, though no runtime. These are for Python's
// hooks around one.

#ifndef SPILLWAY_PYTORCH_FORKS_H_
#define SPILLWAY_PYTORCH_FORKS_H_

namespace spillway::pytorch {

// Waits for the running op, and exposes the blocks of the running steps on the CPU.
void BeforeFork();
void AfterForkInParent();
void AfterForkInChild();

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_FORKS_H_
