#include "pytorch/platform.h"

#include <c10/core/CPUAllocator.h>
#include <malloc.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "pytorch/errors.h"
#include "pytorch/op_memory.h"

namespace spillway::pytorch {
namespace {

class Cpu final : public Platform, c10::Allocator {
 public:
  static Cpu& Get() {
    static auto* const platform = new Cpu();
    return *platform;
  }

  c10::Allocator& ordinary() override { return ordinary_; }
  c10::Allocator& installed() override { return *this; }
  c10::DeleterFnPtr deleter() const override { return &Free; }
  void Copy(c10::Device /*device*/, void* to, const void* from, size_t bytes) override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }

 private:
  Cpu() : ordinary_(*c10::GetCPUAllocator()) { c10::SetCPUAllocator(this, UINT8_MAX); }

  static void Free(void* address) {
    if (!OpMemory::FreeIfOurs(address)) Get().ordinary_.raw_deallocate(address);
  }

  [[gnu::hot]] c10::DataPtr allocate(size_t bytes) override {
    void* const address = OpMemory::AllocateIfInOp(c10::kCPU, bytes);
    if (address == nullptr) return ordinary_.allocate(bytes);
    return {address, address, &Free, c10::kCPU};
  }
  c10::DeleterFnPtr raw_deleter() const override { return &Free; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    ordinary_.copy_data(to, from, bytes);
  }

  c10::Allocator& ordinary_;
};

}  // namespace

Platform& Platform::Of(c10::Device device) {
  if (device.is_cpu()) return Cpu::Get();
#ifdef SPILLWAY_CUDA
  if (device.is_cuda()) return CudaPlatform();
#endif
  throw Failure(SPILLWAY_UNAVAILABLE, "the link to PyTorch was built without " + device.str());
}

void Platform::Trim() { malloc_trim(0); }

}  // namespace spillway::pytorch
