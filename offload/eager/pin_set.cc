#include "offload/eager/pin_set.h"

#include <algorithm>
#include <memory>
#include <span>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "offload/managed/handle.h"

namespace spillway::offload {
namespace {

absl::Status CheckListed(const EagerOp& op, std::span<const ManagedTensor> list) {
  for (const ManagedTensor& tensor : list) {
    const bool operand =
        std::ranges::count(op.reads, tensor) + std::ranges::count(op.writes, tensor) > 0;
    if (operand && std::ranges::count(list, tensor) == 1) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(Printable(op.name), " can pin and unpin only its operands, each once"));
  }
  return absl::OkStatus();
}

void Unpin(Entry& entry, Engine& engine) {
  entry.Close();
  --entry.pins[Tier::kDevice];
  engine.demand().RemoveIfUnused(entry);
}

}  // namespace

absl::Status PinSet::Check(const EagerOp& op) const {
  SPILLWAY_RETURN_IF_ERROR(CheckListed(op, op.pins));
  SPILLWAY_RETURN_IF_ERROR(CheckListed(op, op.unpins));
  const auto pinned = [this](const ManagedTensor& tensor) {
    return std::ranges::count(pinned_, EntryOf(tensor)) > 0;
  };
  if (std::ranges::none_of(op.pins, pinned) && std::ranges::all_of(op.unpins, pinned)) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(
      absl::StrCat(Printable(op.name), " pins a tensor that is pinned, or unpins one that is not"));
}

absl::Status PinSet::CheckEmpty() const {
  if (pinned_.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(Describe(*pinned_[0]), " is still pinned"));
}

void PinSet::Apply(const TracedOp& op, const Entries& entries, Engine& engine) {
  for (const TensorId id : op.pins) {
    // A tensor whose last handle went while the op was open has gone with it.
    if (entries[id]->row) ++pinned_.emplace_back(entries[id])->pins[Tier::kDevice];
  }
  for (const TensorId id : op.unpins) {
    std::erase(pinned_, entries[id]);
    Unpin(*entries[id], engine);
  }
}

void PinSet::Abandon(Engine& engine) {
  for (const std::shared_ptr<Entry>& entry : pinned_) {
    // The work may have changed it since it was last stored.
    entry->latest = entry->copies[Tier::kDevice].version = engine.table().Tick();
    Unpin(*entry, engine);
  }
  pinned_.clear();
}

}  // namespace spillway::offload
