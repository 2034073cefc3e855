#include "pytorch/block.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "pytorch/platform.h"

namespace spillway::pytorch {
namespace {

// The allocator of every storage that has a block. Unlike the storage's pointer it does not change
// from op to op, so any thread can tell from it that it must take the lock.
class ManagedAllocator final : public c10::Allocator {
 public:
  explicit ManagedAllocator(c10::DeviceType type) : type_(type) {}

  c10::DataPtr allocate(size_t bytes) override { return real().allocate(bytes); }
  c10::DeleterFnPtr raw_deleter() const override { return real().raw_deleter(); }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    real().copy_data(to, from, bytes);
  }

 private:
  c10::Allocator& real() const { return Platform::Of(type_).installed(); }

  const c10::DeviceType type_;
};

// Deleters run under the GIL, so the mutex is never held across a call that can take the GIL.
struct Registry {
  // Never destroyed: PyTorch frees tensors while the process exits.
  static Registry& Get() {
    static auto* const registry = new Registry();
    return *registry;
  }

  Registry() {
    pthread_atfork([] { Get().mutex.lock(); }, [] { Get().mutex.unlock(); },
                   [] {
                     ++Get().forks;
                     Get().mutex.unlock();
                   });
  }

  Block* TakeExposed(const void* address) {
    const std::lock_guard lock(mutex);
    auto node = exposed.extract(address);
    return node ? node.mapped() : nullptr;
  }

  ManagedAllocator on_cpu{c10::kCPU};
  ManagedAllocator on_cuda{c10::kCUDA};
  // That lie between the first process and this one.
  int64_t forks = 0;
  std::mutex mutex;
  std::unordered_map<const void*, Block*> exposed;
};

bool IsMapped(const void* address) {
  const auto page = reinterpret_cast<intptr_t>(address) / getpagesize() * getpagesize();
  return msync(reinterpret_cast<void*>(page), 1, MS_ASYNC) == 0;
}

}  // namespace

BlockOwner::BlockOwner() : forks_at_birth_(Registry::Get().forks) {}

bool BlockOwner::inherited() const { return forks_at_birth_ != Registry::Get().forks; }

std::vector<std::pair<Storage, Block*>> BlockOwner::Blocks() const {
  std::vector<std::pair<WeakStorage, Block*>> known;
  {
    const std::lock_guard lock(Registry::Get().mutex);
    known.reserve(blocks_.size());
    for (Block* const block : blocks_) known.emplace_back(block->weak_storage_, block);
  }
  // Locking a storage that only Python holds takes the GIL.
  std::vector<std::pair<Storage, Block*>> alive;
  alive.reserve(known.size());
  for (const auto& [weak, block] : known) {
    if (Storage storage = weak.lock()) alive.emplace_back(std::move(storage), block);
  }
  return alive;
}

Block::Block(std::shared_ptr<BlockOwner> owner, const Storage& storage, TensorHandle tensor)
    : owner_(std::move(owner)),
      weak_storage_(storage),
      storage_(*storage),
      own_allocator_(storage->allocator()),
      tensor_(std::move(tensor)) {}

Block& Block::Attach(std::shared_ptr<BlockOwner> owner, const Storage& storage, TensorHandle tensor,
                     void* address) {
  auto* const block = new Block(std::move(owner), storage, std::move(tensor));
  Registry& registry = Registry::Get();
  {
    const std::lock_guard lock(registry.mutex);
    block->place_in_owner_ = block->owner_->blocks_.size();
    block->owner_->blocks_.push_back(block);
  }
  const c10::Device device = storage->device();
  storage->set_allocator(device.is_cpu() ? &registry.on_cpu : &registry.on_cuda);
  SetMemory(*storage, {address, block, &Destroy, device});
  return *block;
}

bool Block::MayHaveOne(const c10::StorageImpl& storage) {
  const Registry& registry = Registry::Get();
  return storage.allocator() == &registry.on_cpu || storage.allocator() == &registry.on_cuda;
}

Block* Block::InStep(c10::StorageImpl& storage) {
  return MemoryOf(storage).cast_context<Block>(&Destroy);
}

Block* Block::Of(c10::StorageImpl& storage) {
  if (!MayHaveOne(storage)) return nullptr;
  if (Block* const block = InStep(storage)) return block;
  Registry& registry = Registry::Get();
  const std::lock_guard lock(registry.mutex);
  const auto found = registry.exposed.find(MemoryOf(storage).get());
  const bool is_it = found != registry.exposed.end() && &found->second->storage_ == &storage;
  return is_it ? found->second : nullptr;
}

bool Block::Owns(const c10::DataPtr& memory) {
  if (memory.get_deleter() == &Destroy) return true;
  Registry& registry = Registry::Get();
  const std::lock_guard lock(registry.mutex);
  return registry.exposed.contains(memory.get());
}

void Block::AfterFork() {
  std::vector<std::pair<WeakStorage, Block*>> unmapped;
  {
    Registry& registry = Registry::Get();
    const std::lock_guard lock(registry.mutex);
    for (const auto& [address, block] : registry.exposed) {
      if (block->storage_.device().is_cpu() && !IsMapped(address)) {
        unmapped.emplace_back(block->weak_storage_, block);
      }
    }
  }
  for (const auto& [weak, block] : unmapped) {
    if (const Storage storage = weak.lock()) block->SealFor(kLeftWithParent);
  }
}

void Block::Open(void* address) {
  if (!pinned_) Point(address, Guarded::kNothing);
}

void Block::Seal(bool strictly) {
  if (!pinned_) Point(nullptr, strictly ? Guarded::kEverything : Guarded::kWrites);
}

void Block::SealFor(const char* reason) {
  Seal(/*strictly=*/true);
  SetGuardMessage(storage_, reason);
}

void Block::Expose(void* address, size_t position) {
  pinned_ = written_ = false;
  outlived_a_step_ = true;
  position_ = position;
  if (address == nullptr) {
    SealFor(kOnDisk);
    return;
  }
  {
    Registry& registry = Registry::Get();
    const std::lock_guard lock(registry.mutex);
    registry.exposed[exposed_at_ = address] = this;
  }
  MemoryOf(storage_).release_context();
  WatchForWrites(storage_, address, &DestroyExposed);
}

bool Block::WasTakenAway() const {
  return exposed_at_ != nullptr && MemoryOf(storage_).get() != exposed_at_;
}

void Block::Lend(void* copy) {
  written_ = WasWritten();
  Open(copy);
}

void Block::TakeBack(void* exposed_at) {
  const bool written = written_;
  Expose(exposed_at, position_);
  written_ = written;
}

void Block::Detach(c10::DataPtr memory) {
  storage_.set_allocator(own_allocator_);
  SetMemory(storage_, std::move(memory));
}

void Block::Point(void* address, Guarded guarded) {
  // The pointer that is replaced must not take the block with it.
  if (exposed_at_ == nullptr) {
    MemoryOf(storage_).release_context();
  } else {
    Registry::Get().TakeExposed(std::exchange(exposed_at_, nullptr));
  }
  SetMemory(storage_, {address, this, &Destroy, storage_.device()}, guarded);
}

void Block::Destroy(void* context) {
  if (static_cast<Block*>(context)->owner_->inherited()) return;
  const std::unique_ptr<Block> block(static_cast<Block*>(context));
  const std::lock_guard lock(Registry::Get().mutex);
  std::vector<Block*>& blocks = block->owner_->blocks_;
  blocks.back()->place_in_owner_ = block->place_in_owner_;
  blocks[block->place_in_owner_] = blocks.back();
  blocks.pop_back();
}

void Block::DestroyExposed(void* address) {
  if (Block* const block = Registry::Get().TakeExposed(address)) Destroy(block);
}

}  // namespace spillway::pytorch
