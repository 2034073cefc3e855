#include "offload/engine/step_parts.h"

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/invalid.h"
#include "base/status_macros.h"

namespace spillway::offload {

absl::Status StepParts::SetParts(OpIndex op, TensorId tensor, std::span<const ByteRange> parts) {
  const Op& user = graph_.ops[op];
  const Tensor& whole = graph_.tensors[tensor];
  const auto lookup = std::ranges::find(user.lookups, tensor, &Lookup::table);
  const bool looks_up = lookup != user.lookups.end();
  if (!looks_up && std::ranges::count(user.writes, tensor) == 0) {
    return Invalid(Describe(graph_, op), " neither writes nor looks up ", Describe(graph_, tensor));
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

absl::Status StepParts::CheckLookups(OpIndex op) const {
  for (const Lookup& lookup : graph_.ops[op].lookups) {
    if (PartsOf(op, lookup.table) != nullptr) continue;
    return absl::FailedPreconditionError(absl::StrCat(Describe(graph_, op), " looks up ",
                                                      Describe(graph_, lookup.table),
                                                      ": set its parts in each step"));
  }
  return absl::OkStatus();
}

absl::Status StepParts::CheckSize(TensorId tensor, Bytes bytes) const {
  const Tensor& recorded = graph_.tensors[tensor];
  if (IsPersistent(recorded.kind) && !recorded.changed_bytes) {
    return Invalid(Describe(graph_, tensor),
                   " is persistent and is not written in parts, so its size cannot vary");
  }
  if (bytes < 0 || bytes > recorded.bytes) {
    return Invalid(Describe(graph_, tensor), " was recorded with ", recorded.bytes,
                   " bytes, so its size cannot be ", bytes);
  }
  return absl::OkStatus();
}

absl::Status StepParts::SetSize(TensorId tensor, Bytes bytes) {
  SPILLWAY_RETURN_IF_ERROR(CheckSize(tensor, bytes));
  sizes_[tensor] = bytes;
  return absl::OkStatus();
}

void StepParts::Clear() {
  parts_.clear();
  sizes_.clear();
}

}  // namespace spillway::offload
