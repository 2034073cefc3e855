#include "pytorch/block.h"

#include <pthread.h>

#include <atomic>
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

// Deleters run under the GIL, so the mutex is never locked across a call that can take the GIL.
struct Registry {
  // Never destroyed: PyTorch frees tensors while the process exits.
  static Registry& Get() {
    static auto* const registry = new Registry();
    return *registry;
  }

  [[gnu::cold, gnu::noinline]] Registry() {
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

}  // namespace

BlockOwner::BlockOwner() : forks_at_birth_(Registry::Get().forks) {}

bool BlockOwner::inherited() const { return forks_at_birth_ != Registry::Get().forks; }

std::vector<std::pair<Storage, Block*>> BlockOwner::WithStorages(
    const std::vector<Block*>& blocks) {
  std::vector<std::pair<WeakStorage, Block*>> known;
  {
    const std::lock_guard lock(Registry::Get().mutex);
    known.reserve(blocks.size());
    for (Block* const block : blocks) known.emplace_back(block->weak_storage_, block);
  }
  // Locking a storage that only Python refers to takes the GIL.
  std::vector<std::pair<Storage, Block*>> alive;
  alive.reserve(known.size());
  for (const auto& [weak, block] : known) {
    if (Storage storage = weak.lock()) alive.emplace_back(std::move(storage), block);
  }
  return alive;
}

void BlockOwner::EndOrphanedExposures() {
  std::vector<ExposureHandle> ending;
  const std::lock_guard lock(Registry::Get().mutex);
  ending.swap(orphaned_);
}

Block::Block(std::shared_ptr<BlockOwner> owner, const Storage& storage,
             c10::Allocator* own_allocator, TensorHandle tensor, size_t lead)
    : owner_(std::move(owner)),
      weak_storage_(storage),
      storage_(*storage),
      own_allocator_(own_allocator),
      tensor_(std::move(tensor)),
      lead_(lead) {}

c10::Allocator* Block::Mark(c10::StorageImpl& storage) {
  Registry& registry = Registry::Get();
  c10::Allocator* const own = storage.allocator();
  storage.set_allocator(storage.device().is_cpu() ? &registry.on_cpu : &registry.on_cuda);
  return own;
}

Block& Block::Attach(std::shared_ptr<BlockOwner> owner, const Storage& storage,
                     c10::Allocator* own_allocator, TensorHandle tensor, void* address,
                     size_t lead) {
  auto* const block = new Block(std::move(owner), storage, own_allocator, std::move(tensor), lead);
  {
    const std::lock_guard lock(Registry::Get().mutex);
    block->List(/*resting=*/false);
  }
  SetMemory(*storage, {address, block, &Destroy, storage->device()});
  return *block;
}

void Block::List(bool resting) {
  resting_ = resting;
  std::vector<Block*>& blocks = resting ? owner_->resting_ : owner_->awake_;
  place_in_owner_ = blocks.size();
  blocks.push_back(this);
}

void Block::Unlist() {
  std::vector<Block*>& blocks = resting_ ? owner_->resting_ : owner_->awake_;
  blocks.back()->place_in_owner_ = place_in_owner_;
  blocks[place_in_owner_] = blocks.back();
  blocks.pop_back();
}

void Block::Rest(ExposureHandle exposure) {
  own_exposure_ = std::move(exposure);
  const std::lock_guard lock(Registry::Get().mutex);
  Unlist();
  List(/*resting=*/true);
}

void Block::Wake() {
  if (!resting_) return;
  const std::lock_guard lock(Registry::Get().mutex);
  Unlist();
  List(/*resting=*/false);
}

TensorHandle Block::ShareTensor() const {
  spillway_tensor* other = nullptr;
  Check(spillway_tensor_share(tensor(), &other));
  return TensorHandle(other);
}

spillway_tensor_state Block::state() const {
  spillway_tensor_state state;
  Check(spillway_tensor_get_state(tensor(), &state, sizeof(state)));
  return state;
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
  if (Block* const block = InStep(storage)) [[likely]]
    return block;
  return Exposed(storage);
}

[[gnu::noinline]] Block* Block::Exposed(c10::StorageImpl& storage) {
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

void Block::Expose(const ExposedCopy& copy) {
  written_ = false;
  exposed_copy_ = copy;
  {
    Registry& registry = Registry::Get();
    const std::lock_guard lock(registry.mutex);
    registry.exposed[copy.address] = this;
  }
  MemoryOf(storage_).release_context();
  WatchForWrites(storage_, copy.address, &DestroyExposed);
}

bool Block::WasTakenAway() const {
  return exposed_at() != nullptr && MemoryOf(storage_).get() != exposed_at();
}

// The mark goes last, since other threads take an unmarked storage's memory to be ordinary.
void Block::Detach(c10::DataPtr memory) {
  c10::StorageImpl& storage = storage_;
  c10::Allocator* const own = own_allocator_;
  SetMemory(storage, std::move(memory));
  std::atomic_thread_fence(std::memory_order_release);
  storage.set_allocator(own);
}

void Block::Point(void* address, Guarded guarded) {
  if (exposed_at() != nullptr) [[unlikely]]
    EndExposure();
  SetAddress(storage_, address, guarded);
}

[[gnu::noinline]] void Block::EndExposure() {
  // The pointer that is replaced must not take the block with it.
  Registry::Get().TakeExposed(std::exchange(exposed_copy_, {}).address);
  SetMemory(storage_, {nullptr, this, &Destroy, storage_.device()}, Guarded::kEverything);
}

[[gnu::hot, gnu::flatten]] void Block::Destroy(void* context) {
  if (static_cast<Block*>(context)->owner_->inherited()) return;
  const std::unique_ptr<Block> block(static_cast<Block*>(context));
  const std::lock_guard lock(Registry::Get().mutex);
  block->Unlist();
  if (block->own_exposure_) [[unlikely]]
    block->owner_->orphaned_.push_back(std::move(block->own_exposure_));
}

void Block::DestroyExposed(void* address) {
  if (Block* const block = Registry::Get().TakeExposed(address)) Destroy(block);
}

}  // namespace spillway::pytorch
