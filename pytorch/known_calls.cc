#include "pytorch/known_calls.h"

#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <tuple>
#include <utility>

#include "pytorch/twins.h"

namespace spillway::pytorch {
namespace {

// Steps whose shapes never repeat would add calls without end.
constexpr size_t kMostKnownCalls = 1 << 15;
// A kernel refuses a number that its type cannot hold. This is the largest of the narrowest type.
constexpr double kLargestHalf = 65504;

// Schedulers and bias corrections give these new numbers in every step, and they take any.
bool TakesAnyNumber(const Call& call) {
  constexpr auto kArithmetic =
      std::to_array<std::string_view>({"add", "sub", "rsub", "mul", "div", "lerp", "addcmul",
                                       "addcdiv", "clamp", "clamp_min", "clamp_max"});
  std::string_view name = call.op().schema.name;
  if (name.ends_with('_')) name.remove_suffix(1);
  return call.traits().has(kByPosition) || std::ranges::count(kArithmetic, name) > 0;
}

class KeyWriter {
 public:
  explicit KeyWriter(const Call& call)
      : numbers_matter_(!TakesAnyNumber(call)),
        updated_(call.op().makes_tensors || !call.arguments()[0].isTensor()
                     ? nullptr
                     : &call.arguments()[0].toTensor()) {}

  template <typename Number>
  void Add(Number number) {
    AddAll(std::span<const Number>(&number, 1));
  }
  template <typename Numbers>
  void AddAll(const Numbers& numbers) {
    key_.append(reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(numbers[0]));
  }

  void AddArgument(const c10::IValue& value) {
    if (value.isTensor()) {
      AddTensor(value.toTensor());
    } else if (value.isList()) {
      Add('[');
      for (const c10::IValue& item : value.toListRef()) AddArgument(item);
      Add(']');
    } else if (value.isDouble() && !numbers_matter_ && std::abs(value.toDouble()) <= kLargestHalf) {
      Add(std::signbit(value.toDouble()) ? '-' : '+');
    } else if (value.isComplexDouble()) {
      Add('c');
      Add(value.toComplexDouble());
    } else {
      Add(value.isDouble() ? 'd' : value.isBool() ? 'b' : value.isNone() ? 'n' : 'i');
      Add(c10::IValue::hash(value));
    }
  }

  KnownCalls::Key Take() { return std::move(key_); }

 private:
  void AddTensor(const at::Tensor& tensor) {
    Add(tensor.defined() ? 't' : 'n');
    if (!tensor.defined()) return;
    Add(tensor.scalar_type());
    Add(tensor.device());
    Add(tensor.requires_grad());
    Add(tensor.is_inference());
    Add(tensor.unsafeGetTensorImpl()->is_wrapped_number());
    Add(static_cast<uint8_t>(tensor.dim()));
    AddAll(tensor.sizes());
    AddAll(tensor.strides());
    // An update in place refuses some operands that overlap what it writes.
    if (updated_ != nullptr && StorageOf(*updated_) == StorageOf(tensor)) {
      Add('@');
      Add(tensor.storage_offset() - updated_->storage_offset());
    }
  }

  const bool numbers_matter_;
  const at::Tensor* const updated_;
  KnownCalls::Key key_;
};

}  // namespace

bool IsPlain(const at::Tensor& tensor) {
  const c10::DispatchKeySet keys = tensor.key_set() - c10::autocast_dispatch_keyset -
                                   c10::autograd_dispatch_keyset_with_ADInplaceOrView;
  const bool has_usual_type = tensor.is_floating_point()
                                  ? tensor.itemsize() > 1
                                  : c10::isIntegralType(tensor.scalar_type(), /*includeBool=*/true);
  return keys.highestFunctionalityKey() == c10::DispatchKey::Dense && has_usual_type &&
         CanHaveTwin(tensor);
}

KnownCalls::Key KnownCalls::KeyOf(const Call& call, const Settings& settings) {
  KeyWriter writer(call);
  writer.Add(call.op().number);
  writer.Add(c10::GradMode::is_enabled());
  writer.Add(c10::InferenceMode::is_enabled());
  writer.AddAll(settings.values());
  for (const c10::IValue& argument : call.arguments()) writer.AddArgument(argument);
  return writer.Take();
}

const Outcome& KnownCalls::Add(Key key, Outcome outcome) {
  if (outcomes_.size() == kMostKnownCalls) outcomes_.clear();
  return outcomes_[std::move(key)] = std::move(outcome);
}

void KnownCalls::Learn(Key key, const Call& call, c10::Device device,
                       c10::function_ref<void()> run) {
  c10::SmallVector<std::tuple<size_t, at::Tensor, int64_t>, 4> versions;
  for (const size_t position : call.op().tensor_positions()) {
    if ((call.traits().roles[position] & kWritten) == 0) continue;
    ForEachTensor(call.arguments()[position], [&](const at::Tensor& tensor) {
      const bool is_first = versions.empty() || std::get<size_t>(versions.back()) != position;
      if (is_first && !tensor.is_inference())
        versions.emplace_back(position, tensor, tensor._version());
    });
  }
  run();
  Outcome outcome;
  for (const auto& [position, tensor, version] : versions) {
    if (tensor._version() != version) outcome.advances_versions.push_back(position);
  }
  const auto model_of = [&](const at::Tensor& result) {
    outcome.is_plain = outcome.is_plain && IsPlain(result) && result.device() == device &&
                       result.storage().use_count() == 1 && !result.requires_grad();
    if (!outcome.is_plain) return at::Tensor();
    return ShapedLike(result, StorageOver({nullptr, device}, StorageOf(result)->nbytes()));
  };
  if (call.op().makes_tensors) {
    for (const c10::IValue& result : call.results()) {
      outcome.models.push_back(WithTensorsReplaced(result, model_of));
    }
  }
  Add(std::move(key), std::move(outcome));
}

}  // namespace spillway::pytorch
