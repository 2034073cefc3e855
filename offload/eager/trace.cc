#include "offload/eager/trace.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "offload/managed/handle.h"

namespace spillway::offload {

void Trace::Begin(const Entries& inputs) {
  Clear();
  for (const std::shared_ptr<Entry>& input : inputs) Number(input, Origin::kInput);
}

void Trace::Clear() {
  released_before_.clear();
  entries_.clear();
  origins_.clear();
  ops_.clear();
}

TensorId Trace::Number(const std::shared_ptr<Entry>& entry, Origin origin) {
  origins_.Add(origin);
  // Only what an op has allocated can be released before it is numbered.
  released_before_.Add(entry->released() ? std::optional(ops_.next_id()) : std::nullopt);
  const TensorId id = entries_.Add(entry);
  if (!entry->in_table()) return id;
  if (entry->row() >= ids_.size()) ids_.resize(entry->row() + 1);
  return ids_[entry->row()] = id;
}

std::optional<TensorId> Trace::Find(const Entry& entry) const {
  if (entry.row() >= ids_.size()) return std::nullopt;
  const TensorId id = ids_[entry.row()];
  return entries_.contains(id) && entries_[id].get() == &entry ? std::optional(id) : std::nullopt;
}

void Trace::NoteReleased(const Entry& entry, OpIndex ops_begun) {
  if (const std::optional<TensorId> id = Find(entry)) released_before_[*id] = ops_begun;
}

const Op& Trace::AddOp(const EagerOp& eager) {
  TracedOp& traced = ops_.emplace_back();
  traced.first_new = entries_.next_id();
  const auto id_of = [this](const std::shared_ptr<Entry>& entry) {
    if (const std::optional<TensorId> id = Find(*entry)) return *id;
    return Number(entry, entry->has_value() ? Origin::kLasting : Origin::kMade);
  };
  SetOperands(last_op_, {eager.reads, eager.writes, eager.contiguous}, id_of);
  traced.name_bytes.assign(eager.name.begin(), eager.name.end());
  traced.reads.assign(last_op_.reads.begin(), last_op_.reads.end());
  traced.writes.assign(last_op_.writes.begin(), last_op_.writes.end());
  for (const ManagedTensor& tensor : eager.pins) traced.pins.push_back(id_of(EntryOf(tensor)));
  for (const ManagedTensor& tensor : eager.unpins) traced.unpins.push_back(id_of(EntryOf(tensor)));
  traced.contiguous = last_op_.contiguous;
  traced.recomputable = eager.recomputable;
  traced.allocates = eager.allocates;
  return last_op_;
}

void Trace::AddParts(AllocationPattern pattern, std::span<const std::shared_ptr<Entry>> parts) {
  ops_.back().pattern = std::move(pattern);
  for (const auto& entry : parts) ops_.back().writes.push_back(Number(entry, Origin::kMade));
}

void Trace::RemoveLastOp() {
  while (entries_.contains(ops_.back().first_new)) {
    released_before_.pop_back();
    entries_.pop_back();
    origins_.pop_back();
  }
  ops_.pop_back();
}

void Trace::WithdrawLastOp() {
  RemoveLastOp();
  for (std::optional<OpIndex>& op : released_before_)
    op = std::min(op, std::optional(ops_.next_id()));
}

std::pair<TensorId, TensorId> Trace::NewIn(OpIndex op) const {
  const OpIndex next(op.value() + 1);
  return {ops_[op].first_new, ops_.contains(next) ? ops_[next].first_new : entries_.next_id()};
}

}  // namespace spillway::offload
