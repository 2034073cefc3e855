// Tells whether the children of this process's forks still share its mappings. Each child inherits
// one end of a pipe, which closes when it and its own children have exited or run another program.
//
// Safe to call from several threads. Forks are counted from the first call.

#ifndef SPILLWAY_MEMORY_STORE_FORK_WATCH_H_
#define SPILLWAY_MEMORY_STORE_FORK_WATCH_H_

#include <cstdint>

namespace spillway {

int64_t ForksSoFar();
// Of the forks that came between these two readings of ForksSoFar.
bool AnyChildLives(int64_t from, int64_t until);
// It grows whenever an answer of the above may have changed.
int64_t ChildrenEnded();

}  // namespace spillway

#endif  // SPILLWAY_MEMORY_STORE_FORK_WATCH_H_
