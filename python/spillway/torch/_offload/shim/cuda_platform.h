// Takes the place of PyTorch's CUDA allocator while an op runs. Other threads may call it
// meanwhile, so it passes on all but the op's own requests.

#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/csrc/cuda/CUDAPluggableAllocator.h>

#include <cstddef>
#include <mutex>

#include "platform.h"

namespace spillway::shim {

// The base class only spares this one the many virtual functions that change between releases.
class CudaPlatform final : public Platform,
                           torch::cuda::CUDAPluggableAllocator::CUDAPluggableAllocator {
 public:
  static CudaPlatform& Get() {
    static auto* const platform = new CudaPlatform();
    return *platform;
  }

  void BeginIntercepting() override {
    const std::lock_guard lock(mutex_);
    if (open_ops_++ == 0) c10::cuda::CUDACachingAllocator::allocator.store(this);
  }
  void EndIntercepting() override {
    const std::lock_guard lock(mutex_);
    if (--open_ops_ == 0) c10::cuda::CUDACachingAllocator::allocator.store(&ordinary_);
  }

  c10::Allocator& ordinary() override { return ordinary_; }
  c10::DeleterFnPtr deleter() const override { return &Free; }
  void Copy(c10::Device device, void* to, const void* from, size_t bytes) override {
    auto* const stream = static_cast<cudaStream_t>(CurrentStream(device));
    C10_CUDA_CHECK(
        ordinary_.memcpyAsync(to, device.index(), from, device.index(), bytes, stream, true));
  }
  bool has_streams() const override { return true; }
  void* CurrentStream(c10::Device device) const override {
    return c10::cuda::getCurrentCUDAStream(device.index()).stream();
  }

 private:
  CudaPlatform()
      : CUDAPluggableAllocator(nullptr, nullptr),
        ordinary_(*c10::cuda::CUDACachingAllocator::get()) {}

  static c10::Device CurrentDevice() { return {c10::kCUDA, c10::cuda::current_device()}; }
  static void Free(void* address) {
    if (!FreeIfOurs(address)) Get().ordinary_.raw_delete(address);
  }

  c10::DataPtr allocate(size_t bytes) override {
    const c10::Device device = CurrentDevice();
    void* const address = AllocateInOp(device, bytes);
    if (address == nullptr) return ordinary_.allocate(bytes);
    return {address, address, &Free, device};
  }
  void* raw_alloc(size_t bytes) override {
    void* const address = AllocateInOp(CurrentDevice(), bytes);
    return address != nullptr ? address : ordinary_.raw_alloc(bytes);
  }
  void raw_delete(void* address) override { Free(address); }
  c10::DeleterFnPtr raw_deleter() const override { return &Free; }

  void* raw_alloc_with_stream(size_t bytes, cudaStream_t stream) override {
    return ordinary_.raw_alloc_with_stream(bytes, stream);
  }
  void recordStream(const c10::DataPtr& data, c10::cuda::CUDAStream stream) override {
    ordinary_.recordStream(data, stream);
  }
  bool initialized() override { return ordinary_.initialized(); }
  void emptyCache(c10::cuda::MempoolId_t pool) override { ordinary_.emptyCache(pool); }
  void cacheInfo(c10::DeviceIndex device, size_t* largest) override {
    ordinary_.cacheInfo(device, largest);
  }
  void* getBaseAllocation(void* address, size_t* bytes) override {
    return ordinary_.getBaseAllocation(address, bytes);
  }
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex device) override {
    return ordinary_.getDeviceStats(device);
  }
  void enablePeerAccess(c10::DeviceIndex device, c10::DeviceIndex peer) override {
    ordinary_.enablePeerAccess(device, peer);
  }
  cudaError_t memcpyAsync(void* to, int to_device, const void* from, int from_device, size_t bytes,
                          cudaStream_t stream, bool peer_to_peer) override {
    return ordinary_.memcpyAsync(to, to_device, from, from_device, bytes, stream, peer_to_peer);
  }

  c10::cuda::CUDACachingAllocator::CUDAAllocator& ordinary_;
  std::mutex mutex_;
  int open_ops_ = 0;
};

}  // namespace spillway::shim
