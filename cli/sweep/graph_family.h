// The graphs that one file stands for. A graph file has one. An ONNX model has one for each value
// of a dimension and each card, whose rates give the op times.

#ifndef SPILLWAY_CLI_SWEEP_GRAPH_FAMILY_H_
#define SPILLWAY_CLI_SWEEP_GRAPH_FAMILY_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cli/graph_input.h"
#include "cli/sweep/sweep.h"
#include "importers/onnx.h"
#include "proto/graph.h"
#include "proto/hardware.h"

namespace spillway::cli {

class GraphFamily {
 public:
  // One dimension may have a list of values, as in "batch=8,16". Or else `searched` names one that
  // the flags leave unbound, for the caller to choose its values.
  static absl::StatusOr<GraphFamily> Read(const std::string& path, const OnnxFlags& flags,
                                          const std::optional<std::string>& searched);

  static GraphFamily Of(std::shared_ptr<const Graph> graph);

  // Those of the list. Without a list, one that is empty.
  const std::vector<std::optional<DimensionValue>>& values() const { return values_; }

  absl::StatusOr<std::shared_ptr<const Graph>> Get(const Hardware& hardware,
                                                   const std::optional<DimensionValue>& dimension);

 private:
  absl::Status BindDimensions(OnnxFlags flags);
  absl::Status CheckSearched(const std::string& name) const;

  std::vector<std::optional<DimensionValue>> values_ = {std::nullopt};
  std::shared_ptr<const Graph> fixed_;  // Either this or `model_` is set.
  std::optional<OnnxModel> model_;
  OnnxOptions options_;
  // By the dimension's value and the card's two rates.
  std::map<std::tuple<int64_t, double, double>, std::shared_ptr<const Graph>> imported_;
};

}  // namespace spillway::cli

#endif  // SPILLWAY_CLI_SWEEP_GRAPH_FAMILY_H_
