#include "cli/sweep/graph_family.h"

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "cli/graph_input.h"
#include "cli/sweep/axes.h"
#include "cli/sweep/sweep.h"
#include "importers/onnx.h"
#include "proto/graph.h"
#include "proto/hardware.h"

namespace spillway::cli {
namespace {

// "batch=8,16,sequence=64" gives batch the list "8,16," and sequence "64,".
absl::StatusOr<std::map<std::string, std::string>> ListsByName(
    const std::vector<std::string>& entries) {
  std::map<std::string, std::string> lists;
  for (const std::string& entry : entries) {
    std::string* list = nullptr;
    for (std::string_view part : absl::StrSplit(entry, ',')) {
      if (const size_t equals = part.rfind('='); equals != std::string_view::npos) {
        list = &lists[std::string(absl::StripAsciiWhitespace(part.substr(0, equals)))];
        part.remove_prefix(equals + 1);
      }
      if (list == nullptr) {
        return absl::InvalidArgumentError(
            absl::StrCat("--dim: '", Printable(entry), "' is not NAME=VALUE or NAME=VALUE,VALUE"));
      }
      absl::StrAppend(list, part, ",");
    }
  }
  return lists;
}

}  // namespace

absl::StatusOr<GraphFamily> GraphFamily::Read(const std::string& path, const OnnxFlags& flags,
                                              const std::optional<std::string>& searched) {
  if (!IsOnnxPath(path)) {
    if (searched) {
      return absl::InvalidArgumentError("--largest is for .onnx files; a graph's sizes are fixed");
    }
    SPILLWAY_ASSIGN_OR_RETURN(Graph graph, LoadGraph(path, flags, Hardware()));
    return Of(std::make_shared<const Graph>(std::move(graph)));
  }
  GraphFamily family;
  SPILLWAY_RETURN_IF_ERROR(family.BindDimensions(flags));
  SPILLWAY_ASSIGN_OR_RETURN(family.model_, OnnxModel::Read(path));
  if (searched) SPILLWAY_RETURN_IF_ERROR(family.CheckSearched(*searched));
  return family;
}

GraphFamily GraphFamily::Of(std::shared_ptr<const Graph> graph) {
  GraphFamily family;
  family.fixed_ = std::move(graph);
  return family;
}

absl::Status GraphFamily::BindDimensions(OnnxFlags flags) {
  SPILLWAY_ASSIGN_OR_RETURN(const auto lists, ListsByName(std::exchange(flags.dims, {})));
  SPILLWAY_ASSIGN_OR_RETURN(options_, ToOnnxOptions(flags, Hardware()));
  for (const auto& [name, list] : lists) {
    SPILLWAY_ASSIGN_OR_RETURN(const std::vector<std::string> texts, SplitList("--dim", list));
    std::vector<std::optional<DimensionValue>> values;
    for (const std::string& text : texts) {
      SPILLWAY_ASSIGN_OR_RETURN(const OnnxOptions one,
                                ToOnnxOptions({.dims = {absl::StrCat(name, "=", text)}}, {}));
      options_.dims[name] = one.dims.begin()->second;
      values.emplace_back(DimensionValue{name, options_.dims[name]});
    }
    if (values.size() == 1) continue;
    if (values_.front()) {
      return absl::InvalidArgumentError(
          absl::StrCat("--dim: only one dimension may have several values, but both '",
                       Printable(values_.front()->name), "' and '", Printable(name), "' do"));
    }
    values_ = std::move(values);
  }
  return absl::OkStatus();
}

absl::Status GraphFamily::CheckSearched(const std::string& name) const {
  const std::vector<std::string>& names = model_->dimension_names();
  if (!absl::c_linear_search(names, name)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--largest: the model has no dimension '", Printable(name), "'; it has ",
        names.empty() ? "none that is dynamic" : Printable(absl::StrJoin(names, ", "))));
  }
  if (options_.dims.contains(name) || values_.front()) {
    return absl::InvalidArgumentError(
        absl::StrCat("--largest chooses '", Printable(name),
                     "', so --dim gives one value to each of the others"));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const Graph>> GraphFamily::Get(
    const Hardware& hardware, const std::optional<DimensionValue>& dimension) {
  if (fixed_) return fixed_;
  std::shared_ptr<const Graph>& cached = imported_[{
      dimension ? dimension->value : 0, hardware.flops_per_s, hardware.memory_bytes_per_s}];
  if (cached) return cached;
  options_.hardware = hardware;
  if (dimension) options_.dims[dimension->name] = dimension->value;
  SPILLWAY_ASSIGN_OR_RETURN(Graph graph, model_->ToGraph(options_));
  cached = std::make_shared<const Graph>(std::move(graph));
  return cached;
}

}  // namespace spillway::cli
