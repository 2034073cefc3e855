// Sizes and budgets as people type them: 8589934592, 8GiB, "8 GB", 1.5g, 8e9, 50% or card.

#ifndef SPILLWAY_ANALYSIS_SIZE_H_
#define SPILLWAY_ANALYSIS_SIZE_H_

#include <optional>
#include <string_view>
#include <variant>

#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "proto/hardware.h"

namespace spillway {

// In any letter case, GB is a power of 1000, while GiB, Gi and G are powers of 1024. A percentage
// is of `whole`, and is refused without one. Fractions of a byte are dropped.
absl::StatusOr<Bytes> ParseSize(std::string_view text, std::optional<Bytes> whole);

// Whether the word is a unit or "%", as the second half of an unquoted "8 GB" is.
bool IsSizeUnit(std::string_view word);

struct PercentOfPeak {
  long double percent = 0;
};
// All that the hardware's card can give.
struct WholeCard {};
// An amount of memory that may depend on the graph and the hardware that it is used for.
using Budget = std::variant<Bytes, PercentOfPeak, WholeCard>;

// A size, a percentage, or "card".
absl::StatusOr<Budget> ParseBudget(std::string_view text);
// A size or a percentage.
absl::StatusOr<Budget> ParseHostBudget(std::string_view text);

// Fails for a percentage without a peak, and for the card of hardware that is no preset.
absl::StatusOr<Bytes> BytesOf(const Budget& budget, const Hardware& hardware,
                              std::optional<Bytes> peak_bytes);

}  // namespace spillway

#endif  // SPILLWAY_ANALYSIS_SIZE_H_
