#include "base/csv.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/status_macros.h"

namespace spillway {

absl::StatusOr<std::vector<std::string>> CsvReader::NextRow() {
  std::vector<std::string> cells;
  size_t column = 0;
  do {
    SPILLWAY_ASSIGN_OR_RETURN(std::string cell, NextCell());
    ++column;
    if (cell.empty()) continue;
    if (column > kMaxCsvColumns) {
      return absl::InvalidArgumentError(absl::StrCat("more than ", kMaxCsvColumns, " columns"));
    }
    cells.resize(column);
    cells.back() = std::move(cell);
  } while (absl::ConsumePrefix(&rest_, std::string_view(&delimiter_, 1)));
  if (!TakeLine(rest_).empty()) return absl::InvalidArgumentError("text follows a closing quote");
  ++line_;
  return cells;
}

absl::StatusOr<std::string> CsvReader::NextCell() {
  SkipSpaces();
  if (!absl::ConsumePrefix(&rest_, "\"")) {
    const std::array ends = {delimiter_, '\r', '\n'};
    const std::string_view cell(rest_.begin(), std::ranges::find_first_of(rest_, ends));
    rest_.remove_prefix(cell.size());
    return std::string(absl::StripTrailingAsciiWhitespace(cell));
  }
  std::string cell;
  for (bool doubled = true; doubled;) {
    const size_t quote = rest_.find('"');
    if (quote == std::string_view::npos) {
      return absl::InvalidArgumentError("a quote is never closed");
    }
    cell += rest_.substr(0, quote);
    rest_.remove_prefix(quote + 1);
    doubled = absl::ConsumePrefix(&rest_, "\"");
    if (doubled) cell += '"';
  }
  line_ += std::ranges::count(cell, '\n');
  SkipSpaces();
  return cell;
}

void CsvReader::SkipSpaces() {
  while (!done() && rest_.front() != delimiter_ && absl::ascii_isblank(rest_.front())) {
    rest_.remove_prefix(1);
  }
}

std::string_view TakeLine(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  absl::ConsumePrefix(&text, "\r");
  absl::ConsumePrefix(&text, "\n");
  return line;
}

std::string CsvCell(std::string_view text) {
  const std::string_view trimmed = absl::StripAsciiWhitespace(text);
  double number = 0;
  const bool formula =
      !trimmed.empty() && absl::StrContains("=+-@", trimmed[0]) && !absl::SimpleAtod(text, &number);
  std::string cell = absl::StrCat(formula ? "'" : "", text);
  // Semicolons and tabs too, since a spreadsheet may be set to split at them.
  if (trimmed == text && text.find_first_of("\",;\t\r\n") == std::string_view::npos) return cell;
  return absl::StrCat("\"", absl::StrReplaceAll(cell, {{"\"", "\"\""}}), "\"");
}

}  // namespace spillway
