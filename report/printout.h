// An answer in words and figures, kept apart from how it is shown: as a table, JSON or CSV.
//
//   Printout printout;
//   printout.AddBytes("peak_bytes", "peak", 1536, "at op 3");
//   printout.Table();  // peak  1.50 KiB  at op 3
//   printout.Json();   // {"peak_bytes": 1536}

#ifndef SPILLWAY_REPORT_PRINTOUT_H_
#define SPILLWAY_REPORT_PRINTOUT_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/bytes.h"
#include "nlohmann/json_fwd.hpp"

namespace spillway {

// A field has a key in JSON and a label in the table. An empty label keeps it out of the table,
// and an empty key out of JSON and CSV. A value may be absent. Notes appear only in the table.
class Printout {
 public:
  static constexpr size_t kRowsShown = 10;

  void AddText(std::string_view key, std::string_view label, std::string_view text);
  void AddFlag(std::string_view key, std::string_view label, bool flag);
  void AddCount(std::string_view key, std::string_view label, std::optional<int64_t> count);
  void AddBytes(std::string_view key, std::string_view label, std::optional<Bytes> bytes,
                std::string_view note = "");
  void AddTime(std::string_view key, std::string_view label, std::optional<double> microseconds,
               std::string_view note = "");
  // Shown as a percentage.
  void AddFraction(std::string_view key, std::string_view label, std::optional<double> fraction,
                   std::string_view note = "");

  void AddRate(std::string_view key, std::string_view label, double bytes_per_s);
  // Rows with the same fields. JSON has them all; the table shows the first few below the fields,
  // and then the lists that those rows have themselves.
  void AddList(std::string_view key, std::string_view label, const std::vector<Printout>& rows,
               size_t rows_shown = kRowsShown);

  std::string Table() const;
  std::string Json() const;
  // The rows of the first list that has any, under their keys. No cell is a formula or drives a
  // terminal.
  std::string Csv() const;

 private:
  struct List {
    size_t rows_shown = 0;
  };
  using Value = std::variant<std::nullptr_t, bool, int64_t, double, std::string, List>;

  struct Field {
    std::string key;
    Value value;
    std::string label;
    std::string text;  // The value as the table shows it.
    std::string note;
    std::vector<Printout> rows;  // Of a list.
  };

  void Add(std::string_view key, Value value, std::string_view label, std::string text,
           std::string_view note = "");
  void AddAbsent(std::string_view key, std::string_view label);

  std::vector<std::string> TableCells(std::string Field::* part) const;
  std::string ListTables() const;
  nlohmann::ordered_json ToJson() const;
  static std::string CsvText(const Value& value);

  std::vector<Field> fields_;
};

// "12.5%".
std::string FormatPercent(double fraction);

// The part over the whole, or zero if the whole is.
double Ratio(double part, double whole);

}  // namespace spillway

#endif  // SPILLWAY_REPORT_PRINTOUT_H_
