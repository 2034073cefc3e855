#include "pytorch/repeat.h"

#include <ATen/Context.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

#include "pytorch/bystanders.h"
#include "pytorch/errors.h"
#include "pytorch/lead.h"
#include "pytorch/platform.h"
#include "pytorch/twins.h"

namespace spillway::pytorch {
namespace {

at::Generator GeneratorOf(const Call& call, c10::Device device) {
  const c10::IValue* const given = call.Argument(call.op().generator_argument);
  if (given != nullptr && given->isGenerator()) return given->toGenerator();
  return at::globalContext().defaultGenerator(device);
}

}  // namespace

Repeat::Repeat(const Call& call, const OperandList& managed, c10::Device device, const Site& site)
    : op_(call.op()),
      route_(call.route()),
      device_(device),
      large_allocations_(site.large_allocations) {
  for (const Operand& operand : managed) {
    Storage twin = StorageOver({nullptr, device}, operand.storage->nbytes());
    leads_.push_back(static_cast<uint8_t>(LeadOf(*operand.storage)));
    twins_.push_back({std::move(twin), operand.read, operand.written});
  }
  arguments_.assign(call.arguments().begin(), call.arguments().end());
  for (const size_t position : op_.tensor_positions()) {
    arguments_[position] = WithTensorsReplaced(arguments_[position], [&](const at::Tensor& tensor) {
      return TwinOf(tensor, call.traits().roles[position], managed);
    });
  }
  if (call.draws_numbers()) {
    at::Generator generator = GeneratorOf(call, device);
    const std::lock_guard lock(generator.mutex());
    generator_ = generator.clone();
  }
}

at::Tensor Repeat::TwinOf(const at::Tensor& tensor, uint8_t role,
                          const OperandList& managed) const {
  for (size_t place = 0; place < managed.size(); ++place) {
    if (managed[place].storage.get() == StorageOf(tensor)) {
      return ShapedLike(tensor, twins_[place].storage);
    }
  }
  return TwinWithCopy(tensor, role);
}

[[gnu::noinline]] void Repeat::NoteResult(size_t position, size_t place, size_t bytes) {
  results_.push_back({position, place, bytes});
}

void Repeat::Run(const spillway_operands& operands, OpMemory::Options memory) {
  op_.RefuseIfOverriddenOn(device_);
  // A kernel that failed halfway through an update has spoilt what a further run would read.
  const bool updates =
      std::ranges::any_of(twins_, [](const Operand& twin) { return twin.read && twin.written; });
  if (std::exchange(unfinished_, true) && updates) {
    throw Failure(SPILLWAY_INTERNAL, op_.name + " failed when it was recomputed");
  }
  const uint8_t* lead = leads_.data();
  ForEachAddress(twins_, operands, [&](c10::StorageImpl& twin, void* address) {
    SetMemory(twin, {PastLead(address, *lead++), device_});
  });
  // No other thread may see the settings or the generator's state that are borrowed here.
  std::optional<Solitude> alone;
  if (!settings_.AgreesWithProcess()) {
    alone.emplace(Solitude::From::kAllOps);
  } else if (generator_ && !op_.generator_argument) {
    alone.emplace(Solitude::From::kRandomOps);
  }
  const Settings::Scope as_at_first(settings_);
  c10::Stack stack = arguments_;
  // An op that takes a generator gets its own. Any other draws from the device's default one.
  std::optional<at::Generator> borrowed;
  at::Tensor state_of_borrowed;
  if (generator_ && op_.generator_argument) {
    stack[*op_.generator_argument] = generator_->clone();
  } else if (generator_) {
    borrowed = at::globalContext().defaultGenerator(device_);
    const std::lock_guard lock(borrowed->mutex());
    state_of_borrowed = borrowed->get_state();
    borrowed->set_state(generator_->get_state());
  }
  const auto give_back = c10::make_scope_exit([&] {
    if (!borrowed) return;
    const std::lock_guard lock(borrowed->mutex());
    borrowed->set_state(state_of_borrowed);
  });
  memory.large_allocations = &large_allocations_;
  const OpMemory serving(memory);
  // What it returns must be freed while that still serves.
  const auto drop_results = c10::make_scope_exit([&] { stack.clear(); });
  route_.Run(op_.handle, stack);
  Deliver(stack, operands);
  unfinished_ = false;
}

// A kernel that allocated in another order has its results in the wrong places.
void Repeat::Deliver(const c10::Stack& returned, const spillway_operands& operands) const {
  std::vector<c10::StorageImpl*> storages;
  for (const c10::IValue& value : returned) {
    ForEachTensor(value, [&](const at::Tensor& tensor) { storages.push_back(StorageOf(tensor)); });
  }
  std::vector<std::pair<Result, c10::DataPtr>> misplaced;
  for (const Result& result : results_) {
    if (result.position >= storages.size() || storages[result.position]->nbytes() != result.bytes) {
      throw Failure(SPILLWAY_INTERNAL, op_.name + " gave other results when it was recomputed");
    }
    // It may lie where another belongs, so all are copied before any is written.
    const void* const address = MemoryOf(*storages[result.position]).get();
    if (address == operands.writes[result.place]) continue;
    misplaced.emplace_back(result, CopyOfBytes(device_, address, result.bytes));
  }
  for (const auto& [result, copy] : misplaced) {
    Platform::Of(device_).Copy(device_, operands.writes[result.place], copy.get(), result.bytes);
  }
}

}  // namespace spillway::pytorch
