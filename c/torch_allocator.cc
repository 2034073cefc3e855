#include "c/torch_allocator.h"

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "analysis/size.h"
#include "base/bytes.h"
#include "base/option_error.h"
#include "base/status_macros.h"
#include "c/handles.h"
#include "memory/device.h"
#include "memory/open_device.h"
#include "memory/pool/pool.h"

namespace spillway::c {
namespace {

constexpr Bytes kRegionBytes = 256 * kMiB;

// Pools and streams are only ever added, so pointers to them may be used without the lock.
class TorchPools {
 public:
  // Never destroyed: PyTorch frees tensors while the process exits.
  static TorchPools& Get() {
    static auto* const pools = new TorchPools();
    return *pools;
  }

  void Configure(std::string limit, bool preallocate) {
    const std::lock_guard lock(mutex_);
    limit_ = std::move(limit);
    preallocate_ = preallocate;
  }

  absl::Status Attach(int device, const spillway_pool& pool) {
    const std::lock_guard lock(mutex_);
    if (pools_.emplace(device, pool).second) return absl::OkStatus();
    return absl::FailedPreconditionError(absl::StrCat("device ", device, " has a pool already"));
  }

  absl::StatusOr<const spillway_pool*> PoolOf(int device) {
    const std::lock_guard lock(mutex_);
    if (!pools_.contains(device)) {
      SPILLWAY_ASSIGN_OR_RETURN(spillway_pool pool, MakePool(device));
      pools_.emplace(device, std::move(pool));
    }
    return &pools_.at(device);
  }

  absl::StatusOr<void*> Allocate(Bytes bytes, int device, void* native) {
    if (bytes == 0) return nullptr;
    SPILLWAY_ASSIGN_OR_RETURN(const spillway_pool* handle, PoolOf(device));
    SPILLWAY_ASSIGN_OR_RETURN(Stream * stream, StreamOf(*handle->device, native));
    return handle->pool->Allocate(bytes, {.stream = stream});
  }

  // PyTorch says neither whose block it is nor whose stream. A null stream may be the default one
  // of any device, so it stands for them all.
  absl::Status RecordStream(void* block, void* native) {
    const std::vector<Pool*> pools = AllPools();
    for (Pool* owner : pools) {
      if (block == nullptr || !owner->SizeOf(block).ok()) continue;
      absl::Status status;
      for (const Pool* user : pools) {
        const absl::StatusOr<Stream*> stream = StreamOf(user->device(), native);
        status = stream.ok() ? owner->RecordUse(block, **stream) : stream.status();
        const bool settled = native == nullptr ? !status.ok() : status.ok();
        if (settled) break;
      }
      return status;
    }
    return absl::OkStatus();
  }

  absl::Status EmptyCache() {
    for (Pool* pool : AllPools()) {
      SPILLWAY_RETURN_IF_ERROR(pool->WaitForPending());
      SPILLWAY_RETURN_IF_ERROR(pool->Trim().status());
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<spillway_pool> MakePool(int ordinal) const {
    spillway_pool made;
    SPILLWAY_ASSIGN_OR_RETURN(made.device, OpenDevice(absl::StrCat("cuda:", ordinal)));
    SPILLWAY_ASSIGN_OR_RETURN(const MemoryInfo memory, made.device->GetMemoryInfo());
    // Batched, because most of a step's frees are of small tensors that only one stream uses.
    PoolOptions options{.release = ReleasePolicy::kBatched};
    SPILLWAY_ASSIGN_OR_RETURN(options.limit,
                              ForOption(Option::kLimit, ParseSize(limit_, memory.total)));
    if (!preallocate_) options.region_bytes = kRegionBytes;
    SPILLWAY_ASSIGN_OR_RETURN(made.pool, Pool::Create(*made.device, std::move(options)));
    return made;
  }

  std::vector<Pool*> AllPools() {
    const std::lock_guard lock(mutex_);
    std::vector<Pool*> all;
    all.reserve(pools_.size());
    for (const auto& [device, handle] : pools_) all.push_back(handle.pool.get());
    return all;
  }

  // Fails for another device's stream, on which this device's events cannot be recorded.
  absl::StatusOr<Stream*> StreamOf(Device& device, void* native) {
    const std::lock_guard lock(mutex_);
    std::unique_ptr<Stream>& known = streams_[{&device, native}];
    if (known == nullptr) {
      SPILLWAY_ASSIGN_OR_RETURN(std::unique_ptr<Stream> stream, device.WrapStream(native));
      SPILLWAY_RETURN_IF_ERROR(stream->Mark().status());
      known = std::move(stream);
    }
    return known.get();
  }

  std::mutex mutex_;
  std::string limit_ = "100%";
  bool preallocate_ = false;
  std::map<int, spillway_pool> pools_;
  std::map<std::pair<Device*, void*>, std::unique_ptr<Stream>> streams_;
};

// Libraries that retry with a smaller batch look for PyTorch's own first words.
void ThrowIfError(const absl::Status& status) {
  if (status.ok()) return;
  throw std::runtime_error(
      absl::StrCat(absl::IsResourceExhausted(status) ? "CUDA out of memory. " : "",
                   "Spillway's allocator: ", status.message()));
}

}  // namespace
}  // namespace spillway::c

using spillway::c::Guard;
using spillway::c::ThrowIfError;
using spillway::c::TorchPools;

spillway_error* spillway_torch_configure(const char* limit, bool preallocate) {
  return Guard([&] {
    TorchPools::Get().Configure(limit, preallocate);
    return absl::OkStatus();
  });
}

spillway_error* spillway_torch_attach(int device, const spillway_pool* pool) {
  return Guard([&] { return TorchPools::Get().Attach(device, *pool); });
}

spillway_error* spillway_torch_get_stats(int device, spillway_pool_stats* stats, size_t size) {
  return Guard([&] {
    SPILLWAY_ASSIGN_OR_RETURN(const spillway_pool* pool, TorchPools::Get().PoolOf(device));
    return spillway::c::TakeStatus(spillway_pool_get_stats(pool, stats, size));
  });
}

void* spillway_torch_allocate(size_t bytes, int device, void* stream) {
  const absl::StatusOr<void*> block =
      TorchPools::Get().Allocate(static_cast<spillway::Bytes>(bytes), device, stream);
  ThrowIfError(block.status());
  return *block;
}

// It runs in destructors, so it cannot throw. PyTorch frees only what it has allocated, and once.
void spillway_torch_free(void* block, size_t /*bytes*/, int device, void* /*stream*/) {
  if (block != nullptr) CHECK_OK(TorchPools::Get().PoolOf(device).value()->pool->Free(block));
}

void spillway_torch_record_stream(void* block, void* stream) {
  ThrowIfError(TorchPools::Get().RecordStream(block, stream));
}

void spillway_torch_empty_cache() { ThrowIfError(TorchPools::Get().EmptyCache()); }

void spillway_torch_refuse_private_pool() {
  ThrowIfError(absl::UnimplementedError("CUDA graphs and torch.cuda.MemPool are not supported"));
}
