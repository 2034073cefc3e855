// A CUDA allocator that passes every call on to another. Its methods come and go between releases
// of PyTorch, and change their parameters, so each is overridden with whatever signature it has.

#ifndef SPILLWAY_PYTORCH_CUDA_FORWARDING_H_
#define SPILLWAY_PYTORCH_CUDA_FORWARDING_H_

#include <c10/cuda/CUDACachingAllocator.h>

#include <utility>

namespace spillway::pytorch {

using CudaAllocator = c10::cuda::CUDACachingAllocator::CUDAAllocator;

namespace forwarding {

struct Root : CudaAllocator {
  // The allocator that was installed when this one was made.
  CudaAllocator& next = *c10::cuda::CUDACachingAllocator::get();
};

// NOLINTBEGIN(bugprone-macro-parentheses,readability-identifier-naming)

// Defines a layer that adds the method to `Base`, or adds nothing if PyTorch lacks it.
#define SPILLWAY_DEFINE_LAYER(method)                                                       \
  template <typename Base, typename Signature>                                              \
  struct method##Of;                                                                        \
  template <typename Base, typename Owner, typename Result, typename... Arguments>          \
  struct method##Of<Base, Result (Owner::*)(Arguments...)> : Base {                         \
    Result method(Arguments... arguments) override {                                        \
      return static_cast<Owner&>(this->next).method(std::forward<Arguments>(arguments)...); \
    }                                                                                       \
  };                                                                                        \
  template <typename Base, typename Owner, typename Result, typename... Arguments>          \
  struct method##Of<Base, Result (Owner::*)(Arguments...) const> : Base {                   \
    Result method(Arguments... arguments) const override {                                  \
      return static_cast<Owner&>(this->next).method(std::forward<Arguments>(arguments)...); \
    }                                                                                       \
  };                                                                                        \
  template <typename Base>                                                                  \
  struct method##Layer : Base {};                                                           \
  template <typename Base>                                                                  \
    requires requires { &Base::method; }                                                    \
  struct method##Layer<Base> : method##Of<Base, decltype(&Base::method)> {};

#define SPILLWAY_NAME_LAYER(method) , method##Layer

// clang-format off
#define SPILLWAY_FOR_EACH_METHOD(apply)                                                           \
  apply(allocateWithAddress) apply(allocation_stream_info) apply(annotateMemory)                  \
  apply(attachAllocatorTraceTracker) apply(attachOomRejectionObserver)                            \
  apply(attachOutOfMemoryObserver) apply(beginAllocateToPool)                                     \
  apply(checkPoolLiveAllocations) apply(copy_data) apply(createOrIncrefPool) apply(emptyCache)    \
  apply(enable) apply(enablePeerAccess) apply(endAllocateToPool) apply(getBaseAllocation)         \
  apply(getCheckpointState) apply(getContextForPointer) apply(getDeviceStats)                     \
  apply(getExpandableSegmentSizes) apply(getIpcDevPtr) apply(getMemoryFraction)                   \
  apply(getMemoryInfo) apply(getPoolUseCount) apply(getUserMetadata) apply(init)                  \
  apply(initialized) apply(is_simple_data_ptr) apply(isCaptureContext) apply(isEnabled)           \
  apply(isHistoryEnabled) apply(markCaptureBegin) apply(markCaptureEnd) apply(memcpyAsync)        \
  apply(name) apply(popCompileContext) apply(pushCompileContext) apply(raw_alloc_with_stream)     \
  apply(recordAnnotation) apply(recordHistory) apply(releasePool) apply(resetAccumulatedStats)    \
  apply(resetPeakStats) apply(restoreExpandableSegment) apply(setCheckpointPoolState)             \
  apply(setMemoryFraction) apply(setNoSplit) apply(setUseOnOOM) apply(setUserMetadata)            \
  apply(shareIpcHandle) apply(snapshot) apply(supportsUserMetadata)
// clang-format on

SPILLWAY_FOR_EACH_METHOD(SPILLWAY_DEFINE_LAYER)

// NOLINTEND(bugprone-macro-parentheses,readability-identifier-naming)

template <typename Base, template <typename> typename... Layers>
struct Stacked : Base {};
template <typename Base, template <typename> typename First, template <typename> typename... Rest>
struct Stacked<Base, First, Rest...> : Stacked<First<Base>, Rest...> {};

// It leaves allocating, freeing, cacheInfo and recordStream to the class that derives from it.
using Allocator = Stacked<Root SPILLWAY_FOR_EACH_METHOD(SPILLWAY_NAME_LAYER)>;

}  // namespace forwarding

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_CUDA_FORWARDING_H_
