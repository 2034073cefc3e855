// How a session runs one op: it opens the operands, serves the op's allocations, makes blocks of
// the results, and seals them all again.

#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "session.h"

namespace spillway::shim {

// A dispatch mode runs with every key above its own excluded. Kernels count on these three.
inline constexpr c10::DispatchKeySet kLazyValueKeys({c10::DispatchKey::Conjugate,
                                                     c10::DispatchKey::Negative,
                                                     c10::DispatchKey::ZeroTensor});

inline Storage StorageOf(const c10::TensorImpl* tensor) {
  if (!tensor->has_storage()) return {};
  return Storage::reclaim_copy(tensor->unsafe_storage().unsafeGetStorageImpl());
}

inline OpMemory::Shortage ShortageOf(uint32_t flags) {
  if ((flags & kRetryable) == 0) return OpMemory::Shortage::kOverflow;
  return (flags & kProbes) != 0 ? OpMemory::Shortage::kOutOfMemory : OpMemory::Shortage::kFail;
}

inline Block* Session::OwnBlock(c10::StorageImpl& storage) const {
  Block* const block = Block::InStep(storage);
  return block != nullptr && block->owner() == this ? block : nullptr;
}

inline bool Session::IsLarge(const c10::StorageImpl& storage) const {
  return storage.device() == device_ &&
         storage.nbytes() >= static_cast<size_t>(options_.smallest_bytes);
}

inline OpMemory::Options Session::MemoryOptions(OpMemory::Shortage shortage) const {
  return {eager(), &platform_, device_, static_cast<size_t>(options_.smallest_bytes), shortage};
}

inline spillway_operands Session::OpenInRuntime(const spillway_eager_op& op) {
  if (inherited()) throw Failure(SPILLWAY_UNIMPLEMENTED, kLeftWithParent);
  if (platform_.CurrentStream(device_) != native_stream_) {
    throw Failure(SPILLWAY_UNIMPLEMENTED,
                  std::string(op.name) +
                      " runs on another CUDA stream than its step began on, "
                      "as in CUDA graph capture");
  }
  spillway_operands operands;
  Check(spillway_eager_begin_op(eager(), &op, &operands, sizeof(operands)));
  return operands;
}

// What a step writes is its state, and belongs in the budget. What it only reads is the caller's,
// and so is what may be a whole data set.
inline void Session::PrepareUnmanaged(const Storage& storage, bool written) {
  const bool state = written && RoomFor(storage->nbytes()) <= options_.budget_bytes / 2;
  if ((state || Block::Of(*storage) != nullptr) && CanAdopt(*storage, /*forced=*/false)) {
    Adopt(storage, "state");
  } else {
    unmanaged_[storage.get()] = static_cast<int64_t>(storage->nbytes());
  }
}

inline OpenedOp Session::BeginOp(const char* name, Tensors operands, const uint8_t* operand_flags,
                                 uint32_t flags, int32_t* places) {
  std::vector<Storage> storages;
  for (size_t operand = 0; operand < operands.size(); ++operand) {
    const Storage& storage = storages.emplace_back(StorageOf(operands[operand]));
    if (storage && OwnBlock(*storage) == nullptr && IsLarge(*storage)) {
      PrepareUnmanaged(storage, (operand_flags[operand] & kWritten) != 0);
    }
  }

  std::vector<Block*> read;
  std::vector<spillway_tensor*> reads;
  std::vector<spillway_tensor*> writes;
  std::vector<spillway_tensor*> pins;
  std::vector<spillway_tensor*> unpins;
  bool repeatable = (flags & kRepeatable) != 0 && options_.recompute;
  for (size_t operand = 0; operand < operands.size(); ++operand) {
    const Storage& storage = storages[operand];
    Block* const block = storage ? OwnBlock(*storage) : nullptr;
    const auto add_if = [&](OperandFlag flag, std::vector<spillway_tensor*>& list) {
      if ((operand_flags[operand] & flag) == 0) return;
      if (std::ranges::count(list, block->tensor()) == 0) list.push_back(block->tensor());
    };
    places[operand] = kUnmanaged;
    if (block == nullptr) {
      // Nothing says when such a tensor changes, so a repeat needs its own copy.
      repeatable &= storage && (operand_flags[operand] & kWritten) == 0 &&
                    storage->nbytes() < static_cast<size_t>(options_.smallest_bytes);
      continue;
    }
    places[operand] = static_cast<int32_t>(std::ranges::find(read, block) - read.begin());
    if (places[operand] == std::ssize(read)) {
      read.push_back(block);
      reads.push_back(block->tensor());
    }
    add_if(kWritten, writes);
    add_if(kPin, pins);
    add_if(kUnpin, unpins);
  }
  if (reads.empty() && (flags & kAlwaysRecorded) == 0) return {.index = -1};

  spillway_eager_op op;
  spillway_eager_op_init(&op, sizeof(op));
  op.name = name;
  op.reads = {reads.data(), reads.size()};
  op.writes = {writes.data(), writes.size()};
  op.pins = {pins.data(), pins.size()};
  op.unpins = {unpins.data(), unpins.size()};
  op.recomputable = repeatable;
  op.allocates = (flags & kAllocates) != 0;
  const spillway_operands opened = OpenInRuntime(op);
  in_op_ = true;
  operands_ = std::move(storages);
  for (size_t place = 0; place < read.size(); ++place) read[place]->Open(opened.reads[place]);
  for (size_t operand = 0; operand < operands.size(); ++operand) {
    if (places[operand] == kUnmanaged || (operand_flags[operand] & (kPin | kUnpin)) == 0) continue;
    read[places[operand]]->set_pinned((operand_flags[operand] & kPin) != 0);
  }
  if (op.allocates) op_memory_.emplace(MemoryOptions(ShortageOf(flags)));
  return {.index = opened.op,
          .written = static_cast<int32_t>(writes.size()),
          .may_repeat = repeatable && spillway_eager_may_recompute(eager())};
}

inline void Session::CloseOp(Tensors results, int32_t* places, bool failed) {
  // An operand that the op has resized has new memory too.
  std::vector<Storage> storages = std::exchange(operands_, {});
  const size_t first_result = storages.size();
  for (const c10::TensorImpl* const result : results) storages.push_back(StorageOf(result));
  std::fill_n(places, results.size(), kUnmanaged);

  int32_t kept = 0;
  Error error(Guard([&] {
    if (!op_memory_) return;
    op_memory_->FlushFrees();
    for (void* const address : op_memory_->Loose()) {
      const auto owner = std::ranges::find_if(storages, [&](const Storage& storage) {
        return storage && storage->_mutable_data_ptr_no_checks().cast_context<void>(
                              platform_.deleter()) == address;
      });
      if (owner == storages.end()) {
        op_memory_->KeepAsStray(address);
      } else {
        TensorHandle tensor = op_memory_->Keep(address);
        (*owner)->_mutable_data_ptr_no_checks().release_context();
        Block::Attach(shared_from_this(), *owner, std::move(tensor), address);
        for (size_t result = 0; result < results.size(); ++result) {
          if (storages[first_result + result] == *owner) places[result] = kept;
        }
      }
      ++kept;
    }
    overflow_bytes_ += op_memory_->overflow_bytes();
  }));
  op_memory_.reset();
  for (const Storage& storage : storages) {
    if (Block* const block = storage ? OwnBlock(*storage) : nullptr) block->Seal(strictly_);
  }
  in_op_ = false;
  // Cancelling would take the values of what was kept.
  Check(failed && kept == 0 ? spillway_eager_cancel_op(eager()) : spillway_eager_end_op(eager()));
  Check(error.release());
}

inline void Session::EndOp(Tensors results, int32_t* places) {
  // A kernel that has recovered from a refusal may have used another method, with other bits.
  if (op_memory_ && op_memory_->must_fail()) throw Failure(*op_memory_->failure());
  CloseOp(results, places, /*failed=*/false);
}

inline void Session::FailOp() {
  if (!in_op_) return;
  const std::optional<Failure> failure = op_memory_ ? op_memory_->failure() : std::nullopt;
  CloseOp({}, nullptr, /*failed=*/true);
  if (failure) throw Failure(*failure);
}

inline spillway_error* Session::Repeat(void* context, const spillway_operands* operands) {
  return Guard([&] {
    const Session& session = *static_cast<Session*>(context);
    // As below a dispatch mode, from wherever the runtime was called.
    const c10::DispatchKeySet below(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::Python);
    const c10::DispatchKeySet above = c10::DispatchKeySet(c10::DispatchKeySet::FULL) ^ below;
    c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
    keys.excluded_ = (keys.excluded_ | above) - kLazyValueKeys;
    const c10::impl::ForceDispatchKeyGuard guard(keys);
    OpMemory memory(session.MemoryOptions(OpMemory::Shortage::kOverflow));
    memory.paused = true;
    bool done = false;
    session.options_.repeat(operands->op, operands->reads, operands->writes, &done);
    if (!done) throw Failure(SPILLWAY_ABORTED, "an op could not be recomputed");
  });
}

}  // namespace spillway::shim
