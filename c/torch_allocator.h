// The BFC pool as PyTorch's pluggable CUDA allocator, with a pool for each device.
// python/spillway/torch/_allocator.py installs it. This header is not installed, and may change.
//
// PyTorch's hooks take no context and return no error. So the pools belong to the process, and a
// hook that fails throws std::runtime_error, which PyTorch raises in Python.

#ifndef SPILLWAY_C_TORCH_ALLOCATOR_H_
#define SPILLWAY_C_TORCH_ALLOCATOR_H_

#include <cstddef>

#include "c/spillway.h"

extern "C" {

// For the pools that are yet to be made, each on its device's first use. The limit is a size, or a
// percentage of the device's memory. Unless it is preallocated, a pool grows towards it.
spillway_error* spillway_torch_configure(const char* limit, bool preallocate);
// Serves a device that has no pool yet from this one, which may be of any back end.
spillway_error* spillway_torch_attach(int device, const spillway_pool* pool);
spillway_error* spillway_torch_get_stats(int device, spillway_pool_stats* stats, size_t size);

// The hooks. A stream is a cudaStream_t, and must last until the blocks that it uses are released.
void* spillway_torch_allocate(size_t bytes, int device, void* stream);
void spillway_torch_free(void* block, size_t bytes, int device, void* stream);
// The stream may be of any device that has a pool. Memory from elsewhere is ignored.
void spillway_torch_record_stream(void* block, void* stream);
void spillway_torch_empty_cache();
// Throws. A replayed CUDA graph would write to blocks that the pool has given to others since.
void spillway_torch_refuse_private_pool();

}  // extern "C"

#endif  // SPILLWAY_C_TORCH_ALLOCATOR_H_
