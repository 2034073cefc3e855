#include "pytorch/chain.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "pytorch/block.h"
#include "pytorch/session.h"
#include "pytorch/twins.h"

namespace spillway::pytorch {
namespace {

// This part of the budget is left for rounding and for kernels' workspace.
constexpr size_t kSparePartsInBudget = 16;
// A longer chain would keep more of its matrices in pieces than it saves.
constexpr size_t kMostOpsInChain = 8;

// Visits each tensor among the arguments of a row-wise op, with its position.
template <typename Visit>
void ForEachTwin(const DeferredOp& op, const Visit& visit) {
  for (const size_t position : op.op->tensor_positions()) {
    ForEachTensor(op.arguments[position], [&](const at::Tensor& twin) { visit(position, twin); });
  }
}

// `count` rows, from the storage's row `first` on. The axes stay, since a `dim` may name the last.
at::Tensor RowsIn(const at::Tensor& matrix, Storage storage, int64_t first, int64_t count) {
  c10::DimVector sizes(matrix.dim(), 1);
  sizes[sizes.size() - 2] = count;
  sizes.back() = matrix.size(-1);
  at::Tensor rows = ShapedLike(matrix, std::move(storage));
  rows.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  rows.unsafeGetTensorImpl()->set_storage_offset(first * sizes.back());
  return rows;
}

class SlicedChain {
 public:
  SlicedChain(Session& session, std::span<DeferredOp* const> ops,
              c10::function_ref<bool(const c10::StorageImpl&)> needed_later);

  bool IsWorthIt() const;
  // They refer to it.
  Tasks MakeTasks();

 private:
  struct Matrix {
    Storage storage() const { return Retain(*StorageOf(twin)); }
    size_t bytes() const { return twin.nbytes(); }
    bool only_passes() const { return made && !needed_later; }
    bool is_joined_last() const { return made && needed_later && !whole; }

    at::Tensor twin;
    bool made = false;
    bool needed_later = false;
    bool whole = false;
    size_t last_op = 0;
    std::vector<Storage> pieces;  // For each slice, unless it is whole.
  };

  size_t room() const { return budget() - (budget() / kSparePartsInBudget); }
  size_t budget() const { return session_.budget_bytes(); }
  int64_t FirstRow(size_t slice) const { return static_cast<int64_t>(slice) * rows_.in_slice(); }
  int64_t RowCount(size_t slice) const {
    return std::min(rows_.in_slice(), rows_.count - FirstRow(slice));
  }
  Matrix* Find(const at::Tensor& twin);
  at::Tensor InWhole(const Matrix& matrix, size_t slice) const {
    return RowsIn(matrix.twin, matrix.storage(), FirstRow(slice), RowCount(slice));
  }
  c10::IValue RunHelper(const char* name, const char* overload, c10::Stack stack);
  void CopyOut(Matrix& matrix, size_t slice);
  void Allocate(const Matrix& matrix);
  void CopyIn(const Matrix& matrix, size_t slice);
  void DropIfUnneeded(const Matrix& matrix) const;
  at::Tensor SliceOf(const DeferredOp& op, size_t position, const at::Tensor& twin, size_t slice);
  void RunSlice(const DeferredOp& op, size_t slice);
  void EndSlice(size_t place, size_t slice);

  Session& session_;
  const std::span<DeferredOp* const> ops_;
  const Rows rows_ = *ops_.front()->terms.rows;
  const size_t slices_ = (rows_.count + rows_.in_slice() - 1) / rows_.in_slice();
  std::vector<Matrix> matrices_;
};

SlicedChain::SlicedChain(Session& session, std::span<DeferredOp* const> ops,
                         c10::function_ref<bool(const c10::StorageImpl&)> needed_later)
    : session_(session), ops_(ops) {
  size_t taken = 0;
  for (size_t place = 0; place < ops.size(); ++place) {
    const auto note = [&](const at::Tensor& twin, bool made) {
      if (Find(twin) == nullptr) {
        matrices_.push_back({.twin = twin,
                             .made = made,
                             .needed_later = needed_later(*StorageOf(twin)),
                             .pieces = std::vector<Storage>(slices_)});
        taken += rows_.OfSlice(twin.nbytes());
      }
      Find(twin)->last_op = place;
    };
    ForEachTwin(*ops[place], [&](size_t /*position*/, const at::Tensor& twin) {
      if (IsMatrix(twin)) note(twin, /*made=*/false);
    });
    note(ops[place]->results.front(), /*made=*/true);
  }
  for (const DeferredOp* const op : ops) {
    ForEachTwin(*op, [&](size_t /*position*/, const at::Tensor& twin) {
      if (IsMatrix(twin)) return;
      taken += StorageOf(twin)->nbytes();
      if (Matrix* const viewed = Find(twin)) viewed->whole = true;
    });
  }
  for (Matrix& matrix : matrices_) {
    if (matrix.whole || matrix.only_passes()) continue;
    const bool takes_room = matrix.made || Block::InStep(*StorageOf(matrix.twin)) != nullptr;
    matrix.whole = !takes_room || taken + matrix.bytes() <= room();
    if (matrix.whole && takes_room) taken += matrix.bytes();
  }
}

SlicedChain::Matrix* SlicedChain::Find(const at::Tensor& twin) {
  const auto found = std::ranges::find(matrices_, StorageOf(twin),
                                       [](const Matrix& matrix) { return StorageOf(matrix.twin); });
  return found != matrices_.end() ? &*found : nullptr;
}

bool SlicedChain::IsWorthIt() const {
  size_t largest = 0;
  for (const DeferredOp* const op : ops_) largest = std::max(largest, op->terms.bytes);
  if (largest > room()) return true;
  const auto costs_no_copy = [](const Matrix& each) { return each.whole || each.only_passes(); };
  return CallsForSlices(session_, largest) && std::ranges::all_of(matrices_, costs_no_copy) &&
         std::ranges::any_of(matrices_, &Matrix::only_passes);
}

c10::IValue SlicedChain::RunHelper(const char* name, const char* overload, c10::Stack stack) {
  const c10::DispatchKey key = session_.stream() ? c10::DispatchKey::CUDA : c10::DispatchKey::CPU;
  const Operator& op = Operator::Of(c10::Dispatcher::singleton().findSchemaOrThrow(name, overload));
  const DeferredOp helper = {&op, {c10::DispatchKeySet(key)}, ops_.front()->terms};
  helper.RunOn(session_, stack);
  return std::move(stack.back());
}

void SlicedChain::CopyOut(Matrix& matrix, size_t slice) {
  const c10::IValue piece = RunHelper("aten::clone", "", {InWhole(matrix, slice), {}});
  matrix.pieces[slice] = Retain(*StorageOf(piece.toTensor()));
}

void SlicedChain::DropIfUnneeded(const Matrix& matrix) const {
  if (!matrix.needed_later) SetMemory(*matrix.storage(), {nullptr, session_.device()});
}

void SlicedChain::Allocate(const Matrix& matrix) {
  const c10::IValue whole =
      RunHelper("aten::empty", "memory_format",
                {matrix.twin.sizes(), matrix.twin.scalar_type(), {}, session_.device(), {}, {}});
  HandOver(session_, *StorageOf(whole.toTensor()), *matrix.storage());
}

void SlicedChain::CopyIn(const Matrix& matrix, size_t slice) {
  const at::Tensor piece = RowsIn(matrix.twin, matrix.pieces[slice], 0, RowCount(slice));
  RunHelper("aten::copy_", "", {InWhole(matrix, slice), piece, false});
}

at::Tensor SlicedChain::SliceOf(const DeferredOp& op, size_t position, const at::Tensor& twin,
                                size_t slice) {
  if (IsColumn(*op.op, position, twin)) {
    at::Tensor part = ShapedLike(twin, Retain(*StorageOf(twin)));
    part.unsafeGetTensorImpl()->set_sizes_and_strides(
        c10::IntArrayRef{RowCount(slice)}, twin.strides(),
        twin.storage_offset() + (FirstRow(slice) * twin.stride(0)));
    return part;
  }
  if (!IsMatrix(twin)) return twin;
  const Matrix& matrix = *Find(twin);
  return matrix.pieces[slice] ? RowsIn(twin, matrix.pieces[slice], 0, RowCount(slice))
                              : RowsIn(twin, matrix.storage(), FirstRow(slice), RowCount(slice));
}

void SlicedChain::RunSlice(const DeferredOp& op, size_t slice) {
  c10::Stack stack = op.arguments;
  for (const size_t position : op.op->tensor_positions()) {
    stack[position] = WithTensorsReplaced(stack[position], [&](const at::Tensor& twin) {
      return SliceOf(op, position, twin, slice);
    });
  }
  op.RunOn(session_, stack);
  Find(op.results.front())->pieces[slice] = Retain(*StorageOf(stack.back().toTensor()));
}

void SlicedChain::EndSlice(size_t place, size_t slice) {
  if (const Matrix& result = *Find(ops_[place]->results.front()); result.whole) {
    CopyIn(result, slice);
  }
  for (Matrix& matrix : matrices_) {
    if (matrix.last_op == place && !matrix.is_joined_last()) matrix.pieces[slice].reset();
  }
}

Tasks SlicedChain::MakeTasks() {
  Tasks tasks;
  for (Matrix& matrix : matrices_) {
    if (matrix.made || matrix.whole) continue;
    for (size_t slice = 0; slice < slices_; ++slice) {
      tasks.emplace_back([this, &matrix, slice] { CopyOut(matrix, slice); });
    }
    tasks.emplace_back([this, &matrix] { DropIfUnneeded(matrix); });
  }
  for (const Matrix& matrix : matrices_) {
    if (matrix.made && matrix.whole) tasks.emplace_back([this, &matrix] { Allocate(matrix); });
  }
  for (size_t slice = 0; slice < slices_; ++slice) {
    for (size_t place = 0; place < ops_.size(); ++place) {
      tasks.emplace_back([this, place, slice] { RunSlice(*ops_[place], slice); });
      tasks.emplace_back([this, place, slice] { EndSlice(place, slice); });
    }
  }
  for (const Matrix& matrix : matrices_) {
    tasks.emplace_back([this, &matrix] { DropIfUnneeded(matrix); });
  }
  for (Matrix& matrix : matrices_) {
    if (!matrix.is_joined_last()) continue;
    tasks.emplace_back([this, &matrix] { Allocate(matrix); });
    for (size_t slice = 0; slice < slices_; ++slice) {
      tasks.emplace_back([this, &matrix, slice] {
        CopyIn(matrix, slice);
        matrix.pieces[slice].reset();
      });
    }
  }
  return tasks;
}

}  // namespace

bool CallsForSlices(const Session& session, size_t bytes) {
  return bytes > session.budget_bytes() / 2;
}

size_t LengthOfChain(std::span<DeferredOp* const> ops) {
  const std::optional<Rows>& rows = ops.front()->terms.rows;
  size_t length = 0;
  for (; rows && length < std::min(ops.size(), kMostOpsInChain); ++length) {
    bool shares = length == 0;
    bool needs_whole_result = false;
    if (ops[length]->terms.rows != rows) break;
    ForEachTwin(*ops[length], [&](size_t /*position*/, const at::Tensor& twin) {
      for (const DeferredOp* const earlier : ops.first(length)) {
        if (StorageOf(earlier->results.front()) != StorageOf(twin)) continue;
        (IsMatrix(twin) ? shares : needs_whole_result) = true;
      }
    });
    if (!shares || needs_whole_result) break;
  }
  return length;
}

Tasks InSlices(Session& session, std::span<DeferredOp* const> chain,
               c10::function_ref<bool(const c10::StorageImpl&)> needed_later) {
  auto sliced = std::make_shared<SlicedChain>(session, chain, needed_later);
  if (!sliced->IsWorthIt()) return {};
  Tasks tasks = sliced->MakeTasks();
  tasks.emplace_back([kept_until_now = std::move(sliced)] {});
  return tasks;
}

}  // namespace spillway::pytorch
