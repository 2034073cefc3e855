#include "offload/eager/plan_cache.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <utility>
#include <vector>

namespace spillway::offload {
namespace {

constexpr int kMostTrust = 3;
constexpr int kLeastTrust = -2;
constexpr int kMostPreference = 2;
constexpr size_t kSizesRemembered = 64;
constexpr Bytes kUnforeseenPartsInArena = 4;

}  // namespace

PlanCache::PlanCache(size_t capacity, Bytes arena_bytes)
    : capacity_(capacity), most_unforeseen_bytes_(arena_bytes / kUnforeseenPartsInArena) {}

const KnownStep* PlanCache::main() const {
  const auto most = std::ranges::max_element(steps_, {}, &KnownStep::compute_us);
  return most == steps_.end() ? nullptr : most->get();
}

// Among equals it is the most recent.
const PlanCache::Guess* PlanCache::ByOrder(const std::vector<Guess>& candidates) const {
  return &*std::ranges::max_element(candidates, {}, [this](const Guess& guess) {
    const StepForecast::Precedent precedent = forecast_.For(guess.step->serial());
    return std::pair(precedent.length, precedent.times);
  });
}

// The one that had the nearest size, or the one that the order favours if that had it too.
const PlanCache::Guess* PlanCache::BySize(const std::vector<Guess>& candidates,
                                          const Habits& habits) const {
  return &*std::ranges::min_element(candidates, {}, [&](const Guess& guess) {
    int64_t nearest = INT64_MAX;
    for (const auto& [size, serial] : habits.sizes_and_serials) {
      if (serial == guess.step->serial())
        nearest = std::min(nearest, std::abs(size - guesses_.size));
    }
    return std::pair(nearest, guess.step->serial() != guesses_.by_order);
  });
}

PlanCache::Guess PlanCache::GuessNext(const Entries& inputs, StepHint hint) {
  young_.ForgetReleased();
  guesses_ = {.size = std::clamp<int64_t>(hint.size, 0, kMaxBytes)};
  for (const std::shared_ptr<Entry>& input : inputs) {
    if (hint.size == 0) guesses_.size = std::min(guesses_.size + input->tensor.bytes, kMaxBytes);
  }
  std::vector<Guess> possible;
  std::vector<Guess> impossible;
  for (const std::shared_ptr<KnownStep>& step : steps_) {
    if (step->kind() != hint.kind) continue;
    Guess guess = {step, Entries(step->recording().graph()->tensors.size())};
    const bool takes_inputs = step->recording().inputs() == inputs.size();
    if (takes_inputs) std::ranges::copy(inputs, guess.entries.begin());
    if (step->lasting().Guess(young_, guess.entries) > most_unforeseen_bytes_) {
      guess.doubt = "a tensor that the recorded step needed from before it is gone";
    }
    if (!takes_inputs) guess.doubt = "the step's inputs fit no recording";
    (guess.doubt == nullptr ? possible : impossible).push_back(std::move(guess));
  }
  if (possible.empty()) return impossible.empty() ? Guess() : *ByOrder(impossible);
  const auto lacks_one = [](const Guess& guess) {
    return guess.step->lasting().LacksOne(guess.entries);
  };
  if (!std::ranges::all_of(possible, lacks_one)) std::erase_if(possible, lacks_one);
  const Habits& habits = habits_[hint.kind];
  const Guess* const by_order = ByOrder(possible);
  guesses_.by_order = by_order->step->serial();
  const Guess* const by_size = BySize(possible, habits);
  guesses_.by_size = by_size->step->serial();
  Guess guess = habits.size_over_order > 0 ? *by_size : *by_order;
  guesses_.taken = guess.step->serial();
  if (habits.trust < 0) guess.doubt = "its ops have differed from step to step";
  return guess;
}

std::shared_ptr<KnownStep> PlanCache::FindSame(const Trace& trace, StepHint hint) {
  for (const std::shared_ptr<KnownStep>& step : steps_) {
    if (step->kind() == hint.kind && step->recording().HasShapeOf(trace) &&
        step->lasting().BytesOfStrangers(trace, young_) <= most_unforeseen_bytes_) {
      return step;
    }
  }
  return nullptr;
}

std::shared_ptr<KnownStep> PlanCache::Add(Recording recording, const Trace& trace, StepHint hint) {
  return std::make_shared<KnownStep>(std::move(recording), LastingTensors(trace, young_), hint,
                                     ++last_serial_);
}

void PlanCache::NoteEnded(const std::shared_ptr<KnownStep>& step, const Trace& trace) {
  const int64_t serial = step->serial();
  if (step->runs() > 1) step->lasting().Learn(trace, young_);
  Habits& habits = habits_[step->kind()];
  if (guesses_.taken != 0) {
    habits.trust =
        std::clamp(habits.trust + (guesses_.taken == serial ? 1 : -1), kLeastTrust, kMostTrust);
    const int lead = (guesses_.by_size == serial ? 1 : 0) - (guesses_.by_order == serial ? 1 : 0);
    habits.size_over_order =
        std::clamp(habits.size_over_order + lead, 1 - kMostPreference, kMostPreference);
  }
  // A size that has led to a wrong guess says nothing, as that of the first step of training.
  auto& sizes = habits.sizes_and_serials;
  const auto is_misleading = [&](const std::pair<int64_t, int64_t>& each) {
    return each.second == guesses_.by_size && each.second != serial && each.first != guesses_.size;
  };
  if (std::ranges::count_if(sizes, is_misleading) == 1) std::erase_if(sizes, is_misleading);
  sizes.emplace_front(guesses_.size, serial);
  sizes.resize(std::min(sizes.size(), kSizesRemembered));

  forecast_.Note(serial);
  std::erase(steps_, step);
  steps_.insert(steps_.begin(), step);
  if (steps_.size() <= capacity_) return;
  const int64_t kind = steps_.back()->kind();
  steps_.pop_back();
  if (std::ranges::count(steps_, kind, &KnownStep::kind) == 0) habits_.erase(kind);
}

void PlanCache::NoteSurvivors(const Trace& trace, bool ended) {
  if (capacity_ == 0) return;
  young_.NoteSurvivors(trace, ended);
  young_.Expect(
      std::ranges::any_of(steps_, [](const auto& step) { return step->lasting().any_carried(); }));
}

void PlanCache::Clear() {
  steps_.clear();
  young_.Expect(false);
}

}  // namespace spillway::offload
