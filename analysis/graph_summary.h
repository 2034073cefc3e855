// How much memory and time a graph wants, and what takes that memory.

#ifndef SPILLWAY_ANALYSIS_GRAPH_SUMMARY_H_
#define SPILLWAY_ANALYSIS_GRAPH_SUMMARY_H_

#include <map>
#include <string>

#include "base/bytes.h"
#include "planner/check/footprint.h"
#include "proto/graph.h"

namespace spillway {

struct GraphSummary {
  std::string fingerprint;
  double compute_us = 0;
  Footprint peak;
  Footprint least_budget;
  // Of the tensors that are live at the peak. Kinds that take nothing are left out.
  std::map<TensorKind, Bytes> peak_by_kind;
};

GraphSummary Summarize(const Graph& graph);

}  // namespace spillway

#endif  // SPILLWAY_ANALYSIS_GRAPH_SUMMARY_H_
