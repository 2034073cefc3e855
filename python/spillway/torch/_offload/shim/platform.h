// What differs between the CPU and CUDA: how PyTorch's allocations are intercepted, and copies.

#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/Device.h>

#include <cstddef>
#include <cstring>

namespace spillway::shim {

// Memory from the op that is open on this thread, or null if PyTorch is to serve the request.
void* AllocateInOp(c10::Device device, size_t bytes);
// False if the address is not one that AllocateInOp gave.
bool FreeIfOurs(void* address);

class Platform {
 public:
  Platform() = default;
  Platform(const Platform&) = delete;
  Platform& operator=(const Platform&) = delete;
  virtual ~Platform() = default;

  // Around each op that may allocate.
  virtual void BeginIntercepting() {}
  virtual void EndIntercepting() {}

  // PyTorch's own allocator, and the deleter of what AllocateInOp gave.
  virtual c10::Allocator& ordinary() = 0;
  virtual c10::DeleterFnPtr deleter() const = 0;
  // In the order of the current stream.
  virtual void Copy(c10::Device device, void* to, const void* from, size_t bytes) = 0;
  virtual bool has_streams() const { return false; }
  virtual void* CurrentStream(c10::Device /*device*/) const { return nullptr; }
};

// Stays installed, since storages remember their allocator. It passes on all but an op's requests.
class CpuPlatform final : public Platform, c10::Allocator {
 public:
  static CpuPlatform& Get() {
    static auto* const platform = new CpuPlatform();
    return *platform;
  }

  c10::Allocator& ordinary() override { return ordinary_; }
  c10::DeleterFnPtr deleter() const override { return &Free; }
  void Copy(c10::Device /*device*/, void* to, const void* from, size_t bytes) override {
    std::memcpy(to, from, bytes);
  }

 private:
  CpuPlatform() : ordinary_(*c10::GetCPUAllocator()) { c10::SetCPUAllocator(this, UINT8_MAX); }

  static void Free(void* address) {
    if (!FreeIfOurs(address)) Get().ordinary_.raw_deallocate(address);
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* const address = AllocateInOp(c10::kCPU, bytes);
    if (address == nullptr) return ordinary_.allocate(bytes);
    return {address, address, &Free, c10::kCPU};
  }
  c10::DeleterFnPtr raw_deleter() const override { return &Free; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    ordinary_.copy_data(to, from, bytes);
  }

  c10::Allocator& ordinary_;
};

}  // namespace spillway::shim
