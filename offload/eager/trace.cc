#include "offload/eager/trace.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "offload/managed/handle.h"

namespace spillway::offload {
namespace {

bool IsPlain(const EagerOp& op) {
  return op.pins.empty() && op.unpins.empty() && op.contiguous.empty();
}

bool AreEqual(std::span<const TensorId> some, std::span<const TensorId> others) {
  return std::ranges::equal(some, others);
}

}  // namespace

void Trace::Begin(const Entries& inputs, const TracedOps* model) {
  Clear();
  model_ = model;
  for (const std::shared_ptr<Entry>& input : inputs) Number(input, Origin::kInput);
}

void Trace::Clear() {
  released_before_.clear();
  entries_.clear();
  origins_.clear();
  model_ = nullptr;
  ops_.clear();
  next_op_ = OpIndex(0);
  awaits_parts_ = false;
}

[[gnu::hot, gnu::noinline, gnu::flatten]] TensorId Trace::Number(
    const std::shared_ptr<Entry>& entry, Origin origin) {
  origins_.Add(origin);
  // Only what an op has allocated can be released before it is numbered.
  released_before_.Add(entry->released() ? std::optional(next_op_) : std::nullopt);
  const TensorId id = entries_.Add(entry);
  if (!entry->in_table()) return id;
  if (entry->row() >= ids_.size()) [[unlikely]]
    ids_.resize(entry->row() + 1);
  return ids_[entry->row()] = id;
}

std::optional<TensorId> Trace::Find(const Entry& entry) const {
  if (entry.row() >= ids_.size()) return std::nullopt;
  const TensorId id = ids_[entry.row()];
  return entries_.contains(id) && entries_[id].get() == &entry ? std::optional(id) : std::nullopt;
}

[[gnu::hot, gnu::flatten]] void Trace::NoteReleased(const Entry& entry, OpIndex ops_begun) {
  if (const std::optional<TensorId> id = Find(entry)) released_before_[*id] = ops_begun;
}

TensorId Trace::IdOf(const std::shared_ptr<Entry>& entry) {
  if (const std::optional<TensorId> id = Find(*entry)) [[likely]]
    return *id;
  return Number(entry, entry->has_value() ? Origin::kLasting : Origin::kMade);
}

bool Trace::IsNextOfModel(const EagerOp& eager, TensorId first_new) const {
  if (!repeats_model() || !model_->contains(next_op_)) return false;
  const TracedOp& known = (*model_)[next_op_];
  return known.is_plain && IsPlain(eager) && known.first_new == first_new &&
         known.recomputable == eager.recomputable && known.allocates == eager.allocates &&
         AreEqual(known.reads, last_op_.reads) &&
         AreEqual(known.declared_writes(), last_op_.writes) && known.name() == eager.name;
}

[[gnu::noinline]] void Trace::Append(const EagerOp& eager, TensorId first_new) {
  WriteOut();
  TracedOp& traced = ops_.emplace_back();
  traced.first_new = first_new;
  traced.recomputable = eager.recomputable;
  traced.allocates = eager.allocates;
  traced.is_plain = IsPlain(eager);
  traced.name_bytes.assign(eager.name.begin(), eager.name.end());
  traced.reads.assign(last_op_.reads.begin(), last_op_.reads.end());
  traced.writes.assign(last_op_.writes.begin(), last_op_.writes.end());
  for (const ManagedTensor& tensor : eager.pins) traced.pins.push_back(IdOf(EntryOf(tensor)));
  for (const ManagedTensor& tensor : eager.unpins) traced.unpins.push_back(IdOf(EntryOf(tensor)));
  traced.contiguous = last_op_.contiguous;
}

[[gnu::hot, gnu::flatten]] const Op& Trace::AddOp(const EagerOp& eager) {
  const TensorId first_new = entries_.next_id();
  SetOperands(last_op_, {eager.reads, eager.writes, eager.contiguous},
              [this](const std::shared_ptr<Entry>& entry) { return IdOf(entry); });
  if (!IsNextOfModel(eager, first_new)) [[unlikely]]
    Append(eager, first_new);
  ++next_op_;
  awaits_parts_ = eager.allocates;
  return last_op_;
}

[[gnu::hot]] void Trace::AddParts(const AllocationPattern& pattern,
                                  std::span<const std::shared_ptr<Entry>> parts) {
  const AllocationPattern& known = last_op().pattern;
  if (!known.HasPartsOf(pattern) || known.scratch_bytes != pattern.scratch_bytes) [[unlikely]]
    WriteOut();
  awaits_parts_ = false;
  const TensorId first = entries_.next_id();
  for (const auto& entry : parts) Number(entry, Origin::kMade);
  if (repeats_model()) [[likely]]
    return;
  ops_.back().pattern = pattern;
  for (TensorId id = first; entries_.contains(id); ++id) ops_.back().writes.push_back(id);
}

AllocationPattern Trace::PatternOf(OpIndex index) const {
  AllocationPattern pattern = op(index).pattern;
  for (size_t part = 0; part < pattern.results.size(); ++part) {
    pattern.results[part].bytes = entries_[op(index).parts()[part]]->tensor.bytes;
  }
  return pattern;
}

[[gnu::noinline]] void Trace::WriteOut() {
  if (!repeats_model()) return;
  ops_.assign(model_->begin(), model_->begin() + next_op_.value());
  model_ = nullptr;
  if (awaits_parts_) {
    TracedOp& open = ops_.back();
    open.writes.resize(open.declared_writes().size());
    open.pattern.results.clear();
    open.pattern.scratch_bytes = 0;
  }
  for (const OpIndex index : ops_.ids()) ops_[index].pattern = PatternOf(index);
}

void Trace::RemoveLastOp() {
  WriteOut();
  while (entries_.contains(ops_.back().first_new)) {
    released_before_.pop_back();
    entries_.pop_back();
    origins_.pop_back();
  }
  ops_.pop_back();
  next_op_ = ops_.next_id();
  awaits_parts_ = false;
}

void Trace::WithdrawLastOp() {
  RemoveLastOp();
  for (std::optional<OpIndex>& op : released_before_) op = std::min(op, std::optional(next_op_));
}

}  // namespace spillway::offload
