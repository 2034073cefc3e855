#include "planner/search/recompute/chains.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <numeric>
#include <optional>
#include <span>
#include <vector>

#include "proto/liveness.h"

namespace spillway::search {
namespace {

constexpr double kNoLimit = std::numeric_limits<double>::infinity();

}  // namespace

RoomPrices::RoomPrices(const SequenceLiveness& liveness, std::span<const Stall> stalls)
    : sums_(liveness.sequence.size() + 2) {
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

ChainFinder::ChainFinder(const Versions& versions, const SequenceLiveness& liveness,
                         const RoomPrices& prices)
    : versions_(versions),
      liveness_(liveness),
      problem_(*liveness.problem),
      parameters_(problem_.parameters().recompute),
      prices_(prices),
      accesses_(liveness.all_uses.size()),
      first_access_(problem_.graph().tensors.size() + 2) {
  for (const Use& use : liveness.all_uses) ++first_access_[use.tensor.value() + 2];
  std::partial_sum(first_access_.begin(), first_access_.end(), first_access_.begin());
  IndexedVector<TensorId, OpIndex> writers(problem_.graph().tensors.size(), kUnwritten);
  for (Position position = 0; position < liveness.boundary(); ++position) {
    for (const Use& use : liveness.uses(position)) {
      if (use.writes) writers[use.tensor] = liveness.sequence[position];
      accesses_[first_access_[use.tensor.value() + 1]++] = {
          position, writers[use.tensor], use.ends_live_range, use.ends_with_hold};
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
bool ChainFinder::IsDead(TensorId tensor, const Access& last) const {
  return last.ends_live_range || (last.ends_with_hold && liveness_.held_through[tensor] < before_);
}

// In priced bytes. A hold that ends in between keeps the value until then in any case.
double ChainFinder::PriceOfKeeping(TensorId tensor, Position after, Position before) const {
  const Position held = liveness_.held_through[tensor];
  return static_cast<double>(problem_.room(tensor)) *
         prices_.Between(held < before ? std::max(after, held) : after, before);
}

// Sees to it that the chain in hand can read the version: it is there already, is kept alive, or is
// made again. This and Remake return the cost in time, or nothing if it would exceed the limit.
std::optional<double> ChainFinder::Provide(Version version, double limit) {
  if (std::ranges::find(chain_ops_, version.writer, &ChainOp::op) != chain_ops_.end()) return 0;
  const Access last = AccessesAround(version.tensor, before_).last;
  if (last.writer != version.writer) return Remake(version, limit);
  if (!IsDead(version.tensor, last) ||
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
  work_ += 1 + (std::ssize(problem_.operands(op)) / parameters_.operands_per_op);
  ChainOp chain_op{op, problem_.OpTime(op)};
  // If the op is repeated later anyway, and room is free until then, that repeat just moves here.
  const std::optional<Position> next = AccessesAround(version.tensor, before_).next;
  if (next && liveness_.sequence[*next] == op && prices_.Between(before_, *next) == 0) {
    chain_op = {op, 0, next};
  }
  const size_t op_count = chain_ops_.size();
  const size_t kept_count = kept_.size();
  auto cost = static_cast<double>(chain_op.time);
  for (const Version input : versions_.reads(op)) {
    if (cost <= limit) cost += Provide(input, limit - cost).value_or(kNoLimit);
  }
  if (cost > limit || cost == kNoLimit) {
    chain_ops_.resize(op_count);
    kept_.resize(kept_count);
    return std::nullopt;
  }
  chain_ops_.push_back(chain_op);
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
    const std::span<const TensorUse> operands = problem_.operands(op);
    std::erase_if(written, [&](Version old) {
      const auto same = std::ranges::lower_bound(operands, old.tensor, {}, &TensorUse::tensor);
      return same != operands.end() && same->tensor == old.tensor && same->writes;
    });
    for (const TensorUse& operand : operands) {
      if (operand.writes) written.push_back({operand.tensor, op});
    }
  }
  double saving = 0;
  for (const Version output : written) {
    const Access last = AccessesAround(output.tensor, before_).last;
    if (IsDead(output.tensor, last)) continue;
    if (last.writer != output.writer) return std::nullopt;
    saving += PriceOfKeeping(output.tensor, last.position, before_);
  }
  return saving;
}

std::optional<Chain> ChainFinder::Find(GapId gap, double time_per_byte) {
  const Gap& dropped = liveness_.gaps[gap];
  before_ = dropped.before;
  time_per_byte_ = time_per_byte;
  visits_left_ = parameters_.ops_per_chain;
  chain_ops_.clear();
  kept_.clear();
  if (!Remake({dropped.tensor, AccessesAround(dropped.tensor, before_).last.writer}, kNoLimit)) {
    return std::nullopt;
  }
  Chain chain{.before = before_};
  for (const ChainOp& chain_op : chain_ops_) {
    chain.ops.push_back(chain_op.op);
    chain.time += chain_op.time;
    if (chain_op.replaces) chain.replaces.push_back(*chain_op.replaces);
  }
  // In the graph's order, every op follows those whose results it reads.
  std::ranges::sort(chain.ops);
  const double gross = SavingOfChain(chain.ops).value_or(0);
  chain.saving = gross;
  for (const Kept& kept : kept_) chain.saving -= kept.price;
  if (chain.saving <= parameters_.least_net_saving * gross) return std::nullopt;
  return chain;
}

bool ChainFinder::keeps_inputs() const {
  return std::ranges::any_of(kept_, [](const Kept& kept) { return kept.price > 0; });
}

double ChainFinder::SavingOf(Position repeat) const {
  double saving = 0;
  for (const Use& use : liveness_.uses(repeat)) {
    if (!use.writes || use.ends_live_range) continue;
    saving += PriceOfKeeping(use.tensor, AccessesAround(use.tensor, repeat).last.position, repeat);
  }
  return saving;
}

}  // namespace spillway::search
