#include "offload/policy/on_demand.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <limits>
#include <memory>
#include <mutex>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "base/byte_range.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "offload/table/copies.h"
#include "proto/memory_space.h"

namespace spillway::offload {
namespace {

// A copy's latency, as the bytes that take as long.
constexpr double kLatencyBytes = 64 * kKiB;
constexpr size_t kOwnersNamed = 3;
// A tensor that takes at least this part of the arena is a giant. See ChooseStart.
constexpr Bytes kMostGiants = 8;
constexpr double kWorthOfOrderPerByte = 0.05;

ByteRange RangeIn(const Block::Member& member, Bytes start) {
  return {start + member.range.begin, start + member.range.end};
}

bool LiesTogether(const Block& block) {
  if (block.members.empty()) return true;
  const std::optional<ByteRange>& first = block.members.front().entry->range();
  return first && first->begin % kAlignment == 0 &&
         std::ranges::all_of(block.members, [&](const Block::Member& member) {
           return member.entry->range() == RangeIn(member, first->begin);
         });
}

// What has yet to be placed: groups that a claimed member fixes, and then the largest first.
std::vector<Block> BlocksToPlace(const Request& request) {
  std::vector<Block> blocks;
  absl::flat_hash_set<const Entry*> grouped;
  for (const Block& group : request.groups) {
    for (const Block::Member& member : group.members) grouped.insert(member.entry);
    if (!LiesTogether(group)) blocks.push_back(group);
  }
  for (const Use& use : request.uses) {
    if (use.entry->range() || grouped.contains(use.entry)) continue;
    blocks.emplace_back().Add(*use.entry, AlignUp(use.entry->tensor.bytes));
  }
  std::ranges::stable_sort(blocks, std::greater(), [](const Block& block) {
    const bool fixed = std::ranges::any_of(block.members, [](const Block::Member& member) {
      return member.entry->copy_claimed(MemorySpace::kDevice);
    });
    // The padding after a packed block is saved only if it comes last.
    return std::tuple(fixed, block.bytes - AlignUp(block.bytes), block.bytes);
  });
  return blocks;
}

// The least room in which the request fits.
Bytes RoomOf(const Request& request) {
  Bytes room = 0;
  Bytes unaligned_end = 0;
  for (const Use& use : request.uses) {
    room = std::min(room + AlignUp(use.entry->tensor.bytes), 2 * kMaxBytes);
  }
  for (const Block& group : request.groups) {
    for (const Block::Member& member : group.members) room -= AlignUp(member.entry->tensor.bytes);
    room += AlignUp(group.bytes);
    unaligned_end = std::max(unaligned_end, AlignUp(group.bytes) - group.bytes);
  }
  return room - unaligned_end;
}

}  // namespace

void OnDemand::Place(Entry& entry, ByteRange range) {
  table_.SetRange(entry, range);
  arena_.Take(range, entry, entry.hazards(MemorySpace::kDevice));
}

void OnDemand::Unplace(Entry& entry) {
  if (!entry.range()) return;
  arena_.GiveUp(*entry.range(), entry.hazards(MemorySpace::kDevice));
  table_.SetRange(entry, std::nullopt);
}

void OnDemand::Discard(Entry& entry) {
  Unplace(entry);
  for (const MemorySpace space : kStoreSpaces) table_.FreeSlot(entry, space);
}

void OnDemand::RemoveIfUnwanted(Entry& entry) {
  if (!entry.unwanted() || !entry.in_table()) return;
  Unplace(entry);
  table_.Remove(entry);
}

void OnDemand::HandOver(Entry& from, Entry& to, MemorySpace space) {
  if (space == MemorySpace::kDevice) {
    Unplace(to);
    if (from.range()) arena_.SetTenant(*from.range(), to);
  } else {
    table_.FreeSlot(to, space);
  }
  table_.HandOver(from, to, space);
}

bool OnDemand::FreeTenantsDiskSlots() {
  bool freed = false;
  for (const Arena::Tenant& tenant : tenants()) {
    Entry& entry = *tenant.entry;
    entry.Close();
    if (!entry.has_room_in(MemorySpace::kDisk) || entry.any_copy_claimed() || entry.kept() ||
        entry.planned() || table_.IsBorrowed(entry)) {
      continue;
    }
    Confirm(entry, MemorySpace::kDevice).IgnoreError();
    if (!entry.current(MemorySpace::kDevice)) continue;
    table_.FreeSlot(entry, MemorySpace::kDisk);
    freed = true;
  }
  return freed;
}

absl::Status OnDemand::Evict(Entry& entry) {
  // A copy that was started ahead may have failed, and is then made again.
  Confirm(entry, MemorySpace::kDisk).IgnoreError();
  if (entry.current(MemorySpace::kDevice) && !entry.stored()) {
    absl::StatusOr<MemorySpace> store = ChooseStore(table_, entry);
    if (absl::IsResourceExhausted(store.status()) && FreeTenantsDiskSlots()) {
      store = ChooseStore(table_, entry);
    }
    SPILLWAY_RETURN_IF_ERROR(store.status());
    SPILLWAY_RETURN_IF_ERROR(MakeCurrent(table_, entry, *store));
  }
  if (advisor_ != nullptr) advisor_->NoteEvicted(entry);
  Unplace(entry);
  return absl::OkStatus();
}

absl::Status OnDemand::EvictUnlessClaimed(Entry& entry) {
  entry.Close();
  return Evictable(entry) ? Evict(entry) : absl::OkStatus();
}

absl::Status OnDemand::EvictAllBut(std::span<Entry* const> spared) {
  const absl::Cleanup spare_no_longer = [this] { spared_.clear(); };
  spared_.insert(spared.begin(), spared.end());
  return EvictAll();
}

absl::Status OnDemand::EvictAll() {
  for (const Arena::Tenant& tenant : tenants()) {
    SPILLWAY_RETURN_IF_ERROR(EvictUnlessClaimed(*tenant.entry));
  }
  return absl::OkStatus();
}

absl::Status OnDemand::Move(Entry& entry, ByteRange range) {
  Hazards& own = entry.hazards(MemorySpace::kDevice);
  Confirm(entry, MemorySpace::kDevice).IgnoreError();
  if (!entry.current(MemorySpace::kDevice)) {
    Unplace(entry);
    Place(entry, range);
    return absl::OkStatus();
  }
  Hazards target;
  arena_.Take(range, entry, target);
  Fences waits;
  target.Collect(Access::kWrite, waits);
  own.Collect(Access::kRead, waits);
  Stream& stream = table_.stream(Queue::kCompute);
  absl::Status status = WaitUntilEnded(waits, &stream);
  if (status.ok()) status = table_.CopyWithin(entry, range, stream);
  const absl::StatusOr<Fence> moved = status.ok() ? stream.Mark() : status;
  if (!moved.ok()) {
    arena_.GiveUp(range, target);
    return moved.status();
  }
  own.NoteRead(*moved);
  arena_.GiveUp(*entry.range(), own);
  own.NoteWrite(*moved);
  table_.SetRange(entry, range);
  return absl::OkStatus();
}

bool OnDemand::Evictable(const Entry& entry) const {
  return !entry.copy_claimed(MemorySpace::kDevice) && !spared_.contains(&entry);
}

// The copying that an eviction causes, weighted by how soon the tensor is likely to be back.
std::optional<double> OnDemand::EvictionCost(Entry& entry) const {
  const std::unique_lock lock = entry.Lock();
  if (!Evictable(entry)) return std::nullopt;
  if (!entry.current(MemorySpace::kDevice)) return 0;
  const double copied =
      (entry.stored() ? 1 : 2) * (kLatencyBytes + static_cast<double>(entry.tensor.bytes));
  if (const auto advised = advisor_ != nullptr ? advisor_->CostOfEvicting(entry) : std::nullopt) {
    return copied * *advised;
  }
  const auto frequency =
      static_cast<double>(std::bit_width(static_cast<uint64_t>(entry.uses()) + 1));
  const auto age = static_cast<double>(std::max<Version>(table_.now() - entry.last_use(), 1));
  return copied * frequency / age;
}

absl::StatusOr<bool> OnDemand::Clear(ByteRange range) {
  const std::vector<Arena::Tenant> in_the_way = arena_.TenantsOf(range);
  if (!in_the_way.empty()) ++shortages_;
  for (const Arena::Tenant& tenant : in_the_way) {
    tenant.entry->Close();
    if (!Evictable(*tenant.entry)) return false;
  }
  for (const Arena::Tenant& tenant : in_the_way) {
    SPILLWAY_RETURN_IF_ERROR(Displace(*tenant.entry, range));
  }
  return true;
}

absl::Status OnDemand::Displace(Entry& tenant, ByteRange range) {
  if (advisor_ == nullptr || !advisor_->ShouldStay(tenant)) return Evict(tenant);
  SPILLWAY_ASSIGN_OR_RETURN(const bool moved, MoveAside(tenant, /*avoided=*/range));
  return moved ? absl::OkStatus() : Evict(tenant);
}

absl::StatusOr<bool> OnDemand::MoveIfFree(Entry& entry, ByteRange range) {
  if (!arena_.TenantsOf(range).empty()) return false;
  SPILLWAY_RETURN_IF_ERROR(Move(entry, range));
  return true;
}

absl::StatusOr<bool> OnDemand::MoveAside(Entry& entry, ByteRange avoided) {
  const Bytes room = AlignUp(entry.tensor.bytes);
  const std::optional<Bytes> hole = arena_.BestFit(room, avoided);
  if (!hole) return false;
  SPILLWAY_RETURN_IF_ERROR(Move(entry, ByteRange::At(*hole, room)));
  return true;
}

// An op may need as many giants as the arena has room for. One that starts at a multiple of its
// size leaves room for the others, which is worth a few evictions.
std::optional<Bytes> OnDemand::ChooseStart(Bytes room, Cost cost) const {
  std::optional<Bytes> start = arena_.BestFit(room);
  if (!start) start = arena_.CheapestWindow(room, cost);
  if (!start || advisor_ == nullptr || room <= table_.arena_bytes() / kMostGiants) return start;
  const auto cost_at = [&](Bytes begin) {
    double sum = 0;
    for (const Arena::Tenant& tenant : arena_.TenantsOf(ByteRange::At(begin, room))) {
      sum += cost(*tenant.entry).value_or(std::numeric_limits<double>::infinity());
    }
    return sum;
  };
  double least = cost_at(*start) + (kWorthOfOrderPerByte * static_cast<double>(room));
  for (Bytes begin = 0; begin + room <= table_.arena_bytes(); begin += AlignUp(room)) {
    if (const double sum = cost_at(begin); sum < least) {
      least = sum;
      start = begin;
    }
  }
  return start;
}

absl::StatusOr<std::optional<Bytes>> OnDemand::MakeRoom(Bytes room) {
  // Another thread may claim a tenant after it was chosen. It is closed then, so this ends.
  while (true) {
    const std::optional<Bytes> start =
        ChooseStart(room, [this](Entry& entry) { return EvictionCost(entry); });
    if (!start) return std::nullopt;
    SPILLWAY_ASSIGN_OR_RETURN(const bool cleared, Clear(ByteRange::At(*start, room)));
    if (cleared) return start;
  }
}

bool OnDemand::PlaceAtCost(Entry& entry, Cost cost) {
  const Bytes room = AlignUp(entry.tensor.bytes);
  const std::optional<Bytes> start = ChooseStart(room, cost);
  if (!start || !Clear(ByteRange::At(*start, room)).value_or(false)) return false;
  Place(entry, ByteRange::At(*start, room));
  return true;
}

bool OnDemand::PlaceWithoutStoring(Entry& entry, bool displaces) {
  if (!displaces && arena_.largest_hole() < AlignUp(entry.tensor.bytes)) return false;
  return PlaceAtCost(entry, [this](Entry& tenant) {
    const std::optional<double> cost = EvictionCost(tenant);
    return cost == 0 || tenant.stored() ? cost : std::nullopt;
  });
}

bool OnDemand::Prefetch(Entry& entry, absl::FunctionRef<std::optional<double>(Entry&)> cost) {
  if (!PlaceAtCost(entry, cost)) return false;
  // The op that needs the value tries again, and can report a failure.
  MakeCurrent(table_, entry, MemorySpace::kDevice).IgnoreError();
  return true;
}

absl::StatusOr<bool> OnDemand::PlaceAroundClaimed(const Block& block, Bytes start) {
  if (start < 0 || start % kAlignment != 0 || start + block.bytes > table_.arena_bytes()) {
    return false;
  }
  for (const Block::Member& member : block.members) {
    if (member.entry->range() == RangeIn(member, start)) continue;
    if (member.entry->copy_claimed(MemorySpace::kDevice)) return false;
    SPILLWAY_RETURN_IF_ERROR(Evict(*member.entry));
  }
  for (const Block::Member& member : block.members) {
    if (member.entry->range()) continue;
    SPILLWAY_ASSIGN_OR_RETURN(const bool cleared, Clear(RangeIn(member, start)));
    if (!cleared) return false;
    Place(*member.entry, RangeIn(member, start));
  }
  return true;
}

absl::StatusOr<bool> OnDemand::PlaceBlock(const Block& block) {
  for (const Block::Member& member : block.members) {
    if (!member.entry->copy_claimed(MemorySpace::kDevice) || member.range.bytes() == 0) continue;
    return PlaceAroundClaimed(block, member.entry->range()->begin - member.range.begin);
  }
  SPILLWAY_ASSIGN_OR_RETURN(const std::optional<Bytes> start, MakeRoom(block.bytes));
  if (!start) return false;
  for (const Block::Member& member : block.members) {
    if (!member.entry->range()) {
      Place(*member.entry, RangeIn(member, *start));
    } else if (!member.entry->copy_claimed(MemorySpace::kDevice)) {
      SPILLWAY_RETURN_IF_ERROR(Move(*member.entry, RangeIn(member, *start)));
    }
  }
  return true;
}

absl::StatusOr<bool> OnDemand::PlaceBlocks(const std::vector<Block>& blocks) {
  for (const Block& block : blocks) {
    SPILLWAY_ASSIGN_OR_RETURN(const bool placed, PlaceBlock(block));
    if (!placed) return false;
  }
  return true;
}

// The request's own tensors split the room that it needs. They leave, and come back side by side.
absl::Status OnDemand::StartAfresh(const Request& request) {
  for (const Use& use : request.uses) {
    if (!use.entry->copy_claimed(MemorySpace::kDevice)) SPILLWAY_RETURN_IF_ERROR(Evict(*use.entry));
  }
  const std::vector<Block> blocks = BlocksToPlace(request);
  Bytes room = 0;
  for (const Block& block : blocks) room = AlignUp(room) + block.bytes;
  SPILLWAY_ASSIGN_OR_RETURN(const std::optional<Bytes> start, MakeRoom(room));
  if (!start) SPILLWAY_RETURN_IF_ERROR(EvictAll());
  // They must go into that room, whatever is advised.
  const absl::Cleanup advise_again = [this, advisor = std::exchange(advisor_, nullptr)] {
    advisor_ = advisor;
  };
  SPILLWAY_ASSIGN_OR_RETURN(const bool placed, PlaceBlocks(blocks));
  return placed ? absl::OkStatus() : OutOfMemory(request);
}

absl::Status OnDemand::Bring(const Request& request) {
  const absl::Cleanup spare_no_longer = [this] { spared_.clear(); };
  spared_.insert(request.spared.begin(), request.spared.end());
  for (const Use& use : request.uses) {
    use.entry->Close();
    spared_.insert(use.entry);
    if (use.reads && !use.entry->has_value()) return NoValueError(*use.entry);
  }
  if (RoomOf(request) > table_.arena_bytes()) return OutOfMemory(request);
  SPILLWAY_ASSIGN_OR_RETURN(const bool placed, PlaceBlocks(BlocksToPlace(request)));
  if (!placed) SPILLWAY_RETURN_IF_ERROR(StartAfresh(request));
  for (const Use& use : request.uses) {
    if (use.reads) SPILLWAY_RETURN_IF_ERROR(MakeCurrent(table_, *use.entry, MemorySpace::kDevice));
  }
  return absl::OkStatus();
}

absl::Status OnDemand::Acquire(const Request& request, std::vector<Grant>& grants, Fences& waits) {
  for (const Use& use : request.uses) {
    use.entry->Close();
    SPILLWAY_RETURN_IF_ERROR(CheckNoConflict(*use.entry, use.access()));
  }
  SPILLWAY_RETURN_IF_ERROR(Bring(request));
  for (const Use& use : request.uses) {
    const absl::Status loaded = Confirm(*use.entry, MemorySpace::kDevice);
    if (use.reads) SPILLWAY_RETURN_IF_ERROR(loaded);
  }
  const Version version = table_.Tick();
  for (const Use& use : request.uses) {
    use.entry->hazards(MemorySpace::kDevice).Collect(use.access(), waits);
    grants.emplace_back(*use.entry, MemorySpace::kDevice, use.access(), version);
  }
  return absl::OkStatus();
}

absl::Status OnDemand::OutOfMemory(const Request& request) const {
  std::vector<Arena::Tenant> fixed = tenants();
  std::erase_if(fixed, [this](const Arena::Tenant& tenant) { return EvictionCost(*tenant.entry); });
  // The request's own tensors count in its room.
  Bytes needed = RoomOf(request);
  for (const Arena::Tenant& tenant : fixed) {
    if (std::ranges::count(request.uses, tenant.entry, &Use::entry) == 0) {
      needed += tenant.range.bytes();
    }
  }
  std::ranges::stable_sort(fixed, std::greater(),
                           [](const Arena::Tenant& tenant) { return tenant.range.bytes(); });
  Bytes fixed_bytes = 0;
  std::string owners;
  for (size_t rank = 0; rank < fixed.size(); ++rank) {
    fixed_bytes += fixed[rank].range.bytes();
    if (rank >= kOwnersNamed) continue;
    absl::StrAppend(&owners, rank == 0 ? "; most is taken by " : ", ", Describe(*fixed[rank].entry),
                    " with ", FormatBytes(fixed[rank].range.bytes()));
  }
  const Use& largest =
      *std::ranges::max_element(request.uses, {}, [](Use use) { return use.entry->tensor.bytes; });
  const Bytes live = table_.counters().device_bytes;
  return absl::ResourceExhaustedError(absl::StrCat(
      "out of device memory: no room for ", FormatBytes(RoomOf(request)), " for ",
      Describe(*largest.entry), request.uses.size() > 1 ? " and the tensors used with it" : "",
      needed > table_.arena_bytes()
          ? absl::StrCat(", which needs a budget of at least ", FormatBytes(needed))
          : "",
      "; budget ", FormatBytes(table_.arena_bytes()), ", live ", FormatBytes(live),
      ", not evictable ", FormatBytes(fixed_bytes), ", free ",
      FormatBytes(table_.arena_bytes() - live), ", largest hole ",
      FormatBytes(arena_.largest_hole()), owners));
}

Fences OnDemand::Pending(std::span<const std::shared_ptr<Entry>> entries) const {
  Fences fences;
  arena_.CollectPending(fences);
  const auto collect = [&](Entry& entry) {
    const std::unique_lock lock = entry.Lock();
    for (const MemorySpace space : kMemorySpaces) {
      entry.hazards(space).Collect(Access::kWrite, fences);
    }
  };
  for (const Arena::Tenant& tenant : tenants()) collect(*tenant.entry);
  for (const std::shared_ptr<Entry>& entry : entries) {
    if (!entry->range()) collect(*entry);
  }
  return fences;
}

void OnDemand::Resume(std::span<const std::shared_ptr<Entry>> entries, const Fence& fence) {
  Hazards pending;
  pending.NoteWrite(fence);
  arena_ = Arena(table_.arena_bytes(), pending);
  for (const std::shared_ptr<Entry>& entry : entries) {
    if (!entry->range()) continue;
    Hazards& hazards = entry->hazards(MemorySpace::kDevice);
    arena_.Take(*entry->range(), *entry, hazards);
    hazards = pending;
  }
}

}  // namespace spillway::offload
