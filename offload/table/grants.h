// Access to tensors that has been handed out: to a lease, or to the op that is open.

#ifndef SPILLWAY_OFFLOAD_TABLE_GRANTS_H_
#define SPILLWAY_OFFLOAD_TABLE_GRANTS_H_

#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "memory/device.h"
#include "offload/table/claim.h"
#include "offload/table/entry.h"
#include "offload/table/hazards.h"

namespace spillway::offload {

// Many may read a tensor, or one may write it. Waiting for the other user could deadlock.
absl::Status CheckNoConflict(const Entry& entry, Access access);

// Pins one copy, and counts as its reader or writer, until it ends.
class Grant {
 public:
  // A write makes the copy the only current one, at `version`.
  Grant(Entry& entry, Tier tier, Access access, Version version)
      : pin_(Claim::Pin(entry, tier)), tier_(tier), access_(access) {
    ++entry.uses_;
    entry.last_use_ = version;
    if (access == Access::kRead) {
      ++entry.readers_;
      if (tier == Tier::kHost) ++entry.reads_on_host_;
      return;
    }
    ++entry.writers_;
    if (!entry.current(tier)) replaced_ = entry.latest();
    entry.NoteWritten(tier, version);
  }
  // For a user that may write, and gives the entry a new version itself if it does.
  static Grant Exclusive(Entry& entry, Tier tier) { return {entry, tier}; }
  Grant(Grant&& other) noexcept = default;
  Grant& operator=(Grant&& other) noexcept {
    End();
    pin_ = std::move(other.pin_);
    tier_ = other.tier_;
    access_ = other.access_;
    replaced_ = other.replaced_;
    return *this;
  }
  ~Grant() { End(); }

  // Null once it has ended.
  Entry* entry() const { return pin_.entry(); }
  Tier tier() const { return tier_; }

  void End() {
    if (entry() == nullptr) return;
    --(access_ == Access::kRead ? entry()->readers_ : entry()->writers_);
    pin_.End();
  }
  // Also books the work that used the copy. There is none if the host did it.
  void End(const std::optional<Fence>& work);
  // For a write that may not have happened: goes back to the old value, if it is in another tier.
  void UndoWrite() const;

 private:
  Grant(Entry& entry, Tier tier)
      : pin_(Claim::Pin(entry, tier)), tier_(tier), access_(Access::kWrite) {
    ++entry.writers_;
  }

  Claim pin_;
  Tier tier_;
  Access access_;
  // For a write that does not need the old value, and has not found it in this tier: its version.
  std::optional<Version> replaced_;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_TABLE_GRANTS_H_
