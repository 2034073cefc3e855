// What `inspect` says about a graph.

#ifndef SPILLWAY_CLI_COMMANDS_GRAPH_SUMMARY_H_
#define SPILLWAY_CLI_COMMANDS_GRAPH_SUMMARY_H_

#include "cli/report.h"
#include "proto/graph.h"

namespace spillway::cli {

// The graph has ops, as any from a file does.
Report SummarizeGraph(const Graph& graph);

}  // namespace spillway::cli

#endif  // SPILLWAY_CLI_COMMANDS_GRAPH_SUMMARY_H_
