// Owns the addresses that Operands point to.

#ifndef SPILLWAY_OFFLOAD_POLICY_OPERAND_BUFFER_H_
#define SPILLWAY_OFFLOAD_POLICY_OPERAND_BUFFER_H_

#include <span>
#include <vector>

#include "memory/device.h"
#include "offload/operands.h"
#include "offload/table/table.h"
#include "proto/graph.h"

namespace spillway::offload {

class OperandBuffer {
 public:
  // `entry_of` gives each operand's entry, which is on the device. Valid until the next call.
  template <typename EntryOf>
  Operands Fill(const Table& table, const Op& op, EntryOf entry_of, Operands operands) {
    addresses_.clear();
    for (const TensorId id : op.reads) addresses_.push_back(table.Address(*entry_of(id)->range()));
    for (const TensorId id : op.writes) addresses_.push_back(table.Address(*entry_of(id)->range()));
    operands.reads = std::span(addresses_).first(op.reads.size());
    operands.writes = std::span(addresses_).subspan(op.reads.size());
    return operands;
  }

 private:
  std::vector<void*> addresses_;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_POLICY_OPERAND_BUFFER_H_
