#include "offload/engine/host_copies.h"

#include <cstring>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "offload/table/copies.h"
#include "proto/memory_space.h"

namespace spillway::offload {
namespace {

// One copy, of a part of a tensor.
struct HostCopy {
  Access access = Access::kRead;
  void* to = nullptr;          // For a read.
  const void* from = nullptr;  // For a write.
  Bytes offset = 0;
  Bytes bytes = 0;
  CopyMode mode = CopyMode::kBlocking;
  TensorOwner owner = TensorOwner::kManager;

  bool reads() const { return access == Access::kRead; }
};

absl::Status Check(const Engine& engine, Entry& entry, const HostCopy& copy) {
  if (copy.offset < 0 || copy.offset > entry.tensor.bytes - copy.bytes) {
    return absl::InvalidArgumentError(absl::StrCat(copy.bytes, " bytes at offset ", copy.offset,
                                                   " do not fit in ", Describe(entry), ", of ",
                                                   entry.tensor.bytes, " bytes"));
  }
  if (copy.owner == TensorOwner::kGraph && engine.in_step()) {
    return absl::FailedPreconditionError(
        absl::StrCat(Describe(entry), " cannot be written during a step"));
  }
  entry.Close();
  SPILLWAY_RETURN_IF_ERROR(CheckNoConflict(entry, copy.access));
  return copy.reads() && !entry.has_value() ? NoValueError(entry) : absl::OkStatus();
}

// The nearest space that has the value.
MemorySpace NearestSpace(const Entry& entry) {
  if (entry.current(MemorySpace::kHost)) return MemorySpace::kHost;
  return entry.current(MemorySpace::kDevice) ? MemorySpace::kDevice : MemorySpace::kDisk;
}

// Between steps: whether the plan that is followed has it on the device as the next one starts.
bool IsResident(Engine& engine, const Entry& entry, TensorOwner owner) {
  if (!entry.planned() || !entry.range()) return false;
  if (IsPersistent(entry.tensor.kind)) return true;
  return owner == TensorOwner::kGraph &&
         engine.follower()->program().start[TensorId(static_cast<int32_t>(entry.id()))].resident;
}

absl::Status LeavePlanToWrite(Engine& engine, const Entry& entry) {
  return engine.FallBack(absl::StrCat(Describe(entry), " is written from the host"));
}

absl::StatusOr<MemorySpace> ChooseSpaceToChange(Engine& engine, Entry& entry, TensorOwner owner) {
  Table& table = engine.table();
  const MemorySpace nearest = NearestSpace(entry);
  if (nearest == MemorySpace::kDisk && !table.has_swap_file()) {
    SPILLWAY_ASSIGN_OR_RETURN(const MemorySpace store, ChooseStore(table, entry));
    SPILLWAY_RETURN_IF_ERROR(MakeCurrent(table, entry, store));
    return store;
  }
  if (nearest == MemorySpace::kDevice &&
      (owner != TensorOwner::kGraph || !IsResident(engine, entry, owner))) {
    SPILLWAY_RETURN_IF_ERROR(LeavePlanToWrite(engine, entry));
  }
  return nearest;
}

absl::StatusOr<bool> FindRoomOnDevice(Engine& engine, Entry& entry) {
  if (entry.planned()) return IsResident(engine, entry, TensorOwner::kGraph);
  // Any plan is another graph's, and has taken the whole arena.
  SPILLWAY_RETURN_IF_ERROR(LeavePlanToWrite(engine, entry));
  const bool is_input = !IsPersistent(entry.tensor.kind);
  return entry.range() || engine.demand().PlaceWithoutStoring(entry, /*displaces=*/is_input);
}

absl::StatusOr<MemorySpace> ChooseSpaceToOverwrite(Engine& engine, Entry& entry,
                                                   TensorOwner owner) {
  if (!entry.range() || entry.has_room_in(MemorySpace::kHost) ||
      entry.has_room_in(MemorySpace::kDisk)) {
    absl::StatusOr<MemorySpace> store = ChooseStore(engine.table(), entry);
    if (!absl::IsResourceExhausted(store.status())) return store;
  }
  // A resident without a slot gets its value in its place. From any other, it could return there
  // only through a store, for which the host budget may have no room.
  if (IsResident(engine, entry, owner)) return MemorySpace::kDevice;
  SPILLWAY_RETURN_IF_ERROR(LeavePlanToWrite(engine, entry));
  SPILLWAY_RETURN_IF_ERROR(engine.demand().Bring({.uses = {{.entry = &entry, .writes = true}}}));
  return MemorySpace::kDevice;
}

absl::StatusOr<MemorySpace> ChooseSpaceToWrite(Engine& engine, Entry& entry, const HostCopy& copy) {
  const bool of_graph = copy.owner == TensorOwner::kGraph;
  // A graph's plan was fitted to where the tensor lay.
  const bool spoils_plan = engine.in_step() || (of_graph && engine.table().IsBorrowed(entry));
  SPILLWAY_RETURN_IF_ERROR(entry.planned() && spoils_plan ? LeavePlanToWrite(engine, entry)
                                                          : engine.Settle());
  if (copy.bytes < entry.tensor.bytes && entry.has_value()) {
    return ChooseSpaceToChange(engine, entry, copy.owner);
  }
  if (of_graph && WouldGoToDisk(engine.table(), entry)) {
    SPILLWAY_ASSIGN_OR_RETURN(const bool found, FindRoomOnDevice(engine, entry));
    if (found) return MemorySpace::kDevice;
  }
  return ChooseSpaceToOverwrite(engine, entry, copy.owner);
}

absl::Status CopyOnHost(Table& table, Entry& entry, MemorySpace space, const HostCopy& copy) {
  SPILLWAY_RETURN_IF_ERROR(WaitForCopy(entry, space, copy.access));
  const Slot part = entry.slot(space)->Part(copy.offset, copy.bytes);
  // The first change to the caller's bytes copies them all.
  const bool copies_all = !copy.reads() && copy.bytes < entry.tensor.bytes &&
                          entry.current(space) && table.IsBorrowed(entry);
  if (copy.reads()) {
    SPILLWAY_RETURN_IF_ERROR(table.store(space).Read(part, copy.to));
  } else if (entry.current(space)) {
    SPILLWAY_RETURN_IF_ERROR(table.store(space).Replace(part, copy.from));
  } else {
    // A write that fails may leave anything in the slot.
    entry.NoteCopy(space, kNoValue);
    SPILLWAY_RETURN_IF_ERROR(table.store(space).Write(part, copy.from));
  }
  if (space == MemorySpace::kDisk) {
    if (copies_all) table.NoteDiskAccess(entry, Access::kRead, entry.tensor.bytes);
    table.NoteDiskAccess(entry, copy.access, copies_all ? entry.tensor.bytes : copy.bytes);
  }
  return absl::OkStatus();
}

// The caller may let go of its memory once the tensor has another value, so no read may be left.
void GiveBackIfStale(Table& table, Entry& entry) {
  if (entry.planned() || entry.kept() || entry.current(MemorySpace::kDisk) ||
      !table.IsBorrowed(entry))
    return;
  WaitForCopy(entry, MemorySpace::kDisk, Access::kWrite).IgnoreError();
  table.FreeSlot(entry, MemorySpace::kDisk);
}

void NoteHostWrite(Table& table, Entry& entry, MemorySpace space, const HostCopy& copy) {
  const Version before = entry.latest();
  entry.NoteWritten(space, table.Tick());
  entry.Touch(entry.latest());
  const ByteRange part = ByteRange::At(copy.offset, copy.bytes);
  entry.FillTo(part.end);
  if (copy.bytes < entry.tensor.bytes) entry.NoteChangedParts(before, {&part, 1});
  if (copy.owner == TensorOwner::kGraph) GiveBackIfStale(table, entry);
}

absl::StatusOr<Fence> CopyOnStream(Engine& engine, Entry& entry, MemorySpace space,
                                   const HostCopy& copy) {
  Stream& stream = engine.table().direct_stream();
  Fences waits;
  entry.hazards(space).Collect(copy.access, waits);
  if (entry.planned() && space == MemorySpace::kDevice) {
    SPILLWAY_RETURN_IF_ERROR(engine.follower()->queues().ComputeFrontier(waits));
  }
  SPILLWAY_RETURN_IF_ERROR(WaitUntilEnded(waits, &stream));

  std::byte* const part = engine.table().Address(entry, space) + copy.offset;
  void* const to = copy.reads() ? copy.to : part;
  const void* const from = copy.reads() ? part : copy.from;
  if (space == MemorySpace::kDevice) {
    const CopyKind kind = copy.reads() ? CopyKind::kDeviceToHost : CopyKind::kHostToDevice;
    SPILLWAY_RETURN_IF_ERROR(stream.Copy(kind, to, from, copy.bytes));
  } else {
    const auto bytes = static_cast<size_t>(copy.bytes);
    SPILLWAY_RETURN_IF_ERROR(stream.AddCallback([=] { std::memcpy(to, from, bytes); }));
    entry.LendHostSlot();
  }
  // The copy is enqueued, and cannot be taken back. Without a fence, the host waits for it.
  Fence fence;
  if (absl::StatusOr<Fence> marked = stream.Mark(); marked.ok()) {
    fence = *std::move(marked);
  } else {
    SPILLWAY_RETURN_IF_ERROR(stream.Synchronize());
  }
  Hazards& hazards = entry.hazards(space);
  if (copy.reads()) {
    hazards.NoteRead(fence);
  } else {
    hazards.NoteWrite(fence);
  }
  if (entry.planned()) SPILLWAY_RETURN_IF_ERROR(engine.follower()->queues().OrderAllAfter(fence));
  return fence;
}

absl::StatusOr<Fence> Start(Engine& engine, Entry& entry, const HostCopy& copy) {
  SPILLWAY_LOCK_OR_RETURN(engine);
  SPILLWAY_RETURN_IF_ERROR(Check(engine, entry, copy));
  if (copy.bytes == 0 && (copy.reads() || entry.tensor.bytes > 0)) return Fence();
  SPILLWAY_RETURN_IF_ERROR(EnsureValue(engine, entry));
  if (copy.reads() && !entry.has_value()) return NoValueError(entry);
  SPILLWAY_ASSIGN_OR_RETURN(const MemorySpace space, copy.reads()
                                                         ? NearestSpace(entry)
                                                         : ChooseSpaceToWrite(engine, entry, copy));
  Fence fence;
  const bool on_stream = space == MemorySpace::kDevice ||
                         (space == MemorySpace::kHost && copy.mode == CopyMode::kAsync);
  if (copy.bytes > 0 && on_stream) {
    SPILLWAY_ASSIGN_OR_RETURN(fence, CopyOnStream(engine, entry, space, copy));
  } else if (copy.bytes > 0) {
    SPILLWAY_RETURN_IF_ERROR(CopyOnHost(engine.table(), entry, space, copy));
  }
  if (!copy.reads()) NoteHostWrite(engine.table(), entry, space, copy);
  return fence;
}

absl::StatusOr<Fence> Run(Engine& engine, Entry& entry, const HostCopy& copy) {
  SPILLWAY_ASSIGN_OR_RETURN(Fence fence, Start(engine, entry, copy));
  // Without the lock, so that other threads go on meanwhile.
  if (copy.mode == CopyMode::kBlocking) SPILLWAY_RETURN_IF_ERROR(fence.Wait());
  return fence;
}

}  // namespace

absl::Status EnsureValue(Engine& engine, Entry& entry) {
  absl::Status file = Confirm(entry, MemorySpace::kDevice);
  file.Update(Confirm(entry, MemorySpace::kDisk));
  if (!entry.dropped() && (file.ok() || !entry.planned())) return absl::OkStatus();
  const absl::Status status = engine.FallBack(
      file.ok() ? absl::StrCat(Describe(entry), " is needed while the plan has dropped it")
                : std::string(file.message()));
  return entry.dropped() ? status : absl::OkStatus();
}

absl::StatusOr<Fence> ReadTensor(Engine& engine, Entry& entry, std::span<std::byte> to,
                                 Bytes offset, CopyMode mode) {
  return Run(engine, entry, {Access::kRead, to.data(), nullptr, offset, std::ssize(to), mode});
}

absl::StatusOr<Fence> WriteTensor(Engine& engine, Entry& entry, std::span<const std::byte> from,
                                  Bytes offset, CopyMode mode, TensorOwner owner) {
  return Run(engine, entry,
             {Access::kWrite, nullptr, from.data(), offset, std::ssize(from), mode, owner});
}

absl::Status ReadParts(Engine& engine, Entry& entry, std::span<const ByteRange> parts,
                       std::byte* to) {
  absl::Status status;
  Fences copies;
  for (const ByteRange part : parts) {
    absl::StatusOr<Fence> copy =
        Start(engine, entry, {Access::kRead, to, nullptr, part.begin, part.bytes()});
    status = copy.status();
    if (!status.ok()) break;
    copies.push_back(*std::move(copy));
    to += part.bytes();
  }
  for (const Fence& copy : copies) status.Update(copy.Wait());
  return status;
}

// A slot costs no write, and leaves the device to others until the tensor is needed.
absl::Status StartEmpty(Engine& engine, Entry& entry) {
  SPILLWAY_RETURN_IF_ERROR(engine.Settle());
  MemorySpace space = MemorySpace::kDevice;
  if (!IsResident(engine, entry, TensorOwner::kGraph)) {
    SPILLWAY_ASSIGN_OR_RETURN(space, ChooseSpaceToOverwrite(engine, entry, TensorOwner::kGraph));
  }
  entry.NoteWritten(space, engine.table().Tick());
  entry.set_filled(0);
  return absl::OkStatus();
}

absl::Status Borrow(Engine& engine, Entry& entry, const CallersBytes& lent, TensorOwner owner) {
  SPILLWAY_LOCK_OR_RETURN(engine);
  SPILLWAY_RETURN_IF_ERROR(Check(engine, entry, {.access = Access::kWrite, .owner = owner}));
  SPILLWAY_RETURN_IF_ERROR(entry.planned()
                               ? engine.FallBack(absl::StrCat(Describe(entry), " is given a file"))
                               : engine.Settle());
  if (entry.any_copy_claimed()) {
    return absl::FailedPreconditionError(absl::StrCat(Describe(entry), " is pinned"));
  }
  Table& table = engine.table();
  if (table.LenderOf(entry) == Lender::kMemory) {
    SPILLWAY_RETURN_IF_ERROR(WaitForCopy(entry, MemorySpace::kDisk, Access::kWrite));
  }
  SPILLWAY_RETURN_IF_ERROR(table.BorrowSlot(entry, lent));
  if (owner == TensorOwner::kGraph) entry.set_filled(SizeOf(lent));
  entry.NoteWritten(MemorySpace::kDisk, table.Tick());
  engine.demand().Unplace(entry);
  table.FreeSlot(entry, MemorySpace::kHost);
  return absl::OkStatus();
}

}  // namespace spillway::offload
