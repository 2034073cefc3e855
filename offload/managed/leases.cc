#include "offload/managed/leases.h"

#include <algorithm>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "offload/managed/handle.h"
#include "offload/policy/request.h"
#include "offload/table/copies.h"
#include "proto/memory_space.h"

namespace spillway::offload {
namespace {

Request RequestOfLease(const LeaseRequest& lease) {
  absl::InlinedVector<Entry*, 8> entries;
  const auto id_of = [&](const std::shared_ptr<Entry>& entry) {
    entries.push_back(entry.get());
    return TensorId(static_cast<int32_t>(entries.size()) - 1);
  };
  Op op;
  SetOperands(op, {lease.reads, lease.writes, lease.contiguous}, id_of);
  Request request = RequestOf(op, [&](TensorId id) { return entries[id.value()]; });
  for (const ManagedTensor& tensor : lease.conflicts) {
    request.spared.push_back(EntryOf(tensor).get());
  }
  return request;
}

void AddGrant(const Use& use, MemorySpace space, Version version, LeaseState& lease,
              Fences& waits) {
  use.entry->hazards(space).Collect(use.access(), waits);
  lease.grants.emplace_back(*use.entry, space, use.access(), version);
}

// All or nothing. Uses are in the order of their entries' serials, so the locks cannot deadlock.
bool TryWithoutEngineLock(Table& table, const Request& request, MemorySpace space,
                          LeaseState& lease, Fences& waits) {
  if (!request.groups.empty()) return false;
  absl::InlinedVector<std::unique_lock<std::mutex>, 8> locks;
  for (const Use& use : request.uses) {
    const Entry& entry = *use.entry;
    locks.push_back(use.entry->Lock());
    if (!entry.open() || !(use.reads ? entry.current(space) : entry.has_room_in(space)) ||
        !CheckNoConflict(entry, use.access()).ok()) {
      return false;
    }
  }
  const Version version = table.Tick();
  for (const Use& use : request.uses) AddGrant(use, space, version, lease, waits);
  return true;
}

bool MayBeReadInPlace(const Table& table, const Request& request, const Use& use) {
  const Entry& entry = *use.entry;
  const MemoryOptions& options = table.options();
  return !use.writes && request.groups.empty() && entry.tensor.bytes > 0 &&
         entry.current(MemorySpace::kHost) && !entry.current(MemorySpace::kDevice) &&
         (entry.tensor.bytes <= options.read_in_place_bytes ||
          entry.reads_on_host() < options.read_in_place_leases);
}

absl::Status AcquireOnDevice(Engine& engine, const Request& request, LeaseState& lease,
                             Fences& waits) {
  SPILLWAY_RETURN_IF_ERROR(engine.FallBack(
      absl::StrCat(Describe(*request.uses.front().entry), " is leased on the device")));
  Table& table = engine.table();
  Request rest = {.groups = request.groups, .spared = request.spared};
  for (const Use& use : request.uses) {
    if (MayBeReadInPlace(table, request, use)) {
      AddGrant(use, MemorySpace::kHost, table.now(), lease, waits);
    } else {
      rest.uses.push_back(use);
    }
  }
  return engine.demand().Acquire(rest, lease.grants, waits);
}

absl::Status AcquireOnHost(Engine& engine, const Request& request, LeaseState& lease,
                           Fences& waits) {
  for (const Use& use : request.uses) {
    const Entry& entry = *use.entry;
    // Between steps the plan's own host slot will do, as for filling the next input.
    const bool slot_serves =
        !engine.in_step() &&
        (use.reads ? entry.current(MemorySpace::kHost) : entry.has_room_in(MemorySpace::kHost));
    if (!entry.planned() || slot_serves) continue;
    SPILLWAY_RETURN_IF_ERROR(
        engine.FallBack(absl::StrCat(Describe(entry), " is leased on the host")));
  }
  SPILLWAY_RETURN_IF_ERROR(engine.Settle());
  Table& table = engine.table();
  for (const Use& use : request.uses) {
    SPILLWAY_RETURN_IF_ERROR(
        ReserveSlot(table, *use.entry, MemorySpace::kHost, use.entry->tensor.bytes));
    if (use.reads) SPILLWAY_RETURN_IF_ERROR(MakeCurrent(table, *use.entry, MemorySpace::kHost));
    AddGrant(use, MemorySpace::kHost, table.Tick(), lease, waits);
  }
  return absl::OkStatus();
}

absl::Status Acquire(Engine& engine, const Request& request, MemorySpace space, LeaseState& lease,
                     Fences& waits) {
  SPILLWAY_LOCK_OR_RETURN(engine);
  for (const Use& use : request.uses) {
    use.entry->Close();
    SPILLWAY_RETURN_IF_ERROR(CheckNoConflict(*use.entry, use.access()));
    if (use.reads && !use.entry->has_value()) return NoValueError(*use.entry);
  }
  absl::Status status = engine.CountingStalls([&] {
    return space == MemorySpace::kDevice ? AcquireOnDevice(engine, request, lease, waits)
                                         : AcquireOnHost(engine, request, lease, waits);
  });
  for (Grant& grant : lease.grants) {
    Entry& entry = *grant.entry();
    const std::unique_lock lock = entry.Lock();
    // Under the engine's lock, before anyone can evict the copy that a write has made stale.
    if (!status.ok()) {
      grant.UndoWrite();
      grant.End();
    }
    if (!entry.planned() && !entry.hazards(MemorySpace::kDevice).unconfirmed()) entry.Open();
  }
  if (!status.ok()) lease.grants.clear();
  return status;
}

}  // namespace

LeaseState::~LeaseState() {
  if (grants.empty()) return;
  const std::optional<Fence> work = cancelled ? std::nullopt : FenceAfter(stream);
  const auto end = [&](Grant& grant) {
    if (cancelled) {
      grant.UndoWrite();
      grant.End();
    } else {
      grant.End(work);
    }
  };
  for (Grant& grant : grants) {
    const std::unique_lock lock = grant.entry()->Lock();
    if (grant.entry()->open()) end(grant);
  }
  std::erase_if(grants, [](const Grant& grant) { return grant.entry() == nullptr; });
  if (grants.empty()) return;
  Engine& engine = *Handle::Of(tensors.front())->engine;
  const Engine::Lock lock(engine);
  for (Grant& grant : grants) {
    Entry& entry = *grant.entry();
    const std::unique_lock entry_lock = entry.Lock();
    end(grant);
    if (work && entry.planned()) engine.follower()->queues().OrderAllAfter(*work).IgnoreError();
  }
}

absl::StatusOr<std::unique_ptr<LeaseState>> TakeLease(Engine& engine, const LeaseRequest& request,
                                                      MemorySpace space) {
  SPILLWAY_RETURN_IF_ERROR(
      CheckOperands(engine, {request.reads, request.writes, request.contiguous}));
  SPILLWAY_RETURN_IF_ERROR(CheckOwned(engine, request.conflicts));
  if (space == MemorySpace::kHost && !request.contiguous.empty()) {
    return absl::InvalidArgumentError("tensors can be contiguous only on the device");
  }
  auto lease = std::make_unique<LeaseState>();
  lease->tensors.reserve(request.reads.size() + request.writes.size());
  lease->tensors = request.reads;
  lease->tensors.insert(lease->tensors.end(), request.writes.begin(), request.writes.end());
  lease->reads = request.reads.size();
  lease->stream = request.stream;
  lease->cancelled = true;

  const Request wanted = RequestOfLease(request);
  Table& table = engine.table();
  Fences waits;
  if (!TryWithoutEngineLock(table, wanted, space, *lease, waits)) {
    SPILLWAY_RETURN_IF_ERROR(Acquire(engine, wanted, space, *lease, waits));
  }
  SPILLWAY_RETURN_IF_ERROR(WaitUntilEnded(waits, request.stream));
  lease->cancelled = false;

  // A claimed copy does not move, so its address can be read without a lock.
  const auto serial = [](const Grant& grant) { return grant.entry()->serial(); };
  std::ranges::sort(lease->grants, {}, serial);
  lease->addresses.reserve(lease->tensors.size());
  for (const ManagedTensor& tensor : lease->tensors) {
    const Entry& entry = *EntryOf(tensor);
    const MemorySpace granted =
        std::ranges::lower_bound(lease->grants, entry.serial(), {}, serial)->space();
    lease->addresses.push_back(table.Address(entry, granted));
  }
  return lease;
}

}  // namespace spillway::offload
