#include "offload/eager/lasting_tensors.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"

namespace spillway::offload {
namespace {

// Four steps, with what was made before each. Samplers and prefetchers look back this far.
constexpr size_t kGenerations = 9;
// A program may keep any number of results, but a step takes over only so many.
constexpr size_t kMostInGeneration = 1 << 16;

}  // namespace

void YoungEntries::ForgetReleased() {
  births_.reset();
  claims_.clear();
  for (auto& generation : generations_) {
    std::erase_if(generation, [](const auto& entry) { return entry->released(); });
  }
}

void YoungEntries::NoteSurvivors(const Trace& trace, bool step_ended) {
  births_.reset();
  claims_.clear();
  if (step_ended) generations_.emplace_front();
  auto& generation = generations_.front();
  for (const TensorId id : trace.entries().ids()) {
    if (trace.origins()[id] == Origin::kMade && !trace.entries()[id]->released()) {
      generation.push_back(trace.entries()[id]);
    }
  }
  if (generation.size() > kMostInGeneration) {
    generation.erase(generation.begin(), generation.end() - kMostInGeneration);
  }
  if (step_ended) generations_.emplace_front();
  generations_.resize(std::min(generations_.size(), kGenerations));
}

void YoungEntries::Expect(bool expected) {
  claims_.clear();
  if (!expected) return;
  for (const auto& generation : generations_) {
    for (const auto& entry : generation) claims_.emplace_back(*entry, ClaimKind::kExpected);
  }
}

std::shared_ptr<Entry> YoungEntries::At(Birth birth) const {
  if (birth.generation >= generations_.size()) return nullptr;
  const auto& generation = generations_[birth.generation];
  return birth.rank < generation.size() ? generation[generation.size() - 1 - birth.rank] : nullptr;
}

std::optional<Birth> YoungEntries::BirthOf(const Entry& entry) {
  if (!births_) {
    births_.emplace();
    for (Birth birth; birth.generation < generations_.size(); ++birth.generation) {
      for (birth.rank = 0; birth.rank < generations_[birth.generation].size(); ++birth.rank) {
        births_->emplace(At(birth).get(), birth);
      }
    }
  }
  const auto found = births_->find(&entry);
  return found == births_->end() ? std::nullopt : std::optional(found->second);
}

LastingTensors::LastingTensors(const Trace& trace, YoungEntries& young) {
  for (const TensorId id : trace.origins().ids()) {
    if (trace.origins()[id] == Origin::kLasting) all_.push_back({.id = id});
  }
  Learn(trace, young);
}

Bytes LastingTensors::BytesOfStrangers(const Trace& trace, YoungEntries& young) const {
  Bytes bytes = 0;
  for (const Lasting& lasting : all_) {
    const std::shared_ptr<Entry>& used = trace.entries()[lasting.id];
    if (used == lasting.entry || lasting.entry->released() || young.BirthOf(*used)) continue;
    bytes = std::min(bytes + used->tensor.bytes, kMaxBytes);
  }
  return bytes;
}

void LastingTensors::Learn(const Trace& trace, YoungEntries& young) {
  for (Lasting& lasting : all_) {
    const std::shared_ptr<Entry>& used = trace.entries()[lasting.id];
    if (used == lasting.entry) {
      lasting.changes_in_a_row = 0;
      continue;
    }
    lasting.claim = Claim(*used, ClaimKind::kExpected);
    lasting.entry = used;
    const std::optional<Birth> birth = young.BirthOf(*used);
    // The first step of a loop takes over from another kind of step, so one difference is usual.
    const bool differs = lasting.birth && birth != lasting.birth;
    lasting.birth_varies = std::exchange(lasting.birth_differed, differs) && differs;
    lasting.birth = birth;
    if (lasting.changes_in_a_row < 2) ++lasting.changes_in_a_row;
  }
}

Bytes LastingTensors::Guess(const YoungEntries& young, Entries& entries) const {
  // The entries so far are the inputs. None may stand in two places.
  absl::flat_hash_set<const Entry*> taken;
  for (const std::shared_ptr<Entry>& input : entries) {
    if (input == nullptr) break;
    taken.insert(input.get());
  }
  Bytes unknown_bytes = 0;
  for (const bool staying : {true, false}) {
    for (const Lasting& lasting : all_) {
      if (lasting.stays() != staying) continue;
      std::shared_ptr<Entry> entry = staying ? lasting.entry : nullptr;
      if (lasting.carried()) entry = young.At(*lasting.birth);
      if (entry != nullptr && !entry->released() && taken.insert(entry.get()).second) {
        entries[lasting.id] = std::move(entry);
      } else {
        unknown_bytes = std::min(unknown_bytes + lasting.entry->tensor.bytes, kMaxBytes);
      }
    }
  }
  return unknown_bytes;
}

bool LastingTensors::LacksOne(const Entries& guessed) const {
  return std::ranges::any_of(all_, [&](const Lasting& lasting) {
    return guessed[lasting.id] == nullptr && lasting.changes_in_a_row < 2;
  });
}

bool LastingTensors::any_carried() const { return std::ranges::any_of(all_, &Lasting::carried); }

}  // namespace spillway::offload
