#include "planner/cut/flow_network.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

namespace spillway {

int32_t FlowNetwork::AddNode() {
  first_edge_.push_back(kNone);
  return static_cast<int32_t>(first_edge_.size()) - 1;
}

void FlowNetwork::AddEdge(int32_t from, int32_t to, double capacity) {
  const auto edge = static_cast<int32_t>(edges_.size());
  edges_.push_back({to, std::exchange(first_edge_[from], edge), capacity});
  edges_.push_back({from, std::exchange(first_edge_[to], edge + 1), 0});
}

double FlowNetwork::Push(int64_t visits) {
  visits_left_ = visits;
  double flow = 0;
  while (FindLevels() && visits_left_ > 0) flow += PushAlongLevels();
  return flow;
}

bool FlowNetwork::FindLevels() {
  levels_.assign(first_edge_.size(), kNone);
  levels_[kSource] = 0;
  std::vector<int32_t> reached = {kSource};
  for (size_t next = 0; next < reached.size() && levels_[kSink] == kNone; ++next) {
    const int32_t node = reached[next];
    for (int32_t edge = first_edge_[node]; edge != kNone; edge = edges_[edge].next) {
      --visits_left_;
      const int32_t to = edges_[edge].to;
      if (edges_[edge].left <= 0 || levels_[to] != kNone) continue;
      levels_[to] = levels_[node] + 1;
      reached.push_back(to);
    }
  }
  return levels_[kSink] != kNone;
}

double FlowNetwork::PushAlongLevels() {
  std::vector<int32_t> untried = first_edge_;
  std::vector<int32_t> path;
  double flow = 0;
  for (; visits_left_ > 0; --visits_left_) {
    const int32_t node = path.empty() ? kSource : edges_[path.back()].to;
    if (node == kSink) {
      double least = std::numeric_limits<double>::infinity();
      for (const int32_t edge : path) least = std::min(least, edges_[edge].left);
      for (const int32_t edge : path) {
        edges_[edge].left -= least;
        edges_[edge ^ 1].left += least;
      }
      flow += least;
      path.clear();
    } else if (int32_t& edge = untried[node]; edge == kNone) {
      if (path.empty()) break;
      levels_[node] = kNone;
      path.pop_back();
    } else if (edges_[edge].left > 0 && levels_[edges_[edge].to] == levels_[node] + 1) {
      path.push_back(edge);
    } else {
      edge = edges_[edge].next;
    }
  }
  return flow;
}

}  // namespace spillway
