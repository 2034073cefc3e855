#include "offload/engine/translation.h"

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

namespace spillway::offload {

Translation::Translation(std::shared_ptr<const Graph> graph, const Plan* plan)
    : given_(std::move(graph)),
      running_(given_),
      planned_order_(plan != nullptr ? OrderOf(*plan) : GraphOrder(*given_)) {
  if (plan != nullptr && plan->slicing) {
    sliced_ = Slice(*given_, *plan->slicing).value();
    running_ = std::make_shared<const Graph>(std::move(sliced_->graph));
  }
  if (MovesOps(planned_order_))
    running_ = std::make_shared<const Graph>(Reordered(*running_, planned_order_));
  for (const OpIndex op : planned_order_) order_.Add(sliced_ ? sliced_->slices[op].op : op);
}

std::vector<TensorId> Translation::PiecesOf(TensorId tensor) const {
  return sliced_ ? sliced_->pieces[tensor] : std::vector{tensor};
}

Operands Translation::ForExecutor(Operands operands, std::vector<void*>& buffer) const {
  const OpIndex place = std::exchange(operands.op, order_[operands.op]);
  if (!sliced_) return operands;
  const OpSlice& slice = sliced_->slices[planned_order_[place]];
  const Op& op = given_->ops[slice.op];
  buffer.assign(operands.reads.begin(), operands.reads.begin() + std::ssize(op.reads));
  for (size_t read = 0; read < slice.read_offsets.size(); ++read) {
    buffer[read] = static_cast<std::byte*>(buffer[read]) + slice.read_offsets[read];
  }
  operands.reads = buffer;
  operands.writes = operands.writes.first(op.writes.size());
  operands.first_row = slice.first_row;
  operands.row_count = slice.row_count;
  return operands;
}

}  // namespace spillway::offload
