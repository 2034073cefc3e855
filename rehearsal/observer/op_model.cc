#include "rehearsal/observer/op_model.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "rehearsal/machine/address_space.h"
#include "rehearsal/machine/machine.h"
#include "rehearsal/machine/settings.h"

namespace spillway::rehearsal {
namespace {

bool IsOneOf(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

template <typename Visit>
void ForEachCudaTensor(const c10::IValue& value, Visit visit) {
  if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) ForEachCudaTensor(item, visit);
  } else if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    if (tensor.defined() && tensor.is_cuda() && tensor.layout() == at::kStrided &&
        !tensor.is_nested() && tensor.has_storage() && tensor.numel() > 0) {
      visit(tensor);
    }
  }
}

// Asking the storage directly sets off none of the hooks that an offloaded tensor may have.
AddressRange SpanOf(const at::Tensor& tensor) {
  int64_t elements = 1;
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    elements += (tensor.size(axis) - 1) * tensor.stride(axis);
  }
  const void* const base =
      tensor.storage().unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().get();
  const int64_t offset = tensor.storage_offset() * tensor.element_size();
  return {.begin = reinterpret_cast<uintptr_t>(base) + static_cast<uintptr_t>(offset),
          .bytes = elements * tensor.element_size()};
}

// A broadcast element counts once.
double DistinctBytes(const at::Tensor& tensor) {
  int64_t elements = 1;
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    if (tensor.stride(axis) != 0) elements *= tensor.size(axis);
  }
  return static_cast<double>(elements * tensor.element_size());
}

double Elements(const at::Tensor& tensor) { return static_cast<double>(tensor.numel()); }

// A weight's shape already has the channels of one group only.
double ConvolutionPass(const at::Tensor& positions, const at::Tensor& weight) {
  return Elements(positions) * Elements(weight) / static_cast<double>(weight.size(0));
}

double AttentionPass(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                     bool causal, bool backward) {
  const int64_t rows = query.size(-2);
  const int64_t columns = key.size(-2);
  const int64_t side = causal ? std::min(rows, columns) : 0;
  const int64_t scores = side * (side + 1) / 2 + (rows - side) * columns;
  // Backward computes the scores again, and then two gradients for each product.
  const int64_t width = (backward ? 3 : 1) * query.size(-1) + (backward ? 2 : 1) * value.size(-1);
  const double heads = Elements(query) / static_cast<double>(rows * query.size(-1));
  return heads * static_cast<double>(scores) * static_cast<double>(width);
}

double ShareOfPeak(int64_t element_bytes) {
  if (element_bytes <= 2) return 1;
  return element_bytes <= 4 ? 1.0 / 2 : 1.0 / 16;
}

}  // namespace

OpModel::OpModel(const c10::FunctionSchema& schema) : name_(schema.name()) {
  std::string_view op = name_;
  op.remove_prefix(op.rfind(':') + 1);
  const bool fills = IsOneOf(op, {"copy_", "fill_", "zero_", "bernoulli_", "normal_", "uniform_",
                                  "random_", "exponential_", "_foreach_copy_", "_foreach_zero_"});
  for (const c10::Argument& argument : schema.arguments()) {
    const bool written = argument.alias_info() != nullptr && argument.alias_info()->isWrite();
    const bool overwritten = argument.is_out() || fills;
    uses_.push_back(written ? (overwritten ? Use::kOverwritten : Use::kUpdated) : Use::kRead);
    argument_names_.push_back(argument.name());
  }
  for (const c10::Argument& result : schema.returns()) {
    is_new_.push_back(result.alias_info() == nullptr);
  }
  gathers_ = IsOneOf(op, {"gather", "index", "index_select", "take", "_embedding_bag"});

  if (op.ends_with('_')) op.remove_suffix(1);
  if (IsOneOf(op, {"mm", "bmm", "mv", "_int_mm", "_scaled_mm", "_grouped_mm"})) {
    arithmetic_ = Arithmetic::kProduct;
  } else if (IsOneOf(op, {"addmm", "_addmm_activation", "baddbmm", "addbmm", "addmv"})) {
    arithmetic_ = Arithmetic::kProduct;
    left_factor_ = 1;
  } else if (IsOneOf(op, {"convolution", "_convolution"})) {
    arithmetic_ = Arithmetic::kConvolution;
  } else if (op == "convolution_backward") {
    arithmetic_ = Arithmetic::kConvolutionBackward;
  } else if (op.starts_with("_scaled_dot_product_")) {
    arithmetic_ =
        op.ends_with("backward") ? Arithmetic::kAttentionBackward : Arithmetic::kAttention;
  }
}

size_t OpModel::Find(const char* argument) const {
  const auto found = std::ranges::find(argument_names_, argument);
  TORCH_INTERNAL_ASSERT(found != argument_names_.end(), name_, " has no argument ", argument);
  return static_cast<size_t>(found - argument_names_.begin());
}

double OpModel::MultiplyAdds(std::span<const c10::IValue> arguments,
                             std::span<const c10::IValue> results) const {
  const auto tensor = [&](const char* name) -> const at::Tensor& {
    return arguments[Find(name)].toTensor();
  };
  const auto flag = [&](const char* name) { return arguments[Find(name)].toBool(); };
  switch (arithmetic_) {
    case Arithmetic::kNone:
      return 0;
    case Arithmetic::kProduct: {
      const at::Tensor& right = arguments[left_factor_ + 1].toTensor();
      return Elements(arguments[left_factor_].toTensor()) *
             static_cast<double>(right.dim() > 1 ? right.size(-1) : 1);
    }
    case Arithmetic::kConvolution:
      return ConvolutionPass(flag("transposed") ? tensor("input") : results[0].toTensor(),
                             tensor("weight"));
    case Arithmetic::kConvolutionBackward: {
      const c10::ArrayRef<c10::IValue> wanted = arguments[Find("output_mask")].toListRef();
      const int passes =
          static_cast<int>(wanted[0].toBool()) + static_cast<int>(wanted[1].toBool());
      return passes * ConvolutionPass(tensor(flag("transposed") ? "input" : "grad_output"),
                                      tensor("weight"));
    }
    case Arithmetic::kAttention:
    case Arithmetic::kAttentionBackward:
      break;
  }
  return AttentionPass(tensor("query"), tensor("key"), tensor("value"), flag("is_causal"),
                       arithmetic_ == Arithmetic::kAttentionBackward);
}

OpCall OpModel::Describe(std::span<const c10::IValue> arguments,
                         std::span<const c10::IValue> results,
                         const AddressSpace& addresses) const {
  OpCall call;
  int64_t element_bytes = 0;
  double loaded = 0;
  double stored = 0;
  double first_operand = 0;
  double over_link = 0;
  const auto add = [&](const at::Tensor& tensor, Use use) {
    const double bytes = DistinctBytes(tensor);
    if (call.operands.empty()) {
      call.gpu = tensor.get_device();
      element_bytes = tensor.element_size();
      first_operand = bytes;
    }
    const AddressRange range = SpanOf(tensor);
    call.operands.push_back({.range = range, .written = use != Use::kRead});
    if (use != Use::kOverwritten) loaded += bytes;
    if (use != Use::kRead) stored += bytes;
    if (addresses.TypeOf(range.begin) == MemoryType::kPinned) over_link += bytes;
  };
  for (size_t i = 0; i < arguments.size(); ++i) {
    ForEachCudaTensor(arguments[i], [&](const at::Tensor& tensor) { add(tensor, uses_[i]); });
  }
  call.first_result = call.operands.size();
  for (size_t i = 0; i < results.size(); ++i) {
    if (!is_new_[i]) continue;
    ForEachCudaTensor(results[i],
                      [&](const at::Tensor& tensor) { add(tensor, Use::kOverwritten); });
  }
  if (gathers_) loaded -= std::max(first_operand - stored, 0.0);
  const Settings& card = GetSettings();
  const double flops = stored > 0 ? 2 * MultiplyAdds(arguments, results) : 0;
  call.seconds =
      std::max({flops / (card.flops_per_s * ShareOfPeak(element_bytes)),
                (loaded + stored) / card.memory_bytes_per_s, over_link / card.h2d_bytes_per_s});
  return call;
}

}  // namespace spillway::rehearsal
