// The record of a PyTorch storage whose bytes are a Spillway tensor. Views and saved tensors share
// the storage, so they follow wherever it is pointed. A block is in one of three states:
//
//              an op begins                      the step ends
//     open  <--------------  sealed  ------------------------->  exposed
//           -------------->          <-------------------------
//              the op ends                      a step begins
//
// Open, it points into the arena. Sealed, it points nowhere, and PyTorch throws if asked for its
// bytes. Exposed, it points at its bytes wherever they are, and is watched for writes.
//
// The storage's deleter destroys the block, on any thread. All else needs the op lock.

#ifndef SPILLWAY_PYTORCH_BLOCK_H_
#define SPILLWAY_PYTORCH_BLOCK_H_

#include <c10/core/Allocator.h>
#include <c10/core/StorageImpl.h>
#include <spillway/eager.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "pytorch/internals.h"
#include "pytorch/op_memory.h"

namespace spillway::pytorch {

inline constexpr const char* kLeftWithParent =
    "this tensor is offloaded, and stayed with the parent of this process: clone it before forking";
inline constexpr const char* kOnDisk =
    "this tensor is offloaded to the disk: use it inside `with step.managing():`";

class Block;

// The blocks of one session, which they keep alive.
class BlockOwner {
 public:
  BlockOwner();

  // In a forked child the runtime has no threads, and so is never called or destroyed.
  bool inherited() const;
  // Holding the storages keeps their blocks alive.
  std::vector<std::pair<Storage, Block*>> Blocks() const;

 private:
  friend class Block;

  const int64_t forks_at_birth_;
  std::vector<Block*> blocks_;  // Guarded by the mutex in block.cc.
};

class Block {
 public:
  // Takes the place of the storage's memory, which is freed. The block is then open.
  static Block& Attach(std::shared_ptr<BlockOwner> owner, const Storage& storage,
                       TensorHandle tensor, void* address);

  // Safe without the lock, and true of every storage that has a block.
  static bool MayHaveOne(const c10::StorageImpl& storage);
  // Null unless the storage is open or sealed.
  static Block* InStep(c10::StorageImpl& storage);
  static Block* Of(c10::StorageImpl& storage);
  // Whether PyTorch's allocator would find this memory to be none of its own.
  static bool Owns(const c10::DataPtr& memory);

  // In a forked child, which gets no mapping of the swap file: the parent goes on changing it.
  static void AfterFork();

  const std::shared_ptr<BlockOwner>& owner() const { return owner_; }
  spillway_tensor* tensor() const { return tensor_.get(); }

  // A pinned block stays open, and is not touched: another thread may be reading the storage.
  void set_pinned(bool pinned) { pinned_ = pinned; }
  // True once, for a block that has outlived a step.
  bool TakeFirstReuse() { return outlived_a_step_ && !std::exchange(reused_, true); }
  void Open(void* address);
  // Without `strictly`, PyTorch may still compare storages, but a read through a constant pointer
  // is then a crash instead of an exception.
  void Seal(bool strictly);

  // A null address stands for bytes that the device cannot reach.
  void Expose(void* address, size_t position);
  void* exposed_at() const { return exposed_at_; }
  // In the session's exposure.
  size_t position() const { return position_; }
  // Some kernels write through pointers that they asked for as constant, which no watch sees.
  void NoteWritten() { written_ = true; }
  bool WasWritten() const { return written_ || !IsStillWatched(storage_); }
  // Whether its bytes were handed to another storage.
  bool WasTakenAway() const;
  // Points an exposed block at a copy of its bytes, as if it were open, and then back.
  void Lend(void* copy);
  void TakeBack(void* exposed_at);

  // Gives the storage other memory, and so destroys the block.
  void Detach(c10::DataPtr memory);

 private:
  friend class BlockOwner;

  Block(std::shared_ptr<BlockOwner> owner, const Storage& storage, TensorHandle tensor);

  static void Destroy(void* context);
  static void DestroyExposed(void* address);
  void Point(void* address, Guarded guarded);
  void SealFor(const char* reason);

  const std::shared_ptr<BlockOwner> owner_;
  const WeakStorage weak_storage_;
  c10::StorageImpl& storage_;  // Whoever calls a method holds it.
  c10::Allocator* const own_allocator_;
  const TensorHandle tensor_;
  size_t place_in_owner_ = 0;
  bool pinned_ = false;
  bool written_ = false;
  bool outlived_a_step_ = false;
  bool reused_ = false;
  void* exposed_at_ = nullptr;
  size_t position_ = 0;
};

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_BLOCK_H_
