#include "offload/plan/recovery.h"

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <ranges>
#include <set>
#include <utility>
#include <vector>

#include "base/status_macros.h"
#include "offload/policy/operand_buffer.h"
#include "offload/policy/request.h"
#include "offload/table/grants.h"
#include "proto/memory_space.h"

namespace spillway::offload {

Recovery::Recovery(Table& table, OnDemand& demand, StepHistory step,
                   std::span<const std::pair<TensorId, std::shared_ptr<Entry>>> rescued)
    : table_(table), demand_(demand), step_(std::move(step)) {
  for (const auto& [id, entry] : rescued) {
    Value& value = values_[{id, entry->latest()}];
    if (value.entry == nullptr) Keep(value, entry);
    demand_.RemoveIfUnwanted(*entry);
  }
  for (const TensorId id : step_.entries.ids()) {
    Entry& entry = *step_.entries[id];
    if (!entry.dropped() || entry.released()) continue;
    claims_on_lost_.emplace_back(entry, ClaimKind::kKept);
    lost_.emplace_back(id, entry.latest());
    Need(lost_.back());
  }
  if (!lost_.empty()) Schedule();
  std::erase_if(values_, [](const auto& keyed) { return keyed.second.users == 0; });
  for (const std::shared_ptr<Entry>& entry : step_.entries) {
    if (!entry->current(MemorySpace::kDevice) && !entry->any_copy_claimed()) {
      demand_.Unplace(*entry);
    }
  }
  demand_.Sweep();
}

Recovery::~Recovery() {
  for (const Key& key : lost_) {
    Entry& entry = *step_.entries[key.first];
    Entry* const restored = values_[key].entry.get();
    if (restored != nullptr && entry.dropped()) {
      for (const MemorySpace space : kMemorySpaces) {
        if (restored->has_room_in(space)) demand_.HandOver(*restored, entry, space);
      }
      entry.RevertTo(restored->latest());
    } else if (entry.dropped()) {
      entry.RevertTo(kNoValue);
    }
  }
  claims_on_lost_.clear();
  values_.clear();
  demand_.Sweep();
}

void Recovery::Keep(Value& value, std::shared_ptr<Entry> entry) {
  value.claim = Claim(*entry, ClaimKind::kKept);
  value.entry = std::move(entry);
}

// Counts one more user of the value, and finds the copies of it that exist.
void Recovery::Need(Key key) {
  Value& value = values_[key];
  ++value.users;
  const auto [id, version] = key;
  if (value.entry != nullptr || version == kNoValue) return;
  const std::shared_ptr<Entry>& owner = step_.entries[id];
  if (owner->latest() == version && !owner->dropped()) {
    Keep(value, owner);
    return;
  }
  for (const MemorySpace space : kMemorySpaces) {
    if (owner->version(space) != version) continue;
    if (value.entry == nullptr) Keep(value, table_.Add(owner->tensor));
    value.entry->RevertTo(version);
    demand_.HandOver(*owner, *value.entry, space);
  }
}

void Recovery::Schedule() {
  std::vector<Rerun> history;
  IndexedVector<TensorId, Version> latest = step_.at_start;
  for (const OpIndex index : IndexRange(step_.ops_run)) {
    const Op& op = step_.graph->ops[index];
    if (op.recomputable) {
      std::vector<Key>& reads = history.emplace_back(Rerun{.op = index}).reads;
      for (const TensorId id : op.reads) reads.emplace_back(id, latest[id]);
    }
    for (const TensorId id : op.writes) latest[id] = step_.WrittenBy(index);
  }
  for (Rerun& rerun : std::views::reverse(history)) {
    const bool needed = std::ranges::any_of(step_.graph->ops[rerun.op].writes, [&](TensorId id) {
      const auto value = values_.find({id, step_.WrittenBy(rerun.op)});
      return value != values_.end() && value->second.entry == nullptr;
    });
    if (!needed) continue;
    for (const Key& key : rerun.reads) Need(key);
    reruns_.push_back(std::move(rerun));
  }
}

bool Recovery::MissesValue(const Entries& dispensable) const {
  const std::set<std::shared_ptr<Entry>> unneeded(dispensable.begin(), dispensable.end());
  return std::ranges::any_of(lost_, [&](const Key& key) {
    const std::shared_ptr<Entry>& entry = step_.entries[key.first];
    return !unneeded.contains(entry) && !entry->released() && values_.at(key).entry == nullptr;
  });
}

absl::Status Recovery::Run(const Kernel& recompute, Stream* stream) {
  for (; !reruns_.empty(); reruns_.pop_back()) {
    SPILLWAY_RETURN_IF_ERROR(RunOp(reruns_.back(), recompute, stream));
  }
  return absl::OkStatus();
}

// An update in place takes over the entry of the old value, whose other readers all came before it.
absl::Status Recovery::RunOp(const Rerun& rerun, const Kernel& recompute, Stream* stream) {
  std::map<TensorId, std::shared_ptr<Entry>> operands;
  for (const Key& key : rerun.reads) {
    operands[key.first] = values_[key].entry;
    // Only a value that the plan never needed again can lack its inputs.
    if (operands[key.first] == nullptr) return absl::OkStatus();
  }
  const std::vector<TensorId>& writes = step_.graph->ops[rerun.op].writes;
  for (const TensorId id : writes) {
    if (operands[id] == nullptr) operands[id] = table_.Add(step_.entries[id]->tensor);
  }
  absl::Status status = Launch(rerun.op, operands, recompute, stream);
  if (status.ok()) {
    for (const TensorId id : writes) {
      const auto value = values_.find({id, step_.WrittenBy(rerun.op)});
      if (value == values_.end() || value->second.entry != nullptr) continue;
      Keep(value->second, operands[id]);
    }
    for (const Key& key : rerun.reads) {
      if (--values_[key].users == 0) values_.erase(key);
    }
  }
  for (const auto& [id, entry] : operands) demand_.RemoveIfUnwanted(*entry);
  demand_.Sweep();
  return status;
}

absl::Status Recovery::Launch(OpIndex index,
                              const std::map<TensorId, std::shared_ptr<Entry>>& operands,
                              const Kernel& recompute, Stream* stream) {
  const Op& op = step_.graph->ops[index];
  const auto entry_of = [&](TensorId id) { return operands.at(id).get(); };
  std::vector<Grant> grants;
  Fences waits;
  SPILLWAY_RETURN_IF_ERROR(demand_.Acquire(RequestOf(op, entry_of), grants, waits));
  absl::Status status = WaitUntilEnded(waits, stream);
  if (status.ok()) {
    OperandBuffer buffer;
    status = recompute(
        buffer.Fill(table_, op, entry_of, {.op = index, .repeat = true, .stream = stream}));
  }
  const std::optional<Fence> work = FenceAfter(stream);
  for (Grant& grant : grants) grant.End(work);
  if (status.ok()) table_.NoteRecomputed(op);
  return status;
}

}  // namespace spillway::offload
