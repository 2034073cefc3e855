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
  WriteWhen when = WriteWhen::kAnyTime;

  bool reads() const { return access == Access::kRead; }
};

absl::Status Check(const Engine& engine, Entry& entry, const HostCopy& copy) {
  if (copy.offset < 0 || copy.offset > entry.tensor.bytes - copy.bytes) {
    return absl::InvalidArgumentError(absl::StrCat(copy.bytes, " bytes at offset ", copy.offset,
                                                   " do not fit in ", Describe(entry), ", of ",
                                                   entry.tensor.bytes, " bytes"));
  }
  if (copy.when == WriteWhen::kBetweenSteps && engine.in_step()) {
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

absl::StatusOr<MemorySpace> ChooseSpaceToWrite(Engine& engine, Entry& entry, bool keeps_old_bytes) {
  const auto leave_plan = [&] {
    return engine.FallBack(absl::StrCat(Describe(entry), " is written from the host"));
  };
  SPILLWAY_RETURN_IF_ERROR(entry.planned() && engine.in_step() ? leave_plan() : engine.Settle());
  if (keeps_old_bytes && entry.has_value()) {
    if (NearestSpace(entry) == MemorySpace::kDevice) SPILLWAY_RETURN_IF_ERROR(leave_plan());
    return NearestSpace(entry);
  }
  if (!entry.range() || entry.has_room_in(MemorySpace::kHost) ||
      entry.has_room_in(MemorySpace::kDisk)) {
    absl::StatusOr<MemorySpace> store = ChooseStore(engine.table(), entry);
    if (!absl::IsResourceExhausted(store.status())) return store;
  }
  // A resident without a slot gets its value in its place. From any other, it could return there
  // only through a store, for which the host budget may have no room.
  if (entry.planned() && entry.range() && IsPersistent(entry.tensor.kind))
    return MemorySpace::kDevice;
  SPILLWAY_RETURN_IF_ERROR(leave_plan());
  SPILLWAY_RETURN_IF_ERROR(engine.demand().Bring({.uses = {{.entry = &entry, .writes = true}}}));
  return MemorySpace::kDevice;
}

absl::Status CopyOnHost(Table& table, Entry& entry, MemorySpace space, const HostCopy& copy) {
  SPILLWAY_RETURN_IF_ERROR(WaitForCopy(entry, space, copy.access));
  const Slot part = entry.slot(space)->Part(copy.offset, copy.bytes);
  if (copy.reads()) return table.store(space).Read(part, copy.to);
  if (entry.current(space)) return table.store(space).Replace(part, copy.from);
  // A write that fails may leave anything in the slot.
  entry.NoteCopy(space, kNoValue);
  return table.store(space).Write(part, copy.from);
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
  const bool whole = copy.bytes == entry.tensor.bytes;
  if (copy.bytes == 0 && (copy.reads() || !whole)) return Fence();
  SPILLWAY_RETURN_IF_ERROR(EnsureValue(engine, entry));
  if (copy.reads() && !entry.has_value()) return NoValueError(entry);
  SPILLWAY_ASSIGN_OR_RETURN(
      const MemorySpace space,
      copy.reads() ? NearestSpace(entry) : ChooseSpaceToWrite(engine, entry, !whole));
  Fence fence;
  const bool on_stream = space == MemorySpace::kDevice ||
                         (space == MemorySpace::kHost && copy.mode == CopyMode::kAsync);
  if (copy.bytes > 0 && on_stream) {
    SPILLWAY_ASSIGN_OR_RETURN(fence, CopyOnStream(engine, entry, space, copy));
  } else if (copy.bytes > 0) {
    SPILLWAY_RETURN_IF_ERROR(CopyOnHost(engine.table(), entry, space, copy));
  }
  if (!copy.reads()) {
    entry.NoteWritten(space, engine.table().Tick());
    entry.Touch(entry.latest());
  }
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
                                  Bytes offset, CopyMode mode, WriteWhen when) {
  return Run(engine, entry,
             {Access::kWrite, nullptr, from.data(), offset, std::ssize(from), mode, when});
}

absl::Status UseFile(Engine& engine, Entry& entry, const FilePart& part) {
  SPILLWAY_LOCK_OR_RETURN(engine);
  entry.Close();
  SPILLWAY_RETURN_IF_ERROR(CheckNoConflict(entry, Access::kWrite));
  SPILLWAY_RETURN_IF_ERROR(entry.planned()
                               ? engine.FallBack(absl::StrCat(Describe(entry), " is given a file"))
                               : engine.Settle());
  if (entry.any_copy_claimed()) {
    return absl::FailedPreconditionError(absl::StrCat(Describe(entry), " is pinned"));
  }
  Table& table = engine.table();
  SPILLWAY_RETURN_IF_ERROR(table.BorrowSlot(entry, part));
  entry.NoteWritten(MemorySpace::kDisk, table.Tick());
  engine.demand().Unplace(entry);
  table.FreeSlot(entry, MemorySpace::kHost);
  return absl::OkStatus();
}

}  // namespace spillway::offload
