// Rows of delimited text, as spreadsheets write and read them.

#ifndef SPILLWAY_BASE_CSV_H_
#define SPILLWAY_BASE_CSV_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace spillway {

inline constexpr size_t kMaxCsvColumns = 1000;

// Lines end in LF, CRLF or CR. Spaces around a cell are dropped, but not those within its quotes.
class CsvReader {
 public:
  CsvReader(std::string_view text, char delimiter, int64_t first_line = 1)
      : rest_(text), delimiter_(delimiter), line_(first_line) {}

  bool done() const { return rest_.empty(); }
  // The line on which the next row begins.
  int64_t line() const { return line_; }

  // Leaves out the empty cells at the row's end, so a blank row has none.
  absl::StatusOr<std::vector<std::string>> NextRow();

 private:
  absl::StatusOr<std::string> NextCell();
  void SkipSpaces();

  std::string_view rest_;
  char delimiter_;
  int64_t line_;
};

// Removes the first line and its ending from `text`, and returns the line.
std::string_view TakeLine(std::string_view& text);

// A cell of a comma-separated file. Text that a spreadsheet would run as a formula gets a leading
// apostrophe.
std::string CsvCell(std::string_view text);

}  // namespace spillway

#endif  // SPILLWAY_BASE_CSV_H_
