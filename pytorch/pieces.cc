#include "pytorch/pieces.h"

#include <ATen/core/List.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace spillway::pytorch {
namespace {

// How many positions the argument has. An empty list is an option that was left out.
size_t PositionsOf(const Call& call, size_t argument) {
  const c10::IValue& value = call.arguments()[argument];
  if (value.isList()) return value.toListRef().size();
  const bool has_one_for_each = value.isTensor() && value.toTensor().dim() == 1 &&
                                call.op().schema.arguments[argument].name == "scalars";
  return has_one_for_each ? static_cast<size_t>(value.toTensor().size(0)) : 0;
}

// Empty if the lists differ in length, which is for PyTorch to refuse.
std::vector<size_t> BytesByPosition(const Call& call) {
  std::vector<size_t> bytes;
  for (size_t argument = 0; argument < call.arguments().size(); ++argument) {
    const size_t positions = PositionsOf(call, argument);
    if (positions == 0) continue;
    if (bytes.empty()) bytes.resize(positions);
    if (bytes.size() != positions) return {};
    if (!call.arguments()[argument].isTensorList()) continue;
    const c10::ArrayRef<c10::IValue> items = call.arguments()[argument].toListRef();
    for (size_t position = 0; position < positions; ++position) {
      const at::Tensor& tensor = items[position].toTensor();
      if (tensor.defined()) bytes[position] += tensor.numel() * tensor.itemsize();
    }
  }
  return bytes;
}

c10::IValue Slice(const Call& call, size_t argument, size_t begin, size_t end) {
  const c10::IValue& value = call.arguments()[argument];
  if (PositionsOf(call, argument) == 0) return value;
  if (value.isTensor()) {
    return value.toTensor().slice(0, static_cast<int64_t>(begin), static_cast<int64_t>(end));
  }
  c10::impl::GenericList part(value.toList().elementType());
  part.reserve(end - begin);
  for (const c10::IValue& item : value.toListRef().slice(begin, end - begin)) part.push_back(item);
  return part;
}

bool IsStrided(const at::Tensor& tensor) {
  return tensor.layout() == c10::kStrided && !tensor.is_nested();
}

bool IsLaidOutLike(const at::Tensor& tensor, const at::Tensor& model) {
  if (!IsStrided(tensor) || !IsStrided(model)) return false;
  if (tensor.sizes() != model.sizes() || !tensor.is_non_overlapping_and_dense()) return false;
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    if (tensor.size(axis) != 1 && tensor.stride(axis) != model.stride(axis)) return false;
  }
  return true;
}

// On CUDA a foreach op has fused kernels for lists that are all alike. For any others it runs one
// ordinary op for each position, which may round differently. A piece must not choose anew.
bool LoopsOverPositions(const Call& call) {
  if (!call.op().schema.name.starts_with("_foreach_")) return false;
  std::optional<c10::ArrayRef<c10::IValue>> first;
  for (const c10::IValue& argument : call.arguments()) {
    if (!argument.isTensorList() || argument.toListRef().empty()) continue;
    if (!first) first = argument.toListRef();
    const at::Tensor& leader = first->front().toTensor();
    if (!leader.is_cuda()) return false;
    for (size_t position = 0; position < first->size(); ++position) {
      const at::Tensor& model = (*first)[position].toTensor();
      const at::Tensor& tensor = argument.toListRef()[position].toTensor();
      if (model.dtype() != leader.dtype() || tensor.device() != leader.device() ||
          !IsLaidOutLike(tensor, model)) {
        return true;
      }
    }
  }
  return false;
}

}  // namespace

[[gnu::noinline]] void RunInPieces(const Call& call, size_t most_bytes,
                                   c10::function_ref<void(const Call&)> run) {
  const std::vector<size_t> bytes = BytesByPosition(call);
  std::vector<size_t> ends;
  size_t total = 0;
  for (size_t position = 0; position < bytes.size(); ++position) {
    if (position > 0 && total + bytes[position] > most_bytes) {
      ends.push_back(position);
      total = 0;
    }
    total += bytes[position];
  }
  if (ends.empty() || call.op().returns > 1) {
    run(call);
    return;
  }
  ends.push_back(bytes.size());

  // The loop is the kernel of every device that has none of its own.
  const Route route =
      LoopsOverPositions(call) ? Route{c10::DispatchKeySet(c10::DispatchKey::CPU)} : call.route();
  c10::List<at::Tensor> joined;
  size_t begin = 0;
  for (const size_t end : ends) {
    c10::Stack stack;
    stack.reserve(call.arguments().size());
    for (size_t argument = 0; argument < call.arguments().size(); ++argument) {
      stack.push_back(Slice(call, argument, begin, end));
    }
    run(BoxedCall(call.op(), route, stack));
    if (call.op().returns == 1) joined.append(stack.back().toTensorList());
    begin = end;
  }
  const c10::IValue result(std::move(joined));
  call.SetResults({&result, call.op().returns});
}

}  // namespace spillway::pytorch
