// A graph's summary as a table.

#ifndef SPILLWAY_REPORT_GRAPH_TABLE_H_
#define SPILLWAY_REPORT_GRAPH_TABLE_H_

#include "proto/graph.h"
#include "report/printout.h"

namespace spillway {

// The graph has ops, as any from a file does.
Printout TabulateGraph(const Graph& graph);

}  // namespace spillway

#endif  // SPILLWAY_REPORT_GRAPH_TABLE_H_
