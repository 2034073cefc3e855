// Every number that steers the search, and a switch for each of its moves. They are for people who
// tune the search, through tests and benchmarks/planner/search_benchmark.cc. Users have only
// PlanOptions::effort.
//
//   SearchParameters parameters;
//   parameters.eviction.refill_chance = 0.5;
//   parameters.SwitchOff(SearchMove::kKeepAtStall);
//   FindPlan(graph, options, parameters);
//
// A chance or a share is between zero and one. A gain or a loss is a share of the step. A count
// with "octaves" in its name limits a draw that favours small numbers: first one of so many powers
// of two is drawn, and then a number up to it. The search does not check these numbers;
// benchmarks/planner/named_parameters.cc has the limits of each.

#ifndef SPILLWAY_PLANNER_SEARCH_PARAMETERS_H_
#define SPILLWAY_PLANNER_SEARCH_PARAMETERS_H_

#include <array>
#include <bitset>
#include <cstddef>
#include <cstdint>

#include "planner/search/moves.h"

namespace spillway::search {

// Work is counted, never timed, so that every machine finds the same plan. One unit is a position
// or a gap that the timeline visits, and forty million take a core about a second.
struct WorkParameters {
  // What all workers together may spend at an effort of one: on the swaps and addresses of the
  // graph's own order, on those of each sequence with repeats, and on exchanging repeats. A
  // sequence with repeats has fewer copies left to arrange, so it gets less.
  double swapping = 1e8;
  double swapping_with_repeats = 5e7;
  double exchange = 6e7;
  // What one descent may spend. Each batch builds on the last, so workers cannot share one.
  double descent = 3e7;

  // Past so many ops the work grows with the graph, which would otherwise get too few runs of the
  // timeline. It stops growing at a multiple that still plans a million ops in a minute or two.
  double large_graph_ops = 50'000;
  double largest_scale = 3;

  // A run of the timeline is charged this much more, divided by its size. That stops tiny graphs,
  // whose few choices are soon exhausted, from using all the work.
  double small_graph_surcharge = 3e6;
  // Placement pays at most this much of that. A few large tensors pack well in few ways, and with
  // the whole surcharge a tiny graph would get only a handful of variants.
  double most_surcharge_in_placement = 1e4;
  // What other things take, in runs of the timeline.
  double runs_per_preference = 6;  // Ranking the gaps and applying Belady's rule.
  double runs_per_sequence = 8;    // Finding a sequence's gaps, and that rule's timeline.
  double runs_per_variant = 16;    // Setting up the evictions of a placement variant.
  double runs_per_placement = 60;  // One greedy packing, writing the plan, and simulating it.
  // And in units of work.
  double per_chain_op = 8;       // Looking at one op while building a chain.
  double per_room_visit = 3;     // Looking at one block while making room in the arena.
  double per_pack_effort = 2e8;  // Pack at an effort of one, if it cannot stop early.
};

struct RoundParameters {
  // The number of logical workers. It decides the plan, so it cannot follow the machine. Each has a
  // timeline of its own, which costs memory on graphs of a million ops.
  int64_t workers = 4;
  // The most threads that run them, or zero for one to each core. It never changes the plan.
  int64_t threads = 0;
  // Another seed shows how much of a difference between two settings is chance.
  int64_t seed = 0;

  // The most work in one round, which bounds the wait for a progress report or a cancellation.
  double most_work = 1.2e7;
};

// How the workers of a local search divide its work into rounds, and when they give up.
struct Pace {
  // Runs of the timeline for each worker in a round. Only the winner's gains outlast a round, so
  // the shorter the rounds, the fewer gains are lost, and the more often the threads must meet.
  double runs_per_round = 1;
  // A smaller gain is kept, but does not count as progress.
  double least_gain = 0;
  // The search ends early once this share of its rounds, in a row, has made no progress.
  double idle_share = 1;
};

struct OrderParameters {
  // The runs of the timeline that tune the preference before two graphs are compared.
  double preference_runs = 120;
  // That comparison is rough, so a smaller gain than this does not count. Moved ops then win, since
  // they leave more room for repeats. So do fewer slices, since each costs a launch and may need
  // moves.
  double clear_gain = 0.05;
  // This many slices are tried before the most.
  int64_t few_slices = 8;
};

struct EvictionParameters {
  // Shares of the swapping work for changing the preference and for local moves. The rest goes to
  // placement. A preference changes whole classes of gaps at once, and mostly gains more than all
  // local moves together.
  double preference_share = 0.2;
  double refine_share = 0.33;
  // Better preferences are rare but gain much, so that search never gives up. Local moves mostly
  // gain early or not at all.
  Pace preference_pace = {.runs_per_round = 24, .least_gain = 0, .idle_share = 1};
  Pace refine_pace = {.runs_per_round = 48, .least_gain = 2e-5, .idle_share = 0.2};
  // One call of Refine gives up after this share of its runs without progress, or after the least
  // patience if that is more.
  double patience_share = 1.0 / 3;
  double least_patience = 50;

  // What a tick of copying costs beside a tick of the step. It is just enough to break ties in
  // favour of fewer copies, which leaves slack for later moves and for placement.
  double copy_weight = 1.0 / 512;
  // Belady's rule does not know that a tiny copy takes a whole latency. The rank of a value of no
  // bytes falls by this many steps, which puts it behind every large one.
  double small_copy_penalty = 2;

  // kChangePreference. Some preferences pay only together, so it may change several at once.
  double another_change_chance = 0.4;
  double largest_shift = 1;  // In steps. One is enough to carry a class of gaps past all others.
  double largest_age_change = 2;
  double largest_margin = 0.2;
  int64_t small_copy_octaves = 12;

  // The chance of kEvictAtStall rather than kKeepAtStall, where the stall allows both. A stall may
  // come from too little room or from too many copies, and neither is much more common.
  double evict_chance = 0.45;
  // Small changes are accepted most often, but it takes several small tensors to make up for a
  // large one.
  double single_gap_chance = 0.6;
  int64_t gap_count_octaves = 5;
  // The copies at the two ends of a stall are those that ops wait for, or that wait for ops.
  double stall_end_chance = 0.3;
  // A persistent tensor spares the link its copies only if it stays on both sides of the boundary,
  // but half of that needs less room. The same choice comes up when one is evicted.
  double keep_both_halves_chance = 0.6;
  double evict_both_halves_chance = 0.8;
  // How far down the ranks the gap to evict may lie. One that is picked for a size that just mends
  // the excess wastes no room, but needs more candidates.
  double by_size_chance = 0.5;
  int64_t by_rank_octaves = 7;
  int64_t by_size_octaves = 9;
  // A move that needs more evictions than this to get back within the budget is no longer local.
  int64_t most_repairs = 64;
  // After a move, the room that is left over usually goes to evicted gaps that fit. Not always,
  // since copies under way need room too; and often only where the move was made.
  double refill_chance = 0.7;
  double local_refill_chance = 0.5;
};

// These matter only where the host budget sends some tensors to the disk.
struct StoreParameters {
  // The step is cut into so many periods, for which the disk's queues are booked.
  int64_t periods = 512;
  // A copy may at first wait for one period, and twice as long in each of so many passes. A tensor
  // that waits takes room on the device.
  int64_t waiting_passes = 4;
  // Then the queues get this share more time, and twice as much more in each further pass.
  double first_stretch = 0.125;
  int64_t stretching_passes = 8;
  // Pack's effort for the slots that share the host's room.
  double pack_effort = 0.005;
  // A step that writes to the disk throughout counts as this much longer. See disk_wear.h.
  double wear_weight = 0.02;
};

// These matter only where persistent tensors stream from the disk (residency/streaming.h).
struct StreamingParameters {
  // The first choice is so good that its search gets only this share of the swapping work.
  double work_share = 0.4;
  // So many of the largest sizes are tried as that of the largest tensor that streams, each with
  // these multiples of it left free for loads under way.
  int64_t sizes = 4;
  std::array<double, 6> windows = {1, 2, 0.5, 1.5, 4, 0.25};
  // kChangePreference. A larger spread than this would outweigh what a tensor is worth.
  double largest_spread = 0.25;
  int64_t most_ahead = 4;
  // No other search follows if the plan is within the first share of the bound. If its disk reads
  // for the `busy` share of the step, the second will do, since the bound counts too small a
  // window.
  double near_bound = 0.005;
  double near_bound_if_busy = 0.08;
  double busy = 0.97;
};

struct RecomputeParameters {
  // With a smaller loss to stalls than this, no repeat could pay for itself.
  double least_stall = 2e-4;
  // If the bound proves a larger loss than this, repeats are tried before swapping alone, which is
  // then left out if it cannot win.
  double sure_stall = 0.1;

  // Shares of the budget that the repeats leave free. Room is cheaper to win by dropping values
  // than by swapping them, so a margin can cost less than placement loses without one. The next is
  // tried only if placement lost more than `placement_loss`, and it promises `least_margin_gain`.
  std::array<double, 4> margins = {0, 0.01, 0.04, 0.12};
  int64_t margins_tried = 4;
  double placement_loss = 0.002;
  double least_margin_gain = 0.001;

  // The weights of the link's time, against the ops', for which a cut through the step is tried.
  // Heavier ones repeat so much that the ops become the limit.
  std::array<double, 4> cut_weights = {0.1, 0.3, 0.5, 0.7};

  // The most ops that one chain looks at. Longer chains grow link by link, since the inputs of a
  // repeat have gaps that can be dropped in turn.
  int64_t ops_per_chain = 24;
  // An op with this many operands takes as long to look at as two with none.
  int64_t operands_per_op = 16;
  // A chain is useless if the inputs that it keeps alive take back all but this share of its room.
  double least_net_saving = 0.01;
  // An op that takes this many times as long as swapping its result out and in is not considered.
  double slowest_op = 2;
  // Each chain is built a second time with room this many times as dear, which makes it compute
  // its inputs again instead of keeping them. The better of the two counts.
  double dear_room_factor = 8;

  // How many workers descend. Descents differ only by their noise, so more would add little.
  int64_t descents = 2;
  double descent_noise = 0.05;
  // The share of the stalled time that one batch goes for. Prices are right only for the first
  // chain of a batch, so batches are as small as still lets the work cover the stalls so many
  // times over.
  double stall_coverage = 8;
  double least_batch_share = 0.08;
  double largest_batch_share = 0.5;
  // A descent makes this many batches even without work, so that an effort of zero recomputes.
  int64_t least_batches = 8;
  // It goes on through this many batches that gain nothing, since a stall may only shift at first.
  int64_t descent_patience = 12;
  // What is best swapped changes as values are dropped. If the work pays for enough batches, the
  // preference is therefore tuned again after every so many.
  int64_t retune_period = 8;
  double retune_from_batches = 64;
  double descent_retune_runs = 48;

  // One exchange takes ten to forty runs, so a round is a handful of them.
  Pace exchange_pace = {.runs_per_round = 100, .least_gain = 1e-4, .idle_share = 0.4};
  // An exchange tunes the preference, takes repeats back, or otherwise only adds some. A descent
  // is greedy and leaves repeats that later ones made needless, so taking back gets most.
  double retune_chance = 0.05;
  double take_back_chance = 0.7;
  double exchange_retune_runs = 24;
  int64_t take_back_octaves = 5;
  // Neighbouring repeats are often one chain, which only pays to take back whole.
  double neighbours_chance = 0.3;
  // Otherwise the repeats that cost most per byte go. Bytes count either all alike, or by the price
  // of room, with a floor that keeps repeats apart where nothing stalls.
  double priced_chance = 0.5;
  double unpriced_weight = 0.05;
  // Chains are added up to so many times, while the step shortens. Their ranks are blurred, or the
  // chains that were just taken back would return every time.
  int64_t additions = 3;
  double low_noise_chance = 0.5;
  double low_noise = 0.3;
  double highest_noise = 3;
  // Now and then an addition goes for a share of all stalls, not just for those that are new.
  double large_addition_chance = 0.3;
  double large_addition_share = 0.2;
};

struct PlacementParameters {
  // A plan that is this close to the timeline's step has lost nothing worth searching for.
  double close_enough = 2e-4;
  // If the whole graph fits, each first placement packs with this share of the placement work,
  // since what remains to be gained is a smaller arena.
  double fitting_pack_share = 0.125;
  // The share of their slack that ops use in the first placement. Halfway spreads the spare room
  // over both sides of a tight stretch. Variants draw theirs from the list.
  double first_delay = 0.5;
  std::array<double, 4> delays = {0.25, 0.5, 0.5, 0.75};

  // Each worker places at least one variant. Where the work pays for fewer, as on a very large
  // graph, only so many workers take part.
  int64_t least_workers = 2;
  // A variant mostly leaves a margin for fragmentation. How much it needs is not known, so margins
  // range from this share of the budget down over the octaves.
  double no_margin_chance = 0.3;
  double largest_margin = 0.125;
  int64_t margin_octaves = 7;
  // It mostly starts from the best evictions. Where tensors are few and large, others that are
  // just as good on the timeline may pack better.
  double best_evictions_chance = 0.6;
  // What it may spend on its evictions and on packing, as shares of a round's work. They are small
  // because many quick variants find more than a few thorough ones.
  double refine_share = 1.0 / 16;
  double most_refine_runs = 200;
  double pack_share = 1.0 / 6;
  // A cut at the peak wastes nothing where room is shortest; one at the boundary has few arcs.
  double cut_at_peak_chance = 0.6;
  // Offsets that were fixed for the pins always work, but free ones may fragment less.
  double fixed_pins_chance = 0.5;

  // When room is made, so many blocks on each side and so many events ahead are in view. Past the
  // given work the view narrows, which keeps planning linear in the length of the step.
  int64_t blocks_in_view = 2000;
  int64_t events_in_view = 12'000;
  int64_t full_view_work = 6'000'000;
  int64_t full_view_work_per_event = 20;
  int64_t narrowing = 32;
  // It also narrows while more tensors than this make way at once, as for a wide group.
  int64_t most_displaced_in_full_view = 16;
  // Only so many of the windows that are cheapest now are priced against later allocations.
  int64_t shortlist = 16;
  // A displaced tensor may displace smaller ones, to this depth. Each level multiplies the work.
  int64_t deepest_displacement = 2;
  // In moves: displacing a tensor that fits no hole, and so has to displace others in turn; and
  // displacing one at all, when the alternative is to wait for it.
  double cascade_cost = 4;
  double displacement_cost = 2;
  // Time that the schedule has to spare is not quite free, since others may need it too.
  double slack_price = 0.1;
};

// Where a few large tensors must fit around each other, placement is partly luck, and a plan for a
// smaller budget may be the faster one. Such a graph is quick to plan, so smaller budgets are
// tried.
struct SmallerBudgetParameters {
  // They are so many steps apart between the least budget and twice the peak, whatever was asked
  // for.
  int64_t steps = 64;
  // At an effort of one, as many are tried as this over the square of the count of ops and tensors.
  double work = 4e4;
  // A smaller budget must promise, and then give, a gain beyond rounding.
  double least_gain = 1e-6;
};

// These matter only where pins leave an op little room. They do not scale with the effort, so that
// the effort cannot decide whether the pins can be placed.
struct PinParameters {
  // Pack's effort for one op's operands, which is spent again and again, and for all pins at once.
  double op_pack_effort = 0.002;
  double pack_effort = 0.02;
  // The most pins and operands that the repair lays out before it reports that there is no plan.
  int64_t repair_work = 2'000'000;
  // A cluster is mostly put flush against other tensors, since a tight budget has no room for
  // holes. Any offset may be the only one that works, though.
  double any_offset_chance = 0.2;
  // Another cluster counts whole, or as just one pin, since clusters with holes may interleave.
  double whole_cluster_chance = 0.5;
  // A shift that crowds more ops is sometimes kept, to get out of a local minimum.
  double uphill_chance = 0.03;
};

struct SearchParameters {
  // A move that is off is still drawn, and then skipped for the price of one run. The other moves
  // so keep their chances.
  void SwitchOff(SearchMove move) { moves_off.set(static_cast<size_t>(move)); }
  bool IsOn(SearchMove move) const { return !moves_off.test(static_cast<size_t>(move)); }

  WorkParameters work;
  RoundParameters rounds;
  OrderParameters order;
  EvictionParameters eviction;
  StoreParameters stores;
  StreamingParameters streaming;
  RecomputeParameters recompute;
  PlacementParameters placement;
  SmallerBudgetParameters smaller_budgets;
  PinParameters pins;
  std::bitset<kSearchMoveNames.size()> moves_off;
};

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_PARAMETERS_H_
