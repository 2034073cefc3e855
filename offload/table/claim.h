// Keeps an entry as it is, for as long as it exists. Making and ending one need the lock that
// guards the entry. If a released entry's last claim ends, the table lists it as unwanted.

#ifndef SPILLWAY_OFFLOAD_TABLE_CLAIM_H_
#define SPILLWAY_OFFLOAD_TABLE_CLAIM_H_

#include <cstddef>
#include <utility>

#include "offload/table/entry.h"
#include "offload/table/table.h"
#include "proto/memory_space.h"

namespace spillway::offload {

class Claim {
 public:
  static Claim OnCopy(Entry& entry, MemorySpace space) {
    return {entry, static_cast<ClaimKind>(space)};
  }

  Claim() = default;
  Claim(Entry& entry, ClaimKind kind) : entry_(&entry), kind_(kind) { ++count(); }
  Claim(Claim&& other) noexcept
      : entry_(std::exchange(other.entry_, nullptr)), kind_(other.kind_) {}
  Claim& operator=(Claim&& other) noexcept {
    std::swap(entry_, other.entry_);
    std::swap(kind_, other.kind_);
    other.End();
    return *this;
  }
  ~Claim() { End(); }

  // Null once it has ended.
  Entry* entry() const { return entry_; }
  void End() {
    if (entry_ == nullptr) return;
    --count();
    if (entry_->unwanted() && entry_->in_table()) entry_->table_->NoteUnwanted(*entry_);
    entry_ = nullptr;
  }

 private:
  int32_t& count() const { return entry_->claims_[static_cast<size_t>(kind_)]; }

  Entry* entry_ = nullptr;
  ClaimKind kind_ = ClaimKind::kDevice;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_TABLE_CLAIM_H_
