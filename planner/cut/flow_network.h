// A maximum flow from a source to a sink, by Dinic's method.

#ifndef SPILLWAY_PLANNER_CUT_FLOW_NETWORK_H_
#define SPILLWAY_PLANNER_CUT_FLOW_NETWORK_H_

#include <cstdint>
#include <vector>

namespace spillway {

class FlowNetwork {
 public:
  static constexpr int32_t kSource = 0;
  static constexpr int32_t kSink = 1;

  int32_t AddNode();
  // The capacity may be infinite, but not along a whole path.
  void AddEdge(int32_t from, int32_t to, double capacity);

  // No cut is smaller than the result. It is the smallest cut, unless so many visits of edges were
  // not enough to find that.
  double Push(int64_t visits);
  // After Push: whether the source can still reach the node. If the flow is the largest, these
  // nodes are one side of the smallest cut.
  bool IsReached(int32_t node) const { return levels_[node] != kNone; }

 private:
  static constexpr int32_t kNone = -1;

  // Edges come in pairs, of which the second runs backward.
  struct Edge {
    int32_t to = 0;
    int32_t next = kNone;
    double left = 0;
  };

  bool FindLevels();
  double PushAlongLevels();

  std::vector<Edge> edges_;
  std::vector<int32_t> first_edge_ = {kNone, kNone};
  std::vector<int32_t> levels_;
  int64_t visits_left_ = 0;
};

}  // namespace spillway

#endif  // SPILLWAY_PLANNER_CUT_FLOW_NETWORK_H_
