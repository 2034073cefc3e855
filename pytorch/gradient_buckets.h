// For its first step DistributedDataParallel puts all gradients in one bucket. Smaller ones would
// change the order of the sums, and would have to be agreed between the ranks. So on the CPU, a
// bucket that takes more than half of the budget keeps its layout, and lies in a mapped file. It is
// then neither managed nor an outsider. A GPU could do the same only with CUDA's managed memory,
// which can hang a card that is full.

#ifndef SPILLWAY_PYTORCH_GRADIENT_BUCKETS_H_
#define SPILLWAY_PYTORCH_GRADIENT_BUCKETS_H_

#include <c10/core/StorageImpl.h>

#include "pytorch/call.h"
#include "pytorch/session.h"

namespace spillway::pytorch {

// While this is set, what this thread's calls of `empty` make are buckets.
void SetMakingBuckets(bool making);
bool IsMakingBuckets();

// These need the op lock.

// For a step's own op meanwhile. True if it makes such a bucket, and has now run.
bool MakeInFileIfBucket(Session& session, const Call& call);
// For a large operand that has no block of the session's. True if it lies in such a file now.
// Python cannot reach a bucket that was made before the step, so that is known by having one of the
// session's `bucket_sizes`, and by being written in a backward pass.
bool KeepInFileIfBucket(Session& session, c10::StorageImpl& storage, bool written);

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_GRADIENT_BUCKETS_H_
