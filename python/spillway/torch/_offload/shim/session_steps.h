// How a session begins and ends its steps, and takes storages over and gives them back.

#pragma once

#include <c10/core/DeviceGuard.h>

#include <memory>
#include <mutex>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "session.h"

namespace spillway::shim {

inline Session::Session(const SessionOptions& options, Platform& platform)
    : options_(options), device_(options.device), platform_(platform) {
  spillway_device* device = nullptr;
  Check(spillway_device_open(options.device, &device));
  runtime_device_.reset(device);

  spillway_memory_options memory;
  spillway_memory_options_init(&memory, sizeof(memory));
  memory.budget_bytes = options.budget_bytes;
  memory.host_budget_bytes = options.host_budget_bytes;
  memory.swap_directory = options.swap_directory;
  spillway_plan_options planning;
  spillway_plan_options_init(&planning, sizeof(planning));
  spillway_hardware* hardware = nullptr;
  if (options.hardware != nullptr) Check(spillway_hardware_load(options.hardware, &hardware));
  const Owned<spillway_hardware, spillway_hardware_destroy> owned_hardware(hardware);
  planning.hardware = hardware;
  planning.recompute = options.recompute;
  spillway_eager_options eager_options;
  spillway_eager_options_init(&eager_options, sizeof(eager_options));
  eager_options.memory = &memory;
  eager_options.planning = &planning;
  eager_options.recompute = &Repeat;
  eager_options.on_fallback = [](void* session, const char* cause) {
    static_cast<Session*>(session)->fallback_ = cause;
  };
  eager_options.context = this;
  eager_options.max_plans = 8;
  spillway_eager* eager = nullptr;
  Check(spillway_eager_create(device, &eager_options, &eager));
  eager_.reset(eager);
}

inline void Session::UseCurrentStream() {
  if (!platform_.has_streams()) return;
  void* const native = platform_.CurrentStream(device_);
  if (stream_ != nullptr && native == native_stream_) return;
  spillway_stream* stream = nullptr;
  Check(spillway_stream_wrap(runtime_device_.get(), native, &stream));
  stream_.reset(stream);
  native_stream_ = native;
}

inline void Session::Enter(bool strictly) {
  strictly_ = strictly;
  const auto all = Block::AllOf(*this);
  for (const auto& [storage, block] : all) {
    if (!block->WasTakenAway()) continue;
    throw Failure(SPILLWAY_UNIMPLEMENTED,
                  "two storages have swapped or lazily cloned their memory since the last step");
  }
  for (const auto& [storage, block] : all) {
    // CUDA's foreach and fused kernels write through pointers that they asked for as constant.
    if (block->exposed() && (device_.is_cuda() || block->WasWritten())) {
      Check(spillway_exposure_note_written(exposure_, block->position()));
    }
    block->Seal(strictly_);
  }
  Check(spillway_exposure_end(std::exchange(exposure_, nullptr)));
  UseCurrentStream();
  unmanaged_.clear();
  fallback_.clear();
}

inline void Session::BeginStep(Tensors inputs, int64_t kind, int64_t size) {
  std::vector<spillway_tensor*> managed;
  std::unordered_set<const Block*> seen;
  for (const c10::TensorImpl* const input : inputs) {
    if (!input->has_storage()) continue;
    const Block* const block = OwnBlock(*input->unsafe_storage().unsafeGetStorageImpl());
    if (block != nullptr && seen.insert(block).second) managed.push_back(block->tensor());
  }
  Check(spillway_eager_begin_step(eager(), stream_.get(), managed.data(), managed.size(), kind,
                                  size));
  in_step_ = true;
}

inline void Session::EndStep(bool abort) {
  if (!in_step_) return;
  if (in_op_) CloseOp({}, nullptr, /*failed=*/true);
  Error failed(abort ? nullptr : spillway_eager_end_step(eager()));
  if (abort || failed) Check(spillway_eager_abort_step(eager()));
  in_step_ = false;
  Check(failed.release());
}

inline void Session::Expose() {
  const auto all = Block::AllOf(*this);
  std::vector<spillway_tensor*> tensors;
  tensors.reserve(all.size());
  for (const auto& [storage, block] : all) tensors.push_back(block->tensor());
  std::vector<void*> addresses(all.size());
  Check(spillway_eager_expose(eager(), stream_.get(), tensors.data(), tensors.size(),
                              addresses.data(), &exposure_));
  for (size_t position = 0; position < all.size(); ++position) {
    all[position].second->Expose(addresses[position], position);
  }
}

inline void Session::Leave(bool abort) {
  Error failed(Guard([&] { EndStep(abort); }));
  if (!in_step_ && exposure_ == nullptr) Expose();
  Check(failed.release());
}

// The weak reference keeps the address from naming another storage. Guarded by the registry's
// mutex.
struct HoldCount {
  WeakStorage storage;
  bool resizable = false;  // Before NumPy saw it.
  int count = 0;
};

inline std::unordered_map<const c10::StorageImpl*, HoldCount>& Holds() {
  static auto* const holds = new std::unordered_map<const c10::StorageImpl*, HoldCount>();
  return *holds;
}

inline int Session::Hold(const Storage& storage, int change) {
  const std::lock_guard lock(Registry::Get().mutex);
  auto& holds = Holds();
  if (holds.size() == holds.bucket_count()) {
    std::erase_if(holds, [](const auto& held) { return held.second.storage.expired(); });
  }
  const auto held =
      holds.try_emplace(storage.get(), HoldCount{WeakStorage(storage), storage->resizable()}).first;
  const int count = held->second.count += change;
  if (count > 0) return count;
  storage->set_resizable(held->second.resizable);
  holds.erase(held);
  return 0;
}

inline bool Session::CanAdopt(c10::StorageImpl& storage, bool forced) const {
  if (!IsLarge(storage)) return false;
  if (const Block* const block = Block::Of(storage)) return block->owner() != this;
  if (const std::lock_guard lock(Registry::Get().mutex); Holds().contains(&storage)) return false;
  const c10::DataPtr& memory = storage._mutable_data_ptr_no_checks();
  if (memory.get() == nullptr) return false;
  // NumPy's view of a storage makes it lose its resizability. One from torch.load never had any,
  // but has no allocator either.
  return forced || (memory.get_deleter() == platform_.ordinary().raw_deleter() &&
                    (storage.resizable() || storage.allocator() == nullptr));
}

inline void Session::Adopt(const Storage& storage, const char* name) {
  if (Block::InStep(*storage) != nullptr) {
    throw Failure(SPILLWAY_UNIMPLEMENTED,
                  "a tensor is out of reach in a step that was offloaded with other options");
  }
  spillway_eager_op op;
  spillway_eager_op_init(&op, sizeof(op));
  op.name = name;
  op.allocates = true;
  OpenInRuntime(op);
  void* address = nullptr;
  spillway_tensor* tensor = nullptr;
  Error failed(Guard([&] {
    Check(spillway_eager_allocate(eager(), RoomFor(storage->nbytes()), &address));
    platform_.Copy(device_, address, storage->data(), storage->nbytes());
    Check(spillway_eager_keep(eager(), address, /*in_place=*/false, &tensor));
    Block::Attach(shared_from_this(), storage, TensorHandle(tensor), address).Seal(strictly_);
  }));
  Check(failed ? spillway_eager_cancel_op(eager()) : spillway_eager_end_op(eager()));
  Check(failed.release());
}

inline void Session::Release(const Storage& storage) {
  Block* const block = Block::Of(*storage);
  if (block == nullptr) return;
  const c10::DeviceGuard on_device(device_);
  c10::DataPtr memory = platform_.ordinary().allocate(storage->nbytes());
  if (block->exposed()) {
    platform_.Copy(device_, memory.get(), storage->data(), storage->nbytes());
    block->Detach(std::move(memory));
    return;
  }
  spillway_tensor* const tensor = block->tensor();
  spillway_eager_op op;
  spillway_eager_op_init(&op, sizeof(op));
  op.name = "move out";
  op.reads = {&tensor, 1};
  const spillway_operands operands = OpenInRuntime(op);
  unmanaged_[storage.get()] = static_cast<int64_t>(storage->nbytes());
  Error failed(Guard([&] {
    platform_.Copy(device_, memory.get(), operands.reads[0], storage->nbytes());
    block->Detach(std::move(memory));
  }));
  Check(spillway_eager_end_op(eager()));
  Check(failed.release());
}

inline Usage Session::usage() const {
  spillway_counters counters;
  Check(spillway_eager_get_counters(eager(), &counters, sizeof(counters)));
  Usage usage = {.planned_steps = counters.planned_steps,
                 .on_demand_steps = counters.on_demand_steps,
                 .plans_made = counters.plans_made,
                 .recomputed_ops = counters.recomputed_ops,
                 .peak_device_bytes = counters.peak_device_bytes,
                 .host_bytes = counters.host_bytes,
                 .disk_bytes = counters.disk_bytes,
                 .swapped_out_bytes = counters.to_host.bytes + counters.to_disk.bytes,
                 .swapped_in_bytes = counters.from_host.bytes + counters.from_disk.bytes,
                 .overflow_bytes = overflow_bytes_,
                 .stall_us = counters.stall_us};
  for (const auto& [storage, bytes] : unmanaged_) usage.unmanaged_bytes += bytes;
  return usage;
}

}  // namespace spillway::shim
