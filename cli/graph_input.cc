#include "cli/graph_input.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "importers/onnx.h"
#include "proto/file.h"
#include "proto/graph.h"
#include "proto/hardware.h"
#include "proto/io.h"

namespace spillway::cli {
namespace {

absl::Status Refuse(std::string_view flag, std::string_view text, std::string_view cause) {
  return absl::InvalidArgumentError(absl::StrCat(flag, ": '", Printable(text), "' ", cause));
}

// A name may hold any character, so the value is what follows the last equals sign.
absl::StatusOr<std::map<std::string, std::string>> ByName(std::string_view flag,
                                                          const std::vector<std::string>& entries) {
  std::map<std::string, std::string> values;
  for (const std::string_view entry : entries) {
    const size_t equals = entry.rfind('=');
    if (equals == std::string_view::npos) return Refuse(flag, entry, "is not NAME=VALUE");
    const std::string_view name = absl::StripAsciiWhitespace(entry.substr(0, equals));
    if (!values.emplace(name, entry.substr(equals + 1)).second) {
      return Refuse(flag, name, "is given twice");
    }
  }
  return values;
}

// Also takes several in one, as in "batch=8,sequence=512".
absl::StatusOr<std::map<std::string, int64_t>> CountsByName(std::string_view flag,
                                                            const std::vector<std::string>& typed) {
  std::vector<std::string> entries;
  for (const std::string& entry : typed) {
    std::vector<std::string> parts = {entry};
    if (std::ranges::count(entry, '=') > 1) parts = absl::StrSplit(entry, ',');
    entries.insert(entries.end(), parts.begin(), parts.end());
  }
  SPILLWAY_ASSIGN_OR_RETURN(const auto texts, ByName(flag, entries));
  std::map<std::string, int64_t> counts;
  for (const auto& [name, text] : texts) {
    if (!absl::SimpleAtoi(text, &counts[name]) || counts[name] < 0) {
      return Refuse(flag, absl::StrCat(name, "=", text), "needs a whole number, zero or more");
    }
  }
  return counts;
}

}  // namespace

absl::StatusOr<OnnxOptions> ToOnnxOptions(const OnnxFlags& flags, const Hardware& hardware) {
  OnnxOptions options{.hardware = hardware, .share_views = !flags.copy_views};
  SPILLWAY_ASSIGN_OR_RETURN(options.dims, CountsByName("--dim", flags.dims));
  SPILLWAY_ASSIGN_OR_RETURN(options.shapes, ByName("--shape", flags.shapes));
  SPILLWAY_ASSIGN_OR_RETURN(options.trips, CountsByName("--trips", flags.trips));
  return options;
}

absl::StatusOr<Graph> LoadGraph(const std::string& path, const OnnxFlags& flags,
                                const Hardware& hardware) {
  if (IsOnnxPath(path)) {
    SPILLWAY_ASSIGN_OR_RETURN(const OnnxOptions options, ToOnnxOptions(flags, hardware));
    SPILLWAY_ASSIGN_OR_RETURN(const OnnxModel model, OnnxModel::Read(path));
    return model.ToGraph(options);
  }
  if (flags.empty()) return ReadGraph(path);
  return InFile(path, absl::InvalidArgumentError("--dim, --shape, --trips and --copy-views are for "
                                                 ".onnx files; a graph's sizes are fixed"));
}

}  // namespace spillway::cli
