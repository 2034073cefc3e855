// How a PlanFollower takes the table over, carries it from step to step, and hands it back.

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "base/byte_range.h"
#include "base/status_macros.h"
#include "offload/plan/plan_follower.h"
#include "offload/table/copies.h"
#include "proto/memory_space.h"

namespace spillway::offload {
namespace {

absl::Status CheckNotInUse(const OnDemand& demand, const Entries& wanted) {
  const auto in_use = [](const Entry& entry) {
    return absl::FailedPreconditionError(absl::StrCat(Describe(entry), " is leased"));
  };
  for (const Arena::Tenant& tenant : demand.tenants()) {
    tenant.entry->Close();
    if (tenant.entry->copy_claimed(MemorySpace::kDevice)) return in_use(*tenant.entry);
  }
  for (const std::shared_ptr<Entry>& entry : wanted) {
    if (entry == nullptr) continue;
    entry->Close();
    if (entry->any_copy_claimed()) return in_use(*entry);
  }
  return absl::OkStatus();
}

bool IsOnlyOnDevice(const Entry& entry) {
  return entry.current(MemorySpace::kDevice) && !entry.stored();
}

}  // namespace

PlanFollower::PlanFollower(Table& table, OnDemand& demand, std::shared_ptr<const Program> program,
                           const Entries& wanted)
    : table_(table),
      demand_(demand),
      program_(std::move(program)),
      queues_(table, *program_),
      step_{.graph = program_->graph, .entries = wanted},
      shared_slots_(table, *program_, step_.entries),
      claims_(wanted.size()),
      loaded_(wanted.size()) {
  step_.at_start.resize(wanted.size());
  for (const TensorId id : wanted.ids()) {
    if (wanted[id] == nullptr) step_.entries[id] = table.Add(program_->graph->tensors[id]);
  }
}

absl::StatusOr<std::unique_ptr<PlanFollower>> PlanFollower::Enter(
    Table& table, OnDemand& demand, std::shared_ptr<const Program> program, const Entries& wanted,
    bool first_time, bool ahead) {
  SPILLWAY_RETURN_IF_ERROR(CheckNotInUse(demand, wanted));
  auto follower = absl::WrapUnique(new PlanFollower(table, demand, std::move(program), wanted));
  follower->entering_ahead_ = ahead;
  absl::Status status = follower->ClearArena();
  if (status.ok()) status = follower->LoadResidents();
  if (status.ok()) status = follower->PrepareAllStores(first_time);
  if (status.ok()) status = follower->queues_.ReserveEvents();
  if (status.ok()) status = follower->JoinPendingWork();
  follower->entering_ahead_ = false;
  if (status.ok()) {
    for (const std::shared_ptr<Entry>& entry : follower->bystanders_) {
      follower->claims_on_bystanders_.emplace_back(*entry, ClaimKind::kPlanned);
    }
    return follower;
  }
  follower->shared_slots_.Dissolve();
  follower->claims_.clear();
  for (const std::shared_ptr<Entry>& entry : follower->step_.entries) {
    // Steps on demand may need all the room that the disk has.
    if (!entry->current(MemorySpace::kDisk)) table.FreeSlot(*entry, MemorySpace::kDisk);
    demand.RemoveIfUnwanted(*entry);
  }
  demand.Sweep();
  return status;
}

// For a later plan, even if this one has no use for the slot.
bool PlanFollower::IsWorthKeeping(const Entry& entry, MemorySpace space) const {
  if (space != MemorySpace::kDisk || !entry.has_room_in(space)) return false;
  if (table_.IsBorrowed(entry)) return entry.current(space);
  return program_->keeps_disk_slots && IsPersistent(entry.tensor.kind);
}

absl::Status PlanFollower::ClearArena() {
  absl::flat_hash_set<const Entry*> staying;
  std::vector<TensorId> misplaced;
  for (const TensorId id : step_.entries.ids()) {
    Entry& entry = *step_.entries[id];
    const StartState& start = program_->start[id];
    // Residents that are in their place stay, and the others go to the store that they start in.
    if (entry.range() && entry.range() == start.resident) {
      staying.insert(&entry);
    } else if (IsOnlyOnDevice(entry) && start.value[MemorySpace::kDisk]) {
      SPILLWAY_RETURN_IF_ERROR(ReserveSlot(table_, entry, MemorySpace::kDisk, entry.tensor.bytes));
      SPILLWAY_RETURN_IF_ERROR(MakeCurrent(table_, entry, MemorySpace::kDisk));
    }
    if (!entry.range() || staying.contains(&entry)) continue;
    if (entry.range()->bytes() == 0) {
      // An empty tensor is no tenant.
      SPILLWAY_RETURN_IF_ERROR(demand_.Evict(entry));
    } else if (start.resident && entry.current(MemorySpace::kDevice) &&
               WouldGoToDisk(table_, entry)) {
      misplaced.push_back(id);
      staying.insert(&entry);
    }
  }
  SPILLWAY_RETURN_IF_ERROR(ClearOutBut(staying));
  return MoveResidents(std::move(misplaced));
}

absl::Status PlanFollower::ClearOutBut(const absl::flat_hash_set<const Entry*>& staying) {
  absl::flat_hash_set<const Entry*> own;
  if (program_->keeps_bystanders) {
    for (const std::shared_ptr<Entry>& entry : step_.entries) own.insert(entry.get());
  }
  std::vector<Entry*> others;
  for (const Arena::Tenant& tenant : demand_.tenants()) {
    Entry& entry = *tenant.entry;
    if (staying.contains(&entry)) continue;
    if (program_->keeps_bystanders && !own.contains(&entry) && IsPersistent(entry.tensor.kind)) {
      others.push_back(&entry);
    } else {
      SPILLWAY_RETURN_IF_ERROR(demand_.Evict(entry));
    }
  }
  // Those that would have to be written get the room first.
  std::ranges::stable_partition(others, [](const Entry* entry) { return !entry->stored(); });
  for (Entry* const entry : others) {
    Confirm(*entry, MemorySpace::kDevice).IgnoreError();
    if (entry->range()->begin < program_->arena_bytes) {
      SPILLWAY_RETURN_IF_ERROR(demand_.MoveAside(*entry, {0, program_->arena_bytes}).status());
    }
    if (entry->range()->begin >= program_->arena_bytes) {
      bystanders_.Add(table_.Share(*entry));
    } else {
      SPILLWAY_RETURN_IF_ERROR(demand_.Evict(*entry));
    }
  }
  return absl::OkStatus();
}

// Spares them the way through the disk. Of those that block each other, the stored ones leave
// first, and the others wait in the room that the plan does not use, or else leave too.
absl::Status PlanFollower::MoveResidents(std::vector<TensorId> misplaced) {
  const auto take_out_if = [&](absl::FunctionRef<absl::StatusOr<bool>(TensorId)> deal_with) {
    std::vector<TensorId> left;
    for (const TensorId id : misplaced) {
      SPILLWAY_ASSIGN_OR_RETURN(const bool dealt_with, deal_with(id));
      if (!dealt_with) left.push_back(id);
    }
    misplaced = std::move(left);
    return absl::OkStatus();
  };
  // A run of neighbours that all shift one way takes one pass in the right direction.
  const auto move_both_ways = [&] {
    for (int pass = 0; pass < 2; ++pass) {
      SPILLWAY_RETURN_IF_ERROR(take_out_if([this](TensorId id) {
        return demand_.MoveIfFree(*step_.entries[id], *program_->start[id].resident);
      }));
      std::ranges::reverse(misplaced);
    }
    return absl::OkStatus();
  };
  const auto evict = [this](TensorId id) -> absl::StatusOr<bool> {
    SPILLWAY_RETURN_IF_ERROR(demand_.Evict(*step_.entries[id]));
    return true;
  };
  std::ranges::sort(misplaced, {},
                    [this](TensorId id) { return program_->start[id].resident->begin; });
  SPILLWAY_RETURN_IF_ERROR(move_both_ways());
  SPILLWAY_RETURN_IF_ERROR(
      take_out_if([&](TensorId id) { return step_.entries[id]->stored() ? evict(id) : false; }));
  SPILLWAY_RETURN_IF_ERROR(move_both_ways());
  for (const TensorId id : misplaced) {
    SPILLWAY_RETURN_IF_ERROR(
        demand_.MoveAside(*step_.entries[id], {0, program_->arena_bytes}).status());
  }
  SPILLWAY_RETURN_IF_ERROR(move_both_ways());
  return take_out_if(evict);
}

absl::Status PlanFollower::LoadResidents() {
  for (const TensorId id : step_.entries.ids()) {
    Entry& entry = *step_.entries[id];
    const std::optional<ByteRange>& resident = program_->start[id].resident;
    if (!resident) continue;
    if (!entry.range()) demand_.Place(entry, *resident);
    Confirm(entry, MemorySpace::kDevice).IgnoreError();
    if (entry.has_value()) {
      SPILLWAY_RETURN_IF_ERROR(MakeCurrent(table_, entry, MemorySpace::kDevice));
    }
    SPILLWAY_RETURN_IF_ERROR(Confirm(entry, MemorySpace::kDevice));
  }
  return absl::OkStatus();
}

// Otherwise it is reserved with the rest, since only one unbroken region can fill a host budget.
bool PlanFollower::HostSlotWaits(TensorId id) const {
  return entering_ahead_ && program_->start[id].rests &&
         program_->host_bytes > *table_.options().host_budget_bytes;
}

absl::Status PlanFollower::PrepareAllStores(bool first_time) {
  // Those that need no host slot go first, and leave their room to the rest.
  Bytes missing = program_->shared_bytes;
  Bytes reserved = 0;
  for (const TensorId id : step_.entries.ids()) {
    Entry& entry = *step_.entries[id];
    if (!program_->start[id].slot[MemorySpace::kHost]) {
      SPILLWAY_RETURN_IF_ERROR(PrepareStores(id));
    } else if (!HostSlotWaits(id)) {
      (entry.has_room_in(MemorySpace::kHost) ? reserved : missing) += AlignUp(entry.tensor.bytes);
    }
  }
  const auto prepare_the_rest = [this] {
    SPILLWAY_RETURN_IF_ERROR(shared_slots_.Reserve());
    for (const TensorId id : step_.entries.ids()) {
      if (program_->start[id].slot[MemorySpace::kHost]) SPILLWAY_RETURN_IF_ERROR(PrepareStores(id));
    }
    return absl::OkStatus();
  };
  // The room that it had the last time is most likely still there.
  if (!first_time && prepare_the_rest().ok()) return absl::OkStatus();
  // A plan may fill the host budget to the byte, which only one unbroken region can serve.
  const bool tight = missing > 0 && 2 * (missing + reserved) > *table_.options().host_budget_bytes;
  if (tight && table_.has_swap_file()) {
    shared_slots_.Dissolve();
    for (Entry* const entry : table_.on_host()) {
      entry->Close();
      if (!entry->any_copy_claimed()) SPILLWAY_RETURN_IF_ERROR(SpillToDisk(table_, *entry));
    }
    missing += reserved;
  } else if (tight && !first_time) {
    shared_slots_.Dissolve();
    SPILLWAY_RETURN_IF_ERROR(table_.CompactHostPool());
  }
  if (first_time || (tight && !table_.HostPoolHasRoomFor(missing))) table_.ReshapeHostPool(missing);
  return prepare_the_rest();
}

absl::Status PlanFollower::PrepareStores(TensorId id) {
  Entry& entry = *step_.entries[id];
  const StartState& start = program_->start[id];
  claims_[id] = Claim(entry, ClaimKind::kPlanned);
  // The plan takes each copy for what the table says it is.
  Confirm(entry, MemorySpace::kDisk).IgnoreError();
  for (const MemorySpace space : kStoreSpaces) {
    const bool waits = (space == MemorySpace::kDisk ? entering_ahead_ : HostSlotWaits(id)) &&
                       !entry.has_value() && IsPersistent(entry.tensor.kind);
    if (!start.slot[space] || waits) continue;
    SPILLWAY_RETURN_IF_ERROR(ReserveSlot(table_, entry, space, entry.tensor.bytes));
    // A value that the plan never loads must still end up in one of the plan's own slots.
    const MemorySpace other = space == MemorySpace::kHost ? MemorySpace::kDisk : MemorySpace::kHost;
    const bool needed = start.value[space] || (!start.slot[other] && !start.resident);
    if (needed && entry.has_value()) SPILLWAY_RETURN_IF_ERROR(MakeCurrent(table_, entry, space));
  }
  for (const MemorySpace space : kStoreSpaces) {
    if (!start.slot[space] && !IsWorthKeeping(entry, space)) table_.FreeSlot(entry, space);
  }
  return absl::OkStatus();
}

absl::Status PlanFollower::JoinPendingWork() {
  Stream& stream = table_.stream(Queue::kCompute);
  SPILLWAY_RETURN_IF_ERROR(WaitUntilEnded(demand_.Pending(step_.entries), &stream));
  SPILLWAY_ASSIGN_OR_RETURN(const Fence joined, stream.Mark());
  return queues_.OrderAllAfter(joined);
}

absl::Status PlanFollower::OrderAllAfterUsersOf(Entry& entry) {
  Fences pending;
  for (const MemorySpace space : kMemorySpaces)
    entry.hazards(space).Collect(Access::kWrite, pending);
  for (const Fence& fence : pending) SPILLWAY_RETURN_IF_ERROR(queues_.OrderAllAfter(fence));
  return absl::OkStatus();
}

// Makes sure that an entry which is to leave the plan needs no range.
absl::Status PlanFollower::SetAside(Entry& entry) {
  SPILLWAY_RETURN_IF_ERROR(Confirm(entry, MemorySpace::kDevice));
  SPILLWAY_RETURN_IF_ERROR(Confirm(entry, MemorySpace::kDisk));
  if (entry.released()) {
    for (const MemorySpace space : kStoreSpaces) table_.FreeSlot(entry, space);
  } else if (IsOnlyOnDevice(entry)) {
    entry.hazards(MemorySpace::kDevice).NoteWrite(queues_.Join());
    SPILLWAY_ASSIGN_OR_RETURN(const MemorySpace store, ChooseStore(table_, entry));
    SPILLWAY_RETURN_IF_ERROR(MakeCurrent(table_, entry, store));
    return OrderAllAfterUsersOf(entry);
  }
  return absl::OkStatus();
}

absl::Status PlanFollower::Substitute(TensorId id, const std::shared_ptr<Entry>& entry) {
  const std::shared_ptr<Entry> old = step_.entries[id];
  entry->Close();
  if (entry->planned() || entry->any_copy_claimed() || old->any_copy_claimed()) {
    return absl::FailedPreconditionError("it is in use");
  }
  SPILLWAY_RETURN_IF_ERROR(SetAside(*old));
  {
    // So that one of its slots is not taken away for the other.
    const Claim kept(*entry, ClaimKind::kKept);
    for (const MemorySpace space : kStoreSpaces) {
      if (!program_->start[id].slot[space]) continue;
      SPILLWAY_RETURN_IF_ERROR(ReserveSlot(table_, *entry, space, entry->tensor.bytes));
      SPILLWAY_RETURN_IF_ERROR(MakeCurrent(table_, *entry, space));
    }
  }
  const std::optional<ByteRange> range = old->range();
  Fences users;
  old->hazards(MemorySpace::kDevice).Collect(Access::kWrite, users);
  SPILLWAY_RETURN_IF_ERROR(queues_.ComputeFrontier(users));
  table_.SetRange(*old, std::nullopt);
  table_.SetRange(*entry, range);
  Bind(id, entry);
  step_.at_start[id] = entry->latest();
  if (loaded_[id]) {
    for (const Fence& user : users) entry->hazards(MemorySpace::kDevice).NoteRead(user);
    SPILLWAY_RETURN_IF_ERROR(MakeCurrent(table_, *entry, MemorySpace::kDevice));
    SPILLWAY_RETURN_IF_ERROR(Confirm(*entry, MemorySpace::kDevice));
  }
  return OrderAllAfterUsersOf(*entry);
}

bool PlanFollower::Rebind(TensorId id, const std::shared_ptr<Entry>& wanted) {
  Entry& old = *step_.entries[id];
  if (old.released()) old.RevertTo(kNoValue);
  // The tensor that the last step made is gone, so its row stands in for the next, with its slots.
  if (wanted == nullptr && old.released()) return true;
  if (!Confirm(old, MemorySpace::kDisk).ok() || IsOnlyOnDevice(old) || old.any_copy_claimed()) {
    return false;
  }
  if (wanted != nullptr) {
    wanted->Close();
    if (wanted->planned() || !OrderAllAfterUsersOf(*wanted).ok()) return false;
  }
  const std::optional<ByteRange> range = old.range();
  if (range) table_.SetRange(old, std::nullopt);
  Bind(id, wanted != nullptr ? wanted : table_.Add(program_->graph->tensors[id]));
  if (wanted != nullptr || !range || range != program_->start[id].resident) return true;
  // What stands in for a resident needs nothing loaded.
  table_.SetRange(*step_.entries[id], range);
  return PrepareStores(id).ok();
}

bool PlanFollower::IsAtStart(TensorId id) {
  Entry& entry = *step_.entries[id];
  const StartState& start = program_->start[id];
  if (entry.any_copy_claimed()) return false;
  if (start.resident) {
    if (entry.range() != start.resident) return false;
    if (entry.has_value() && !entry.current(MemorySpace::kDevice)) return false;
  } else if (entry.range()) {
    if (IsOnlyOnDevice(entry)) return false;
    table_.SetRange(entry, std::nullopt);
  }
  const auto lacks_something = [&](MemorySpace space) {
    return (start.slot[space] != entry.has_room_in(space) && !IsWorthKeeping(entry, space)) ||
           (start.value[space] && entry.has_value() && !entry.current(space));
  };
  if (!lacks_something(MemorySpace::kHost) && !lacks_something(MemorySpace::kDisk)) return true;
  // The plan keeps no hazards for the device, so only the stores can be put right from here.
  return !start.resident && Confirm(entry, MemorySpace::kDisk).ok() && PrepareStores(id).ok();
}

bool PlanFollower::Restart(const Entries& wanted) {
  if (!shared_slots_.Clear()) return false;
  // What the last step made is let go of first, since this one may want it in another place.
  for (const bool made : {true, false}) {
    for (const TensorId id : wanted.ids()) {
      if (made != (wanted[id] == nullptr)) continue;
      if (step_.entries[id] != wanted[id] && !Rebind(id, wanted[id])) return false;
      if (!IsAtStart(id)) return false;
    }
  }
  return true;
}

// The write failed, so whatever waited for it never ran, and the source still has the value.
std::shared_ptr<Entry> PlanFollower::Rescue(const DiskWrite& write) {
  Entry& owner = *step_.entries[write.tensor];
  if (owner.range() == write.source && owner.version(MemorySpace::kDevice) == write.version) {
    return nullptr;
  }
  for (const std::shared_ptr<Entry>& entry : step_.entries) {
    if (entry->range() && entry->range()->Overlaps(write.source)) {
      table_.SetRange(*entry, std::nullopt);
    }
  }
  std::shared_ptr<Entry> rescued = table_.Add(owner.tensor);
  table_.SetRange(*rescued, write.source);
  rescued->NoteWritten(MemorySpace::kDevice, write.version);
  return rescued;
}

std::unique_ptr<Recovery> PlanFollower::Leave() {
  const Fence joined = queues_.Join();
  for (const std::shared_ptr<Entry>& entry : step_.entries) {
    for (const MemorySpace space : kMemorySpaces) {
      Confirm(*entry, space).IgnoreError();
      if (entry->has_room_in(space)) entry->hazards(space).NoteWrite(joined);
    }
  }
  shared_slots_.Dissolve();
  std::vector<std::pair<TensorId, std::shared_ptr<Entry>>> rescued;
  Entries all = step_.entries;
  for (const std::shared_ptr<Entry>& entry : bystanders_) all.Add(entry);
  for (const DiskWrite& write : queues_.FailedWrites()) {
    if (std::shared_ptr<Entry> entry = Rescue(write)) {
      rescued.emplace_back(write.tensor, entry);
      all.Add(entry);
    }
  }
  demand_.Resume(all, joined);
  // Nothing sweeps until the recovery has claimed what it needs.
  claims_.clear();
  claims_on_bystanders_.clear();
  return std::make_unique<Recovery>(table_, demand_, std::move(step_), rescued);
}

}  // namespace spillway::offload
