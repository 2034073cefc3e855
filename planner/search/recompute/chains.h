// What it takes to drop a value over one of its gaps: the chain of ops that makes it again, from
// what is still at hand right before its next use. A chain includes the value's in-place updates.
//
// In the example (search.h), the only stall is short of room at position 3, so room has a price of
// one there and is free elsewhere. The gap of `a` covers that position. Its chain is op 0 alone,
// before position 4, since `w` is still live there. It costs 10 us and saves 2 MiB at that price.

#ifndef SPILLWAY_PLANNER_SEARCH_RECOMPUTE_CHAINS_H_
#define SPILLWAY_PLANNER_SEARCH_RECOMPUTE_CHAINS_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/index.h"
#include "planner/search/parameters.h"
#include "planner/search/recompute/versions.h"
#include "planner/search/residency/sequence_liveness.h"
#include "planner/search/residency/stalls.h"

namespace spillway::search {

// How much a byte of room is worth over a range of positions: the share of the stalled time that
// more room there would shorten.
class RoomPrices {
 public:
  RoomPrices(const SequenceLiveness& liveness, std::span<const Stall> stalls);

  double Between(Position after, Position before) const {
    return before > after ? sums_[before] - sums_[after + 1] : 0;
  }

 private:
  std::vector<double> sums_;  // Over the positions before each.
};

struct Chain {
  Position before = 0;
  std::vector<OpIndex> ops;        // In graph order.
  std::vector<Position> replaces;  // Later repeats of the same ops, which it makes needless.
  Ticks time = 0;                  // Added to the step.
  double saving = 0;               // In priced bytes, less what has to be kept longer.

  double TimePerByte() const { return static_cast<double>(time + 1) / saving; }
};

class ChainFinder {
 public:
  ChainFinder(const Versions& versions, const SequenceLiveness& liveness, const RoomPrices& prices);

  // An input that is dead by then is either kept alive or made again, whichever is cheaper at
  // `time_per_byte`. Nothing if the value cannot be made there, or if that saves no room.
  std::optional<Chain> Find(GapId gap, double time_per_byte);

  // Whether the latest chain keeps any input longer where room has a price.
  bool keeps_inputs() const;

  // What taking the repeat away would cost in priced bytes, since its results then have to be kept.
  double SavingOf(Position repeat) const;

  // How many ops it has looked at.
  int64_t work() const { return work_; }

 private:
  struct Access {
    Position position = kBeforeStep;
    OpIndex writer = kUnwritten;  // Of the tensor's value afterwards.
    bool ends_live_range = false;
    bool ends_with_hold = false;
  };
  struct Around {
    Access last;
    std::optional<Position> next;
  };
  struct ChainOp {
    OpIndex op;
    Ticks time = 0;
    std::optional<Position> replaces;
  };
  struct Kept {
    TensorId tensor;
    double price = 0;
  };

  Around AccessesAround(TensorId tensor, Position position) const;
  bool IsDead(TensorId tensor, const Access& last) const;
  double PriceOfKeeping(TensorId tensor, Position after, Position before) const;
  std::optional<double> Provide(Version version, double limit);
  std::optional<double> Remake(Version version, double limit);
  std::optional<double> SavingOfChain(std::span<const OpIndex> ops) const;

  const Versions& versions_;
  const SequenceLiveness& liveness_;
  const Problem& problem_;
  const RecomputeParameters& parameters_;
  const RoomPrices& prices_;
  std::vector<Access> accesses_;  // By tensor, then position.
  std::vector<int32_t> first_access_;
  int64_t work_ = 0;

  // The chain in hand.
  Position before_ = 0;
  double time_per_byte_ = 0;
  int64_t visits_left_ = 0;
  std::vector<ChainOp> chain_ops_;
  std::vector<Kept> kept_;
};

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_RECOMPUTE_CHAINS_H_
