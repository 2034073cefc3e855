// What a ManagedTensor points to, and the checks on tensors that an executor passes in.

#ifndef SPILLWAY_OFFLOAD_MANAGED_HANDLE_H_
#define SPILLWAY_OFFLOAD_MANAGED_HANDLE_H_

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "base/status_macros.h"
#include "offload/engine/engine.h"
#include "offload/managed_tensor.h"
#include "offload/table/entry.h"
#include "proto/graph.h"

namespace spillway::offload {

struct Handle {
  Handle(std::shared_ptr<Engine> owner, std::shared_ptr<Entry> row)
      : engine(std::move(owner)), entry(std::move(row)) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() { engine->Release(entry); }

  static const std::shared_ptr<Handle>& Of(const ManagedTensor& tensor) { return tensor.handle_; }
  static ManagedTensor Wrap(std::shared_ptr<Handle> handle) {
    ManagedTensor tensor;
    tensor.handle_ = std::move(handle);
    return tensor;
  }

  const std::shared_ptr<Engine> engine;
  const std::shared_ptr<Entry> entry;
};

inline const std::shared_ptr<Entry>& EntryOf(const ManagedTensor& tensor) {
  return Handle::Of(tensor)->entry;
}

// The operands of an op or a lease, as the executor gave them.
struct HandleOperands {
  std::span<const ManagedTensor> reads;
  std::span<const ManagedTensor> writes;
  std::span<const TensorGroup> groups;
};

[[gnu::cold]] absl::Status NotOwnedError(const ManagedTensor& tensor);
absl::Status CheckGroups(const Engine& engine, const HandleOperands& operands);

// InvalidArgument for an empty handle, or one of another engine.
inline absl::Status CheckOwned(const Engine& engine, std::span<const ManagedTensor> tensors) {
  for (const ManagedTensor& tensor : tensors) {
    if (!tensor || Handle::Of(tensor)->engine.get() != &engine) return NotOwnedError(tensor);
  }
  return absl::OkStatus();
}

// The same, and for an ill-formed group.
inline absl::Status CheckOperands(const Engine& engine, const HandleOperands& operands) {
  SPILLWAY_RETURN_IF_ERROR(CheckOwned(engine, operands.reads));
  SPILLWAY_RETURN_IF_ERROR(CheckOwned(engine, operands.writes));
  if (operands.groups.empty()) [[likely]]
    return absl::OkStatus();
  return CheckGroups(engine, operands);
}

// Gives the op these operands, which `id_of` numbers.
template <typename IdOf>
void SetOperands(Op& op, const HandleOperands& operands, IdOf id_of) {
  const auto number = [&](std::span<const ManagedTensor> tensors, std::vector<TensorId>& ids) {
    ids.clear();
    for (const ManagedTensor& tensor : tensors) ids.push_back(id_of(EntryOf(tensor)));
  };
  number(operands.reads, op.reads);
  number(operands.writes, op.writes);
  op.contiguous.clear();
  for (const TensorGroup& group : operands.groups) [[unlikely]] {
    if (group.tensors.empty()) continue;
    op.contiguous.push_back({.padded_bytes = group.padded_bytes});
    number(group.tensors, op.contiguous.back().tensors);
  }
}

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_MANAGED_HANDLE_H_
