// A graph from a file: a graph file, or an ONNX model with the values that complete it.

#ifndef SPILLWAY_ANALYSIS_GRAPH_INPUT_H_
#define SPILLWAY_ANALYSIS_GRAPH_INPUT_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/option_error.h"
#include "importers/onnx.h"
#include "proto/graph.h"
#include "proto/hardware.h"

namespace spillway {

// What completes an ONNX model, as the command and C take it: each entry is NAME=VALUE.
struct OnnxEntries {
  std::vector<std::string> dims;
  std::vector<std::string> shapes;
  std::vector<std::string> trips;
  bool copy_views = false;
};

absl::StatusOr<OnnxOptions> ToOnnxOptions(const OnnxEntries& entries, const Hardware& hardware);

// The options' hardware gives an ONNX model its op times. Any other file has its own times and
// sizes, and is refused if the options would change them.
absl::StatusOr<std::shared_ptr<const Graph>> LoadGraph(const std::string& path,
                                                       const OnnxOptions& options);

// The error for an option that only an ONNX model can follow.
absl::Status SizesAreFixed(Option option);
// Fails with that error unless the options leave a graph as it is.
absl::Status CheckSuitsFixedGraph(const OnnxOptions& options);

}  // namespace spillway

#endif  // SPILLWAY_ANALYSIS_GRAPH_INPUT_H_
