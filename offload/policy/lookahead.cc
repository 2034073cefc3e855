#include "offload/policy/lookahead.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "offload/table/copies.h"
#include "proto/memory_space.h"

namespace spillway::offload {
namespace {

// How many of the order's ops a step may leave out, if no known operand shows where it is.
constexpr int32_t kMostSkippedOps = 8;
// Evicting what was to leave anyway adds no copy, so it costs next to nothing beside the others.
constexpr double kLeavingWeight = 1e-6;
// A fetch may displace a tensor that was to stay, if that is needed this many times as late.
constexpr int64_t kDisplacesFromTimes = 3;
constexpr Bytes kTinyParts = 16;
// A fetch that finds no room tries again after this part of the ops until its use.
constexpr int32_t kRetryParts = 8;

}  // namespace

Lookahead::Lookahead(Table& table, OnDemand& demand, std::shared_ptr<const UseOrder> order,
                     const Entries& known, OpIndex next)
    : table_(table),
      demand_(demand),
      order_(std::move(order)),
      outlooks_(order_->graph().tensors.size()) {
  for (const TensorId id : outlooks_.ids()) {
    if (known.contains(id) && known[id] != nullptr) Bind(id, known[id]);
    Gap gap = order_->BeforeFirstUse(id);
    // The order expects an input to start in a store, which is no reason to send it there.
    const std::shared_ptr<Entry>& entry = outlooks_[id].entry;
    if (order_->graph().tensors[id].kind == TensorKind::kInput && entry != nullptr &&
        entry->range()) {
      gap.leaves = false;
    }
    SetGap(id, gap);
  }
  for (const OpIndex op : IndexRange(next)) Pass(op);
  demand_.set_advisor(this);
}

Lookahead::~Lookahead() { demand_.set_advisor(nullptr); }

void Lookahead::Bind(TensorId id, const std::shared_ptr<Entry>& entry) {
  if (outlooks_[id].entry == entry) return;
  ids_.erase(outlooks_[id].entry.get());
  if (const std::optional<TensorId> other = IdOf(*entry)) outlooks_[*other].entry = nullptr;
  outlooks_[id].entry = entry;
  ids_[entry.get()] = id;
}

std::optional<TensorId> Lookahead::IdOf(const Entry& entry) const {
  const auto found = ids_.find(&entry);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

void Lookahead::SetGap(TensorId id, const Gap& gap) {
  Outlook& outlook = outlooks_[id];
  absent_.erase({outlook.gap.next_use, id});
  outlook.gap = gap;
  outlook.idle_since = now_;
  if (gap.leaves) to_store_.push_back(id);
  if (outlook.entry != nullptr && !outlook.entry->range()) NoteEvicted(*outlook.entry);
}

void Lookahead::Pass(OpIndex op) {
  now_ = op.value();
  for (const auto& [id, gap] : order_->After(op)) SetGap(id, gap);
}

bool Lookahead::Resembles(OpIndex known, std::string_view name, const Op& op,
                          const Entries& entries) const {
  if (!order_->graph().ops.contains(known)) return false;
  const Op& seen = order_->graph().ops[known];
  if (seen.name != name) return false;
  return std::ranges::all_of(op.reads, [&](TensorId read) {
    const std::optional<TensorId> id = IdOf(*entries[read]);
    return !id || std::ranges::count(seen.reads, *id) > 0;
  });
}

std::optional<OpIndex> Lookahead::Search(std::string_view name, const Op& op,
                                         const Entries& entries) const {
  const auto& ops = order_->graph().ops;
  const OpIndex next(now_ + 1);
  // The nearest op of this name that shares an operand, and rather a later than an earlier one.
  std::optional<OpIndex> best;
  const auto distance = [&](OpIndex each) {
    return std::pair(each < next, std::abs(each.value() - next.value()));
  };
  for (const TensorId read : op.reads) {
    const std::optional<TensorId> id = IdOf(*entries[read]);
    for (const OpIndex user : id ? order_->UsersOf(*id) : std::span<const OpIndex>()) {
      if ((!best || distance(user) < distance(*best)) && ops[user].name == name) best = user;
    }
  }
  for (OpIndex later = next; !best && ops.contains(later); ++later) {
    if (later.value() > now_ + kMostSkippedOps) break;
    if (ops[later].name == name) best = later;
  }
  return best;
}

void Lookahead::Reach(std::string_view name, const Op& op, const Entries& entries) {
  StoreWhatLeaves();
  // One op that seems to be elsewhere may only be an extra one, so it takes two in a row to jump.
  std::optional<OpIndex> found = OpIndex(now_ + 1);
  if (!Resembles(*found, name, op, entries)) found = after_jump_;
  in_order_ = found && Resembles(*found, name, op, entries);
  after_jump_.reset();
  if (!in_order_) {
    after_jump_ = Search(name, op, entries);
    if (after_jump_) ++*after_jump_;
    return;
  }
  const auto bind_all = [&](const std::vector<TensorId>& seen, const std::vector<TensorId>& given) {
    for (size_t place = 0; place < std::min(seen.size(), given.size()); ++place) {
      Bind(seen[place], entries[given[place]]);
    }
  };
  bind_all(order_->graph().ops[*found].reads, op.reads);
  bind_all(order_->graph().ops[*found].writes, op.writes);
  for (OpIndex skipped(now_ + 1); skipped < *found; ++skipped) Pass(skipped);
  Pass(*found);
}

void Lookahead::NoteMade(size_t declared, std::span<const std::shared_ptr<Entry>> made) {
  if (!in_order_) return;
  const std::vector<TensorId>& writes = order_->graph().ops[OpIndex(now_)].writes;
  for (size_t place = 0; place < made.size() && declared + place < writes.size(); ++place) {
    Bind(writes[declared + place], made[place]);
  }
}

bool Lookahead::IsLeaving(const Outlook& outlook) const {
  return outlook.gap.leaves && now_ < outlook.gap.fetch_from;
}

void Lookahead::StoreWhatLeaves() {
  for (const TensorId id : std::exchange(to_store_, {})) {
    Entry* const entry = outlooks_[id].entry.get();
    if (entry == nullptr || entry->released() || !IsLeaving(outlooks_[id])) continue;
    entry->Close();
    // If this fails, so will the eviction, which can report it.
    if (!entry->any_copy_claimed()) StartStoring(table_, *entry).IgnoreError();
  }
}

std::optional<double> Lookahead::CostOfEvicting(const Entry& entry) const {
  const std::optional<TensorId> id = IdOf(entry);
  if (!id) return std::nullopt;
  const Outlook& outlook = outlooks_[*id];
  // The copy that began first is the likeliest to have ended.
  if (IsLeaving(outlook)) return kLeavingWeight / (1 + std::abs(now_ - outlook.idle_since));
  if (outlook.gap.next_use == Gap::kNever || outlook.gap.next_use <= now_) return std::nullopt;
  return 1 / std::sqrt(outlook.gap.next_use - now_);
}

bool Lookahead::ShouldStay(const Entry& entry) const {
  const std::optional<TensorId> id = IdOf(entry);
  return id && outlooks_[*id].gap.needs_value && !IsLeaving(outlooks_[*id]);
}

void Lookahead::NoteEvicted(const Entry& entry) {
  const std::optional<TensorId> id = IdOf(entry);
  if (!id || !outlooks_[*id].gap.needs_value) return;
  Gap& gap = outlooks_[*id].gap;
  // What had to make way should not come straight back.
  if (entry.range() && now_ >= gap.fetch_from) gap.fetch_from = (now_ + gap.next_use + 1) / 2;
  absent_.emplace(gap.next_use, *id);
}

// A fetch does not wait for room, or have another tensor stored, unless that one is tiny beside it.
std::optional<double> Lookahead::CostOfDisplacing(Entry& tenant, const Outlook& fetched) const {
  const int32_t needed_at = fetched.gap.next_use;
  const std::unique_lock lock = tenant.Lock();
  if (tenant.copy_claimed(MemorySpace::kDevice)) return std::nullopt;
  if (!tenant.current(MemorySpace::kDevice)) return 0;
  if (tenant.tensor.bytes <= fetched.entry->tensor.bytes / kTinyParts) return tenant.tensor.bytes;
  if (!tenant.stored() || tenant.hazards(MemorySpace::kDisk).file_is_busy()) return std::nullopt;
  const std::optional<TensorId> id = IdOf(tenant);
  if (id && !IsLeaving(outlooks_[*id])) {
    const int64_t its_wait = int64_t{outlooks_[*id].gap.next_use} - now_;
    if (its_wait < kDisplacesFromTimes * (needed_at - now_)) return std::nullopt;
  }
  return static_cast<double>(tenant.tensor.bytes) * CostOfEvicting(tenant).value_or(kLeavingWeight);
}

void Lookahead::set_paused(bool paused) {
  paused_ = paused;
  demand_.set_advisor(paused ? nullptr : this);
}

void Lookahead::Prefetch() {
  while (!paused_ && !absent_.empty()) {
    const auto [needed_at, id] = *absent_.begin();
    Outlook& outlook = outlooks_[id];
    Entry* const entry = outlook.entry.get();
    if (entry != nullptr) entry->Close();
    const bool wanted = entry != nullptr && needed_at > now_ && !entry->released() &&
                        entry->stored() && !entry->range() && !entry->any_copy_claimed();
    if (wanted && now_ < outlook.gap.fetch_from) return;
    const auto cost = [&](Entry& tenant) { return CostOfDisplacing(tenant, outlook); };
    if (wanted && !demand_.Prefetch(*entry, cost)) {
      outlook.gap.fetch_from = now_ + 1 + ((needed_at - now_) / kRetryParts);
      return;
    }
    absent_.erase({needed_at, id});
  }
}

}  // namespace spillway::offload
