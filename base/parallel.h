// Runs independent jobs on the cores that the process may use.
//
//   ParallelFor(rows.size(), AvailableCores(), [&](size_t index) { rows[index] = Plan(index); });

#ifndef SPILLWAY_BASE_PARALLEL_H_
#define SPILLWAY_BASE_PARALLEL_H_

#include <cstddef>

#include "absl/functional/function_ref.h"

namespace spillway {

// The cores in the calling thread's affinity mask, which `taskset` or a container may have cut
// down.
int AvailableCores();

// Calls `job` once for each index below `count`, on at most `threads` threads. The calling thread
// is one of them, and does everything itself if no other can be started. What a job throws, such as
// std::bad_alloc, reaches the caller once no job is running any more.
void ParallelFor(size_t count, int threads, absl::FunctionRef<void(size_t)> job);

}  // namespace spillway

#endif  // SPILLWAY_BASE_PARALLEL_H_
