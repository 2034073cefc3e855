// The kinds of change that the search tries on its best solution so far. Each can be switched off
// (parameters.h), and each is counted (statistics.h).

#ifndef SPILLWAY_PLANNER_SEARCH_MOVES_H_
#define SPILLWAY_PLANNER_SEARCH_MOVES_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace spillway::search {

enum class SearchMove : uint8_t {
  // On the evictions of one sequence.
  kChangePreference,  // Applies Belady's rule again, with other ranks.
  kEvictAtStall,      // Evicts gaps where a stall is short of room.
  kKeepAtStall,       // Keeps gaps whose copies make up a stall, and evicts others instead.

  // On the sequence.
  kRepeatAcrossCut,   // Replaces all repeats by those of a cheapest cut through the step.
  kAddBatch,          // Adds the cheapest chains for a share of the stalled time.
  kRetunePreference,  // Looks for ranks that suit the repeats better.
  kTakeBackRepeats,   // Removes a few repeats.
  kReplaceRepeats,    // Adds chains in place of repeats that were removed.
  kAddRepeats,        // Adds a few chains.

  // On the placement.
  kPlaceAgain,           // Places the same evictions with other options.
  kPlaceWithMargin,      // Evicts more first, to leave room for fragmentation.
  kPlaceOtherEvictions,  // Chooses the evictions afresh first.
};

inline constexpr auto kSearchMoveNames = std::to_array<std::string_view>(
    {"change_preference", "evict_at_stall", "keep_at_stall", "repeat_across_cut", "add_batch",
     "retune_preference", "take_back_repeats", "replace_repeats", "add_repeats", "place_again",
     "place_with_margin", "place_other_evictions"});
static_assert(kSearchMoveNames.size() == static_cast<size_t>(SearchMove::kPlaceOtherEvictions) + 1);

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_MOVES_H_
