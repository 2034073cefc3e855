#include "planner/search/recompute/chains.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <numeric>
#include <optional>
#include <span>
#include <vector>

namespace spillway::search {
namespace {

// Longer chains grow link by link: the inputs of a repeat have gaps that can be dropped in turn.
constexpr int32_t kVisitsPerChain = 24;
// An op counts as one more visit for each so many operands.
constexpr int64_t kOperandsPerVisit = 16;
constexpr double kNoLimit = std::numeric_limits<double>::infinity();

}  // namespace

RoomPrices::RoomPrices(const Lifetimes& lifetimes, std::span<const Stall> stalls)
    : sums_(lifetimes.sequence.size() + 2) {
  double total = 1;
  for (const Stall& stall : stalls) total += static_cast<double>(stall.lost);
  for (const Stall& stall : stalls) {
    for (const Position position : stall.tight) {
      sums_[position + 1] +=
          static_cast<double>(stall.lost) / total / static_cast<double>(stall.tight.size());
    }
  }
  std::partial_sum(sums_.begin(), sums_.end(), sums_.begin());
}

ChainFinder::ChainFinder(const Versions& versions, const Lifetimes& lifetimes,
                         const RoomPrices& prices)
    : versions_(versions),
      lifetimes_(lifetimes),
      problem_(*lifetimes.problem),
      prices_(prices),
      accesses_(lifetimes.all_uses.size()),
      first_access_(problem_.graph().tensors.size() + 2) {
  for (const Use& use : lifetimes.all_uses) ++first_access_[use.tensor.value() + 2];
  std::partial_sum(first_access_.begin(), first_access_.end(), first_access_.begin());
  IndexedVector<TensorId, OpIndex> writers(problem_.graph().tensors.size(), kUnwritten);
  for (Position position = 0; position < lifetimes.boundary(); ++position) {
    for (const Use& use : lifetimes.uses(position)) {
      if (use.writes) writers[use.tensor] = lifetimes.sequence[position];
      accesses_[first_access_[use.tensor.value() + 1]++] = {position, writers[use.tensor], use.dies,
                                                            use.dies_with_hold};
    }
  }
}

ChainFinder::Around ChainFinder::AccessesAround(TensorId tensor, Position position) const {
  const auto begin = accesses_.begin() + first_access_[tensor.value()];
  const auto end = accesses_.begin() + first_access_[tensor.value() + 1];
  const auto next = std::ranges::lower_bound(begin, end, position, {}, &Access::position);
  return {next == begin ? Access{} : *std::prev(next),
          next == end ? std::nullopt : std::optional(next->position)};
}

// By the time of the chain in hand.
bool ChainFinder::HasDied(TensorId tensor, const Access& last) const {
  return last.dies || (last.dies_with_hold && lifetimes_.held_through[tensor] < before_);
}

// In priced bytes. A hold that ends in between keeps the value until then in any case.
double ChainFinder::PriceOfKeeping(TensorId tensor, Position after, Position before) const {
  const Position held = lifetimes_.held_through[tensor];
  return static_cast<double>(problem_.room(tensor)) *
         prices_.Between(held < before ? std::max(after, held) : after, before);
}

// Both return the cost in time, or nothing if it would exceed the limit.
std::optional<double> ChainFinder::Provide(Version version, double limit) {
  if (std::ranges::find(steps_, version.writer, &Step::op) != steps_.end()) return 0;
  const Access last = AccessesAround(version.tensor, before_).last;
  if (last.writer != version.writer) return Remake(version, limit);
  if (!HasDied(version.tensor, last) ||
      std::ranges::find(kept_, version.tensor, &Kept::tensor) != kept_.end()) {
    return 0;
  }

  const double price = PriceOfKeeping(version.tensor, last.position, before_);
  const double keeping = price * time_per_byte_;
  if (keeping > 0) {
    if (const std::optional<double> cost = Remake(version, std::min(limit, keeping))) return cost;
  }
  if (keeping > limit) return std::nullopt;
  kept_.push_back({version.tensor, price});
  return keeping;
}

std::optional<double> ChainFinder::Remake(Version version, double limit) {
  const OpIndex op = version.writer;
  if (!versions_.CanRepeat(op) || --visits_left_ < 0) return std::nullopt;
  work_ += 1 + (std::ssize(problem_.operands(op)) / kOperandsPerVisit);
  Step step{op, problem_.OpTime(op)};
  const std::optional<Position> next = AccessesAround(version.tensor, before_).next;
  if (next && lifetimes_.sequence[*next] == op && prices_.Between(before_, *next) == 0) {
    step = {op, 0, next};
  }
  const size_t step_count = steps_.size();
  const size_t kept_count = kept_.size();
  auto cost = static_cast<double>(step.time);
  for (const Version input : versions_.reads(op)) {
    if (cost <= limit) cost += Provide(input, limit - cost).value_or(kNoLimit);
  }
  if (cost > limit || cost == kNoLimit) {
    steps_.resize(step_count);
    kept_.resize(kept_count);
    return std::nullopt;
  }
  steps_.push_back(step);
  return cost;
}

// Nothing if the ops would read a wrong value, or replace one that is still needed.
std::optional<double> ChainFinder::SavingOfChain(std::span<const OpIndex> ops) const {
  std::vector<Version> written;
  for (const OpIndex op : ops) {
    for (const Version input : versions_.reads(op)) {
      const auto own = std::ranges::find(written, input.tensor, &Version::tensor);
      const OpIndex writer =
          own != written.end() ? own->writer : AccessesAround(input.tensor, before_).last.writer;
      if (writer != input.writer) return std::nullopt;
    }
    const std::span<const Operand> operands = problem_.operands(op);
    std::erase_if(written, [&](Version old) {
      const auto same = std::ranges::lower_bound(operands, old.tensor, {}, &Operand::tensor);
      return same != operands.end() && same->tensor == old.tensor && same->writes;
    });
    for (const Operand& operand : operands) {
      if (operand.writes) written.push_back({operand.tensor, op});
    }
  }
  double saving = 0;
  for (const Version output : written) {
    const Access last = AccessesAround(output.tensor, before_).last;
    if (HasDied(output.tensor, last)) continue;
    if (last.writer != output.writer) return std::nullopt;
    saving += PriceOfKeeping(output.tensor, last.position, before_);
  }
  return saving;
}

std::optional<Chain> ChainFinder::Find(GapId gap, double time_per_byte) {
  const Gap& dropped = lifetimes_.gaps[gap];
  before_ = dropped.before;
  time_per_byte_ = time_per_byte;
  visits_left_ = kVisitsPerChain;
  steps_.clear();
  kept_.clear();
  if (!Remake({dropped.tensor, AccessesAround(dropped.tensor, before_).last.writer}, kNoLimit)) {
    return std::nullopt;
  }
  Chain chain{.before = before_};
  for (const Step& step : steps_) {
    chain.ops.push_back(step.op);
    chain.time += step.time;
    if (step.replaces) chain.replaces.push_back(*step.replaces);
  }
  std::ranges::sort(chain.ops);
  const double gross = SavingOfChain(chain.ops).value_or(0);
  chain.saving = gross;
  for (const Kept& kept : kept_) chain.saving -= kept.price;
  if (chain.saving <= 0.01 * gross) return std::nullopt;
  return chain;
}

bool ChainFinder::keeps_inputs() const {
  return std::ranges::any_of(kept_, [](const Kept& kept) { return kept.price > 0; });
}

double ChainFinder::SavingOf(Position repeat) const {
  double saving = 0;
  for (const Use& use : lifetimes_.uses(repeat)) {
    if (!use.writes || use.dies) continue;
    saving += PriceOfKeeping(use.tensor, AccessesAround(use.tensor, repeat).last.position, repeat);
  }
  return saving;
}

}  // namespace spillway::search
