// Brings one tensor's copies up to date, ordered by the hazards in its entry. The entry is closed.
// On failure its value is still wherever it was.

#ifndef SPILLWAY_OFFLOAD_TABLE_COPIES_H_
#define SPILLWAY_OFFLOAD_TABLE_COPIES_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "offload/table/entry.h"
#include "offload/table/table.h"
#include "proto/memory_space.h"

namespace spillway::offload {

// Waits for file I/O into the copy. If that failed, the copy has no value.
absl::Status Confirm(Entry& entry, MemorySpace space);

// The host waits for whatever conflicts with its own access to the copy.
absl::Status WaitForCopy(Entry& entry, MemorySpace space, Access access);

// Gives the entry a slot of this size, unless it has one. The host makes room by giving up other
// tensors' spare copies, and then by sending the coldest to the disk.
absl::Status ReserveSlot(Table& table, Entry& entry, MemorySpace space, Bytes bytes);

// A store in which the entry then has a slot: the host while it has room, and else the disk.
absl::StatusOr<MemorySpace> ChooseStore(Table& table, Entry& entry);
// Whether that would most likely be the disk.
bool WouldGoToDisk(const Table& table, const Entry& entry);

// Copies the latest value to a space in which the entry has room, unless it is there already. A
// write to the disk has ended on return; a read from it is left unconfirmed.
absl::Status MakeCurrent(Table& table, Entry& entry, MemorySpace space);

// Starts to copy a value that is only on the device to a store. A write to the disk is left
// unconfirmed, so confirm it before the value leaves the device.
absl::Status StartStoring(Table& table, Entry& entry);

// Frees the host slot, after saving a value that is only there to the disk.
absl::Status SpillToDisk(Table& table, Entry& entry);

absl::Status NoValueError(const Entry& entry);

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_TABLE_COPIES_H_
