// The managed storages of one op, each once, in the order in which the op first names them.

#ifndef SPILLWAY_PYTORCH_OPERAND_LIST_H_
#define SPILLWAY_PYTORCH_OPERAND_LIST_H_

#include <c10/core/StorageImpl.h>
#include <c10/util/SmallVector.h>
#include <spillway/spillway.h>

#include <cstddef>

#include "pytorch/internals.h"

namespace spillway::pytorch {

struct Operand {
  Storage storage;
  bool read = false;
  bool written = false;
};

using OperandList = c10::SmallVector<Operand, 6>;

inline void AddOperand(OperandList& operands, c10::StorageImpl& storage, bool read, bool written) {
  for (Operand& operand : operands) {
    if (operand.storage.get() != &storage) continue;
    operand.read |= read;
    operand.written |= written;
    return;
  }
  operands.push_back({Retain(storage), read, written});
}

// Visits each storage with the address that the runtime has given it.
template <typename Visit>
void ForEachAddress(const OperandList& operands, const spillway_operands& given,
                    const Visit& visit) {
  size_t reads = 0;
  size_t writes = 0;
  for (const Operand& operand : operands) {
    visit(*operand.storage, operand.read ? given.reads[reads] : given.writes[writes]);
    reads += operand.read ? 1 : 0;
    writes += operand.written ? 1 : 0;
  }
}

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_OPERAND_LIST_H_
