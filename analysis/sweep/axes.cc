#include "analysis/sweep/axes.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "analysis/hardware_names.h"
#include "analysis/size.h"
#include "analysis/sweep/request.h"
#include "analysis/sweep/sweep.h"
#include "base/option_error.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace spillway {
namespace {

// Zero is zero in any unit.
bool LacksUnit(std::string_view size) {
  double number = 0;
  return absl::SimpleAtod(size, &number) && number > 0 && number < kKiB;
}

absl::Status MissingUnit(Option option, std::string_view list) {
  return InvalidOption(option, "each size in '", Printable(list),
                       "' needs its own unit, as in 8GiB,16GiB or 20%..80%");
}

absl::StatusOr<std::vector<std::string>> SplitSizes(Option option, std::string_view list) {
  SPILLWAY_ASSIGN_OR_RETURN(std::vector<std::string> items, SplitList(option, list));
  if (items.size() > 1 && std::ranges::any_of(items, LacksUnit)) return MissingUnit(option, list);
  return items;
}

absl::StatusOr<BudgetRange> ParseBudgetRange(std::string_view item) {
  const size_t dots = item.find("..");
  const std::string_view first = absl::StripAsciiWhitespace(item.substr(0, dots));
  BudgetRange range;
  SPILLWAY_ASSIGN_OR_RETURN(range.from, ParseBudget(first));
  if (dots == std::string_view::npos) return range;
  const std::string_view last = absl::StripAsciiWhitespace(item.substr(dots + 2));
  if (LacksUnit(first) || LacksUnit(last)) return MissingUnit(Option::kBudget, item);
  SPILLWAY_ASSIGN_OR_RETURN(range.to, ParseBudget(last));
  return range;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> SplitList(Option option, std::string_view list) {
  std::vector<std::string> items;
  for (const std::string_view part :
       absl::StrSplit(list, absl::ByAnyChar(",\n"), absl::SkipWhitespace())) {
    const std::string_view item = absl::StripAsciiWhitespace(part);
    if (!absl::c_linear_search(items, item)) items.emplace_back(item);
    SPILLWAY_RETURN_IF_ERROR(CheckPointCount(items.size()));
  }
  if (items.empty()) return InvalidOption(option, "the list is empty");
  return items;
}

absl::StatusOr<std::vector<BudgetRange>> ParseBudgets(std::string_view list) {
  SPILLWAY_ASSIGN_OR_RETURN(const auto items, SplitSizes(Option::kBudget, list));
  std::vector<BudgetRange> ranges;
  for (const std::string& item : items) {
    SPILLWAY_ASSIGN_OR_RETURN(ranges.emplace_back(), ParseBudgetRange(item));
  }
  return ranges;
}

absl::StatusOr<std::vector<std::optional<Budget>>> ParseHostBudgets(std::string_view list) {
  SPILLWAY_ASSIGN_OR_RETURN(const auto items, SplitSizes(Option::kHostBudget, list));
  std::vector<std::optional<Budget>> budgets;
  for (const std::string& item : items) {
    std::optional<Budget>& budget = budgets.emplace_back();
    if (absl::EqualsIgnoreCase(item, "unlimited")) continue;
    SPILLWAY_ASSIGN_OR_RETURN(budget, ParseHostBudget(item));
  }
  return budgets;
}

absl::StatusOr<std::vector<Hardware>> OverLinks(const std::vector<Hardware>& machines,
                                                std::string_view list) {
  SPILLWAY_ASSIGN_OR_RETURN(const auto links, SplitList(Option::kLinks, list));
  SPILLWAY_RETURN_IF_ERROR(CheckPointCount(machines.size() * links.size()));
  std::vector<Hardware> linked;
  for (const Hardware& machine : machines) {
    for (const std::string& link : links) {
      SPILLWAY_ASSIGN_OR_RETURN(linked.emplace_back(),
                                ForOption(Option::kLinks, OverLink(machine, link)));
    }
  }
  return linked;
}

absl::StatusOr<double> ParseSlowdown(std::string_view text) {
  const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  std::string_view digits = lower;
  const bool percent = absl::ConsumeSuffix(&digits, "%");
  const bool factor = !percent && absl::ConsumeSuffix(&digits, "x");
  // Without a unit, 0.5 could be half a percent or fifty.
  if (double number = 0; absl::SimpleAtod(digits, &number) && (percent || factor || number == 0)) {
    const double slowdown = factor ? number - 1 : number / 100;
    if (std::isfinite(slowdown) && slowdown >= 0) return slowdown;
  }
  return InvalidOption(Option::kMaxSlowdown, "'", Printable(text),
                       "' is neither a percentage from 0%, such as 10%, nor a factor from 1x");
}

}  // namespace spillway
