// The GRAPH of every command: a graph file, or an ONNX model with the flags that complete it.

#ifndef SPILLWAY_CLI_GRAPH_INPUT_H_
#define SPILLWAY_CLI_GRAPH_INPUT_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "importers/onnx.h"
#include "proto/graph.h"
#include "proto/hardware.h"

namespace spillway::cli {

// As typed: each entry is NAME=VALUE.
struct OnnxFlags {
  std::vector<std::string> dims;
  std::vector<std::string> shapes;
  std::vector<std::string> trips;
  bool copy_views = false;

  bool empty() const { return dims.empty() && shapes.empty() && trips.empty() && !copy_views; }
};

absl::StatusOr<OnnxOptions> ToOnnxOptions(const OnnxFlags& flags, const Hardware& hardware);

// The hardware gives an ONNX model its op times. Any other file has its own, and takes no flags.
absl::StatusOr<Graph> LoadGraph(const std::string& path, const OnnxFlags& flags,
                                const Hardware& hardware);

}  // namespace spillway::cli

#endif  // SPILLWAY_CLI_GRAPH_INPUT_H_
