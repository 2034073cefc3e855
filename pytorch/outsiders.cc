#include "pytorch/outsiders.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "pytorch/bars.h"
#include "pytorch/block.h"

namespace spillway::pytorch {
namespace {

constexpr size_t kLargestKept = 5;
constexpr size_t kFewOutsiders = 1024;

}  // namespace

void Outsiders::Note(c10::StorageImpl& storage, c10::function_ref<Outsider()> describe) {
  if (noted_.contains(&storage)) return;
  Outsider outsider = describe();
  outsider.bytes = storage.nbytes();
  if (const auto named = names_.find(&storage); named != names_.end()) {
    outsider.name = named->second.second;
  }
  bytes_ += outsider.bytes;
  noted_.try_emplace(&storage, WeakStorage(Retain(storage)), std::move(outsider));
  if (bytes_ > peak_bytes_ && IsWorthALook()) NotePeak();
}

void Outsiders::GiveName(c10::StorageImpl& storage, const std::string& name) {
  if (names_.size() == names_.bucket_count()) {
    std::erase_if(names_, [](const auto& each) { return each.second.first.expired(); });
  }
  names_.try_emplace(&storage, WeakStorage(Retain(storage)), name);
}

void Outsiders::Clear() {
  noted_.clear();
  bytes_ = count_at_last_look_ = 0;
}

// A look takes time for each, so among many there is one only when they have grown by an eighth.
bool Outsiders::IsWorthALook() const {
  return noted_.size() < kFewOutsiders ||
         noted_.size() > count_at_last_look_ + (count_at_last_look_ / 8);
}

void Outsiders::ForgetPast() {
  std::erase_if(noted_, [this](const auto& each) {
    const auto& [weak, outsider] = each.second;
    const Storage storage = weak.lock();
    const bool past = !storage || Block::MayHaveOne(*storage);
    if (past) bytes_ -= outsider.bytes;
    return past;
  });
  count_at_last_look_ = noted_.size();
}

bool Outsiders::TakeMoreThan(size_t bytes, std::string_view reason) {
  if (bytes_ <= bytes) return false;
  if (!IsWorthALook()) return true;
  ForgetPast();
  size_t taken = 0;
  for (const auto& [weak, outsider] : std::views::values(noted_)) {
    if (reason.empty() || outsider.reason == reason) taken += outsider.bytes;
  }
  return taken > bytes;
}

void Outsiders::NotePeak() {
  std::vector<const Outsider*> there;
  size_t taken = 0;
  for (const auto& [weak, outsider] : std::views::values(noted_)) {
    const Storage storage = weak.lock();
    if (!storage || Block::MayHaveOne(*storage)) continue;
    if (outsider.lent && ReasonOfBar(*storage).empty()) continue;
    there.push_back(&outsider);
    taken += outsider.bytes;
  }
  count_at_last_look_ = noted_.size();
  if (taken <= peak_bytes_) return;
  peak_bytes_ = taken;
  const auto kept = static_cast<ptrdiff_t>(std::min(there.size(), kLargestKept));
  std::ranges::partial_sort(there, there.begin() + kept, std::greater(), &Outsider::bytes);
  largest_.clear();
  for (const Outsider* const each : std::views::take(there, kept)) largest_.push_back(*each);
}

}  // namespace spillway::pytorch
