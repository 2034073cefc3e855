// A PyTorch storage whose bytes are a Spillway tensor. Views and saved tensors share the storage,
// so they follow wherever it is pointed. It is in one of three states:
//
// - open: an op is using it, and it points into the arena;
// - sealed: a step is running, it points nowhere, and PyTorch throws if asked for its bytes;
// - exposed: between steps, it points at real bytes, and is watched for writes.
//
// The storage's deleter destroys the block, on any thread.

#pragma once

#include <c10/core/StorageImpl.h>
#include <pthread.h>
#include <spillway/eager.h>
#include <sys/mman.h>
#include <unistd.h>

#include <memory>
#include <mutex>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "errors.h"
#include "write_watch.h"

namespace spillway::shim {

using Storage = c10::intrusive_ptr<c10::StorageImpl>;
using WeakStorage = c10::weak_intrusive_ptr<c10::StorageImpl>;
using TensorHandle = Owned<spillway_tensor, spillway_tensor_destroy>;

inline constexpr const char* kLeftWithParent =
    "this tensor is offloaded, and stayed with the parent of this process: clone it before forking";
inline constexpr const char* kOnDisk =
    "this tensor is offloaded to the disk: use it inside `with step.managing():`";

class Block;

// The blocks of one session, which they keep alive.
struct BlockOwner {
  // In a forked child the runtime has no threads, and so is never called or destroyed.
  bool inherited() const { return getpid() != process; }

  const pid_t process = getpid();
  std::unordered_set<Block*> blocks;  // Guarded by the registry's mutex.
};

// Deleters run under the GIL, so this is never held across a call that can take the GIL.
struct Registry {
  static Registry& Get() {
    static auto* const registry = new Registry();
    return *registry;
  }

  Registry() {
    const auto unlock = [] { Get().mutex.unlock(); };
    pthread_atfork([] { Get().mutex.lock(); }, unlock, unlock);
  }

  std::mutex mutex;
  std::unordered_map<const void*, Block*> exposed;
  // Allocations that outlived their op without becoming one of its results.
  std::unordered_map<const void*, TensorHandle> strays;
};

class Block {
 public:
  // Takes the place of the storage's memory, which is freed. The block is then open.
  static Block& Attach(std::shared_ptr<BlockOwner> owner, const Storage& storage,
                       TensorHandle tensor, void* address) {
    auto* const block = new Block(std::move(owner), storage, std::move(tensor));
    {
      const std::lock_guard lock(Registry::Get().mutex);
      block->owner_->blocks.insert(block);
    }
    StopWatching(*storage);
    storage->set_data_ptr_noswap({address, block, &Destroy, storage->device()});
    return *block;
  }

  // Null unless the storage is open or sealed.
  static Block* InStep(c10::StorageImpl& storage) {
    return storage._mutable_data_ptr_no_checks().cast_context<Block>(&Destroy);
  }

  static Block* Of(c10::StorageImpl& storage) {
    if (Block* const block = InStep(storage)) return block;
    Registry& registry = Registry::Get();
    const std::lock_guard lock(registry.mutex);
    const auto found = registry.exposed.find(storage._mutable_data_ptr_no_checks().get());
    const bool is_it =
        found != registry.exposed.end() && found->second->storage_address_ == &storage;
    return is_it ? found->second : nullptr;
  }

  // Holding the storages keeps their blocks alive.
  static std::vector<std::pair<Storage, Block*>> AllOf(BlockOwner& owner) {
    std::vector<std::pair<Storage, Block*>> all;
    const std::lock_guard lock(Registry::Get().mutex);
    all.reserve(owner.blocks.size());
    for (Block* const block : owner.blocks) {
      if (Storage storage = block->storage_.lock()) all.emplace_back(std::move(storage), block);
    }
    return all;
  }

  // In a forked child, which gets no mapping of the swap file: the parent goes on changing it.
  static void SealUnmapped() {
    std::vector<std::pair<Storage, Block*>> unmapped;
    std::unique_lock lock(Registry::Get().mutex);
    for (const auto& [address, block] : Registry::Get().exposed) {
      const auto page = reinterpret_cast<intptr_t>(address) / getpagesize() * getpagesize();
      if (block->storage().device().is_cpu() &&
          msync(reinterpret_cast<void*>(page), 1, MS_ASYNC) != 0) {
        unmapped.emplace_back(block->storage_.lock(), block);
      }
    }
    lock.unlock();
    for (const auto& [storage, block] : unmapped) {
      if (storage) block->SealFor(kLeftWithParent);
    }
  }

  const BlockOwner* owner() const { return owner_.get(); }
  std::shared_ptr<BlockOwner> shared_owner() const { return owner_; }
  spillway_tensor* tensor() const { return tensor_.get(); }
  bool exposed() const { return exposed_at_ != nullptr; }
  size_t position() const { return position_; }

  // A pinned block stays open, and is not touched: another thread may be reading the storage.
  void set_pinned(bool pinned) { pinned_ = pinned; }

  void Open(void* address) {
    if (!pinned_) Point(address, false, false);
  }

  // Without `strictly`, PyTorch may still compare storages, but a read through a constant pointer
  // is then a crash instead of an exception.
  void Seal(bool strictly) {
    if (!pinned_) Point(nullptr, true, strictly);
  }

  void Expose(void* address, size_t position) {
    pinned_ = false;
    position_ = position;
    if (address == nullptr) {
      SealFor(kOnDisk);
      return;
    }
    {
      const std::lock_guard lock(Registry::Get().mutex);
      Registry::Get().exposed[exposed_at_ = address] = this;
    }
    storage()._mutable_data_ptr_no_checks().release_context();
    SetGuards(false, false);
    Watch(storage(), address, &DestroyExposed);
  }

  bool WasWritten() const { return !IsStillWatched(storage()); }
  // Whether its bytes were handed to another storage.
  bool WasTakenAway() const {
    return exposed() && storage()._mutable_data_ptr_no_checks().get() != exposed_at_;
  }

  // Gives the storage other memory, and so destroys the block.
  void Detach(c10::DataPtr memory) {
    SetGuards(false, false);
    storage().set_data_ptr_noswap(std::move(memory));
  }

 private:
  Block(std::shared_ptr<BlockOwner> owner, const Storage& storage, TensorHandle tensor)
      : owner_(std::move(owner)),
        storage_(storage),
        storage_address_(storage.get()),
        tensor_(std::move(tensor)) {}

  static void Destroy(void* context) {
    if (static_cast<Block*>(context)->owner_->inherited()) return;
    const std::unique_ptr<Block> block(static_cast<Block*>(context));
    const std::lock_guard lock(Registry::Get().mutex);
    block->owner_->blocks.erase(block.get());
  }

  static Block* TakeExposed(const void* address) {
    const std::lock_guard lock(Registry::Get().mutex);
    auto node = Registry::Get().exposed.extract(address);
    return node ? node.mapped() : nullptr;
  }

  static void DestroyExposed(void* address) {
    if (Block* const block = TakeExposed(address)) Destroy(block);
  }

  void SealFor(const char* reason) {
    Seal(/*strictly=*/true);
    storage().get_extra_meta().custom_data_ptr_error_msg_ = reason;
  }

  // The caller holds it.
  c10::StorageImpl& storage() const { return *storage_address_; }

  // PyTorch has setters for these, but nothing that clears them. Hence -fno-access-control.
  void SetGuards(bool against_writes, bool against_reads) {
    StopWatching(storage());
    storage().throw_on_mutable_data_ptr_ = against_writes;
    storage().throw_on_immutable_data_ptr_ = against_reads;
  }

  void Point(void* address, bool guard_writes, bool guard_reads) {
    // The pointer that is replaced must not take the block with it.
    if (InStep(storage()) == this) {
      storage()._mutable_data_ptr_no_checks().release_context();
    } else {
      TakeExposed(std::exchange(exposed_at_, nullptr));
    }
    SetGuards(guard_writes, guard_reads);
    storage().set_data_ptr_noswap({address, this, &Destroy, storage().device()});
  }

  const std::shared_ptr<BlockOwner> owner_;
  const WeakStorage storage_;
  c10::StorageImpl* const storage_address_;
  const TensorHandle tensor_;
  bool pinned_ = false;
  void* exposed_at_ = nullptr;
  size_t position_ = 0;  // In the session's exposure.
};

}  // namespace spillway::shim
