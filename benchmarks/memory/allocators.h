// The allocators that the benchmark compares. Each has `Bytes Allocate(Bytes)`, which gives an
// address or zero, and `void Free(Bytes)`.

#ifndef SPILLWAY_BENCHMARKS_MEMORY_ALLOCATORS_H_
#define SPILLWAY_BENCHMARKS_MEMORY_ALLOCATORS_H_

#include <cstdint>
#include <iterator>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "memory/device.h"
#include "memory/pool/pool.h"

namespace spillway {

inline constexpr Bytes kArenaStart = kGiB;

// The baseline. It has no lock, no statistics and no checks.
class TextbookBestFit {
 public:
  explicit TextbookBestFit(Bytes arena) {
    chunks_[kArenaStart] = {.size = arena, .free = true};
    holes_.emplace(arena, kArenaStart);
  }

  Bytes Allocate(Bytes bytes) {
    const Bytes size = AlignUp(bytes);
    const auto best = holes_.lower_bound({size, 0});
    if (best == holes_.end()) return 0;
    const auto [room, address] = *best;
    holes_.erase(best);
    const auto chunk = chunks_.find(address);
    chunk->second = {.size = size, .free = false};
    if (room > size) {
      chunks_.emplace_hint(std::next(chunk), address + size, Chunk{room - size, true});
      holes_.emplace(room - size, address + size);
    }
    return address;
  }

  void Free(Bytes address) {
    auto chunk = chunks_.find(address);
    if (const auto next = std::next(chunk); next != chunks_.end() && next->second.free) {
      holes_.erase({next->second.size, next->first});
      chunk->second.size += next->second.size;
      chunks_.erase(next);
    }
    if (chunk != chunks_.begin() && std::prev(chunk)->second.free) {
      const auto previous = std::prev(chunk);
      holes_.erase({previous->second.size, previous->first});
      previous->second.size += chunk->second.size;
      chunks_.erase(chunk);
      chunk = previous;
    }
    chunk->second.free = true;
    holes_.emplace(chunk->second.size, chunk->first);
  }

 private:
  struct Chunk {
    Bytes size;
    bool free;
  };
  std::map<Bytes, Chunk> chunks_;
  std::set<std::pair<Bytes, Bytes>> holes_;
};

// Hands out addresses with no memory behind them, since the arenas are larger than most machines.
class AddressOnlyDevice final : public Device {
 public:
  std::string name() const override { return "addresses"; }
  bool host_addressable() const override { return false; }
  absl::StatusOr<MemoryInfo> GetMemoryInfo() const override { return Unsupported(); }
  absl::StatusOr<std::unique_ptr<Stream>> CreateStream() override { return Unsupported(); }
  absl::StatusOr<std::unique_ptr<Stream>> WrapStream(void*) override { return Unsupported(); }

 private:
  static absl::Status Unsupported() { return absl::UnimplementedError("there are only addresses"); }
  absl::StatusOr<void*> DoAllocate(MemoryKind, Bytes) override {
    return reinterpret_cast<void*>(kArenaStart);
  }
  void DoFree(MemoryKind, void*, Bytes) override {}
  absl::StatusOr<std::unique_ptr<Event>> DoCreateEvent(EventKind) override { return Unsupported(); }
};

// The public, thread-safe pool. With a stream, every block is used on it and freed in its order.
class PublicPool {
 public:
  explicit PublicPool(Bytes arena, Stream* stream = nullptr,
                      ReleasePolicy release = PoolOptions().release)
      : pool_(Pool::Create(device_, {.limit = arena, .release = release}).value()),
        stream_(stream) {}

  Bytes Allocate(Bytes bytes) {
    const absl::StatusOr<void*> block =
        stream_ == nullptr ? pool_->Allocate(bytes) : pool_->Allocate(bytes, {.stream = stream_});
    return block.ok() ? reinterpret_cast<intptr_t>(*block) : 0;
  }
  void Free(Bytes address) { CHECK_OK(pool_->Free(reinterpret_cast<void*>(address))); }

 private:
  AddressOnlyDevice device_;
  std::unique_ptr<Pool> pool_;
  Stream* stream_;
};

}  // namespace spillway

#endif  // SPILLWAY_BENCHMARKS_MEMORY_ALLOCATORS_H_
