// The record of a PyTorch storage whose bytes are a Spillway tensor. Views and saved tensors share
// the storage, so they follow wherever it is pointed. A block is in one of three states:
//
//              an op begins                      the step ends
//     open  <--------------  sealed  ------------------------->  exposed
//           -------------->          <-------------------------
//              the op ends                      a step begins
//
// Open, it points into the arena. Sealed, it points nowhere, and PyTorch throws if asked for its
// bytes. Exposed, it points at its bytes wherever they are, and is watched for writes. One whose
// bytes the device cannot reach stays sealed between steps.
//
// A block that no step needs, such as a result that the program keeps, is resting: it has an
// exposure of its own, and steps come and go without a look at it until an op wakes it.
//
// A block that has no tensor yet is a promise: a deferred op will write the storage, which stays
// sealed until then. See backlog.h.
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

#include "pytorch/errors.h"
#include "pytorch/internals.h"
#include "pytorch/op_memory.h"

namespace spillway::pytorch {

inline constexpr const char* kLeftWithParent =
    "this tensor is offloaded, and stayed with the parent of this process: clone it before forking";

using ExposureHandle = Owned<spillway_exposure, spillway_exposure_end>;

class Block;

// The blocks of one session, which they keep alive.
class BlockOwner {
 public:
  BlockOwner();

  // In a forked child the runtime has no threads, and so is never called or destroyed.
  bool inherited() const;
  // The storages keep their blocks alive.
  std::vector<std::pair<Storage, Block*>> AwakeBlocks() const { return WithStorages(awake_); }
  std::vector<std::pair<Storage, Block*>> RestingBlocks() const { return WithStorages(resting_); }
  // Counts steps, and the stretches between them.
  int64_t step_number() const { return step_number_; }
  void NoteNewStep() { ++step_number_; }
  // Ends the exposures of blocks that were destroyed. A deleter cannot, since that may wait.
  void EndOrphanedExposures();

 private:
  friend class Block;

  static std::vector<std::pair<Storage, Block*>> WithStorages(const std::vector<Block*>& blocks);

  const int64_t forks_at_birth_;
  int64_t step_number_ = 0;
  // These are guarded by the mutex in block.cc.
  std::vector<Block*> awake_;
  std::vector<Block*> resting_;
  std::vector<ExposureHandle> orphaned_;
};

class Block {
 public:
  // Sends every op that begins from now on with this storage to the op lock. Returns the storage's
  // own allocator, which undoes that if it is put back.
  static c10::Allocator* Mark(c10::StorageImpl& storage);
  // Takes the place of a marked storage's memory, which is freed. The block is then open, at
  // `address`.
  static Block& Attach(std::shared_ptr<BlockOwner> owner, const Storage& storage,
                       c10::Allocator* own_allocator, TensorHandle tensor, void* address,
                       size_t lead = 0);

  // Safe without the lock, and true of every storage that has a block.
  static bool MayHaveOne(const c10::StorageImpl& storage);
  // Null unless the storage is open or sealed.
  static Block* InStep(c10::StorageImpl& storage);
  static Block* Of(c10::StorageImpl& storage);
  // Whether PyTorch's allocator would find this memory to be none of its own.
  static bool Owns(const c10::DataPtr& memory);

  const std::shared_ptr<BlockOwner>& owner() const { return owner_; }
  spillway_tensor* tensor() const { return tensor_.get(); }
  TensorHandle ShareTensor() const;
  // For a promise.
  void Fulfil(TensorHandle tensor) { tensor_ = std::move(tensor); }
  // Where the storage starts in the tensor. See lead.h.
  size_t lead() const { return lead_; }

  spillway_tensor_state state() const;

  // A pinned block stays open, and is not touched: another thread may be reading the storage.
  bool pinned() const { return pinned_; }
  void set_pinned(bool pinned) { pinned_ = pinned; }
  bool has_outlived_a_step() const { return born_in_ != owner_->step_number(); }
  // True once, for such a block.
  bool TakeFirstReuse() { return has_outlived_a_step() && !std::exchange(reused_, true); }
  // True once in each step.
  bool TakeFirstUpdate() {
    return std::exchange(updated_in_, owner_->step_number()) != owner_->step_number();
  }
  void Open(void* address);
  // Without `strictly`, PyTorch may still compare storages, but a read through a constant pointer
  // is then a crash instead of an exception.
  void Seal(bool strictly);

  // As a step ends, for a block that gets no address.
  void SealFor(const char* reason);

  // The copy that an exposed block points at, and its position in the exposure that it is part of.
  struct ExposedCopy {
    void* address = nullptr;
    spillway_exposure* exposure = nullptr;
    size_t position = 0;
    bool mapped = false;  // What is written takes memory until it is saved.
  };
  void Expose(const ExposedCopy& copy);
  const ExposedCopy& exposed_copy() const { return exposed_copy_; }
  void* exposed_at() const { return exposed_copy_.address; }
  // Some kernels write through pointers that they asked for as constant, which no watch sees.
  void NoteWritten() { written_ = true; }
  bool WasWritten() const { return written_ || !IsStillWatched(storage_); }

  bool resting() const { return resting_; }
  // With the exposure of this block alone, if it has an address.
  void Rest(ExposureHandle exposure);
  void Wake();
  ExposureHandle TakeOwnExposure() { return std::move(own_exposure_); }

  // Whether its bytes were handed to another storage.
  bool WasTakenAway() const;
  // Gives the storage other memory, and so destroys the block.
  void Detach(c10::DataPtr memory);

 private:
  friend class BlockOwner;

  Block(std::shared_ptr<BlockOwner> owner, const Storage& storage, c10::Allocator* own_allocator,
        TensorHandle tensor, size_t lead);

  static Block* Exposed(c10::StorageImpl& storage);
  static void Destroy(void* context);
  static void DestroyExposed(void* address);
  void Point(void* address, Guarded guarded);
  void EndExposure();
  // These two need the mutex in block.cc.
  void List(bool resting);
  void Unlist();

  const std::shared_ptr<BlockOwner> owner_;
  const WeakStorage weak_storage_;
  c10::StorageImpl& storage_;  // Whoever calls a method keeps it alive.
  c10::Allocator* const own_allocator_;
  TensorHandle tensor_;
  const size_t lead_;
  const int64_t born_in_ = owner_->step_number();
  int64_t updated_in_ = -1;
  size_t place_in_owner_ = 0;
  bool pinned_ = false;
  bool written_ = false;
  bool reused_ = false;
  bool resting_ = false;
  ExposedCopy exposed_copy_;
  ExposureHandle own_exposure_;
};

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_BLOCK_H_
