#include "offload/tensor_manager.h"

#include <memory>
#include <utility>
#include <vector>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "offload/managed/constant_cache.h"
#include "offload/managed/exposed_tensors.h"
#include "offload/managed/handle.h"
#include "offload/managed/leases.h"
#include "proto/memory_space.h"

namespace spillway {

using offload::Engine;
using offload::Entry;
using offload::EntryOf;
using offload::Handle;

absl::StatusOr<std::unique_ptr<TensorManager>> TensorManager::Create(Device& device,
                                                                     MemoryOptions options) {
  SPILLWAY_ASSIGN_OR_RETURN(std::shared_ptr<Engine> engine,
                            Engine::Create(device, std::move(options)));
  return absl::WrapUnique(new TensorManager(std::move(engine)));
}

TensorManager::TensorManager(std::shared_ptr<Engine> engine)
    : engine_(std::move(engine)), constants_(std::make_unique<offload::ConstantCache>()) {}

// Tensors may outlive the manager, and whatever its observer refers to.
TensorManager::~TensorManager() {
  const Engine::Lock lock(*engine_);
  engine_->table().StopObserving();
}

absl::StatusOr<ManagedTensor> TensorManager::NewTensor(TensorOptions options) {
  if (options.bytes < 0 || options.bytes > kMaxBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("a tensor cannot have ", options.bytes, " bytes"));
  }
  SPILLWAY_LOCK_OR_RETURN(*engine_);
  offload::Table& table = engine_->table();
  ManagedTensor tensor = Handle::Wrap(std::make_shared<Handle>(
      engine_,
      table.Add({.name = std::move(options.name), .bytes = options.bytes}, table.rows_made())));
  if (options.allocate_now) {
    Entry& entry = *EntryOf(tensor);
    SPILLWAY_RETURN_IF_ERROR(
        engine_->FallBack(absl::StrCat(Describe(entry), " is allocated at once")));
    SPILLWAY_RETURN_IF_ERROR(engine_->demand().Bring({.uses = {{.entry = &entry}}}));
  }
  return tensor;
}

absl::StatusOr<ManagedTensor> TensorManager::Constant(std::span<const std::byte> contents) {
  // Refused before the cache's lock is taken, which must come before the engine's.
  SPILLWAY_RETURN_IF_ERROR(Engine::Lock(*engine_).status());
  return constants_->FindOrMake(contents, [&]() -> absl::StatusOr<ManagedTensor> {
    SPILLWAY_ASSIGN_OR_RETURN(ManagedTensor tensor,
                              NewTensor({.name = "constant", .bytes = std::ssize(contents)}));
    SPILLWAY_RETURN_IF_ERROR(tensor.Write(contents));
    SPILLWAY_LOCK_OR_RETURN(*engine_);
    EntryOf(tensor)->MakeConstant();
    return tensor;
  });
}

absl::StatusOr<Lease> TensorManager::OnDevice(const LeaseRequest& request) {
  SPILLWAY_ASSIGN_OR_RETURN(auto state, TakeLease(*engine_, request, MemorySpace::kDevice));
  return Lease(std::move(state));
}

absl::StatusOr<Lease> TensorManager::OnHost(const LeaseRequest& request) {
  SPILLWAY_ASSIGN_OR_RETURN(auto state, TakeLease(*engine_, request, MemorySpace::kHost));
  return Lease(std::move(state));
}

absl::StatusOr<Exposure> TensorManager::Expose(std::span<const ManagedTensor> tensors,
                                               Stream* stream) {
  SPILLWAY_ASSIGN_OR_RETURN(auto exposed,
                            offload::ExposedTensors::Create(engine_, tensors, stream));
  return Exposure(std::move(exposed));
}

absl::Status TensorManager::Flush(std::span<const ManagedTensor> except) {
  SPILLWAY_RETURN_IF_ERROR(CheckOwned(*engine_, except));
  SPILLWAY_LOCK_OR_RETURN(*engine_);
  SPILLWAY_RETURN_IF_ERROR(engine_->FallBack("the device is flushed"));
  std::vector<Entry*> spared;
  spared.reserve(except.size());
  for (const ManagedTensor& tensor : except) spared.push_back(EntryOf(tensor).get());
  engine_->NoteFlushed();
  return engine_->demand().EvictAllBut(spared);
}

absl::Status TensorManager::Trim() {
  SPILLWAY_LOCK_OR_RETURN(*engine_);
  return engine_->Trim();
}

Counters TensorManager::counters() const { return engine_->counters(); }
absl::Status TensorManager::CheckInvariants() const { return engine_->CheckInvariants(); }

}  // namespace spillway
