#include "pytorch/operator.h"

#include <pthread.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <memory_resource>
#include <mutex>
#include <string>
#include <unordered_map>
#include <utility>

#include "pytorch/errors.h"

namespace spillway::pytorch {
namespace {

bool Mentions(const c10::Argument& argument, const char* type) {
  return argument.type()->str().find(type) != std::string::npos;
}

bool IsDeclaredWritten(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

uint8_t FactsOf(const c10::Argument& argument) {
  uint8_t facts = 0;
  if (Mentions(argument, "Tensor")) facts |= kContainsTensors;
  if (argument.alias_info() != nullptr) facts |= kAliased;
  if (IsDeclaredWritten(argument)) facts |= kDeclaredWritten;
  return facts;
}

Schema SchemaOf(const c10::OperatorHandle& handle) {
  const std::string& name = handle.operator_name().name;
  const size_t colons = name.find("::");
  Schema schema = {.space = name.substr(0, colons), .name = name.substr(colons + 2)};
  for (const c10::Argument& argument : handle.schema().arguments()) {
    schema.arguments.push_back({argument.name(), FactsOf(argument)});
  }
  for (const c10::Argument& result : handle.schema().returns()) {
    if (Mentions(result, "Tensor")) schema.facts |= kReturnsTensors;
  }
  if (handle.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) &&
      !handle.hasKernelForDispatchKey(c10::DispatchKey::CPU) &&
      !handle.hasKernelForDispatchKey(c10::DispatchKey::CUDA) &&
      !handle.hasKernelForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd)) {
    schema.facts |= kOnlyCompositeKernel;
  }
  for (const auto& [tag, fact] : {std::pair(at::Tag::pointwise, kPointwiseTag),
                                  {at::Tag::inplace_view, kInplaceViewTag},
                                  {at::Tag::nondeterministic_seeded, kSeededTag},
                                  {at::Tag::nondeterministic_bitwise, kNondeterministicTag}}) {
    if (handle.hasTag(tag)) schema.facts |= fact;
  }
  return schema;
}

bool IsNamedForParts(const Schema& schema) {
  const auto has = [&](const char* word) { return schema.name.find(word) != std::string::npos; };
  if (schema.space == "aten") {
    return has("sparse") || has("nested") || has("to_mkldnn") || has("mkldnn_reorder");
  }
  const bool is_onednn = schema.space.starts_with("mkl") || schema.space == "onednn";
  return is_onednn && (has("reorder") || has("prepack"));
}

// Every op of the process is looked up here, so a hit takes no lock.
class OperatorCache {
 public:
  static OperatorCache& Get() {
    static auto* const cache = new OperatorCache();
    return *cache;
  }

  const Operator& Find(const c10::OperatorHandle& handle) {
    for (const std::atomic<const Operator*>& slot : SlotsOf(handle)) {
      const Operator* const recent = slot.load(std::memory_order_acquire);
      if (recent != nullptr && recent->handle == handle) return *recent;
    }
    return FindUnderLock(handle);
  }

 private:
  // The last two that had the same hash.
  using Slots = std::array<std::atomic<const Operator*>, 2>;

  // An op that is defined later may get the handle of one that is gone.
  class Forgetter final : public c10::OpRegistrationListener {
   public:
    explicit Forgetter(OperatorCache& cache) : cache_(cache) {}

    void onOperatorRegistered(const c10::OperatorHandle& /*handle*/) override {}
    void onOperatorDeregistered(const c10::OperatorHandle& handle) override {
      const std::lock_guard lock(cache_.mutex_);
      cache_.all_.erase(handle);
      for (auto& slot : cache_.SlotsOf(handle)) slot = nullptr;
    }

   private:
    OperatorCache& cache_;
  };

  static constexpr size_t kHashes = 509;  // A prime, since the hash is an address.

  [[gnu::cold, gnu::noinline]] OperatorCache()
      : listening_(c10::Dispatcher::singleton().addRegistrationListener(
            std::make_unique<Forgetter>(*this))) {
    const auto unlock = [] { Get().mutex_.unlock(); };
    pthread_atfork([] { Get().mutex_.lock(); }, unlock, unlock);
  }

  Slots& SlotsOf(const c10::OperatorHandle& handle) {
    return recent_[std::hash<c10::OperatorHandle>()(handle) % kHashes];
  }

  [[gnu::cold, gnu::noinline]] const Operator& FindUnderLock(const c10::OperatorHandle& handle) {
    const std::lock_guard lock(mutex_);
    const Operator*& known = all_[handle];
    if (known == nullptr) known = &made_.emplace_back(handle, made_.size());
    auto& [newer, older] = SlotsOf(handle);
    older = newer.exchange(known);
    return *known;
  }

  std::array<Slots, kHashes> recent_{};
  std::mutex mutex_;
  std::unordered_map<c10::OperatorHandle, const Operator*> all_;
  // The ops that a program calls lie side by side, on a few pages.
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::deque<Operator> made_{&memory_};
  c10::RegistrationHandleRAII listening_;
};

}  // namespace

[[gnu::hot, gnu::noinline]] const Operator& Operator::Of(const c10::OperatorHandle& handle) {
  return OperatorCache::Get().Find(handle);
}

Operator::Operator(const c10::OperatorHandle& handle, size_t number)
    : handle(handle),
      number(static_cast<uint32_t>(number)),
      arguments(static_cast<uint16_t>(handle.schema().arguments().size())),
      returns(static_cast<uint16_t>(handle.schema().returns().size())),
      schema(SchemaOf(handle)) {
  description = Describe(schema);
  const Traits& usual = description.usual;
  is_aten = schema.space == "aten";
  is_record_stream = is_aten && schema.name == "record_stream";
  sets_storage = is_aten && schema.name == "set_";
  works_per_channel = schema.name.find("per_channel") != std::string::npos &&
                      schema.name.find("fake_quantize") == std::string::npos;
  is_named_for_parts = works_per_channel || IsNamedForParts(schema);
  needs_no_care = (!usual.has(kTouchesData) && !sets_storage) ||
                  (is_aten && usual.has(kComposite)) || usual.has(kDelegating);
  const std::string& overload = handle.operator_name().overload_name;
  name = schema.space + "." + schema.name + "." + (overload.empty() ? "default" : overload);
  for (uint16_t position = 0; position < arguments; ++position) NoteArgument(position);
  multiplies_groups = name == "aten._grouped_mm.default";
  if (multiplies_groups || name == "aten.mm.default" || name == "aten.mm.out") weights_argument = 1;
  if (name == "aten.addmm.default") weights_argument = 2;
  makes_tensors = has_out || schema.name.starts_with("resize");
  for (const c10::Argument& result : handle.schema().returns()) {
    makes_tensors |= Mentions(result, "Tensor") && !IsDeclaredWritten(result);
  }
}

void Operator::RefuseIfOverriddenOn(c10::Device device) const {
  if (!IsOverriddenOn(device)) return;
  Refuse(name +
         " was given another kernel within a step that needs the first: register it between steps");
}

void Operator::NoteArgument(uint16_t position) {
  const Traits& usual = description.usual;
  const Traits& variant = description.variant ? description.variant->traits : usual;
  const c10::Argument& argument = handle.schema().arguments()[position];
  if (Mentions(argument, "Tensor")) {
    tensor_arguments.push_back({position, {usual.roles[position], variant.roles[position]}});
  }
  if (Mentions(argument, "Device")) device_argument = position;
  if (argument.name() == "layout") layout_argument = position;
  if (is_aten && argument.name() == "sparse" && schema.name.ends_with("backward")) {
    sparse_argument = position;
  }
  if (Mentions(argument, "Generator")) generator_argument = position;
  if (argument.name() == "dropout_p") dropout_argument = position;
  if (argument.name() == "async_op") async_argument = position;
  if (argument.name() == "dtype" && (schema.name.starts_with("empty") || schema.name == "zeros")) {
    unset_type_argument = position;
  }
  has_out |= argument.is_out();
}

}  // namespace spillway::pytorch
