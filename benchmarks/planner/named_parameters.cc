#include "benchmarks/planner/named_parameters.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "planner/search/moves.h"
#include "planner/search/parameters.h"

namespace spillway::search {
namespace {

struct Limits {
  double least = 0;
  double most = 0;
};

constexpr Limits kShare = {0, 1};
constexpr Limits kZeroOrMore = {0, 1e9};
constexpr Limits kOneOrMore = {1, 1e9};
constexpr Limits kOctaves = {1, 24};
constexpr Limits kPasses = {0, 8};
constexpr Limits kWorkerCount = {1, 256};
constexpr Limits kMarginCount = {0, RecomputeParameters().margins.size()};

struct NamedParameter {
  std::string_view name;
  std::variant<double*, int64_t*> value;
  Limits limits;
};

#define SPILLWAY_NAMED(field, limits) {#field, std::addressof(parameters.field), limits}

auto NamesOf(SearchParameters& parameters) {
  const auto named = std::to_array<NamedParameter>({
      SPILLWAY_NAMED(work.swapping, kZeroOrMore),
      SPILLWAY_NAMED(work.swapping_with_repeats, kZeroOrMore),
      SPILLWAY_NAMED(work.exchange, kZeroOrMore),
      SPILLWAY_NAMED(work.descent, kZeroOrMore),
      SPILLWAY_NAMED(work.large_graph_ops, kOneOrMore),
      SPILLWAY_NAMED(work.largest_scale, kOneOrMore),
      SPILLWAY_NAMED(work.small_graph_surcharge, kZeroOrMore),
      SPILLWAY_NAMED(work.most_surcharge_in_placement, kZeroOrMore),
      SPILLWAY_NAMED(work.runs_per_preference, kOneOrMore),
      SPILLWAY_NAMED(work.runs_per_sequence, kOneOrMore),
      SPILLWAY_NAMED(work.runs_per_variant, kOneOrMore),
      SPILLWAY_NAMED(work.runs_per_placement, kOneOrMore),
      SPILLWAY_NAMED(work.per_chain_op, kOneOrMore),
      SPILLWAY_NAMED(work.per_room_visit, kZeroOrMore),
      SPILLWAY_NAMED(work.per_pack_effort, kOneOrMore),
      SPILLWAY_NAMED(rounds.workers, kWorkerCount),
      SPILLWAY_NAMED(rounds.threads, kZeroOrMore),
      SPILLWAY_NAMED(rounds.seed, kZeroOrMore),
      SPILLWAY_NAMED(rounds.most_work, kOneOrMore),
      SPILLWAY_NAMED(order.preference_runs, kZeroOrMore),
      SPILLWAY_NAMED(order.clear_gain, kZeroOrMore),
      SPILLWAY_NAMED(order.few_slices, kWorkerCount),
      SPILLWAY_NAMED(stores.periods, kOneOrMore),
      SPILLWAY_NAMED(stores.waiting_passes, kPasses),
      SPILLWAY_NAMED(stores.first_stretch, kShare),
      SPILLWAY_NAMED(stores.stretching_passes, kPasses),
      SPILLWAY_NAMED(stores.pack_effort, kShare),
      SPILLWAY_NAMED(stores.wear_weight, kShare),
      SPILLWAY_NAMED(streaming.work_share, kShare),
      SPILLWAY_NAMED(streaming.sizes, kOneOrMore),
      SPILLWAY_NAMED(streaming.windows[0], kZeroOrMore),
      SPILLWAY_NAMED(streaming.windows[1], kZeroOrMore),
      SPILLWAY_NAMED(streaming.windows[2], kZeroOrMore),
      SPILLWAY_NAMED(streaming.windows[3], kZeroOrMore),
      SPILLWAY_NAMED(streaming.windows[4], kZeroOrMore),
      SPILLWAY_NAMED(streaming.windows[5], kZeroOrMore),
      SPILLWAY_NAMED(streaming.largest_spread, kShare),
      SPILLWAY_NAMED(streaming.most_ahead, kZeroOrMore),
      SPILLWAY_NAMED(streaming.near_bound, kShare),
      SPILLWAY_NAMED(streaming.near_bound_if_busy, kShare),
      SPILLWAY_NAMED(streaming.busy, kShare),
      SPILLWAY_NAMED(eviction.preference_share, kShare),
      SPILLWAY_NAMED(eviction.refine_share, kShare),
      SPILLWAY_NAMED(eviction.preference_pace.runs_per_round, kOneOrMore),
      SPILLWAY_NAMED(eviction.preference_pace.least_gain, kShare),
      SPILLWAY_NAMED(eviction.preference_pace.idle_share, kShare),
      SPILLWAY_NAMED(eviction.refine_pace.runs_per_round, kOneOrMore),
      SPILLWAY_NAMED(eviction.refine_pace.least_gain, kShare),
      SPILLWAY_NAMED(eviction.refine_pace.idle_share, kShare),
      SPILLWAY_NAMED(eviction.patience_share, kShare),
      SPILLWAY_NAMED(eviction.least_patience, kOneOrMore),
      SPILLWAY_NAMED(eviction.copy_weight, kZeroOrMore),
      SPILLWAY_NAMED(eviction.small_copy_penalty, kZeroOrMore),
      SPILLWAY_NAMED(eviction.another_change_chance, kShare),
      SPILLWAY_NAMED(eviction.largest_shift, kZeroOrMore),
      SPILLWAY_NAMED(eviction.largest_age_change, kZeroOrMore),
      SPILLWAY_NAMED(eviction.largest_margin, kShare),
      SPILLWAY_NAMED(eviction.small_copy_octaves, kOctaves),
      SPILLWAY_NAMED(eviction.evict_chance, kShare),
      SPILLWAY_NAMED(eviction.single_gap_chance, kShare),
      SPILLWAY_NAMED(eviction.gap_count_octaves, kOctaves),
      SPILLWAY_NAMED(eviction.stall_end_chance, kShare),
      SPILLWAY_NAMED(eviction.keep_both_halves_chance, kShare),
      SPILLWAY_NAMED(eviction.evict_both_halves_chance, kShare),
      SPILLWAY_NAMED(eviction.by_size_chance, kShare),
      SPILLWAY_NAMED(eviction.by_rank_octaves, kOctaves),
      SPILLWAY_NAMED(eviction.by_size_octaves, kOctaves),
      SPILLWAY_NAMED(eviction.most_repairs, kZeroOrMore),
      SPILLWAY_NAMED(eviction.refill_chance, kShare),
      SPILLWAY_NAMED(eviction.local_refill_chance, kShare),
      SPILLWAY_NAMED(recompute.sure_stall, kZeroOrMore),
      SPILLWAY_NAMED(recompute.cut_weights[0], kShare),
      SPILLWAY_NAMED(recompute.cut_weights[1], kShare),
      SPILLWAY_NAMED(recompute.cut_weights[2], kShare),
      SPILLWAY_NAMED(recompute.cut_weights[3], kShare),
      SPILLWAY_NAMED(recompute.least_stall, kShare),
      SPILLWAY_NAMED(recompute.margins[0], kShare),
      SPILLWAY_NAMED(recompute.margins[1], kShare),
      SPILLWAY_NAMED(recompute.margins[2], kShare),
      SPILLWAY_NAMED(recompute.margins[3], kShare),
      SPILLWAY_NAMED(recompute.margins_tried, kMarginCount),
      SPILLWAY_NAMED(recompute.placement_loss, kShare),
      SPILLWAY_NAMED(recompute.least_margin_gain, kShare),
      SPILLWAY_NAMED(recompute.ops_per_chain, kOneOrMore),
      SPILLWAY_NAMED(recompute.operands_per_op, kOneOrMore),
      SPILLWAY_NAMED(recompute.least_net_saving, kShare),
      SPILLWAY_NAMED(recompute.slowest_op, kZeroOrMore),
      SPILLWAY_NAMED(recompute.dear_room_factor, kZeroOrMore),
      SPILLWAY_NAMED(recompute.descents, kOneOrMore),
      SPILLWAY_NAMED(recompute.descent_noise, kZeroOrMore),
      SPILLWAY_NAMED(recompute.stall_coverage, kZeroOrMore),
      SPILLWAY_NAMED(recompute.least_batch_share, kShare),
      SPILLWAY_NAMED(recompute.largest_batch_share, kShare),
      SPILLWAY_NAMED(recompute.least_batches, kZeroOrMore),
      SPILLWAY_NAMED(recompute.descent_patience, kOneOrMore),
      SPILLWAY_NAMED(recompute.retune_period, kOneOrMore),
      SPILLWAY_NAMED(recompute.retune_from_batches, kZeroOrMore),
      SPILLWAY_NAMED(recompute.descent_retune_runs, kOneOrMore),
      SPILLWAY_NAMED(recompute.exchange_pace.runs_per_round, kOneOrMore),
      SPILLWAY_NAMED(recompute.exchange_pace.least_gain, kShare),
      SPILLWAY_NAMED(recompute.exchange_pace.idle_share, kShare),
      SPILLWAY_NAMED(recompute.retune_chance, kShare),
      SPILLWAY_NAMED(recompute.take_back_chance, kShare),
      SPILLWAY_NAMED(recompute.exchange_retune_runs, kOneOrMore),
      SPILLWAY_NAMED(recompute.take_back_octaves, kOctaves),
      SPILLWAY_NAMED(recompute.neighbours_chance, kShare),
      SPILLWAY_NAMED(recompute.priced_chance, kShare),
      SPILLWAY_NAMED(recompute.unpriced_weight, kZeroOrMore),
      SPILLWAY_NAMED(recompute.additions, kZeroOrMore),
      SPILLWAY_NAMED(recompute.low_noise_chance, kShare),
      SPILLWAY_NAMED(recompute.low_noise, kZeroOrMore),
      SPILLWAY_NAMED(recompute.highest_noise, kZeroOrMore),
      SPILLWAY_NAMED(recompute.large_addition_chance, kShare),
      SPILLWAY_NAMED(recompute.large_addition_share, kShare),
      SPILLWAY_NAMED(placement.close_enough, kShare),
      SPILLWAY_NAMED(placement.fitting_pack_share, kShare),
      SPILLWAY_NAMED(placement.first_delay, kShare),
      SPILLWAY_NAMED(placement.delays[0], kShare),
      SPILLWAY_NAMED(placement.delays[1], kShare),
      SPILLWAY_NAMED(placement.delays[2], kShare),
      SPILLWAY_NAMED(placement.delays[3], kShare),
      SPILLWAY_NAMED(placement.least_workers, kOneOrMore),
      SPILLWAY_NAMED(placement.no_margin_chance, kShare),
      SPILLWAY_NAMED(placement.largest_margin, kShare),
      SPILLWAY_NAMED(placement.margin_octaves, kOctaves),
      SPILLWAY_NAMED(placement.best_evictions_chance, kShare),
      SPILLWAY_NAMED(placement.refine_share, kShare),
      SPILLWAY_NAMED(placement.most_refine_runs, kZeroOrMore),
      SPILLWAY_NAMED(placement.pack_share, kShare),
      SPILLWAY_NAMED(placement.cut_at_peak_chance, kShare),
      SPILLWAY_NAMED(placement.fixed_pins_chance, kShare),
      SPILLWAY_NAMED(placement.blocks_in_view, kOneOrMore),
      SPILLWAY_NAMED(placement.events_in_view, kOneOrMore),
      SPILLWAY_NAMED(placement.full_view_work, kOneOrMore),
      SPILLWAY_NAMED(placement.full_view_work_per_event, kOneOrMore),
      SPILLWAY_NAMED(placement.most_displaced_in_full_view, kZeroOrMore),
      SPILLWAY_NAMED(placement.narrowing, kOneOrMore),
      SPILLWAY_NAMED(placement.shortlist, kOneOrMore),
      SPILLWAY_NAMED(placement.deepest_displacement, kZeroOrMore),
      SPILLWAY_NAMED(placement.cascade_cost, kZeroOrMore),
      SPILLWAY_NAMED(placement.displacement_cost, kZeroOrMore),
      SPILLWAY_NAMED(placement.slack_price, kZeroOrMore),
      SPILLWAY_NAMED(smaller_budgets.steps, kOneOrMore),
      SPILLWAY_NAMED(smaller_budgets.work, kZeroOrMore),
      SPILLWAY_NAMED(smaller_budgets.least_gain, kShare),
      SPILLWAY_NAMED(pins.op_pack_effort, kZeroOrMore),
      SPILLWAY_NAMED(pins.pack_effort, kZeroOrMore),
      SPILLWAY_NAMED(pins.repair_work, kOneOrMore),
      SPILLWAY_NAMED(pins.any_offset_chance, kShare),
      SPILLWAY_NAMED(pins.whole_cluster_chance, kShare),
      SPILLWAY_NAMED(pins.uphill_chance, kShare),
  });
  static_assert(
      (std::tuple_size_v<decltype(named)> * sizeof(double)) + sizeof(parameters.moves_off) ==
          sizeof(parameters),
      "every parameter needs a line in this list");
  return named;
}

#undef SPILLWAY_NAMED

}  // namespace

absl::Status SetParameter(std::string_view setting, SearchParameters& parameters) {
  const std::pair<std::string_view, std::string_view> sides =
      absl::StrSplit(setting, absl::MaxSplits('=', 1));
  const auto named = NamesOf(parameters);
  const auto* const found = std::ranges::find(named, sides.first, &NamedParameter::name);
  if (found == named.end()) {
    return absl::InvalidArgumentError(absl::StrCat("there is no parameter '", sides.first, "'"));
  }
  const bool whole = std::holds_alternative<int64_t*>(found->value);
  double number = 0;
  const bool valid = absl::SimpleAtod(sides.second, &number) && number >= found->limits.least &&
                     number <= found->limits.most && (!whole || number == std::floor(number));
  if (!valid) {
    return absl::InvalidArgumentError(absl::StrCat(found->name, " takes a ", whole ? "whole " : "",
                                                   "number from ", found->limits.least, " to ",
                                                   found->limits.most));
  }
  if (whole) {
    *std::get<int64_t*>(found->value) = static_cast<int64_t>(number);
  } else {
    *std::get<double*>(found->value) = number;
  }
  return absl::OkStatus();
}

absl::Status SwitchOffMove(std::string_view name, SearchParameters& parameters) {
  const auto* const found = std::ranges::find(kSearchMoveNames, name);
  if (found == kSearchMoveNames.end()) {
    return absl::InvalidArgumentError(absl::StrCat("there is no move '", name, "', only ",
                                                   absl::StrJoin(kSearchMoveNames, ", ")));
  }
  parameters.SwitchOff(static_cast<SearchMove>(found - kSearchMoveNames.begin()));
  return absl::OkStatus();
}

std::string ListParameters(SearchParameters parameters) {
  std::string lines;
  for (const NamedParameter& named : NamesOf(parameters)) {
    std::visit([&](const auto* value) { absl::StrAppend(&lines, named.name, "=", *value, "\n"); },
               named.value);
  }
  return lines;
}

}  // namespace spillway::search
