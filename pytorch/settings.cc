#include "pytorch/settings.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <c10/core/DefaultDtype.h>

#include <array>
#include <cstddef>
#include <cstdint>

namespace spillway::pytorch {
namespace {

struct Setting {
  int32_t (*get)();
  void (*set)(int32_t);
};

template <auto kGet, auto kSet>
constexpr Setting OfContext() {
  using Value = decltype((at::globalContext().*kGet)());
  return {[] { return static_cast<int32_t>((at::globalContext().*kGet)()); },
          [](int32_t value) { (at::globalContext().*kSet)(static_cast<Value>(value)); }};
}

template <at::Float32Backend kBackend, at::Float32Op kOp>
constexpr Setting Precision() {
  return {[] { return static_cast<int32_t>(at::globalContext().float32Precision(kBackend, kOp)); },
          [](int32_t value) {
            const auto precision = static_cast<at::Float32Precision>(value);
            at::globalContext().setFloat32Precision(kBackend, kOp, precision);
          }};
}

template <auto kGet, auto kSet>
constexpr Setting Reduction() {
  return {[] { return static_cast<int32_t>((at::globalContext().*kGet)()); },
          [](int32_t value) {
            using Option = at::CuBLASReductionOption;
            const auto option = static_cast<Option>(value);
            (at::globalContext().*kSet)(option == Option::AllowReducedPrecisionWithSplitK,
                                        option != Option::DisallowReducedPrecisionDisallowSplitK);
          }};
}

template <c10::DeviceType kDevice>
constexpr Setting AutocastType() {
  return {[] { return static_cast<int32_t>(at::autocast::get_autocast_dtype(kDevice)); },
          [](int32_t value) {
            at::autocast::set_autocast_dtype(kDevice, static_cast<c10::ScalarType>(value));
          }};
}

constexpr Setting kDefaultType = {
    [] { return static_cast<int32_t>(c10::get_default_dtype_as_scalartype()); },
    [](int32_t value) {
      c10::set_default_dtype(c10::scalarTypeToTypeMeta(static_cast<c10::ScalarType>(value)));
    }};

constexpr Setting kDeterministic = {
    [] { return static_cast<int32_t>(at::globalContext().deterministicAlgorithms()); },
    [](int32_t value) {
      at::Context& context = at::globalContext();
      context.setDeterministicAlgorithms(value != 0, context.deterministicAlgorithmsWarnOnly());
    }};

using at::Context;
// The first of them are the thread's own.
constexpr size_t kOfThread = 3;
constexpr std::array<Setting, Settings::kCount> kSettings = {
    Setting{[] { return static_cast<int32_t>(at::autocast::is_autocast_cache_enabled()); },
            [](int32_t value) { at::autocast::set_autocast_cache_enabled(value != 0); }},
    AutocastType<c10::kCPU>(),
    AutocastType<c10::kCUDA>(),
    kDefaultType,
    kDeterministic,
    Setting{[] { return at::get_num_threads(); },
            [](int32_t value) { at::set_num_threads(value); }},
    OfContext<&Context::deterministicFillUninitializedMemory,
              &Context::setDeterministicFillUninitializedMemory>(),
    OfContext<&Context::benchmarkLimitCuDNN, &Context::setBenchmarkLimitCuDNN>(),
    Precision<at::Float32Backend::CUDA, at::Float32Op::RNN>(),
    Precision<at::Float32Backend::MKLDNN, at::Float32Op::RNN>(),
    OfContext<&Context::userEnabledMkldnn, &Context::setUserEnabledMkldnn>(),
    OfContext<&Context::deterministicMkldnn, &Context::setDeterministicMkldnn>(),
    OfContext<&Context::userEnabledNNPACK, &Context::setUserEnabledNNPACK>(),
    OfContext<&Context::allowFP16ReductionCPU, &Context::setAllowFP16ReductionCPU>(),
    OfContext<&Context::userEnabledCuDNN, &Context::setUserEnabledCuDNN>(),
    OfContext<&Context::deterministicCuDNN, &Context::setDeterministicCuDNN>(),
    OfContext<&Context::benchmarkCuDNN, &Context::setBenchmarkCuDNN>(),
    OfContext<&Context::allowFP16AccumulationCuBLAS, &Context::setAllowFP16AccumulationCuBLAS>(),
    OfContext<&Context::blasPreferredBackend, &Context::setBlasPreferredBackend>(),
    OfContext<&Context::linalgPreferredBackend, &Context::setLinalgPreferredBackend>(),
    Reduction<&Context::allowFP16ReductionCuBLAS, &Context::setAllowFP16ReductionCuBLAS>(),
    Reduction<&Context::allowBF16ReductionCuBLAS, &Context::setAllowBF16ReductionCuBLAS>(),
    Precision<at::Float32Backend::CUDA, at::Float32Op::MATMUL>(),
    Precision<at::Float32Backend::CUDA, at::Float32Op::CONV>(),
    Precision<at::Float32Backend::MKLDNN, at::Float32Op::MATMUL>(),
    Precision<at::Float32Backend::MKLDNN, at::Float32Op::CONV>(),
};

}  // namespace

Settings::Settings()
    : keys_(c10::impl::tls_local_dispatch_key_set()),
      autograd_(c10::AutogradState::get_tls_state()) {
  for (size_t index = 0; index < kCount; ++index) values_[index] = kSettings[index].get();
  fegetmode(&arithmetic_);
}

bool Settings::AgreesWithProcess() const {
  for (size_t index = kOfThread; index < kCount; ++index) {
    if (values_[index] != kSettings[index].get()) return false;
  }
  return true;
}

// Most settings are the whole process's, so only those that differ are touched.
void Settings::Apply(const Settings& present) const {
  c10::impl::_force_tls_local_dispatch_key_set(keys_);
  c10::AutogradState::set_tls_state(autograd_);
  fesetmode(&arithmetic_);
  for (size_t index = 0; index < kCount; ++index) {
    if (values_[index] != present.values_[index]) kSettings[index].set(values_[index]);
  }
}

}  // namespace spillway::pytorch
