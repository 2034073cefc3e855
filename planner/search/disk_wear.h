// What a step's writes to the disk cost beyond its time, so that of two plans that are about as
// fast the one that writes less wins.
//
// The cost grows as the square root of the bytes. A step that could do without writing then pays
// clearly for its first few, and one that must write all the time gives up little speed for fewer.

#ifndef SPILLWAY_PLANNER_SEARCH_DISK_WEAR_H_
#define SPILLWAY_PLANNER_SEARCH_DISK_WEAR_H_

#include "planner/search/parameters.h"
#include "proto/graph.h"
#include "proto/hardware.h"
#include "proto/plan.h"

namespace spillway::search {

class DiskWear {
 public:
  DiskWear(const Hardware& hardware, const StoreParameters& parameters)
      : hardware_(hardware), weight_(parameters.wear_weight) {}

  void AddWrite(const Tensor& tensor);
  // The plan counts tensors as the graph does.
  void AddWrites(const Graph& graph, const Plan& plan);

  // Exactly zero if nothing is written.
  double CostUs(double step_us) const;

 private:
  const Hardware& hardware_;
  double weight_;
  double writing_us_ = 0;
  double reading_back_us_ = 0;  // Of outputs, for which the executor waits after the step.
};

}  // namespace spillway::search

#endif  // SPILLWAY_PLANNER_SEARCH_DISK_WEAR_H_
