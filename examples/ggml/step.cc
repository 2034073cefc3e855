#include "examples/ggml/step.h"

#include <algorithm>
#include <array>
#include <span>
#include <stdexcept>
#include <utility>

namespace spillway_ggml {
namespace {

using Access = Outline::Access;

int64_t BytesOf(const ggml_tensor* tensor) { return static_cast<int64_t>(ggml_nbytes(tensor)); }

int64_t RowBytesOf(const ggml_tensor& tensor) {
  return static_cast<int64_t>(ggml_row_size(tensor.type, tensor.ne[0]));
}

bool RunsAKernel(const ggml_tensor& node) {
  switch (node.op) {
    case GGML_OP_NONE:
    case GGML_OP_VIEW:
    case GGML_OP_RESHAPE:
    case GGML_OP_PERMUTE:
    case GGML_OP_TRANSPOSE:
      return false;
    default:
      return (node.flags & GGML_TENSOR_FLAG_COMPUTE) != 0;
  }
}

bool OnlyWrites(const ggml_tensor& node) {
  return node.op == GGML_OP_CPY || node.op == GGML_OP_FILL;
}

// An op works in place if its result is a view, and then changes only what the view covers.
Access AccessToResult(const ggml_tensor& node, bool persistent) {
  if (node.view_src == nullptr) return Access::kWrite;
  const bool in_parts = persistent || OnlyWrites(node) || node.op == GGML_OP_SET_ROWS;
  return in_parts ? Access::kWritePart : Access::kUpdate;
}

// One part for each run along the view's densest axis, such as each row of a transposed cache.
std::vector<spillway_part> RunsOf(const ggml_tensor& view) {
  const auto start = static_cast<int64_t>(view.view_offs);
  if (ggml_is_empty(&view) || ggml_is_contiguously_allocated(&view))
    return {{start, BytesOf(&view)}};
  std::array<std::pair<int64_t, int64_t>, GGML_MAX_DIMS> axes;  // Strides and counts.
  for (int axis = 0; axis < GGML_MAX_DIMS; ++axis) axes[axis] = {view.nb[axis], view.ne[axis]};
  axes[0].second /= ggml_blck_size(view.type);
  std::ranges::sort(axes);
  const auto element = static_cast<int64_t>(ggml_type_size(view.type));
  std::vector<spillway_part> parts = {{start, (axes[0].first * (axes[0].second - 1)) + element}};
  for (const auto& [stride, count] : std::span(axes).subspan(1)) {
    const int64_t inner = std::ssize(parts);
    for (int64_t i = inner; i < inner * count; ++i) {
      parts.push_back({parts[i - inner].offset + stride, parts[0].bytes});
    }
  }
  return parts;
}

std::invalid_argument NoValue(const ggml_tensor* owner) {
  return std::invalid_argument(Describe(owner) +
                               " has no value: add it to the executor, or make it an input");
}

// Nothing in the graph shows that AdamW changes its two moments.
Access AccessToSource(const ggml_tensor& node, int source) {
  const bool moment = node.op == GGML_OP_OPT_STEP_ADAMW && (source == 2 || source == 3);
  return moment ? Access::kUpdate : Access::kRead;
}

int64_t IndexAt(const ggml_tensor* indices, int64_t i0, int64_t i1, int64_t i2) {
  const void* const at = InputData(indices) + i0 * indices->nb[0] +
                         i1 % indices->ne[1] * indices->nb[1] +
                         i2 % indices->ne[2] * indices->nb[2];
  if (indices->type == GGML_TYPE_I64) return *static_cast<const int64_t*>(at);
  return *static_cast<const int32_t*>(at);
}

// The rows that GET_ROWS or SET_ROWS takes from each matrix of the table, in its order.
std::vector<spillway_part> RowsOf(const ggml_tensor& table, const ggml_tensor* indices) {
  std::vector<spillway_part> parts;
  for (int64_t matrix = 0; matrix < table.ne[2] * table.ne[3]; ++matrix) {
    const int64_t i2 = matrix % table.ne[2];
    const int64_t i3 = matrix / table.ne[2];
    for (int64_t i = 0; i < indices->ne[0]; ++i) {
      const int64_t row = IndexAt(indices, i, i2, i3);
      if (row < 0 || row >= table.ne[1]) {
        throw std::invalid_argument(Describe(indices) + " asks for row " + std::to_string(row) +
                                    ", but " + Describe(OwnerOf(&table)) + " has " +
                                    std::to_string(table.ne[1]));
      }
      const auto offset = static_cast<int64_t>(table.view_offs + row * table.nb[1] +
                                               i2 * table.nb[2] + i3 * table.nb[3]);
      if (parts.empty() || parts.back().offset + parts.back().bytes != offset) {
        parts.push_back({offset, 0});
      }
      parts.back().bytes += RowBytesOf(table);
    }
  }
  return parts;
}

}  // namespace

std::string Describe(const ggml_tensor* tensor) {
  return std::string("tensor \"") + tensor->name + '"';
}

const char* InputData(const ggml_tensor* tensor) {
  const ggml_tensor* const owner = OwnerOf(tensor);
  if (owner->data == nullptr) {
    throw std::invalid_argument(Describe(owner) + " is an input, but has no data");
  }
  return static_cast<const char*>(owner->data) + tensor->view_offs;
}

bool Outline::Covers(const Outline& other) const {
  const auto covers = [](const Tensor& mine, const Tensor& theirs) {
    return mine.kind == theirs.kind && mine.bytes >= theirs.bytes &&
           (!mine.persistent() || mine.name == theirs.name);
  };
  return std::ranges::equal(tensors, other.tensors, covers) && ops == other.ops;
}

Step::Step(ggml_cgraph* graph, const PersistentKinds& persistent, NodeRunner& runner) {
  for (int i = 0; i < ggml_graph_n_nodes(graph); ++i) {
    const ggml_tensor& node = *ggml_graph_node(graph, i);
    if (RunsAKernel(node)) AddOp(node, persistent, runner);
    if ((node.flags & (GGML_TENSOR_FLAG_OUTPUT | GGML_TENSOR_FLAG_LOSS)) != 0) MarkOutput(node);
  }
  for (int tensor = 0; tensor < std::ssize(owners_); ++tensor) CheckWritten(tensor);
}

void Step::AddOp(const ggml_tensor& node, const PersistentKinds& persistent, NodeRunner& runner) {
  Outline::Op op{node.op};
  const auto use = [&](int tensor, Access access) {
    if (std::ranges::count(op.uses, tensor, &Outline::Use::tensor) == 0) {
      op.uses.push_back({tensor, access});
    }
    if (access != Access::kRead) written_[tensor] = true;
  };
  const auto add_scratch = [&](const char* name, int64_t bytes) {
    return AddTensor(nullptr, {name, bytes, SPILLWAY_KIND_ACTIVATION});
  };

  const bool has_indices = node.op == GGML_OP_GET_ROWS || node.op == GGML_OP_SET_ROWS;
  const bool names_its_rows = has_indices && IsKnownBeforehand(node.src[1]);
  const int result = FindOrAdd(&node, persistent);
  if (node.view_src == nullptr || OnlyWrites(node)) {
    unwritten_bytes_[result] -= RowBytesOf(node) * ggml_nrows(&node);
  } else {
    CheckWritten(result);
  }
  use(result, AccessToResult(node, outline_.tensors[result].persistent()));

  if (node.op == GGML_OP_GET_ROWS && names_its_rows && persistent.contains(OwnerOf(node.src[0]))) {
    op.table = FindOrAdd(node.src[0], persistent);
    op.rows = add_scratch("rows", ggml_nrows(&node) * RowBytesOf(*node.src[0]));
  } else {
    for (int i = 0; i < GGML_MAX_SRC; ++i) {
      if (!ReadsSource(node, i)) continue;
      const int source = FindOrAdd(node.src[i], persistent);
      // A copy's second source is its destination.
      if (node.op != GGML_OP_CPY || i == 0) CheckWritten(source);
      use(source, AccessToSource(node, i));
    }
  }
  op.work = add_scratch("work", runner.WorkBytes(node));

  outline_.ops.push_back(std::move(op));
  nodes_.push_back(&node);
  names_its_rows_.push_back(names_its_rows);
}

int Step::AddTensor(const ggml_tensor* owner, Outline::Tensor tensor) {
  const int index = static_cast<int>(owners_.size());
  outline_.tensors.push_back(std::move(tensor));
  owners_.push_back(owner);
  written_.push_back(false);
  unwritten_bytes_.push_back(0);
  if (owner != nullptr) indexes_[owner] = index;
  return index;
}

int Step::FindOrAdd(const ggml_tensor* tensor, const PersistentKinds& persistent) {
  if (const int index = Find(tensor); index >= 0) return index;
  const ggml_tensor* const owner = OwnerOf(tensor);
  if (const auto entry = persistent.find(owner); entry != persistent.end()) {
    return AddTensor(owner, {owner->name, BytesOf(owner), entry->second});
  }
  if ((owner->flags & GGML_TENSOR_FLAG_INPUT) != 0) {
    return AddTensor(owner, {owner->name, BytesOf(owner), SPILLWAY_KIND_INPUT});
  }
  const bool output = (owner->flags & GGML_TENSOR_FLAG_OUTPUT) != 0;
  const int index = AddTensor(owner, {owner->name, BytesOf(owner),
                                      output ? SPILLWAY_KIND_OUTPUT : SPILLWAY_KIND_ACTIVATION});
  unwritten_bytes_[index] = BytesOf(owner);
  return index;
}

// Otherwise it is most likely a cache that was not added, and would be lost after each step.
void Step::CheckWritten(int tensor) const {
  if (unwritten_bytes_[tensor] > 0) throw NoValue(owners_[tensor]);
}

int Step::Find(const ggml_tensor* tensor) const {
  const auto entry = indexes_.find(OwnerOf(tensor));
  return entry == indexes_.end() ? -1 : entry->second;
}

void Step::MarkOutput(const ggml_tensor& node) {
  const int index = Find(&node);
  if (index < 0) return;
  spillway_kind& kind = outline_.tensors[index].kind;
  if (kind == SPILLWAY_KIND_INPUT) {
    throw std::invalid_argument(Describe(&node) +
                                " is an output that lies in an input: copy it with ggml_dup");
  }
  if (kind == SPILLWAY_KIND_ACTIVATION) kind = SPILLWAY_KIND_OUTPUT;
}

bool Step::IsKnownBeforehand(const ggml_tensor* indices) const {
  const int index = Find(indices);
  if (index < 0) return (OwnerOf(indices)->flags & GGML_TENSOR_FLAG_INPUT) != 0;
  return outline_.tensors[index].kind == SPILLWAY_KIND_INPUT && !written_[index];
}

int64_t Step::WrittenBytes(int op) const {
  const ggml_tensor& node = *nodes_[op];
  if (!names_its_rows_[op]) return std::min(RowBytesOf(node) * ggml_nrows(&node), BytesOf(&node));
  return std::min(ggml_nrows(node.src[0]) * RowBytesOf(node), BytesOf(&node));
}

std::vector<spillway_part> Step::Parts(int op) const {
  const ggml_tensor& node = *nodes_[op];
  if (!names_its_rows_[op]) return RunsOf(node);
  return RowsOf(node.op == GGML_OP_GET_ROWS ? *node.src[0] : node, node.src[1]);
}

}  // namespace spillway_ggml
