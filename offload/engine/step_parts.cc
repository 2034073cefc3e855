#include "offload/engine/step_parts.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/invalid.h"

namespace spillway::offload {

StepParts::StepParts(const Translation& translation, const Entries& entries)
    : translation_(translation),
      graph_(translation.given()),
      entries_(entries),
      first_places_(graph_.ops.size(), translation.order().next_id()) {
  for (const OpIndex place : translation.order().ids()) {
    OpIndex& first = first_places_[translation.order()[place]];
    first = std::min(first, place);
  }
}

absl::Status StepParts::SetParts(OpIndex op, TensorId tensor, std::span<const ByteRange> parts,
                                 OpIndex next_place) {
  if (first_places_[op] < next_place) {
    return absl::FailedPreconditionError(
        absl::StrCat(Describe(graph_, op), " has begun already in this step"));
  }
  const Op& user = graph_.ops[op];
  const Tensor& whole = graph_.tensors[tensor];
  const auto lookup = std::ranges::find(user.lookups, tensor, &Lookup::table);
  const bool looks_up = lookup != user.lookups.end();
  if (!looks_up && std::ranges::count(user.writes, tensor) == 0) {
    return Invalid(Describe(graph_, op), " neither writes nor looks up ", Describe(graph_, tensor));
  }
  if (std::ranges::count(user.lookups, tensor, &Lookup::into) > 0) {
    return Invalid(Describe(graph_, tensor),
                   " takes the rows of a lookup: set the parts of its table");
  }
  if (!looks_up && IsPersistent(whole.kind) && std::ranges::count(user.reads, tensor) == 0) {
    return Invalid(Describe(graph_, op), " was recorded as overwriting all of ",
                   Describe(graph_, tensor), ", and so cannot write only parts");
  }
  std::vector<ByteRange> joined;
  Bytes total = 0;
  for (const ByteRange part : parts) {
    if (part.begin < 0 || part.end < part.begin || part.end > whole.bytes) {
      return Invalid(Describe(graph_, tensor), " has ", whole.bytes, " bytes, and so no part from ",
                     part.begin, " to ", part.end);
    }
    total = std::min(total + part.bytes(), 2 * kMaxBytes);
    if (!joined.empty() && joined.back().end == part.begin) {
      joined.back().end = part.end;
    } else if (part.bytes() > 0) {
      joined.push_back(part);
    }
  }
  if (looks_up && total > graph_.tensors[lookup->into].bytes) {
    return Invalid("parts of ", total, " bytes do not fit in ", Describe(graph_, lookup->into),
                   ", of ", graph_.tensors[lookup->into].bytes, " bytes");
  }
  parts_[{op, tensor}] = std::move(joined);
  return absl::OkStatus();
}

const std::vector<ByteRange>* StepParts::PartsOf(OpIndex op, TensorId tensor) const {
  const auto found = parts_.find({op, tensor});
  return found == parts_.end() ? nullptr : &found->second;
}

absl::Status StepParts::SetSize(TensorId tensor, Bytes bytes) {
  const Tensor& recorded = graph_.tensors[tensor];
  if (IsPersistent(recorded.kind) && !recorded.changed_bytes) {
    return Invalid(Describe(graph_, tensor),
                   " is persistent and is not written in parts, so its size cannot vary");
  }
  if (bytes < 0 || bytes > recorded.bytes) {
    return Invalid(Describe(graph_, tensor), " was recorded with ", recorded.bytes,
                   " bytes, so its size cannot be ", bytes);
  }
  if (IsPersistent(recorded.kind)) {
    entries_[tensor]->set_filled(std::min(entries_[tensor]->filled(), bytes));
  } else {
    sizes_[tensor] = bytes;
  }
  return absl::OkStatus();
}

void StepParts::BeginStep() {
  for (const std::shared_ptr<Entry>& entry : entries_) {
    if (!IsPersistent(entry->tensor.kind)) entry->set_filled(entry->tensor.bytes);
  }
  for (auto [id, rest] : sizes_) {
    for (const TensorId piece : translation_.PiecesOf(id)) {
      entries_[piece]->set_filled(std::min(rest, entries_[piece]->tensor.bytes));
      rest -= entries_[piece]->filled();
    }
  }
}

absl::Status StepParts::BeforeOp(OpIndex place) {
  const OpIndex op = translation_.order()[place];
  for (const Lookup& lookup : graph_.ops[op].lookups) {
    if (PartsOf(op, lookup.table) != nullptr) continue;
    return absl::FailedPreconditionError(absl::StrCat(Describe(graph_, op), " looks up ",
                                                      Describe(graph_, lookup.table),
                                                      ": set its parts in each step"));
  }
  changing_.clear();
  for (const TensorId id : graph_.ops[op].reads) {
    // The parts of a tensor that is cut into pieces do not count from the start of each.
    if (PartsOf(op, id) != nullptr && entries_[id]->tensor.bytes == graph_.tensors[id].bytes &&
        std::ranges::count(graph_.ops[op].writes, id) > 0) {
      changing_[id] = entries_[id]->latest();
    }
  }
  return absl::OkStatus();
}

void StepParts::NoteWrites(OpIndex op) {
  for (const auto& [id, before] : changing_)
    entries_[id]->NoteChangedParts(before, *PartsOf(op, id));
  for (const TensorId id : graph_.ops[op].writes) {
    Entry& entry = *entries_[id];
    if (!IsPersistent(entry.tensor.kind)) continue;
    if (const std::vector<ByteRange>* const parts = PartsOf(op, id)) {
      for (const ByteRange part : *parts) entry.FillTo(part.end);
    } else {
      entry.FillTo(entry.tensor.bytes);
    }
  }
}

std::vector<Gathering> StepParts::NoteBegun(OpIndex place, const Operands& operands) {
  const OpIndex index = translation_.order()[place];
  NoteWrites(index);
  const Op& op = graph_.ops[index];
  std::vector<Gathering> lookups;
  for (const Lookup& lookup : op.lookups) {
    const auto write = std::ranges::find(op.writes, lookup.into) - op.writes.begin();
    lookups.push_back({.table = entries_[lookup.table].get(),
                       .parts = *PartsOf(index, lookup.table),
                       .to = static_cast<std::byte*>(operands.writes[write])});
  }
  return lookups;
}

void StepParts::Clear() {
  parts_.clear();
  sizes_.clear();
}

}  // namespace spillway::offload
